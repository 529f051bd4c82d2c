//! Pre-training MusicBERT: on the original's binarised text with its very masks, or on MIDI files.

use std::collections::HashMap;
use std::f64::consts::LN_2;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ferroseq_data::Batches;
use ferroseq_data::music::{
    FIELDS, Field, MASK, MaskStrategy, Masked, Masking, Moves, OctupleLines, Song, Split,
    VOCABULARY, WindowDraw, check_dictionary, holds_midi, warn_of_sparse_songs, window_count,
};
use ferroseq_kernels::LOSS_COLUMNS;
use ferroseq_model::{
    Description, Layout, MusicBert, MusicBertConfig, OctupleBatch, Resolver, Settings, Targets,
};
use rayon::prelude::*;

use super::midi_corpus::{
    arrange, batches, describe, into_songs, line_length, members, read_moves, read_songs,
    read_split_rule, read_tokens_per_sample, record_songs, scrambled, windows_of,
};
use crate::logging::entry;
use crate::tasks::rdrop::RDrop;
use crate::{Counts, Error, Job, Meters, Outcome, Prepared, Result, Size, SplitPlan, Task, Totals};

pub(super) const MASKED_LM: &str = "masked_lm";

enum MusicData {
    Binarized { folder: PathBuf, block_tokens: usize, skips_faults: bool },
    Midi { songs: Vec<Song>, splits: Vec<Split>, window_size: usize, moves: Moves },
}

enum Examples {
    Blocks(OctupleLines, Vec<Range<usize>>),
    /// Each is a song, and which of its windows.
    Windows(Vec<(u32, u32)>),
}

pub(super) struct MaskedLm {
    source: MusicData,
    masking: Masking,
    rdrop: RDrop,
    model: MusicBert,
    layout: Layout,
    settings: Settings,
    splits: HashMap<String, Examples>,
    /// The tokens of each of their examples.
    lengths: HashMap<String, Vec<usize>>,
    seed: u32,
}

/// A job's masked lines on the device, and what is asked of them.
struct MaskedBatch {
    batch: OctupleBatch,
    targets: Option<Targets>,
    outcome: Outcome,
}

fn read_masking(reader: &mut Resolver) -> Result<Masking> {
    let names = reader.value("mask_strategy", "bar".to_owned())?;
    let masking = Masking {
        strategies: MaskStrategy::parse_list(&names)
            .map_err(|cause| Resolver::invalid("mask_strategy", &names, &cause))?,
        rate: reader.rate("mask_prob", 0.15)?,
        random_share: reader.rate("random_token_prob", 0.1)?,
        unchanged_share: reader.rate("leave_unmasked_prob", 0.1)?,
    };
    if masking.rate == 0.0 || masking.random_share + masking.unchanged_share > 1.0 {
        return Err(Error::settings(
            "the rates of masking leave nothing to predict, or add up to more than all",
            "--mask-prob must be above 0, and --random-token-prob and --leave-unmasked-prob together at most 1",
        ));
    }
    Ok(masking)
}

impl MaskedLm {
    /// A model that `is_trained` keeps its kind of softmax; otherwise the kind of data decides.
    pub(super) fn new(data: &Path, mut settings: Settings, is_trained: bool) -> Result<Self> {
        let is_midi = holds_midi(data);
        if !is_trained {
            settings.set("field_softmax", is_midi);
        }
        let mut layout = Layout::default();
        let model = MusicBert::new(
            MusicBertConfig::from_settings(&settings.filtered(|key| key != "num_classes"))?,
            &mut layout,
        );
        let mut reader = Resolver::new(&settings);
        reader.choice("criterion", MASKED_LM, &[(MASKED_LM, ())])?;
        let masking = read_masking(&mut reader)?;
        let rdrop = RDrop::read(&mut reader, model.config().settings())?;
        let tokens = read_tokens_per_sample(&mut reader, &model)?;

        let source = if is_midi {
            let rule = read_split_rule(&mut reader, 1.0)?;
            let moves = read_moves(&mut reader)?;
            let mut songs = into_songs(read_songs(data, &mut reader)?);
            record_songs(&songs, &mut reader);
            let window_size = model.window_size(Some(tokens));
            warn_of_sparse_songs(&songs, window_size);
            let splits = rule.assign(&songs, |_| ());
            arrange(&mut songs, &model);
            MusicData::Midi { splits, songs, window_size, moves }
        } else if model.config().has_field_softmax() {
            return Err(Error::settings(
                "the model was trained on MIDI files, and cannot predict the <s> and </s> that binarised data asks for",
                "validate it on MIDI files",
            ));
        } else {
            // The original keeps one token's room for a `<s>` that it then does not add.
            let modes = [("complete", tokens - 1), ("complete_doc", tokens - 1), ("eos", 0)];
            let block_tokens = reader.choice("sample_break_mode", "complete", &modes)?;
            reader.choice("shorten_method", "none", &[("none", ())])?;
            check_dictionary(&data.join("dict.txt"))?;
            MusicData::Binarized {
                folder: data.to_owned(),
                block_tokens,
                skips_faults: reader.value("skip_invalid_lines", false)?,
            }
        };
        let mut settings = reader.finish();
        settings.extend(model.config().settings().clone());
        settings.set("task", MASKED_LM);
        Ok(Self {
            source,
            masking,
            rdrop,
            model,
            layout,
            settings,
            splits: HashMap::new(),
            lengths: HashMap::new(),
            seed: 0,
        })
    }

    fn masked(&self, split: &str, example: u32, epoch: u32, is_training: bool) -> Masked {
        match (&self.splits[split], &self.source) {
            (Examples::Blocks(lines, blocks), _) => self.masking.as_original(
                &lines.ids(blocks[example as usize].clone()),
                self.seed,
                epoch,
                example,
            ),
            (
                Examples::Windows(windows),
                &MusicData::Midi { ref songs, window_size: size, moves, .. },
            ) => {
                // Validation draws the same in every epoch and every run, so that its losses compare.
                let [seed, epoch] = if is_training { [self.seed, epoch] } else { [0; 2] };
                let moves = if is_training {
                    moves
                } else {
                    Moves { keeps_bars: moves.keeps_bars, ..Moves::default() }
                };
                let (song, part) = windows[example as usize];
                let notes = &songs[song as usize].notes;
                let mut line = WindowDraw { seed, epoch, example, size, moves }.ids(
                    notes,
                    part as usize,
                    window_count(notes.len(), size),
                );
                // Bars are masked by instrument, so a hidden one must be gone before that.
                self.model.config().hidden_fields().conceal(&mut line);
                let mut masked = self.masking.within_fields(&line, [seed, epoch, example]);
                masked.targets.retain(|&(_, id)| id != MASK);
                masked
            }
            _ => unreachable!("windows come from MIDI files"),
        }
    }

    fn batch(&self, job: &Job<'_>) -> Result<MaskedBatch> {
        let Job { split, epoch, .. } = *job;
        let device = job.device();
        let is_training = job.is_training();
        let mask = |&example: &u32| self.masked(split, example, epoch, is_training);
        let (sources, targets): (Vec<_>, Vec<_>) =
            job.examples.par_iter().map(mask).map(|masked| (masked.source, masked.targets)).unzip();
        let batch = self.model.batch(job.examples, sources, device)?;
        // The batch's one row counts its targets in each field.
        let mut row = vec![0.0; FIELDS];
        for &(index, _) in targets.iter().flatten() {
            row[index as usize % FIELDS] += 1.0;
        }
        let counts = Counts {
            tokens: batch.tokens(),
            sentences: job.examples.len(),
            sample_size: targets.iter().map(Vec::len).sum(),
        };
        let targets = Targets::new(&batch, &targets, device)?;
        Ok(MaskedBatch { batch, targets, outcome: Outcome { counts, rows: vec![row] } })
    }

    fn shown_fields(&self) -> impl Iterator<Item = Field> {
        let hidden = self.model.config().hidden_fields();
        Field::ALL.into_iter().filter(move |&field| !hidden.contains(field))
    }

    /// Logs the accuracy of the best constant guess at each field, which a model has to beat.
    fn log_commonest(&self, split: &str, examples: usize) {
        let mut counts = vec![0u32; VOCABULARY];
        for example in 0..examples as u32 {
            for (_, id) in self.masked(split, example, 0, false).targets {
                counts[id as usize] += 1;
            }
        }
        let shares = self.shown_fields().map(|field| {
            let counts = &counts[field.ids().start as usize..field.ids().end as usize];
            let most = counts.iter().max().copied().unwrap_or(0);
            let all = counts.iter().sum::<u32>();
            format!("{} {:.1}", field.name(), 100.0 * f64::from(most) / f64::from(all.max(1)))
        });
        log::info!(
            "always guessing the commonest value would score, on {split}: {}",
            shares.collect::<Vec<_>>().join(", ")
        );
    }
}

impl Task for MaskedLm {
    fn description(&self) -> Description {
        describe(&self.settings, None)
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.seed = plan.seed;
        let (examples, lengths): (_, Vec<usize>) = match self.source {
            MusicData::Binarized { ref folder, block_tokens, skips_faults } => {
                let lines = OctupleLines::open(&folder.join(plan.name), skips_faults)?;
                if plan.combine
                    && ferroseq_data::Dataset::exists(&folder.join(format!("{}1", plan.name)))
                {
                    return Err(Error::settings(
                        format!(
                            "{} has a further part, {}1, and those are not supported here",
                            folder.display(),
                            plan.name
                        ),
                        "join the text files, and binarise them as one",
                    ));
                }
                let blocks = lines.blocks(block_tokens);
                let lengths = blocks.iter().map(|block| lines.length(block.clone())).collect();
                (Examples::Blocks(lines, blocks), lengths)
            }
            MusicData::Midi { ref songs, ref splits, window_size, .. } => {
                let windows = windows_of(songs, members(splits, plan.name)?, window_size);
                let lengths = windows
                    .iter()
                    .map(|&(song, _)| {
                        line_length(songs[song as usize].notes.len().min(window_size))
                    })
                    .collect();
                (Examples::Windows(windows), lengths)
            }
        };
        let is_held_out_midi = matches!(examples, Examples::Windows(_)) && !plan.is_training;
        self.splits.insert(plan.name.to_owned(), examples);
        if is_held_out_midi {
            self.log_commonest(plan.name, lengths.len());
        }
        // fairseq adds the epoch in which it loads the data, which in an unbroken run is the first.
        let mut order = scrambled(lengths.len(), plan.seed.wrapping_add(1));
        order.sort_by_key(|&example| lengths[example as usize]);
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
        MusicBert::ACCUMULATOR_SIZE
    }

    fn can_join_batches(&self) -> bool {
        true
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let made = job.prepared_or(|| self.batch(job))?;
        let pass = job.pass;
        let MaskedBatch { batch, targets, outcome } = &*made;
        let Some(targets) = targets else { return Ok(outcome.clone()) };
        let sums = job.accumulator();
        let (states, tape) = self.model.forward(pass, batch)?;
        let gradient = if let Some((alpha, scale)) = self.rdrop.weights_for(job) {
            let (other_states, other_tape) = self.model.forward(pass.second(), batch)?;
            let both = [&states, &other_states];
            let [own, other] =
                self.model.token_losses_twice(pass, both, targets, sums, alpha, scale)?;
            self.model.backward(pass.second(), batch, other_tape, other)?;
            Some(own)
        } else {
            self.model.token_losses(pass, &states, targets, sums, job.loss_scale)?
        };
        if let Some(gradient) = gradient {
            self.model.backward(pass, batch, tape, gradient)?;
        }
        Ok(outcome.clone())
    }

    fn prepare(&self, job: &Job<'_>) -> Result<Option<Prepared>> {
        Ok(Some(Rc::new(self.batch(job)?)))
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        for (field, sums) in Field::ALL.into_iter().zip(totals.sums.as_chunks::<LOSS_COLUMNS>().0) {
            let [loss, _, correct] = sums.map(f64::from);
            let targets = totals.rows.iter().map(|row| f64::from(row[field as usize])).sum();
            meters.add("loss", loss / LN_2, targets);
            meters.add("accuracy", 100.0 * correct, targets);
            meters.add(&format!("accuracy_{}", field.name()), 100.0 * correct, targets);
        }
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        let mut values = vec![
            meters.entry("loss", 3),
            entry("ppl", meters.mean("loss").exp2(), 2),
            meters.entry("accuracy", 1),
        ];
        values.extend(
            self.shown_fields().map(|field| meters.entry(&format!("accuracy_{}", field.name()), 1)),
        );
        values
    }
}
