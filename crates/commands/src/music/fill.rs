//! `fill`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use ferroseq_data::music::{EditableSong, Field, Origins, dictionary};
use ferroseq_data::{AtomicFile, table_cell};
use ferroseq_model::{Error, Infill, MusicBertInference, Result, Writes};
use serde_json::json;

use super::inputs::{LoadedMusic, MusicInputs, MusicModel};
use crate::Output;

/// Predicting masked tokens, or infilling bars of a MIDI file.
#[derive(Debug, clap::Args)]
pub struct Fill {
    #[command(flatten)]
    job: FillMusic,
    #[command(flatten)]
    model: MusicModel,
}

impl Fill {
    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        self.job.run(&self.model.load()?, output)
    }
}

/// Predicting masked tokens, or infilling bars.
#[derive(Debug, clap::Args)]
pub struct FillMusic {
    /// Print a JSON object for each mask, instead of tab-separated values, or for each file that is written
    #[arg(long)]
    json: bool,
    /// With a MIDI file: the bars to rewrite, from 0, as in 4-7,12
    #[arg(long, value_name = "BARS", value_delimiter = ',', value_parser = bar_range)]
    #[arg(required_unless_present = "tokens", conflicts_with = "tokens")]
    bars: Vec<RangeInclusive<u32>>,
    /// With a MIDI file: the fields to rewrite
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "pitch",
        conflicts_with = "tokens"
    )]
    fields: Vec<Field>,
    /// With a MIDI file: the new file to write
    #[arg(
        long,
        value_name = "FILE",
        required_unless_present = "tokens",
        conflicts_with = "tokens"
    )]
    out: Option<PathBuf>,
    /// With a MIDI file: rewrite only the track of this name, or of this number from 0
    #[arg(long, value_name = "TRACK", conflicts_with = "tokens")]
    track: Option<String>,
    /// With a MIDI file: 0 takes the likeliest values, 1 draws them by their chances, and more is wilder
    /// [default: 0, or 1 with --seed or --takes]
    #[arg(long, value_name = "X", value_parser = temperature, conflicts_with = "tokens")]
    temperature: Option<f32>,
    /// With a MIDI file: decides the draws [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "tokens")]
    seed: Option<u32>,
    /// With a MIDI file: write so many versions, as NAME-1.mid and so on
    #[arg(long, value_name = "N", conflicts_with = "tokens")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100))]
    takes: Option<u32>,
    #[command(flatten)]
    music: MusicInputs,
}

fn bar_range(text: &str) -> std::result::Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range =
        first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range
        .filter(|range| !range.is_empty())
        .ok_or("expected a bar such as 4, or a range such as 4-7")
}

fn temperature(text: &str) -> std::result::Result<f32, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("expected a number from 0 to 100")
}

/// Which notes are in the track that is `wanted`, by its number or else by its name.
fn notes_of_track(origins: &Origins, wanted: &str, input: &Path) -> Result<Vec<bool>> {
    let mut tracks: Vec<_> = origins.notes.iter().map(|note| note.track).collect();
    let number = wanted.parse().ok().filter(|number| tracks.contains(number));
    let is_wanted = |track: u16| match number {
        Some(number) => track == number,
        None => origins.track_names[usize::from(track)].to_lowercase() == wanted.to_lowercase(),
    };
    let is_in_track: Vec<_> = tracks.iter().map(|&track| is_wanted(track)).collect();
    if is_in_track.contains(&true) {
        return Ok(is_in_track);
    }
    tracks.sort_unstable();
    tracks.dedup();
    let named =
        |&track: &u16| format!("{track} {}", table_cell(&origins.track_names[usize::from(track)]));
    let tracks: Vec<_> = tracks.iter().map(|track| named(track).trim_end().to_owned()).collect();
    Err(Error::settings(
        format!("{} has no notes in a track {wanted:?}", input.display()),
        format!("its tracks with notes are {}", tracks.join(", ")),
    ))
}

impl FillMusic {
    /// Carries the command out with a model that is loaded.
    pub fn run(&self, loaded: &LoadedMusic, output: Output<'_>) -> Result<()> {
        let outputs = self.outputs();
        if outputs.len() > 1 && self.temperature == Some(0.0) {
            return Err(Error::settings(
                "at --temperature 0, all --takes would be the same",
                "leave one of them out",
            ));
        }
        self.music.guard(&outputs, Writes::Midi, loaded)?;
        if outputs.is_empty() {
            return self.fill_masks(&loaded.model, output);
        }
        let input = self.music.one_file("`fill` rewrites")?;
        self.infill(&loaded.model, input, &outputs, output)
    }

    /// A file for each take.
    fn outputs(&self) -> Vec<PathBuf> {
        let Some(out) = &self.out else { return Vec::new() };
        let Some(takes) = self.takes else { return vec![out.clone()] };
        let numbered = |take| {
            let mut name = out.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-{take}"));
            out.with_file_name(name).with_added_extension(out.extension().unwrap_or_default())
        };
        (1..=takes).map(numbered).collect()
    }

    fn fill_masks(&self, model: &MusicBertInference, output: Output<'_>) -> Result<()> {
        let mut masks = 0;
        for (line, ids) in self.music.lines(model)? {
            for (index, scores) in model.score_masks(&ids)? {
                let (id, score) = (0..)
                    .zip(scores)
                    .reduce(|best, next| if next.1 > best.1 { next } else { best })
                    .expect("there are ids");
                let token = dictionary().symbol(id);
                output(&if self.json {
                    format!(
                        "{{\"line\": {line}, \"index\": {index}, \"token\": \"{token}\", \"logprob\": {}}}\n",
                        json!(score)
                    )
                } else {
                    format!("{line}\t{index}\t{token}\t{score}\n")
                })?;
                masks += 1;
            }
        }
        if masks == 0 {
            log::warn!("no line has a <mask>, so there is nothing to fill");
        }
        Ok(())
    }

    /// Which of the song's notes are rewritten. There is at least one.
    fn choose_notes(
        &self,
        song: &EditableSong,
        infill: &Infill,
        input: &Path,
    ) -> Result<Vec<bool>> {
        let notes = song.notes();
        let is_in_track = match &self.track {
            Some(track) => notes_of_track(&song.origins(), track, input)?,
            None => vec![true; notes.len()],
        };
        let candidates = || notes.iter().zip(&is_in_track);
        let is_chosen: Vec<_> =
            candidates().map(|(&note, &is_in)| is_in && infill.covers(note)).collect();
        if is_chosen.contains(&true) {
            return Ok(is_chosen);
        }
        let mut bars =
            candidates().filter(|(_, is_in)| **is_in).map(|(note, _)| note.get(Field::Bar));
        let extent = match (&self.track, bars.clone().next(), bars.next_back()) {
            (Some(_), Some(first), Some(last)) => {
                format!("that track plays from bar {first} to bar {last}")
            }
            (None, _, Some(last)) => format!("its last note is in bar {last}"),
            _ => "it has no notes".to_owned(),
        };
        Err(Error::settings(
            format!("{} has no note in those bars; {extent}", input.display()),
            "bars count from 0, as `midi tokens` prints them",
        ))
    }

    fn infill(
        &self,
        model: &MusicBertInference,
        input: &Path,
        outputs: &[PathBuf],
        output: Output<'_>,
    ) -> Result<()> {
        let original = EditableSong::read(input)?;
        let notes = original.notes();
        let mut infill = Infill::new(self.bars.clone(), self.fields.clone());
        let is_sampled = self.seed.is_some() || self.takes.is_some();
        infill.temperature = self.temperature.unwrap_or(if is_sampled { 1.0 } else { 0.0 });
        let is_chosen = self.choose_notes(&original, &infill, input)?;
        let chosen = is_chosen.iter().filter(|&&is_chosen| is_chosen).count();
        for (take, out) in (0..).zip(outputs) {
            // A take is the same however many are made.
            infill.seed = take << 32 | u64::from(self.seed.unwrap_or(1));
            let mut song = original.clone();
            let rewritten = model.infill_song(&mut song, &is_chosen, &infill)?;
            AtomicFile::save(out, &song.with_notes(&rewritten)?)?;
            let changed = notes.iter().zip(&rewritten).filter(|(old, new)| old != new).count();
            log::info!(
                "wrote {}: of the {chosen} notes in those bars, {changed} have changed",
                out.display()
            );
            if self.json {
                let file = out.to_string_lossy();
                output(&format!(
                    "{}\n",
                    json!({"file": file, "notes": chosen, "changed": changed})
                ))?;
            }
        }
        Ok(())
    }
}
