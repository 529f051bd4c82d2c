//! Fine-tuning MusicBERT to give a song or a line one label, any number of them, or some numbers.

use std::collections::{BTreeSet, HashMap};
use std::f64::consts::LN_2;
use std::path::Path;

use ferroseq_data::music::{
    FIELDS, Moves, OctupleLines, Song, WindowDraw, holds_midi, warn_of_sparse_songs,
};
use ferroseq_data::{Batches, Dictionary, shuffle};
use ferroseq_model::{
    Description, HeadType, Layout, ModelFile, MusicBert, MusicBertConfig, Resolver, Settings,
    TargetScale,
};

use super::classes::{Classes, LABELS, MULTILABEL, SINGLE_LABEL, count_labels};
use super::head_loss::HeadLoss;
use super::labelled_lines::LabelledLines;
use super::labelled_songs::{LabelKind, LabelledSongs};
use super::midi_corpus::{
    arrange, batches, describe, line_length, members, read_moves, read_tokens_per_sample,
    record_training_data, scrambled,
};
use super::song_scores::{Ranking, Row, class_scores, is_right, regression_scores};
use crate::{Counts, Error, Job, Meters, Outcome, Result, Size, SplitPlan, Task, Totals};

enum LabelledData {
    Binarized(LabelledLines),
    Midi { labelled: Box<LabelledSongs>, moves: Moves },
}

enum Inputs {
    Lines(OctupleLines),
    /// Indices of songs.
    Songs(Vec<usize>),
}

/// For each example.
enum Targets {
    Classes(Vec<Vec<u32>>),
    Numbers(Vec<Vec<f32>>),
}

struct Examples {
    inputs: Inputs,
    targets: Targets,
    /// Empty unless they are candidates.
    groups: Vec<u32>,
    /// In tokens.
    lengths: Vec<usize>,
}

pub(super) struct Classification {
    source: LabelledData,
    loss: HeadLoss,
    ranking: Option<Ranking>,
    model: MusicBert,
    window_size: usize,
    layout: Layout,
    settings: Settings,
    splits: HashMap<String, Examples>,
    seed: u32,
}

/// A `trained` model's head is as it is, whatever the flags say.
fn label_kind(
    settings: &Settings,
    is_multilabel: bool,
    trained: Option<&ModelFile>,
) -> Result<LabelKind> {
    let is_regression = settings.flag("regression_target")?;
    if let Some(file) = trained {
        let stored = &file.description().settings;
        let labels_notes = stored.get::<String>(HeadType::KEY)?.as_deref() == Some("notes");
        if labels_notes || is_regression != stored.flag("regression_target")? {
            return Err(Error::settings(
                format!("{} has a head for other labels", file.path().display()),
                "leave --task and --regression-target out, and it is validated as it was trained",
            ));
        }
    }
    match (is_regression, is_multilabel) {
        (false, false) => Ok(LabelKind::OneClass),
        (false, true) => Ok(LabelKind::AnyClasses),
        (true, false) => Ok(LabelKind::Numbers),
        (true, true) => Err(Error::settings(
            format!("--regression-target does not apply to --task {MULTILABEL}"),
            format!("use --task {SINGLE_LABEL}, which takes several numbers too"),
        )),
    }
}

impl LabelledData {
    /// The data, and the names of its classes or targets. A `trained` model keeps its own.
    fn read(
        data: &Path,
        table: Option<&Path>,
        kind: LabelKind,
        trained: Option<&ModelFile>,
        reader: &mut Resolver,
    ) -> Result<(Self, Option<Dictionary>)> {
        if !holds_midi(data) {
            let lines = LabelledLines::read(data, kind == LabelKind::OneClass, reader)?;
            if kind == LabelKind::Numbers {
                return Ok((Self::Binarized(lines), None));
            }
            let labels = Dictionary::load(&data.join("label/dict.txt"))?;
            trained.map_or(Ok(()), |file| file.check_dictionary(LABELS, &labels))?;
            return Ok((Self::Binarized(lines), Some(labels)));
        }
        let stored = trained.map(ModelFile::description);
        if table.is_none() && stored.is_some_and(|stored| stored.settings.contains("label_column"))
        {
            return Err(Error::settings(
                "the model's labels and splits came from a table",
                "name it with --labels",
            ));
        }
        let moves = read_moves(reader)?;
        let labelled = Box::new(LabelledSongs::read(data, table, kind, reader)?);
        let labels = match stored.and_then(|stored| stored.dictionaries.get(LABELS)) {
            stored if kind == LabelKind::Numbers => labelled.target_dictionary(stored)?,
            Some(labels) => labels.clone(),
            None => labelled.label_dictionary()?,
        };
        Ok((Self::Midi { labelled, moves }, Some(labels)))
    }

    fn has_groups(&self) -> bool {
        match self {
            Self::Binarized(lines) => lines.group_size.is_some(),
            Self::Midi { labelled, .. } => !labelled.groups.is_empty(),
        }
    }
}

impl Classification {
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
        let kind = label_kind(&settings, is_multilabel, trained)?;
        let (mut source, labels) = LabelledData::read(data, table, kind, trained, &mut reader)?;

        let named = labels.as_ref().map_or(1, count_labels);
        let count = settings.get("num_classes")?.unwrap_or(named);
        settings.set("num_classes", count);
        if let (LabelKind::Numbers, LabelledData::Midi { labelled, .. }) = (kind, &source) {
            if count != named {
                return Err(Error::settings(
                    format!("the model predicts {count} numbers, and the table gives {named}"),
                    "name a column for each with --label-column, or leave --num-classes out",
                ));
            }
            if trained.is_none() {
                settings.set(TargetScale::KEY, serde_json::json!(labelled.target_scales()?));
            }
        }
        let is_probe = trained.is_none() && reader.optional("linear_probe")? == Some(true);
        if is_probe {
            settings.set(HeadType::KEY, "mean");
        }
        let mut layout = Layout::default();
        let model = MusicBert::new(MusicBertConfig::from_settings(&settings)?, &mut layout);
        if is_probe {
            layout.freeze("encoder")?;
        }
        let window_size = model.window_size(Some(read_tokens_per_sample(&mut reader, &model)?));
        if let LabelledData::Midi { labelled, .. } = &mut source {
            warn_of_sparse_songs(&labelled.songs, window_size);
            arrange(&mut labelled.songs, &model);
        }

        let loss = HeadLoss::read(&mut reader, Classes { labels, is_multilabel }, &model)?;
        let ranking = source.has_groups().then(|| Ranking::read(&mut reader, &loss)).transpose()?;
        let mut settings = reader.finish();
        settings.extend(model.config().settings().clone());
        settings.set("task", name);
        Ok(Self {
            source,
            loss,
            ranking,
            model,
            window_size,
            layout,
            settings,
            splits: HashMap::new(),
            seed: 0,
        })
    }

    /// The classes' names, unless this is a regression.
    fn class_labels(&self) -> Option<&Dictionary> {
        self.loss.classes.labels.as_ref().filter(|_| self.loss.scales.is_none())
    }

    /// The most tokens that are taken from a binarised line.
    fn longest_line(&self) -> usize {
        match &self.source {
            LabelledData::Binarized(lines) if lines.truncates => {
                self.model.config().max_tokens() / FIELDS * FIELDS
            }
            _ => usize::MAX,
        }
    }

    fn load_lines(&self, source: &LabelledLines, plan: &SplitPlan<'_>) -> Result<Examples> {
        let lines = source.open(plan.name)?;
        let count = self.loss.count;
        let targets = match self.class_labels() {
            Some(labels) => {
                let is_multilabel = self.loss.classes.is_multilabel;
                Targets::Classes(source.classes(
                    plan.name,
                    &lines,
                    (labels, count),
                    is_multilabel,
                )?)
            }
            None => Targets::Numbers(source.numbers(plan.name, &lines, count)?),
        };
        let lengths = || (0..lines.count()).map(|line| lines.length(line..line + 1));
        let cut = lengths().filter(|&length| length > self.longest_line()).count();
        if cut > 0 {
            log::warn!(
                "{cut} lines of {} are cut to {} tokens, and the rest of them is left unread",
                plan.name,
                self.longest_line()
            );
        }
        let lengths = lengths().map(|length| length.min(self.longest_line())).collect();
        let groups = source.groups(plan, &lines)?;
        Ok(Examples { inputs: Inputs::Lines(lines), targets, groups, lengths })
    }

    fn load_songs(&self, labelled: &LabelledSongs, plan: &SplitPlan<'_>) -> Result<Examples> {
        let songs = members(&labelled.splits, plan.name)?;
        if plan.is_training {
            self.log_unread(songs.iter().map(|&song| &labelled.songs[song]));
        }
        let targets = match self.class_labels() {
            Some(labels) => Targets::Classes(labelled.classes(&songs, labels, self.loss.count)?),
            None => {
                Targets::Numbers(songs.iter().map(|&song| labelled.numbers[song].clone()).collect())
            }
        };
        let length =
            |&song: &usize| line_length(labelled.songs[song].notes.len().min(self.window_size));
        let lengths = songs.iter().map(length).collect();
        let groups = songs.iter().filter_map(|&song| labelled.groups.get(song).copied()).collect();
        Ok(Examples { inputs: Inputs::Songs(songs), targets, groups, lengths })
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

    /// A group that has no right answer cannot be scored.
    fn check_answers(&self, examples: &Examples, split: &str) -> Result<()> {
        let (Some(ranking), Targets::Classes(classes)) = (&self.ranking, &examples.targets) else {
            return Ok(());
        };
        let candidates = examples.groups.iter().zip(classes);
        let right = candidates.filter(|(_, classes)| classes[0] as usize == ranking.positive);
        let answered = right.map(|(group, _)| group).collect::<BTreeSet<_>>().len();
        let all = BTreeSet::from_iter(&examples.groups).len();
        let label = self.loss.classes.name(ranking.positive);
        let fault = format!(
            "{} of the {all} groups in {split} have no candidate labelled {label:?}",
            all - answered
        );
        if answered == 0 {
            return Err(Error::input(fault, "check --positive-label and the groups"));
        }
        if answered < all {
            log::warn!("{fault}, and are left out of MAP and HITS@k");
        }
        Ok(())
    }

    fn line(&self, job: &Job<'_>, example: u32) -> Vec<u32> {
        let index = example as usize;
        match (&self.splits[job.split].inputs, &self.source) {
            (Inputs::Lines(lines), _) => {
                lines.ids(index..index + 1).into_iter().take(self.longest_line()).collect()
            }
            (Inputs::Songs(songs), &LabelledData::Midi { ref labelled, moves }) => {
                let draw = WindowDraw {
                    seed: self.seed,
                    epoch: job.epoch,
                    example,
                    size: self.window_size,
                    moves,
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
        let lines = job.examples.iter().map(|&example| self.line(job, example)).collect();
        let batch = self.model.batch(job.examples, lines, job.device())?;
        let logits = self.loss.run(job, truths, |pass, differentiate| {
            self.model.classify(pass, &batch, differentiate)
        })?;
        Ok((logits, batch.tokens()))
    }
}

impl Task for Classification {
    fn description(&self) -> Description {
        describe(&self.settings, self.loss.classes.labels.as_ref())
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.seed = plan.seed;
        let examples = match &self.source {
            LabelledData::Binarized(lines) => self.load_lines(lines, plan)?,
            LabelledData::Midi { labelled, .. } => self.load_songs(labelled, plan)?,
        };
        let lengths = &examples.lengths;
        let mut order = scrambled(lengths.len(), plan.seed);
        // The original's multi-label task borrows translation's dataset, and with it its order.
        if self.loss.classes.is_multilabel && matches!(examples.inputs, Inputs::Lines(_)) {
            order.sort_unstable();
            shuffle(&mut order, plan.seed);
            order.sort_by_key(|&example| lengths[example as usize]);
        }
        if plan.is_training {
            record_training_data(&mut self.settings, lengths);
            if let Targets::Classes(classes) = &examples.targets {
                self.loss
                    .balance(classes.len(), classes.iter().flatten().map(|&class| class as usize));
            }
        } else {
            self.check_answers(&examples, plan.name)?;
        }
        let batches =
            batches(order, |example| lengths[example], self.model.config().max_tokens(), plan);
        self.splits.insert(plan.name.to_owned(), examples);
        batches
    }

    fn size(&self, split: &str, example: u32) -> Size {
        let tokens = self.splits[split].lengths[example as usize];
        Size { tokens, activations: self.loss.rdrop.passes() * self.model.activations(tokens) }
    }

    fn accumulator_size(&self) -> usize {
        0
    }

    fn can_join_batches(&self) -> bool {
        true
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let examples = &self.splits[job.split];
        let indices = || job.examples.iter().map(|&example| example as usize);
        let truth = |index: usize| match &examples.targets {
            Targets::Classes(classes) => {
                self.loss.truth_of(classes[index].iter().map(|&class| class as usize))
            }
            Targets::Numbers(numbers) => numbers[index].clone(),
        };
        let truths: Vec<_> = indices().map(truth).collect();
        let (logits, tokens) = self.logits(job, &truths)?;
        let row = |((logits, truth), index)| {
            Row::join(logits, truth, examples.groups.get(index).copied())
        };
        let rows = logits.into_iter().zip(truths).zip(indices()).map(row).collect();
        // As in fairseq, each of a regression's numbers counts.
        let each = if self.loss.scales.is_some() { self.loss.count } else { 1 };
        Ok(Outcome {
            counts: Counts::new(tokens, job.examples.len(), each * job.examples.len()),
            rows,
        })
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        let mut sum = 0.0;
        for row in totals.rows.iter().map(|row| Row::split(row, self.loss.count)) {
            sum += self.loss.value(row.logits, row.truth) / LN_2;
            if self.loss.scales.is_none() {
                meters.add(
                    "accuracy",
                    100.0 * f64::from(is_right(&row.predictions(&self.loss))),
                    1.0,
                );
            }
        }
        meters.add("loss", sum, totals.counts.sample_size as f64);
        let terms = if self.loss.classes.is_multilabel {
            totals.rows.len() * self.loss.count
        } else {
            totals.counts.tokens
        };
        meters.add("nll_loss", sum, terms as f64);
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        let mut values = vec![meters.entry("loss", 3), meters.entry("nll_loss", 3)];
        let is_regression = self.loss.scales.is_some();
        if !is_regression {
            values.push(meters.entry("accuracy", 1));
        }
        let Some(rows) = meters.rows() else { return values };
        let rows: Vec<_> = rows.iter().map(|row| Row::split(row, self.loss.count)).collect();
        let score = if is_regression { regression_scores } else { class_scores };
        values.extend(score(&rows, &self.loss));
        values.extend(self.ranking.iter().flat_map(|ranking| ranking.scores(&rows, &self.loss)));
        values
    }
}
