//! The batch, the optimiser, the rate and the schedule of a run whose flags leave them open. fairseq's own defaults,
//! no batch size and a constant rate of 0.25, would train nothing.

use clap::ValueEnum;
use ferroseq_model::Settings;
use serde_json::Value;

use super::numbers::{betas, rates};
use super::{OptimizerOptions, ScheduleOptions, Scheduler, TrainOptions};

/// A run that has no limit is taken to last this long.
pub(crate) const USUAL_EPOCHS: u32 = 30;

#[derive(Debug, Clone, Copy)]
pub(crate) enum BatchSize {
    Tokens(usize),
    Examples(usize),
}

/// What one optimiser trains well with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tuning {
    /// The peak rate for a model of this width.
    pub(crate) rate: fn(usize) -> f64,
    /// The warm-up takes this share of the run, up to `longest_warm_up` updates.
    pub(crate) warm_up_share: f64,
    pub(crate) longest_warm_up: u64,
    pub(crate) weight_decay: Option<f64>,
}

/// What a family of models trains well with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WorkingDefaults {
    pub(crate) batch: BatchSize,
    /// Also for the optimisers of extensions.
    pub(crate) adam: Tuning,
    pub(crate) muon: Tuning,
    /// Whether a new model that has no flag for its optimiser gets Muon.
    pub(crate) prefers_muon: bool,
    pub(crate) adam_eps: Option<f64>,
    /// Whether the model is pre-trained: it soon overfits, and its checkpoints are large.
    pub(crate) is_pretrained: bool,
}

/// What has been chosen for a run, and what waits for its length to be known.
#[derive(Debug, Default)]
pub(crate) struct Choices {
    /// As they would be typed.
    flags: Vec<String>,
    warm_up: Option<Tuning>,
}

/// `rate` to five decimals, so that it reads as one that was typed.
fn rounded(rate: f64) -> f64 {
    (rate * 1e5).round().max(1.0) / 1e5
}

impl WorkingDefaults {
    /// Adam's rate is the usual 5e-4 at Transformer base's width, and inversely proportional to the width.
    pub(crate) const TEXT: Self = Self {
        batch: BatchSize::Tokens(4096),
        adam: Tuning {
            rate: |width| (0.256 / width as f64).min(0.005),
            warm_up_share: 0.25,
            longest_warm_up: 4000,
            weight_decay: None,
        },
        muon: Tuning {
            rate: |width| (1.024 / width as f64).min(0.008),
            warm_up_share: 0.1,
            longest_warm_up: 2000,
            weight_decay: Some(0.05),
        },
        prefers_muon: false,
        adam_eps: None,
        is_pretrained: false,
    };

    /// For a model of Transformers. Adapters take ten times the rate of the weights themselves.
    pub(crate) fn fine_tuning(has_adapters: bool) -> Self {
        let tuning = Tuning {
            rate: if has_adapters { |_| 5e-4 } else { |_| 5e-5 },
            warm_up_share: 0.06,
            longest_warm_up: 500,
            weight_decay: None,
        };
        Self {
            batch: BatchSize::Tokens(1024),
            adam: tuning,
            muon: tuning,
            is_pretrained: true,
            ..Self::TEXT
        }
    }

    /// Fills in the `options` for the model with these `settings`. With `--lr`, the schedule and Adam
    /// are left as fairseq has them.
    pub(crate) fn apply(
        &self,
        options: &mut TrainOptions,
        settings: &Settings,
        may_choose_optimizer: bool,
    ) -> Choices {
        let mut choices = Choices::default();
        if !options.batching.is_sized() {
            match self.batch {
                BatchSize::Tokens(count) => {
                    choices.set(&mut options.batching.max_tokens, "max-tokens", count)
                }
                BatchSize::Examples(count) => {
                    choices.set(&mut options.batching.batch_size, "batch-size", count)
                }
            }
        }
        if self.is_pretrained {
            choices.spare_time_and_disk(options);
        }
        if options.schedule.lr.is_some() {
            return choices;
        }
        if self.prefers_muon && may_choose_optimizer && !has_flags_for_adam(options) {
            options.optimizer.name = OptimizerOptions::MUON.to_owned();
            choices.flags.push("--optimizer muon".to_owned());
        }
        let is_muon = options.optimizer.name == OptimizerOptions::MUON;
        let tuning = if is_muon { self.muon } else { self.adam };
        let width = settings.get("encoder_embed_dim").ok().flatten().unwrap_or(512);
        let rate = rounded((tuning.rate)(width));
        options.schedule.lr = Some(rate.into());
        choices.flags.push(format!("--lr {rate}"));
        choices.choose_scheduler(options, is_muon);
        if options.schedule.warmup_updates.is_none() {
            choices.warm_up = Some(tuning);
        }
        if options.optimizer.has_adam() {
            let adam = &mut options.optimizer.adam;
            if adam.adam_betas.is_none() {
                adam.adam_betas = Some([0.9, 0.98]);
                choices.flags.push("--adam-betas 0.9,0.98".to_owned());
            }
            if let Some(eps) = self.adam_eps {
                choices.set(&mut adam.adam_eps, "adam-eps", eps);
            }
            if let Some(decay) = tuning.weight_decay {
                choices.set(&mut adam.weight_decay, "weight-decay", decay);
            }
        }
        choices
    }
}

/// Whether any flag of Adam or of the schedule is given. Those were chosen with Adam in mind.
fn has_flags_for_adam(options: &TrainOptions) -> bool {
    Settings::given(&options.optimizer.adam) != Settings::default()
        || Settings::of(&options.schedule) != Settings::of(&ScheduleOptions::default())
}

impl Choices {
    fn set<T: std::fmt::Display>(&mut self, field: &mut Option<T>, flag: &str, value: T) {
        if field.is_none() {
            self.flags.push(format!("--{flag} {value}"));
            *field = Some(value);
        }
    }

    fn spare_time_and_disk(&mut self, options: &mut TrainOptions) {
        const PATIENCE: i64 = 3;
        let has_limit =
            options.max_update > 0 || options.max_epoch > 0 || options.stop_time_hours > 0.0;
        let validation = &mut options.validation;
        if !has_limit && validation.patience < 0 && !validation.disable_validation {
            validation.patience = PATIENCE;
            self.flags.push(format!("--patience {PATIENCE}"));
        }
        let checkpoints = &mut options.checkpoints;
        if checkpoints.keep_last_epochs < 0
            && !checkpoints.no_epoch_checkpoints
            && !checkpoints.no_last_checkpoints
        {
            checkpoints.no_epoch_checkpoints = true;
            self.flags.push("--no-epoch-checkpoints".to_owned());
        }
    }

    fn choose_scheduler(&mut self, options: &mut TrainOptions, is_muon: bool) {
        let schedule = &mut options.schedule;
        let needs_fixed = schedule.force_anneal.is_some() || schedule.warmup_updates == Some(0);
        if schedule.lr_scheduler.is_some() || needs_fixed {
            return;
        }
        // A run that patience or the clock may stop would end at a high rate.
        let has_end = (options.max_update > 0 || options.max_epoch > 0)
            && options.validation.patience <= 0
            && options.stop_time_hours <= 0.0;
        if is_muon && has_end {
            schedule.lr_scheduler = Some(Scheduler::Wsd);
            self.flags.push("--lr-scheduler wsd".to_owned());
        } else {
            schedule.lr_scheduler = Some(Scheduler::InverseSqrt);
            self.flags.push("--lr-scheduler inverse_sqrt".to_owned());
        }
    }

    /// Fits the warm-up, if it is still open, to a run of `length` updates.
    pub(crate) fn fit_warm_up(&mut self, schedule: &mut ScheduleOptions, length: u64) {
        if let Some(Tuning { warm_up_share, longest_warm_up: longest, .. }) = self.warm_up {
            let has_end =
                [Scheduler::PolynomialDecay, Scheduler::Wsd].contains(&schedule.scheduler());
            let end = schedule.total_num_update.filter(|_| has_end);
            let share = (end.unwrap_or(f64::MAX).min(length as f64) * warm_up_share) as u64;
            self.set(&mut schedule.warmup_updates, "warmup-updates", share.clamp(1, longest));
        }
    }

    pub(crate) fn log(&self) {
        if !self.flags.is_empty() {
            log::info!("chosen, since no flag gives them: {}", self.flags.join(" "));
        }
    }
}

/// Fills in the `options` that are open from the `stored` settings of the run that they go on with, so
/// that it keeps its course whatever would be chosen today.
pub(crate) fn keep_course(options: &mut TrainOptions, stored: &Settings) {
    fn fill<T: serde::de::DeserializeOwned>(field: &mut Option<T>, stored: &Settings, key: &str) {
        if field.is_none() {
            *field = stored.get(key).ok().flatten();
        }
    }
    // fairseq keeps some lists as text.
    let text = |key| match stored.get::<Value>(key).ok().flatten()? {
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };

    let batching = &mut options.batching;
    if !batching.is_sized() {
        fill(&mut batching.max_tokens, stored, "max_tokens");
        fill(&mut batching.batch_size, stored, "batch_size");
        fill(&mut batching.batch_size, stored, "max_sentences");
    }
    let schedule = &mut options.schedule;
    let scheduler = text("lr_scheduler").and_then(|name| Scheduler::from_str(&name, false).ok());
    if schedule.lr.is_some() || scheduler.is_none() {
        return;
    }
    schedule.lr = text("lr").and_then(|text| rates(&text).ok());
    if schedule.lr_scheduler.is_none_or(|given| Some(given) == scheduler) {
        schedule.lr_scheduler = scheduler;
        fill(&mut schedule.warmup_updates, stored, "warmup_updates");
        fill(&mut schedule.warmup_init_lr, stored, "warmup_init_lr");
        fill(&mut schedule.force_anneal, stored, "force_anneal");
        fill(&mut schedule.total_num_update, stored, "total_num_update");
        fill(&mut schedule.decay_ratio, stored, "decay_ratio");
        fill(&mut schedule.min_lr, stored, "min_lr");
        fill(&mut schedule.lr_period_updates, stored, "lr_period_updates");
    }
    if options.optimizer.has_adam() {
        let adam = &mut options.optimizer.adam;
        adam.adam_betas = adam.adam_betas.or(text("adam_betas").and_then(|text| betas(&text).ok()));
        fill(&mut adam.adam_eps, stored, "adam_eps");
        fill(&mut adam.weight_decay, stored, "weight_decay");
    }
}
