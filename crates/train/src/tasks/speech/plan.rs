//! All that is decided for a whole batch before any clip is decoded: its length, its crops, its masks
//! and what it skips. A micro-batch takes its own rows of that, and so adds up to the same update.

use std::ops::Range;

use ferroseq_data::Draws;
use ferroseq_data::speech::{SpanMasking, substitutes};
use ferroseq_model::HubertConfig;

use super::corpus::Corpus;
use super::loader::{Purpose, Visit};
use super::options::{FrameMasks, Options};

/// One clip's part of a batch.
#[derive(Debug, Default)]
pub(super) struct Row {
    pub(super) example: u32,
    /// The steps of the clip that the batch has. Padding follows them.
    pub(super) steps: Range<usize>,
    /// The same among each set's labels.
    pub(super) labels: Vec<Range<usize>>,
    pub(super) real_frames: usize,
    /// Of the features or, if the inputs are masked, of the sound.
    pub(super) masked: Vec<u32>,
    pub(super) masked_video: Vec<u32>,
    /// What each of those shows instead: a frame of the batch's row `shown_row`.
    pub(super) shown_frames: Vec<u32>,
    pub(super) shown_row: usize,
    pub(super) masked_channels: Vec<u32>,
    /// The frames that have a loss: the masked ones, and the others.
    pub(super) predicted: [Vec<u32>; 2],
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) rows: Vec<Row>,
    /// 0 in validation.
    pub(super) epoch: u32,
    pub(super) steps: usize,
    /// 0 if the labels are too few for one, and then nothing is drawn.
    pub(super) frames: usize,
    labels_per_frame: f32,
    pub(super) has_sound: bool,
    pub(super) has_video: bool,
    pub(super) layers: Vec<usize>,
}

impl Plan {
    /// Which of a row's labels is a frame's: the first, by fairseq's arithmetic.
    pub(super) fn label_of(&self, frame: u32) -> usize {
        (frame as f32 * self.labels_per_frame) as usize
    }

    /// Whether masked steps become zeros, as AV-HuBERT's inputs do in a batch of one clip.
    pub(super) fn masks_with_zeros(&self, model: &HubertConfig) -> bool {
        model.masks_input() && self.rows.len() == 1
    }
}

pub(super) struct Planner<'a> {
    pub(super) corpus: &'a Corpus,
    pub(super) options: &'a Options,
    pub(super) model: &'a HubertConfig,
    pub(super) seed: u32,
}

impl Planner<'_> {
    /// `epoch` is 0 in validation. The draws from the run's `generator` are fairseq's, in its order.
    pub(super) fn plan(&self, examples: &[u32], epoch: u32, generator: &mut Draws) -> Plan {
        let mut plan = self.crop(examples, epoch);
        if plan.frames == 0 {
            return plan;
        }
        let first = Visit { example: examples[0], epoch };
        let mut own = self.options.fixes_faults.then(|| first.draws(self.seed, Purpose::Batch));
        let draws = own.as_mut().unwrap_or(generator);
        match self.options.draws.frames {
            FrameMasks::Features(spans) => {
                self.drop_modality(&mut plan, draws);
                let masks = self.mask(spans, plan.rows.iter().map(|row| row.real_frames), draws);
                plan.rows.iter_mut().zip(masks).for_each(|(row, mask)| row.masked = mask);
                self.mask_channels(&mut plan, draws);
            }
            FrameMasks::Inputs { sound, video, shows_other_clip } => {
                let masks = self.mask(video, plan.rows.iter().map(|row| row.steps.len()), draws);
                plan.rows.iter_mut().zip(masks).for_each(|(row, mask)| row.masked_video = mask);
                self.choose_shown_frames(&mut plan, shows_other_clip.then_some(first), draws);
                let masks = self.mask(sound, plan.rows.iter().map(|row| row.steps.len()), draws);
                plan.rows.iter_mut().zip(masks).for_each(|(row, mask)| row.masked = mask);
                self.drop_modality(&mut plan, draws);
                self.mask_channels(&mut plan, draws);
            }
        }
        self.drop_layers(&mut plan, draws);
        for index in 0..plan.rows.len() {
            plan.rows[index].predicted = self.predicted(&plan, &plan.rows[index]);
        }
        plan
    }

    /// The batch's length, each clip's part of it, and its frames after any cut to the labels.
    fn crop(&self, examples: &[u32], epoch: u32) -> Plan {
        let data = &self.options.data;
        let sizes = examples.iter().map(|&example| self.corpus.size(example));
        let steps =
            if data.pads { sizes.max() } else { sizes.min() }.unwrap_or(0).min(data.crop_limit);
        let sample_rate = f64::from(self.model.input.sample_rate);
        let to_labels = |steps: usize| {
            (steps as f64 * (data.label_rate / sample_rate)).round_ties_even() as usize
        };
        let row = |&example: &u32| {
            let size = self.corpus.size(example);
            let mut start = 0;
            if data.crops_at_random && size > steps {
                start = Visit { example, epoch }
                    .draws(self.seed, Purpose::Crop)
                    .below(size - steps + 1);
            }
            let first = to_labels(start);
            let within =
                |all: &[u16]| first.min(all.len())..(first + to_labels(steps)).min(all.len());
            let labels = self.corpus.labels(example).map(within).collect();
            Row { example, steps: start..size.min(start + steps), labels, ..Row::default() }
        };
        let mut rows: Vec<Row> = examples.iter().map(row).collect();

        let width_of_set = |set: usize| {
            let counts = rows.iter().map(|row| row.labels[set].len());
            if data.pads { counts.max() } else { counts.min() }.unwrap_or(0)
        };
        let narrowest = (0..rows[0].labels.len()).map(width_of_set).min().unwrap_or(0) as f64;
        let labels_per_frame = data.label_rate * self.model.frame_stride() / sample_rate;
        let mut frames = self.model.frames_of(steps);
        if labels_per_frame * frames as f64 > narrowest {
            frames = (narrowest / labels_per_frame) as usize;
        }
        if let Some(steps_per_frame) = steps.checked_div(frames) {
            for row in &mut rows {
                row.real_frames = frames.min(row.steps.len().div_ceil(steps_per_frame));
            }
        }
        Plan {
            rows,
            epoch,
            steps,
            frames,
            labels_per_frame: labels_per_frame as f32,
            has_sound: data.has_sound,
            has_video: data.has_video,
            layers: Vec::new(),
        }
    }

    /// It has no rows if nothing is to be masked.
    fn mask(
        &self,
        spans: SpanMasking,
        lengths: impl Iterator<Item = usize>,
        draws: &mut Draws,
    ) -> Vec<Vec<u32>> {
        if spans.probability == 0.0 {
            return Vec::new();
        }
        spans.of_frames(&lengths.collect::<Vec<_>>(), !self.options.fixes_faults, draws)
    }

    fn mask_channels(&self, plan: &mut Plan, draws: &mut Draws) {
        let spans = self.options.draws.channels;
        if spans.probability > 0.0 {
            let masks = spans.of_channels(
                plan.rows.len(),
                self.model.width(),
                !self.options.fixes_faults,
                draws,
            );
            plan.rows.iter_mut().zip(masks).for_each(|(row, mask)| row.masked_channels = mask);
        }
    }

    /// With `other_clip`, whose draws decide which, they are the same frames of another row.
    fn choose_shown_frames(&self, plan: &mut Plan, other_clip: Option<Visit>, draws: &mut Draws) {
        if plan.masks_with_zeros(self.model) {
            return;
        }
        let count = plan.rows.len();
        let shift =
            other_clip.map(|visit| 1 + visit.draws(self.seed, Purpose::OtherClip).below(count - 1));
        for (index, row) in plan.rows.iter_mut().enumerate() {
            row.shown_row = (index + shift.unwrap_or(0)) % count;
            row.shown_frames = match shift {
                Some(_) => row.masked_video.clone(),
                None => substitutes(&row.masked_video, plan.steps, draws),
            };
        }
    }

    fn drop_modality(&self, plan: &mut Plan, draws: &mut Draws) {
        let Some(dropout) = self.options.draws.modality_dropout else { return };
        let drops_one = draws.uniform() < dropout.rate;
        let drops_sound = draws.uniform() < dropout.audio_share;
        if drops_one && plan.epoch > 0 && plan.has_sound && plan.has_video {
            plan.has_sound = !drops_sound;
            plan.has_video = drops_sound;
        }
    }

    fn drop_layers(&self, plan: &mut Plan, draws: &mut Draws) {
        let options = &self.options.draws;
        let is_drawn = options.layerdrop > 0.0 || options.modality_dropout.is_some();
        let runs = |_: &usize| !is_drawn || draws.uniform() > options.layerdrop || plan.epoch == 0;
        plan.layers = (0..self.model.layers()).filter(runs).collect();
    }

    fn predicted(&self, plan: &Plan, row: &Row) -> [Vec<u32>; 2] {
        let has_labels =
            |&frame: &u32| row.labels.iter().all(|labels| plan.label_of(frame) < labels.len());
        let is_masked = |frame: &u32| {
            [&row.masked, &row.masked_video].iter().any(|mask| mask.binary_search(frame).is_ok())
        };
        let frames = (0..row.real_frames as u32)
            .filter(|frame| !self.options.fixes_faults || has_labels(frame));
        <(Vec<u32>, Vec<u32>)>::into(frames.partition(is_masked))
    }
}
