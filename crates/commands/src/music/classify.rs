//! `classify`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use ferroseq_data::music::{EditableSong, Song, SongStream};
use ferroseq_data::{AtomicFile, Dictionary, table_cell};
use ferroseq_model::{Error, HeadType, MusicBertInference, Result, Writes};
use ferroseq_train::Classes;
use serde_json::{Value, json};

use super::inputs::{LoadedMusic, MusicInputs, MusicModel};
use crate::Output;

/// Labelling music with a fine-tuned model.
#[derive(Debug, clap::Args)]
pub struct Classify {
    #[command(flatten)]
    job: ClassifyMusic,
    #[command(flatten)]
    model: MusicModel,
}

impl Classify {
    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        self.job.run(&self.model.load()?, output)
    }
}

/// Labelling music.
#[derive(Debug, clap::Args)]
pub struct ClassifyMusic {
    /// Print a JSON object with every class's probability, instead of tab-separated values
    #[arg(long)]
    json: bool,
    /// The label/dict.txt that names the classes of a .pt
    #[arg(long, value_name = "FILE")]
    label_dict: Option<PathBuf>,
    /// With a model of notes and one MIDI file: write it again with a track for each class, instead of a table
    #[arg(long, value_name = "FILE", conflicts_with_all = ["tokens", "json"])]
    out: Option<PathBuf>,
    #[command(flatten)]
    music: MusicInputs,
}

impl ClassifyMusic {
    /// Carries the command out with a model that is loaded.
    pub fn run(&self, loaded: &LoadedMusic, output: Output<'_>) -> Result<()> {
        self.music.guard(&self.out, Writes::Midi, loaded)?;
        let LoadedMusic { model, file } = loaded;
        let labels = self.label_dict.as_deref().map(Dictionary::load).transpose()?;
        let labeller =
            Labeller { model, classes: Classes::of_file(file, labels)?, is_json: self.json };
        if let Some(out) = &self.out {
            return labeller.write_parts(self.music.one_file("--out takes the notes of")?, out);
        }
        for (index, line) in self.music.lines(model)? {
            output(&labeller.describe("line", json!(index), &model.classify_line(&line)?))?;
        }
        if self.music.inputs.is_empty() {
            return Ok(());
        }
        let mut stream = SongStream::open(&self.music.inputs)?;
        let labels_notes = model.model().config().head_type() == Some(HeadType::Notes);
        if labels_notes && !self.json {
            output("file\ttrack\tonset\tpitch\tlabel\tprobability\n")?;
        }
        for song in stream.songs() {
            let song = song?;
            output(&if labels_notes {
                labeller.describe_notes(&song)?
            } else {
                labeller.describe("file", json!(song.path), &model.classify_song(&song.notes)?)
            })?;
        }
        Ok(())
    }
}

struct Labeller<'a> {
    model: &'a MusicBertInference,
    classes: Classes,
    is_json: bool,
}

impl Labeller<'_> {
    fn by_name(&self, values: &[f32]) -> BTreeMap<String, f32> {
        values.iter().enumerate().map(|(class, &value)| (self.classes.name(class), value)).collect()
    }

    /// The line for a song or a line of tokens, which is an `input` of this `kind`.
    fn describe(&self, kind: &str, input: Value, logits: &[f32]) -> String {
        let is_regression = self.model.model().config().target_scales().is_some();
        let (chosen, values) = if is_regression {
            ((0..logits.len()).collect(), logits.to_vec())
        } else {
            (self.classes.chosen(logits), self.classes.probabilities(logits))
        };
        let labels: Vec<_> = chosen.iter().map(|&class| self.classes.name(class)).collect();
        if self.is_json {
            let all = self.by_name(&values);
            let object = if is_regression {
                json!({kind: input, "values": all})
            } else {
                json!({kind: input, "labels": labels, "probabilities": all})
            };
            return format!("{object}\n");
        }
        let shown = |&class: &usize| {
            if is_regression { values[class].to_string() } else { format!("{:.4}", values[class]) }
        };
        format!(
            "{}\t{}\t{}\n",
            table_cell(&input.as_str().map_or_else(|| input.to_string(), str::to_owned)),
            table_cell(&labels.join(",")),
            chosen.iter().map(shown).collect::<Vec<_>>().join(",")
        )
    }

    /// A line for each note.
    fn describe_notes(&self, song: &Song) -> Result<String> {
        let file = table_cell(&song.path);
        let mut text = String::new();
        for (note, logits) in song.origins.notes.iter().zip(self.model.classify_notes(&song.notes)?)
        {
            let class = self.classes.chosen(&logits)[0];
            let label = self.classes.name(class);
            let probabilities = self.classes.probabilities(&logits);
            let _ = if self.is_json {
                let object = json!({
                    "file": song.path, "track": note.track, "onset": note.onset, "pitch": note.pitch,
                    "label": label, "probabilities": self.by_name(&probabilities),
                });
                writeln!(text, "{object}")
            } else {
                let place = format!("{file}\t{}\t{}\t{}", note.track, note.onset, note.pitch);
                writeln!(text, "{place}\t{}\t{:.4}", table_cell(&label), probabilities[class])
            };
        }
        Ok(text)
    }

    /// Writes the file at `input` again, with a track for each class.
    fn write_parts(&self, input: &Path, out: &Path) -> Result<()> {
        let config = self.model.model().config();
        let Some(count) = config.classes().filter(|_| config.head_type() == Some(HeadType::Notes))
        else {
            return Err(Error::settings(
                "--out needs a model that labels single notes",
                "fine-tune one with --task note_prediction, or leave --out out",
            ));
        };
        let song = EditableSong::read(input)?;
        let logits = self.model.classify_notes(&song.notes())?;
        if logits.is_empty() {
            return Err(Error::input(
                format!("{} has no notes", input.display()),
                "name another file",
            ));
        }
        let classes: Vec<_> = logits.iter().map(|logits| self.classes.chosen(logits)[0]).collect();
        let names: Vec<_> = (0..count).map(|class| self.classes.name(class)).collect();
        AtomicFile::save(out, &song.with_parts(&classes, &names)?)?;
        let mut counts = BTreeMap::new();
        for class in classes {
            *counts.entry(&names[class]).or_insert(0) += 1;
        }
        let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
        log::info!("wrote {}, with these notes: {}", out.display(), counts.join(", "));
        Ok(())
    }
}
