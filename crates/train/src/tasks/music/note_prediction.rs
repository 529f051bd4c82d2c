//! Fine-tuning MusicBERT to give each note a class.

use std::collections::{BTreeMap, HashMap};
use std::f64::consts::LN_2;

use ferroseq_data::music::{
    FIELDS, HiddenFields, Moves, NoteLabel, NoteProperty, WindowDraw, holds_midi,
    warn_of_sparse_songs, window_count,
};
use ferroseq_data::{Batches, Confusion};
use ferroseq_model::{
    Description, HeadType, Layout, MusicBert, MusicBertConfig, Resolver, Settings,
};

use super::classes::{Classes, LABELS, count_labels};
use super::head_loss::HeadLoss;
use super::labelled_notes::{LabelledNotes, read_property};
use super::midi_corpus::{
    batches, describe, line_length, members, read_moves, read_tokens_per_sample,
    record_training_data, scrambled, windows_of,
};
use crate::logging::entry;
use crate::{
    Counts, Error, Job, Meters, Outcome, Result, Size, SplitPlan, Task, TaskRequest, Totals,
};

pub(super) const NOTE_PREDICTION: &str = "note_prediction";

/// What this task never reaches, and weight decay would only wear down.
const UNUSED_MODULES: [&str; 2] = ["encoder.lm_head", "encoder.sentence_encoder.upsampling"];

pub(super) struct NotePrediction {
    data: LabelledNotes,
    loss: HeadLoss,
    model: MusicBert,
    window_size: usize,
    moves: Moves,
    layout: Layout,
    settings: Settings,
    /// Each training example is a song, and which of its windows.
    windows: Vec<(u32, u32)>,
    /// Each other example is a whole song. A split may be loaded in both ways.
    songs: HashMap<String, Vec<usize>>,
    seed: u32,
}

/// Hides the field that the labels are made from, unless the flags say what to hide.
fn hide_source(settings: &mut Settings, property: NoteProperty, is_given: bool) -> Result<()> {
    let names = settings.get::<String>("hide_fields")?.unwrap_or_else(|| "none".to_owned());
    // Bad names are refused with the model's other settings.
    let Ok(hidden) = HiddenFields::parse(&names) else { return Ok(()) };
    let Some(field) = property.field().filter(|&field| !hidden.contains(field)) else {
        return Ok(());
    };
    let name = field.name();
    if is_given {
        log::warn!(
            "the model is shown the {name}, which gives each label away; add it to --hide-fields"
        );
    } else {
        log::info!("the {name} is hidden from the model, since the labels are made from it");
        let all: Vec<_> = hidden.iter().map(|field| field.name()).chain([name]).collect();
        settings.set("hide_fields", all.join(","));
    }
    Ok(())
}

impl NotePrediction {
    /// A trained model keeps its own labels.
    pub(super) fn new(request: TaskRequest<'_>, mut settings: Settings) -> Result<Self> {
        let options = &request.options.music;
        if !holds_midi(request.data) {
            return Err(Error::input(
                format!("{} holds no MIDI files", request.data.display()),
                "notes are labelled in MIDI files; name a folder or an archive of them",
            ));
        }
        if let Some(file) = request.file
            && settings.get::<String>(HeadType::KEY)?.as_deref() != Some("notes")
        {
            return Err(Error::settings(
                format!("{} has no head for notes", file.path().display()),
                "fine-tune it with --task note_prediction first",
            ));
        }
        // A table that is named takes the place of a trained model's source.
        if options.labels.is_some() && options.note_labels.is_none() {
            settings.set("note_labels", "table");
        }
        let mut reader = Resolver::new(&settings);
        reader.choice("criterion", NOTE_PREDICTION, &[(NOTE_PREDICTION, ())])?;
        let property = read_property(&mut reader, options.labels.is_some())?;
        if let Some(property) = property {
            let is_given = options.hide_fields.is_some() || request.file.is_some();
            hide_source(&mut settings, property, is_given)?;
        }
        let moves = read_moves(&mut reader)?;
        if property.is_none() && moves.transpose > 0 && request.file.is_none() {
            log::warn!(
                "--transpose moves notes and not their labels; leave it out for chords or keys"
            );
        }
        let stored = request.file.and_then(|file| file.description().dictionaries.get(LABELS));
        let table = options.labels.as_deref();
        let mut data = LabelledNotes::read(request.data, property, table, stored, &mut reader)?;
        request.start.map_or(Ok(()), |start| data.warn_of_seen_songs(start))?;

        let count = count_labels(&data.labels);
        if let Some(given) = options.num_classes.filter(|&given| given != count) {
            let help = format!("the notes have {count} labels; leave the flag out");
            return Err(Resolver::invalid("num_classes", given, &help));
        }
        settings.set("num_classes", count);
        settings.set(HeadType::KEY, "notes");
        let mut layout = Layout::default();
        let model = MusicBert::new(MusicBertConfig::from_settings(&settings)?, &mut layout);
        let is_probe = reader.optional("linear_probe")? == Some(true);
        let frozen = if is_probe { &["encoder"][..] } else { &UNUSED_MODULES };
        frozen.iter().try_for_each(|module| layout.freeze(module))?;
        let window_size = model.window_size(Some(read_tokens_per_sample(&mut reader, &model)?));
        warn_of_sparse_songs(&data.songs, window_size);
        data.arrange(model.config().hidden_fields());

        let classes = Classes { labels: Some(data.labels.clone()), is_multilabel: false };
        let loss = HeadLoss::read(&mut reader, classes, &model)?;
        let mut settings = reader.finish();
        settings.extend(model.config().settings().clone());
        settings.set("task", NOTE_PREDICTION);
        Ok(Self {
            data,
            loss,
            model,
            window_size,
            moves,
            layout,
            settings,
            windows: Vec::new(),
            songs: HashMap::new(),
            seed: 0,
        })
    }

    fn window_length(&self, song: usize) -> usize {
        line_length(self.data.songs[song].notes.len().min(self.window_size))
    }

    fn truth(&self, class: NoteLabel) -> Vec<f32> {
        class.map_or_else(Vec::new, |class| self.loss.truth_of([class.into()]))
    }

    /// A row of the outcome: the summed loss, and then for each cell of the confusion matrix that has
    /// notes, its true class, its chosen class and its count.
    fn row(&self, logits: &[Vec<f32>], classes: &[NoteLabel]) -> Vec<f32> {
        let mut loss = 0.0;
        let mut cells: BTreeMap<(u16, usize), u32> = BTreeMap::new();
        for (logits, &class) in logits.iter().zip(classes) {
            let Some(class) = class else { continue };
            loss -= self.loss.classes.log_probabilities(logits)[usize::from(class)];
            *cells.entry((class, self.loss.classes.chosen(logits)[0])).or_default() += 1;
        }
        let cells = cells
            .into_iter()
            .map(|((truth, chosen), count)| [truth.into(), chosen as f32, count as f32]);
        [loss as f32].into_iter().chain(cells.flatten()).collect()
    }

    fn train(&self, job: &Job<'_>) -> Result<Outcome> {
        let mut lines = Vec::new();
        let mut classes = Vec::new();
        for &example in job.examples {
            let (song, part) = self.windows[example as usize];
            let notes = &self.data.songs[song as usize].notes;
            let size = self.window_size;
            let draw =
                WindowDraw { seed: self.seed, epoch: job.epoch, example, size, moves: self.moves };
            let (start, line) = draw.window(notes, part as usize, window_count(notes.len(), size));
            classes.extend_from_slice(
                &self.data.classes[song as usize][start..][..line.len() / FIELDS - 2],
            );
            lines.push(line);
        }
        let batch = self.model.batch(job.examples, lines, job.device())?;
        let truths: Vec<_> = classes.iter().map(|&class| self.truth(class)).collect();
        let logits = self.loss.run(job, &truths, |pass, differentiate| {
            self.model.classify_notes(pass, &batch, differentiate)
        })?;
        let counts =
            Counts::new(batch.tokens(), job.examples.len(), classes.iter().flatten().count());
        Ok(Outcome { counts, rows: vec![self.row(&logits, &classes)] })
    }

    /// A held-out song is labelled whole, as `classify` will label a new one.
    fn validate(&self, job: &Job<'_>) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        for &example in job.examples {
            let song = self.songs[job.split][example as usize];
            let notes = &self.data.songs[song].notes;
            let classes = &self.data.classes[song];
            let logits =
                self.model.classify_song_notes(job.pass.parameters, notes, self.window_size)?;
            let counts = Counts::new(line_length(notes.len()), 1, classes.iter().flatten().count());
            outcome += Outcome { counts, rows: vec![self.row(&logits, classes)] };
        }
        Ok(outcome)
    }
}

/// The true class, the chosen class and the count of each cell in a row.
fn cells(row: &[f32]) -> impl Iterator<Item = [usize; 3]> {
    row[1..].as_chunks::<3>().0.iter().map(|cell| cell.map(|number| number as usize))
}

impl Task for NotePrediction {
    fn description(&self) -> Description {
        describe(&self.settings, Some(&self.data.labels))
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.seed = plan.seed;
        let classes = &self.data.classes;
        let mut songs = members(&self.data.splits, plan.name)?;
        songs.retain(|&song| classes[song].iter().any(Option::is_some));
        if songs.is_empty() {
            return Err(Error::input(
                format!("no note of the songs in {} has a label", plan.name),
                "label more songs, or name only those that have labels",
            ));
        }
        let lengths: Vec<_> = if plan.is_training {
            let labels = || songs.iter().flat_map(|&song| &classes[song]).flatten();
            self.loss.balance(labels().count(), labels().map(|&class| class.into()));
            self.windows = windows_of(&self.data.songs, songs, self.window_size);
            let lengths = self.windows.iter().map(|&(song, _)| self.window_length(song as usize));
            let lengths: Vec<_> = lengths.collect();
            record_training_data(&mut self.settings, &lengths);
            lengths
        } else {
            let lengths = songs.iter().map(|&song| self.window_length(song)).collect();
            self.songs.insert(plan.name.to_owned(), songs);
            lengths
        };
        let order = scrambled(lengths.len(), plan.seed);
        batches(order, |example| lengths[example], self.model.config().max_tokens(), plan)
    }

    /// Every example is taken for a full window, whichever way its split was loaded.
    fn size(&self, _split: &str, _example: u32) -> Size {
        let tokens = line_length(self.window_size);
        Size { tokens, activations: self.loss.rdrop.passes() * self.model.activations(tokens) }
    }

    fn accumulator_size(&self) -> usize {
        0
    }

    fn can_join_batches(&self) -> bool {
        true
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        if job.is_training() { self.train(job) } else { self.validate(job) }
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        let notes = totals.counts.sample_size as f64;
        let loss: f64 = totals.rows.iter().map(|row| f64::from(row[0])).sum();
        let right = totals
            .rows
            .iter()
            .flat_map(|row| cells(row))
            .filter(|[truth, chosen, _]| truth == chosen);
        meters.add("loss", loss / LN_2, notes);
        meters.add("accuracy", 100.0 * right.map(|[.., count]| count).sum::<usize>() as f64, notes);
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        let mut values = vec![meters.entry("loss", 3), meters.entry("accuracy", 2)];
        if let Some(confusion) = self.confusion(meters) {
            let majority = confusion.of_majority();
            values.push(entry("accuracy_baseline", majority.accuracy(), 2));
            values.push(entry("f1_score_macro", confusion.macro_f1(), 4));
            values.push(entry("f1_score_macro_baseline", majority.macro_f1(), 4));
            let of_class =
                |class| entry(&self.loss.classes.key("f1", class), confusion.f1(class), 4);
            values.extend((0..self.loss.count).map(of_class));
        }
        values
    }

    fn confusion(&self, meters: &Meters) -> Option<Confusion> {
        let rows = meters.rows()?;
        let labels = (0..self.loss.count).map(|class| self.loss.classes.name(class));
        let mut confusion = Confusion::new(labels.collect());
        for [truth, chosen, count] in rows.iter().flat_map(|row| cells(row)) {
            confusion.counts[truth][chosen] += count as u64;
        }
        Some(confusion)
    }
}
