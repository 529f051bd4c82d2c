//! The curves of a run's losses and scores over its updates, as SVG.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Map, Value};

const METRICS: [&str; 4] = ["loss", "nll_loss", "bleu", "accuracy"];
/// These stay apart for the colour-blind too.
const COLOURS: [&str; 5] = ["#0072b2", "#56b4e9", "#d55e00", "#009e73", "#cc79a7"];
const PANEL: [f64; 2] = [760.0, 280.0];
/// The room left, above, right and below a panel's curves.
const MARGINS: [f64; 4] = [60.0, 36.0, 150.0, 44.0];
const MOST_POINTS: usize = 1000;

type Curves = BTreeMap<String, Vec<[f64; 2]>>;

/// A panel for each metric, with a curve for each stage that reports it.
pub(super) struct Chart {
    panels: Vec<(String, Curves)>,
}

/// Round numbers at equal steps, of which the first and the last enclose `values`.
fn ticks(values: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let low = values.clone().fold(f64::MAX, f64::min);
    let high = values.fold(f64::MIN, f64::max);
    let rough = if high > low { (high - low) / 6.0 } else { low.abs().max(1.0) / 4.0 };
    let unit = 10f64.powf(rough.log10().floor());
    let step =
        unit * [1.0, 2.0, 5.0].into_iter().find(|factor| unit * factor >= rough).unwrap_or(10.0);
    let first = (low / step).floor();
    (0..=((high / step).ceil() - first).clamp(1.0, 10.0) as u8)
        .map(|index| (first + f64::from(index)) * step)
        .collect()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

impl Chart {
    pub(super) fn new(best_metric: &str) -> Self {
        let names =
            METRICS.into_iter().chain((!METRICS.contains(&best_metric)).then_some(best_metric));
        Self { panels: names.map(|name| (name.to_owned(), Curves::new())).collect() }
    }

    /// Takes a line of the log. Any that is not a record is passed over.
    pub(super) fn add(&mut self, line: &str) {
        let Ok(record) = serde_json::from_str::<Map<String, Value>>(line) else { return };
        let Some(prefix) = record.keys().find_map(|key| key.strip_suffix("num_updates")) else {
            return;
        };
        let number = |key: &str| {
            record
                .get(&format!("{prefix}{key}"))?
                .as_str()?
                .parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
        };
        let stage = prefix.strip_suffix('_').unwrap_or("train, recent");
        for (metric, curves) in &mut self.panels {
            if let (Some(update), Some(value)) = (number("num_updates"), number(metric)) {
                let points = curves.entry(stage.to_owned()).or_default();
                // A resumed run repeats the updates since its last checkpoint.
                points.truncate(points.partition_point(|point| point[0] < update));
                points.push([update, value]);
            }
        }
    }

    pub(super) fn to_svg(&self) -> String {
        let panels: Vec<_> = self.panels.iter().filter(|(_, curves)| !curves.is_empty()).collect();
        let width = PANEL[0];
        let height = PANEL[1] * panels.len().max(1) as f64;
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">"#
        );
        svg += "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n";
        // The first panel has every stage, so it decides their colours.
        let stages: Vec<_> =
            panels.first().into_iter().flat_map(|(_, curves)| curves.keys()).collect();
        for (index, (metric, curves)) in panels.iter().enumerate() {
            let _ = writeln!(
                svg,
                "<g transform=\"translate(0 {})\">\n{}</g>",
                PANEL[1] * index as f64,
                panel(metric, curves, &stages)
            );
        }
        svg + "</svg>\n"
    }
}

fn panel(metric: &str, curves: &Curves, stages: &[&String]) -> String {
    let [left, top, right, bottom] =
        [MARGINS[0], MARGINS[1], PANEL[0] - MARGINS[2], PANEL[1] - MARGINS[3]];
    let [updates, values] =
        [0, 1].map(|axis| ticks(curves.values().flatten().map(|point| point[axis])));
    let share =
        |value: f64, ticks: &[f64]| (value - ticks[0]) / (ticks[ticks.len() - 1] - ticks[0]);
    let x = |update| left + share(update, &updates) * (right - left);
    let y = |value| bottom - share(value, &values) * (bottom - top);
    let text = |x: f64, y: f64, style: &str, words: &str| {
        format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{}</text>\n", escaped(words))
    };
    let middle = r#"text-anchor="middle""#;
    let end = r#"text-anchor="end""#;

    let mut svg = text(left, top - 14.0, r#"font-weight="bold""#, metric)
        + &text((left + right) / 2.0, bottom + 34.0, middle, "updates");
    for &value in &values {
        let _ = writeln!(svg, r##"<path d="M{left} {:.1}H{right}" stroke="#ddd"/>"##, y(value));
        svg += &text(left - 8.0, y(value) + 4.0, end, &(value as f32).to_string());
    }
    for &update in &updates {
        svg += &text(x(update), bottom + 17.0, middle, &(update as f32).to_string());
    }
    for (row, (stage, points)) in curves.iter().enumerate() {
        let colour =
            COLOURS[stages.iter().position(|known| *known == stage).unwrap_or(row) % COLOURS.len()];
        let shown = points.iter().rev().step_by(points.len().div_ceil(MOST_POINTS));
        let line: Vec<_> =
            shown.map(|&[update, value]| format!("{:.1},{:.1}", x(update), y(value))).collect();
        let [update, value] = points[points.len() - 1];
        let _ = writeln!(
            svg,
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#,
            line.join(" ")
        );
        let _ = writeln!(
            svg,
            r#"<circle cx="{:.1}" cy="{:.1}" r="3" fill="{colour}"/>"#,
            x(update),
            y(value)
        );
        svg += &text(
            right + 12.0,
            top + 18.0 * row as f64 + 4.0,
            &format!("fill=\"{colour}\""),
            &format!("{stage}: {value}"),
        );
    }
    svg
}

#[test]
fn updates_that_a_resumed_run_repeats_are_drawn_once() {
    let mut chart = Chart::new("loss");
    for (update, loss) in [(1, 9), (2, 8), (3, 7), (2, 6)] {
        chart.add(&format!(r#"{{"valid_loss": "{loss}", "valid_num_updates": "{update}"}}"#));
    }
    chart.add("{\"half a li");
    assert_eq!(chart.panels[0].1["valid"], [[1.0, 9.0], [2.0, 6.0]]);
    assert_eq!(ticks([0.3, 9.2].into_iter()), [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]);
}
