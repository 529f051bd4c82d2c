//! `embed`, `fill` and `classify`: a trained MusicBERT on lines of tokens or on MIDI files.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use ferroseq_data::music::{
    Collection, Duplicates, EditableSong, FIELDS, Field, Reach, Song, dictionary, read_token_lines,
};
use ferroseq_data::{AtomicFile, Dictionary, table_cell};
use ferroseq_model::{
    ComputeOptions, Error, Infill, ModelOptions, MusicBertInference, Result, VectorFile, Writes,
};
use ferroseq_train::Classes;
use serde_json::json;

use crate::Output;

/// The flags that all three commands have.
#[derive(Debug, clap::Args)]
struct MusicInputs {
    /// MIDI files, folders and archives
    #[arg(required_unless_present = "tokens", conflicts_with = "tokens")]
    inputs: Vec<PathBuf>,
    /// Lines of tokens instead, used as they are
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    compute: ComputeOptions,
}

impl MusicInputs {
    fn lines(&self, model: &MusicBertInference) -> Result<Vec<(usize, Vec<u32>)>> {
        let Some(path) = &self.tokens else { return Ok(Vec::new()) };
        Ok(read_token_lines(path, model.model().config().max_tokens())?)
    }

    fn songs(&self) -> Result<Vec<Song>> {
        if self.inputs.is_empty() {
            return Ok(Vec::new());
        }
        let collection = Collection::read(&self.inputs, Reach::Whole, Duplicates::Keep)?;
        collection.log_account(usize::MAX);
        Ok(collection.songs)
    }

    /// Loads the model, having made sure that `output` is none of the inputs.
    fn load(&self, output: Option<&Path>, kind: Writes) -> Result<MusicBertInference> {
        let compute = self.compute.open()?;
        let file = self.model.open_one()?;
        let inputs =
            self.inputs.iter().chain(&self.tokens).map(PathBuf::as_path).chain([file.path()]);
        if let Some(output) = output {
            kind.check(output, inputs)?;
        }
        MusicBertInference::load(&file, &compute)
    }
}

/// Writing a vector for each note and each song.
#[derive(Debug, clap::Args)]
pub struct Embed {
    /// The safetensors file to write: notes.i for line or song i, and song.i, the mean of a song's notes
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    music: MusicInputs,
}

impl Embed {
    /// Carries the command out.
    pub fn run(self) -> Result<()> {
        let model = self.music.load(Some(&self.out), Writes::Vectors)?;
        let lines = self.music.lines(&model)?;
        let songs = self.music.songs()?;
        let width = model.width();
        let mut shapes = Vec::new();
        let mut files = BTreeMap::new();
        for (index, line) in &lines {
            shapes.push((format!("notes.{index}"), vec![line.len() / FIELDS, width]));
        }
        for (index, song) in songs.iter().enumerate() {
            shapes.push((format!("notes.{index}"), vec![song.notes.len(), width]));
            shapes.push((format!("song.{index}"), vec![width]));
            files.insert(format!("file.{index}"), song.path.clone());
        }
        let mut file = VectorFile::create(&self.out, &shapes, &files)?;
        for (_, line) in &lines {
            file.write(&model.embed_line(line)?)?;
        }
        for song in &songs {
            let notes = model.embed_song(&song.notes)?;
            file.write(&notes)?;
            file.write(&notes.mean(0)?)?;
        }
        file.commit()?;
        log::info!("wrote {} tensors to {}", shapes.len(), self.out.display());
        Ok(())
    }
}

/// Predicting masked tokens, or infilling bars of a MIDI file.
#[derive(Debug, clap::Args)]
pub struct Fill {
    /// With --tokens: print a JSON object for each mask, instead of tab-separated values
    #[arg(long, conflicts_with = "inputs")]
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

impl Fill {
    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        let model = self.music.load(self.out.as_deref(), Writes::Midi)?;
        match (&self.out, &self.music.inputs[..]) {
            (None, _) => self.fill_masks(&model, output),
            (Some(out), [input]) => self.infill(&model, input, out),
            _ => Err(Error::settings(
                "`fill` rewrites one MIDI file, and several are named",
                "run it once for each",
            )),
        }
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

    fn infill(&self, model: &MusicBertInference, input: &Path, out: &Path) -> Result<()> {
        let mut song = EditableSong::read(input)?;
        let notes = song.notes();
        let infill = Infill::new(self.bars.clone(), self.fields.clone());
        let chosen = notes.iter().filter(|&&note| infill.covers(note)).count();
        if chosen == 0 {
            let extent = notes.last().map_or("it has no notes".to_owned(), |last| {
                format!("its last note is in bar {}", last.get(Field::Bar))
            });
            return Err(Error::settings(
                format!("{} has no note in those bars; {extent}", input.display()),
                "bars count from 0, as `midi tokens` prints them",
            ));
        }
        let rewritten = model.infill_song(&mut song, &infill)?;
        AtomicFile::save(out, &song.with_notes(&rewritten))?;
        let changed = notes.iter().zip(&rewritten).filter(|(old, new)| old != new).count();
        log::info!(
            "wrote {}: of the {chosen} notes in those bars, {changed} have changed",
            out.display()
        );
        Ok(())
    }
}

/// Labelling music with a fine-tuned model.
#[derive(Debug, clap::Args)]
pub struct Classify {
    /// Print a JSON object with every class's probability, instead of tab-separated values
    #[arg(long)]
    json: bool,
    /// The label/dict.txt that names the classes of a .pt
    #[arg(long, value_name = "FILE")]
    label_dict: Option<PathBuf>,
    #[command(flatten)]
    music: MusicInputs,
}

impl Classify {
    /// Carries the command out.
    pub fn run(self, output: Output<'_>) -> Result<()> {
        let compute = self.music.compute.open()?;
        let file = self.music.model.open_one()?;
        let classes =
            Classes::of_file(&file, self.label_dict.as_deref().map(Dictionary::load).transpose()?)?;
        let model = MusicBertInference::load(&file, &compute)?;
        for (index, line) in self.music.lines(&model)? {
            self.write(output, &classes, ("line", json!(index)), &model.classify_line(&line)?)?;
        }
        for song in self.music.songs()? {
            self.write(
                output,
                &classes,
                ("file", json!(song.path)),
                &model.classify_song(&song.notes)?,
            )?;
        }
        Ok(())
    }

    fn write(
        &self,
        output: Output<'_>,
        classes: &Classes,
        (kind, input): (&str, serde_json::Value),
        logits: &[f32],
    ) -> Result<()> {
        let chosen = classes.chosen(logits);
        let probabilities = classes.probabilities(logits);
        let labels: Vec<_> = chosen.iter().map(|&class| classes.name(class)).collect();
        if self.json {
            let all: BTreeMap<_, _> = probabilities
                .iter()
                .enumerate()
                .map(|(class, chance)| (classes.name(class), chance))
                .collect();
            return output(&format!(
                "{}\n",
                json!({kind: input, "labels": labels, "probabilities": all})
            ));
        }
        let chances: Vec<_> =
            chosen.iter().map(|&class| format!("{:.4}", probabilities[class])).collect();
        output(&format!(
            "{}\t{}\t{}\n",
            table_cell(&input.as_str().map_or_else(|| input.to_string(), str::to_owned)),
            table_cell(&labels.join(",")),
            chances.join(",")
        ))
    }
}
