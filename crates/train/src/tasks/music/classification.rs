//! Fine-tuning MusicBERT to give music one label, or any number.

use std::collections::HashMap;
use std::f64::consts::LN_2;
use std::path::{Path, PathBuf};

use ferroseq_data::music::{
    FIELDS, OctupleLines, Song, WindowDraw, check_dictionary, holds_midi, label_dictionary,
    warn_of_sparse_songs,
};
use ferroseq_data::{AVERAGES, Batches, ClassScores, Dictionary, Prediction, shuffle};
use ferroseq_model::{
    Description, Family, Layout, ModelFile, MusicBert, MusicBertConfig, MusicBertFamily,
    OctupleBatch, Resolver, Settings,
};

use super::classes::{Classes, FIRST_CLASS, LABELS, MULTILABEL, SINGLE_LABEL};
use super::labelled::{LabelledSongs, read_line_classes};
use super::midi_corpus::{batches, line_length, members, scrambled};

use crate::logging::entry;
use crate::tasks::rdrop::RDrop;
use crate::{Counts, Error, Job, Meters, Outcome, Result, Size, SplitPlan, Task, Totals};

enum LabelledData {
    Binarized { folder: PathBuf, truncates: bool, skips_faults: bool },
    Midi { labelled: LabelledSongs, transpose: u32 },
}

enum Inputs {
    Lines(OctupleLines),
    /// Indices of songs.
    Songs(Vec<usize>),
}

struct Examples {
    inputs: Inputs,
    classes: Vec<Vec<u32>>,
}

pub(super) struct Classification {
    source: LabelledData,
    classes: Classes,
    class_count: usize,
    rdrop: RDrop,
    model: MusicBert,
    window_size: usize,
    layout: Layout,
    settings: Settings,
    splits: HashMap<String, Examples>,
    /// The tokens of each of their examples.
    lengths: HashMap<String, Vec<usize>>,
    seed: u32,
}

impl Classification {
    /// A `trained` model keeps its own labels.
    pub(super) fn new(
        data: &Path,
        table: Option<&Path>,
        mut settings: Settings,
        is_multilabel: bool,
        trained: Option<&ModelFile>,
    ) -> Result<Self> {
        let name = if is_multilabel { MULTILABEL } else { SINGLE_LABEL };
        let mut reader = Resolver::new(&settings);
        reader.choice("criterion", name, &[(name, ())])?;
        let stored = trained.and_then(|file| file.description().dictionaries.get(LABELS));
        let (source, labels) = if holds_midi(data) {
            if table.is_none()
                && trained.is_some()
                && settings.get::<String>("label_column")?.is_some()
            {
                return Err(Error::settings(
                    "the model's labels and splits came from a table",
                    "name it with --labels",
                ));
            }
            let transpose = reader.size("transpose", 0, 0..=127)? as u32;
            let labelled = LabelledSongs::read(data, table, is_multilabel, &mut reader)?;
            let labels = stored.cloned().map_or_else(
                || label_dictionary(labelled.labels.iter().flatten().map(String::as_str)),
                Ok,
            )?;
            (LabelledData::Midi { labelled, transpose }, labels)
        } else {
            check_dictionary(&data.join("input0/dict.txt"))?;
            let labels = Dictionary::load(&data.join("label/dict.txt"))?;
            trained.map_or(Ok(()), |file| file.check_dictionary(LABELS, &labels))?;
            let truncates =
                reader.choice("shorten_method", "none", &[("none", false), ("truncate", true)])?;
            (
                LabelledData::Binarized {
                    folder: data.to_owned(),
                    truncates,
                    skips_faults: reader.value("skip_invalid_lines", false)?,
                },
                labels,
            )
        };

        let is_real = |id: &u32| !labels.symbol(*id).starts_with("madeupword");
        let class_count = settings
            .get("num_classes")?
            .unwrap_or_else(|| (FIRST_CLASS..labels.size() as u32).take_while(is_real).count());
        settings.set("num_classes", class_count);
        let mut layout = Layout::default();
        let model = MusicBert::new(MusicBertConfig::from_settings(&settings)?, &mut layout);
        let tokens = reader.size(
            "tokens_per_sample",
            model.config().max_tokens(),
            line_length(1)..=1 << 30,
        )?;
        let rdrop = RDrop::read(&mut reader, model.config().settings())?;
        let mut settings = reader.finish();
        settings.extend(model.config().settings().clone());
        settings.set("task", name);
        let classes = Classes { labels: Some(labels), is_multilabel };
        let window_size = model.window_size(Some(tokens));
        if let LabelledData::Midi { labelled, .. } = &source {
            warn_of_sparse_songs(&labelled.songs, window_size);
        }
        Ok(Self {
            source,
            classes,
            class_count,
            rdrop,
            model,
            window_size,
            layout,
            settings,
            splits: HashMap::new(),
            lengths: HashMap::new(),
            seed: 0,
        })
    }

    fn labels(&self) -> &Dictionary {
        self.classes.labels.as_ref().expect("the task has its labels")
    }

    fn song_classes(&self, labelled: &LabelledSongs, song: usize) -> Result<Vec<u32>> {
        let class = |label: &String| {
            let class = self
                .labels()
                .id(label)
                .checked_sub(FIRST_CLASS)
                .filter(|&class| (class as usize) < self.class_count);
            class.ok_or_else(|| {
                let message = format!(
                    "{}: its label {label:?} is none of the model's {} classes",
                    labelled.songs[song].path, self.class_count
                );
                Error::input(message, "check the label, or leave out --num-classes")
            })
        };
        labelled.labels[song].iter().map(class).collect()
    }

    fn log_unread<'a>(&self, songs: impl Iterator<Item = &'a Song> + Clone) {
        let size = self.window_size;
        let lengths = songs.map(|song| song.notes.len());
        let longer = lengths.clone().filter(|&notes| notes > size).count();
        let unread: usize = lengths.clone().map(|notes| notes.saturating_sub(size)).sum();
        if longer > 0 {
            log::info!(
                "{longer} songs are longer than a window of {size} notes; an epoch reads one window of each, and leaves {:.0}% of all notes unread",
                100.0 * unread as f64 / lengths.sum::<usize>() as f64
            );
        }
    }

    /// The most tokens that are taken from a binarised line.
    fn longest_line(&self) -> usize {
        match self.source {
            LabelledData::Binarized { truncates: true, .. } => {
                self.model.config().max_tokens() / FIELDS * FIELDS
            }
            _ => usize::MAX,
        }
    }

    fn line(&self, job: &Job<'_>, example: u32) -> Vec<u32> {
        let index = example as usize;
        match (&self.splits[job.split].inputs, &self.source) {
            (Inputs::Lines(lines), _) => {
                lines.ids(index..index + 1).into_iter().take(self.longest_line()).collect()
            }
            (Inputs::Songs(songs), &LabelledData::Midi { ref labelled, transpose }) => {
                let draw = WindowDraw {
                    seed: self.seed,
                    epoch: job.epoch,
                    example,
                    size: self.window_size,
                    transpose,
                };
                draw.ids(&labelled.songs[songs[index]].notes, 0, 1)
            }
            _ => unreachable!("songs come from MIDI files"),
        }
    }

    /// The logits of the job's examples, and the tokens that went into them.
    fn logits(&self, job: &Job<'_>, truths: &[Vec<f32>]) -> Result<(Vec<Vec<f32>>, usize)> {
        // A held-out song is judged whole, as `classify` will judge a new one.
        if let (Inputs::Songs(songs), LabelledData::Midi { labelled, .. }, None) =
            (&self.splits[job.split].inputs, &self.source, job.loss_scale)
        {
            let songs =
                job.examples.iter().map(|&example| &labelled.songs[songs[example as usize]].notes);
            let logits = songs.clone().map(|notes| {
                self.model.classify_song(job.pass.parameters, notes, self.window_size)
            });
            return Ok((
                logits.collect::<Result<_>>()?,
                songs.map(|notes| line_length(notes.len())).sum(),
            ));
        }
        let lines: Vec<_> = job.examples.iter().map(|&example| self.line(job, example)).collect();
        let batch = OctupleBatch::new(job.examples, &lines, job.device())?;
        if let Some((alpha, scale)) = self.rdrop.weights_for(job) {
            return Ok((self.train_twice(job, &batch, truths, alpha, scale)?, batch.tokens()));
        }
        let logits = self.model.classify(job.pass, &batch, |logits| {
            let scale = job.loss_scale?;
            let probabilities = logits.iter().flat_map(|logits| self.classes.probabilities(logits));
            Some(
                probabilities
                    .zip(truths.iter().flatten())
                    .map(|(probability, truth)| scale * (probability - truth))
                    .collect(),
            )
        })?;
        Ok((logits, batch.tokens()))
    }

    /// R-Drop. The second pass runs between the two halves of the first, whose logits are returned.
    fn train_twice(
        &self,
        job: &Job<'_>,
        batch: &OctupleBatch,
        truths: &[Vec<f32>],
        alpha: f32,
        scale: f32,
    ) -> Result<Vec<Vec<f32>>> {
        let gradient = |own: &[Vec<f32>], other: &[Vec<f32>]| {
            let lines = own.iter().zip(other).zip(truths);
            let of_lines = lines.flat_map(|((own, other), truth)| {
                self.classes.rdrop_gradient(own, other, truth, alpha)
            });
            of_lines.map(|slope| scale * slope).collect()
        };
        let mut second = Ok(Vec::new());
        let first = self.model.classify(job.pass, batch, |first| {
            second =
                self.model.classify(job.pass.second(), batch, |own| Some(gradient(own, first)));
            second.as_ref().ok().map(|second| gradient(first, second))
        });
        second.and(first)
    }

    fn predictions(&self, row: &[f32]) -> Vec<Prediction> {
        let (logits, truth) = row.split_at(self.class_count);
        let chosen = self.classes.chosen(logits);
        let scores = self.classes.probabilities(logits);
        (0..logits.len())
            .map(|class| Prediction {
                score: scores[class],
                chosen: chosen.contains(&class),
                truth: truth[class] > 0.0,
            })
            .collect()
    }
}

impl Task for Classification {
    fn description(&self) -> Description {
        let mut description = Description::default();
        description.family = Some(MusicBertFamily.name().to_owned());
        description.settings = self.settings.clone();
        description.dictionaries.insert(LABELS.to_owned(), self.labels().clone());
        description
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.seed = plan.seed;
        let (examples, lengths): (_, Vec<usize>) = match &self.source {
            LabelledData::Binarized { folder, skips_faults, .. } => {
                let lines =
                    OctupleLines::open(&folder.join("input0").join(plan.name), *skips_faults)?;
                let classes = read_line_classes(
                    folder,
                    plan.name,
                    &lines,
                    (self.labels(), self.class_count),
                    self.classes.is_multilabel,
                )?;
                let is_cut = |&line: &usize| lines.length(line..line + 1) > self.longest_line();
                let cut = (0..lines.count()).filter(is_cut).count();
                if cut > 0 {
                    log::warn!(
                        "{cut} lines of {} are cut to {} tokens, and the rest of them is left unread",
                        plan.name,
                        self.longest_line()
                    );
                }
                let lengths = (0..lines.count())
                    .map(|line| lines.length(line..line + 1).min(self.longest_line()))
                    .collect();
                (Examples { inputs: Inputs::Lines(lines), classes }, lengths)
            }
            LabelledData::Midi { labelled, .. } => {
                let songs = members(&labelled.splits, plan.name)?;
                if plan.is_training {
                    self.log_unread(songs.iter().map(|&song| &labelled.songs[song]));
                }
                let classes = songs
                    .iter()
                    .map(|&song| self.song_classes(labelled, song))
                    .collect::<Result<_>>()?;
                let lengths = songs
                    .iter()
                    .map(|&song| {
                        line_length(labelled.songs[song].notes.len().min(self.window_size))
                    })
                    .collect();
                (Examples { inputs: Inputs::Songs(songs), classes }, lengths)
            }
        };
        let mut order = scrambled(lengths.len(), plan.seed);
        // The original's multi-label task borrows translation's dataset, and with it its order.
        if self.classes.is_multilabel && matches!(examples.inputs, Inputs::Lines(_)) {
            order.sort_unstable();
            shuffle(&mut order, plan.seed);
            order.sort_by_key(|&example| lengths[example as usize]);
        }
        self.splits.insert(plan.name.to_owned(), examples);
        if plan.is_training {
            super::midi_corpus::record_training_data(&mut self.settings, &lengths);
        }
        let lengths = self.lengths.entry(plan.name.to_owned()).insert_entry(lengths).into_mut();
        batches(order, |example| lengths[example], self.model.config().max_tokens(), plan)
    }

    fn size(&self, split: &str, example: u32) -> Size {
        let tokens = self.lengths[split][example as usize];
        Size { tokens, activations: self.rdrop.passes() * self.model.activations(tokens) }
    }

    fn accumulator_size(&self) -> usize {
        0
    }

    fn can_join_batches(&self) -> bool {
        true
    }

    /// An example's row is its logits, then 1 or 0 for each class.
    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let classes = &self.splits[job.split].classes;
        let truth = |&example: &u32| {
            (0..self.class_count as u32)
                .map(|class| f32::from(classes[example as usize].contains(&class)))
                .collect()
        };
        let truths: Vec<Vec<f32>> = job.examples.iter().map(truth).collect();
        let (logits, tokens) = self.logits(job, &truths)?;
        let rows = logits
            .into_iter()
            .zip(truths)
            .map(|(logits, truth)| [logits, truth].concat())
            .collect();
        Ok(Outcome {
            counts: Counts {
                tokens,
                sentences: job.examples.len(),
                sample_size: job.examples.len(),
            },
            rows,
        })
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        let mut sum = 0.0;
        for row in &totals.rows {
            let (logits, truth) = row.split_at(self.class_count);
            sum += self.classes.loss(logits, truth) / LN_2;
            let is_right = self.predictions(row).iter().all(|class| class.chosen == class.truth);
            meters.add("accuracy", 100.0 * f64::from(is_right), 1.0);
        }
        let lines = totals.rows.len();
        meters.add("loss", sum, lines as f64);
        meters.add(
            "nll_loss",
            sum,
            if self.classes.is_multilabel { lines * self.class_count } else { totals.counts.tokens }
                as f64,
        );
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        let mut values =
            vec![meters.entry("loss", 3), meters.entry("nll_loss", 3), meters.entry("accuracy", 1)];
        if let Some(rows) = meters.rows() {
            let scores =
                ClassScores::of(&rows.iter().map(|row| self.predictions(row)).collect::<Vec<_>>());
            for (name, scores) in [("roc_auc_score", scores.roc_auc), ("f1_score", scores.f1)] {
                values.extend(
                    AVERAGES
                        .iter()
                        .zip(scores)
                        .map(|(average, score)| entry(&format!("{name}_{average}"), score, 4)),
                );
            }
        }
        values
    }
}
