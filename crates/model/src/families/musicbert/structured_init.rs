//! Starting weights that already know which values are near each other, and which notes.
//!
//! A small model takes long to learn either from random tables. So a field's embeddings start as waves
//! over its values, the last few of the states' dimensions as waves over the notes' positions, and each
//! head as a filter on those, which attends a little before or after its own note.

use std::f32::consts::TAU;
use std::ops::Range;

use ferroseq_data::music::{FIELDS, Field, duration_of};

use crate::Layout;
use crate::layers::{FIRST_POSITION, StackShape};
use crate::weights::Normals;

/// The embeddings and the downsampling start far larger than usual, or the first updates would swamp them.
const EMBEDDING_SCALE: f32 = 0.5;
const DOWNSAMPLING_GAIN: f32 = 12.5;
const DOWNSAMPLING_DEVIATION: f32 = 0.02 * DOWNSAMPLING_GAIN;
/// In notes. Each takes two dimensions of the states.
const POSITION_PERIODS: [f32; 8] = [4.0, 7.0, 13.0, 25.0, 50.0, 100.0, 250.0, 700.0];
/// How much larger those dimensions are than the others.
const POSITION_GAIN: f32 = 1.5;
/// What each period adds to the logit of the note that a head attends to.
const LOGIT: f32 = 2.0;

fn waves(value: f32, periods: &[f32]) -> impl Iterator<Item = f32> {
    periods
        .iter()
        .flat_map(move |period| [(TAU * value / period).cos(), (TAU * value / period).sin()])
}

/// How large a field's embeddings are, and the features of one `value` that they are mixed from. A period
/// that is listed twice counts twice.
fn features(field: Field, value: u32) -> (f32, Vec<f32>) {
    let over = |periods| waves(value as f32, periods).collect();
    match field {
        Field::Bar => (0.3, over(&[4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0])),
        Field::Position => (1.0, over(&[8.0, 16.0, 32.0, 32.0, 64.0])),
        Field::Pitch => (1.3, over(&[6.0, 12.0, 12.0, 24.0, 48.0, 48.0, 96.0, 96.0])),
        Field::Duration => {
            let length = duration_of(value) as f32;
            let of_size = waves((1.0 + length).log2(), &[3.0, 6.0, 12.0, 12.0]);
            let of_beats = waves(length, &[4.0, 8.0, 16.0, 32.0]).map(|wave| 0.6 * wave);
            (1.0, of_size.chain(of_beats).collect())
        }
        Field::Velocity => (0.7, over(&[16.0, 32.0, 64.0])),
        Field::Tempo => (0.3, over(&[24.0, 48.0, 96.0])),
        // These have no order.
        Field::Instrument | Field::Signature => (0.0, Vec::new()),
    }
}

fn add_field_waves(table: &mut [f32], width: usize, normals: Normals<'_>) {
    for field in Field::ALL {
        let count = features(field, 0).1.len();
        let mixing: Vec<f32> = (0..count * width).map(|_| normals()).collect();
        for (value, id) in (0..).zip(field.ids()) {
            let (size, features) = features(field, value);
            let norm = features.iter().map(|feature| feature * feature).sum::<f32>().sqrt();
            let row = &mut table[id as usize * width..][..width];
            for (feature, mixing) in features.iter().zip(mixing.chunks(width)) {
                let factor = EMBEDDING_SCALE * size * feature / norm;
                row.iter_mut().zip(mixing).for_each(|(value, mixing)| *value += factor * mixing);
            }
        }
    }
}

/// Where one head looks: at the note so far from its own, and about `reach` notes around that.
fn focus(shape: StackShape, layer: usize, head: usize) -> (f32, f32) {
    let share = |index: usize, count: usize| index as f32 / (count - 1).max(1) as f32;
    let depth = share(layer, shape.layers);
    let breadth = share(head / 2, shape.heads.div_ceil(2));
    // From 1 note in the first layer's first heads to 16 in the last layer's last.
    let reach = (breadth + 1.5 * depth * (1.0 + breadth)).exp2();
    let distance = reach.min(1.2 * reach.powf(0.7)).round();
    (if head.is_multiple_of(2) { distance } else { -distance }, reach)
}

/// Makes a layer's queries or keys read the `waves` of position. A query's are turned by its head's distance.
fn add_focus(
    weight: &mut [f32],
    shape: StackShape,
    waves: &Range<usize>,
    layer: usize,
    is_query: bool,
) {
    let StackShape { width, heads, .. } = shape;
    let head_width = width / heads;
    // After the norm, a wave's amplitude is the root of this.
    let variance = (waves.start as f32 + waves.len() as f32 * POSITION_GAIN.powi(2)) / width as f32;
    let power = 2.0 * POSITION_GAIN.powi(2) / variance;
    for head in 0..heads {
        let (distance, reach) = focus(shape, layer, head);
        let logit = if reach < 2.5 { LOGIT } else { LOGIT / 2.0 };
        let gain = (logit * (head_width as f32).sqrt() / power).sqrt();
        for (pair, period) in POSITION_PERIODS.into_iter().take(waves.len() / 2).enumerate() {
            // A shorter wave would cut the head's reach into several peaks.
            if period < 3.9 * reach.powf(1.3) {
                continue;
            }
            let (sin, cos) = if is_query { TAU * distance / period } else { 0.0 }.sin_cos();
            for (row, turn) in [[cos, -sin], [sin, cos]].into_iter().enumerate() {
                let start = (head * head_width + 2 * pair + row) * width + waves.start + 2 * pair;
                weight[start..]
                    .iter_mut()
                    .zip(turn)
                    .for_each(|(value, turn)| *value += gain * turn);
            }
        }
    }
}

/// Adds this structure to the usual starting values of the `encoder` in `layout`.
pub(super) fn add_structure(layout: &mut Layout, encoder: &str, shape: StackShape) {
    let width = shape.width;
    let periods = POSITION_PERIODS.len().min(width / shape.heads / 2).min(width / 4);
    let dimensions = width - 2 * periods..width;
    let name = |module: &str| format!("{encoder}.{module}.weight");
    layout.adjust_init(&name("embed_tokens"), move |table, normals| {
        add_field_waves(table, width, normals)
    });

    let first = dimensions.start;
    layout.adjust_init(&name("downsampling.0"), move |weight, _| {
        for (row, values) in weight.chunks_mut(FIELDS * width).enumerate() {
            let gain = if row < first { DOWNSAMPLING_GAIN } else { DOWNSAMPLING_GAIN / 10.0 };
            values.iter_mut().for_each(|value| *value *= gain);
        }
    });
    // About what the other dimensions get from the fields.
    let of_notes = 2.0 * EMBEDDING_SCALE * DOWNSAMPLING_DEVIATION * (width as f32).sqrt();
    layout.adjust_init(&name("embed_positions"), move |table, _| {
        let amplitude = 2f32.sqrt() * POSITION_GAIN * of_notes;
        for (position, row) in table.chunks_mut(width).skip(FIRST_POSITION as usize).enumerate() {
            let waves = waves(position as f32, &POSITION_PERIODS);
            row[first..].iter_mut().zip(waves).for_each(|(value, wave)| *value += amplitude * wave);
        }
    });
    for layer in 0..shape.layers {
        for (projection, is_query) in [("q_proj", true), ("k_proj", false)] {
            let waves = dimensions.clone();
            layout.adjust_init(
                &name(&format!("layers.{layer}.self_attn.{projection}")),
                move |weight, _| {
                    add_focus(weight, shape, &waves, layer, is_query);
                },
            );
        }
    }
}
