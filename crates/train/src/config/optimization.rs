//! The flags of the optimiser, the learning rate and loss scaling.

use clap::ValueEnum;
use ferroseq_model::Settings;

use super::numbers::{
    ABOVE_ZERO, FINITE, FRACTION, NOT_NEGATIVE, PerEpoch, above_zero, at_least_zero, betas,
    check_positive, finite, rates,
};
use crate::Result;

/// Which optimiser updates the weights.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Optimiser")]
#[non_exhaustive]
pub struct OptimizerOptions {
    /// The optimiser
    #[arg(id = "optimizer", long = "optimizer", value_name = "NAME", default_value_t = Self::default().name)]
    #[serde(rename = "optimizer")]
    pub name: String,
    /// Adam's flags.
    #[command(flatten)]
    #[serde(skip)]
    pub adam: AdamOptions,
    /// Scale the gradient down to this norm; 0 never does
    #[arg(long, value_name = "X", default_value_t = Self::default().clip_norm, value_parser = at_least_zero)]
    pub clip_norm: f64,
    /// Replace a restored optimiser's settings, such as Adam's `betas`, `eps` or `weight_decay`, as in "{'eps': 1e-6}"
    #[arg(long, value_name = "DICT", default_value = "{}", value_parser = Settings::from_python)]
    #[serde(skip)]
    pub optimizer_overrides: Settings,
}

impl Default for OptimizerOptions {
    fn default() -> Self {
        Self {
            name: "adam".to_owned(),
            adam: AdamOptions::default(),
            clip_norm: 0.0,
            optimizer_overrides: Settings::default(),
        }
    }
}

impl OptimizerOptions {
    pub(super) fn check(&self) -> Result<()> {
        FRACTION.check("adam_betas", self.adam.adam_betas.into_iter().flatten())?;
        ABOVE_ZERO.check("adam_eps", self.adam.adam_eps)?;
        NOT_NEGATIVE.check("weight_decay", self.adam.weight_decay)?;
        NOT_NEGATIVE.check("clip_norm", [self.clip_norm])
    }
}

/// Adam's flags. One that is `None` takes the task's working default, or else fairseq's.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct AdamOptions {
    /// How much of each of Adam's moments is kept [default: (0.9, 0.999) with --lr, else (0.9, 0.98)]
    #[arg(long, value_name = "PAIR", value_parser = betas)]
    pub adam_betas: Option<[f64; 2]>,
    /// Added to the root of Adam's second moment [default: 1e-8]
    #[arg(long, value_name = "X", value_parser = above_zero)]
    pub adam_eps: Option<f64>,
    /// Decoupled weight decay, of every parameter [default: 0]
    #[arg(long, alias = "wd", value_name = "X", value_parser = at_least_zero)]
    pub weight_decay: Option<f64>,
}

impl AdamOptions {
    pub(crate) fn betas(&self) -> [f64; 2] {
        self.adam_betas.unwrap_or([0.9, 0.999])
    }

    pub(crate) fn eps(&self) -> f64 {
        self.adam_eps.unwrap_or(1e-8)
    }

    pub(crate) fn decay(&self) -> f64 {
        self.weight_decay.unwrap_or(0.0)
    }

    /// The values in force.
    pub(crate) fn settings(&self) -> Settings {
        Settings::of(&Self {
            adam_betas: Some(self.betas()),
            adam_eps: Some(self.eps()),
            weight_decay: Some(self.decay()),
        })
    }
}

/// How the learning rate changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scheduler {
    /// Constant after the warm-up
    Fixed,
    /// Falls with the root of the updates
    InverseSqrt,
    /// Falls to --end-learning-rate
    PolynomialDecay,
    /// Falls along a cosine, with restarts
    Cosine,
}

/// The learning rate and its schedule.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Learning rate")]
#[non_exhaustive]
pub struct ScheduleOptions {
    /// The peak learning rate; for `fixed`, a list has one for each epoch [default: chosen for the model]
    #[arg(long, alias = "learning-rate", value_name = "X",  value_parser = rates)]
    pub lr: Option<PerEpoch<f64>>,
    /// How it changes [default: fixed with --lr, else inverse_sqrt]
    #[arg(long, value_name = "NAME")]
    pub lr_scheduler: Option<Scheduler>,
    /// Updates over which it rises [default: with --lr, 4000 for inverse_sqrt and else 0; without, chosen for the run]
    #[arg(long, value_name = "N")]
    pub warmup_updates: Option<u64>,
    /// inverse_sqrt and cosine: the rate at which it starts [default: 0, or --min-lr for cosine]
    #[arg(long, value_name = "X", value_parser = finite)]
    pub warmup_init_lr: Option<f64>,
    /// fixed: from this epoch on, multiply it by --lr-shrink each epoch
    #[arg(long, alias = "fa", value_name = "EPOCH")]
    pub force_anneal: Option<u32>,
    /// The factor of --force-anneal, and of each restart of cosine
    #[arg(long, value_name = "X", default_value_t = Self::default().lr_shrink, value_parser = at_least_zero)]
    pub lr_shrink: f64,
    /// polynomial_decay: the update at which the decay ends [default: --max-update]
    #[arg(long, value_name = "N", value_parser = above_zero)]
    pub total_num_update: Option<f64>,
    /// polynomial_decay: the rate at which it ends
    #[arg(long, value_name = "X", default_value_t = Self::default().end_learning_rate, value_parser = at_least_zero)]
    pub end_learning_rate: f64,
    /// polynomial_decay: its exponent
    #[arg(long, value_name = "X", default_value_t = Self::default().power, value_parser = at_least_zero)]
    pub power: f64,
    /// cosine: the lowest rate. With other schedules, the old name of --stop-min-lr
    #[arg(long, value_name = "X", value_parser = finite)]
    pub min_lr: Option<f64>,
    /// cosine: the updates of the first period [default: --max-update less the warm-up]
    #[arg(long, value_name = "N", value_parser = finite)]
    pub lr_period_updates: Option<f64>,
    /// cosine: how much longer each period is than the last
    #[arg(long, value_name = "X", default_value_t = Self::default().t_mult, value_parser = above_zero)]
    pub t_mult: f64,
    /// Start no epoch once the rate has fallen to this
    #[arg(long, value_name = "X", value_parser = finite)]
    #[serde(skip)]
    pub stop_min_lr: Option<f64>,
}

impl Default for ScheduleOptions {
    fn default() -> Self {
        Self {
            lr: None,
            lr_scheduler: None,
            warmup_updates: None,
            warmup_init_lr: None,
            force_anneal: None,
            lr_shrink: 0.1,
            total_num_update: None,
            end_learning_rate: 0.0,
            power: 1.0,
            min_lr: None,
            lr_period_updates: None,
            t_mult: 1.0,
            stop_min_lr: None,
        }
    }
}

impl ScheduleOptions {
    pub(crate) fn rates(&self) -> PerEpoch<f64> {
        self.lr.clone().unwrap_or(0.25.into())
    }

    pub(crate) fn scheduler(&self) -> Scheduler {
        self.lr_scheduler.unwrap_or(Scheduler::Fixed)
    }

    /// The values in force.
    pub(crate) fn settings(&self) -> Settings {
        Settings::of(&Self {
            lr: Some(self.rates()),
            lr_scheduler: Some(self.scheduler()),
            ..self.clone()
        })
    }

    /// Warns of the options that `scheduler` does not read.
    pub(crate) fn warn_of_unread(&self, scheduler: Scheduler) {
        let unread = match scheduler {
            Scheduler::Fixed if self.force_anneal.is_some() => "warmup_init_lr",
            Scheduler::Fixed => "warmup_init_lr lr_shrink",
            Scheduler::InverseSqrt => "lr_shrink",
            Scheduler::PolynomialDecay => "warmup_init_lr lr_shrink",
            Scheduler::Cosine => "",
        };
        let mut unread: Vec<_> = unread.split_whitespace().collect();
        if scheduler != Scheduler::PolynomialDecay {
            unread.extend(["total_num_update", "end_learning_rate", "power"]);
        }
        if scheduler != Scheduler::Cosine {
            unread.extend(["lr_period_updates", "t_mult"]);
        }
        let [given, default] = [self, &Self::default()].map(Settings::of);
        let name = scheduler.to_possible_value().expect("every schedule has a name");
        for key in unread {
            let [given, default] = [&given, &default].map(|all| all.get::<f64>(key).ok().flatten());
            if given != default && given.is_some_and(|value| value >= 0.0) {
                let flag = key.replace('_', "-");
                log::warn!("--{flag} has no effect with --lr-scheduler {}", name.get_name());
            }
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        NOT_NEGATIVE.check("lr", self.rates().values())?;
        FINITE.check("warmup_init_lr", self.warmup_init_lr)?;
        NOT_NEGATIVE.check("lr_shrink", [self.lr_shrink])?;
        ABOVE_ZERO.check("total_num_update", self.total_num_update)?;
        NOT_NEGATIVE.check("end_learning_rate", [self.end_learning_rate])?;
        NOT_NEGATIVE.check("power", [self.power])?;
        FINITE.check("min_lr", self.min_lr)?;
        FINITE.check("lr_period_updates", self.lr_period_updates)?;
        ABOVE_ZERO.check("t_mult", [self.t_mult])?;
        FINITE.check("stop_min_lr", self.stop_min_lr)
    }
}

/// Dynamic loss scaling, for f16.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Loss scaling with --fp16")]
#[non_exhaustive]
pub struct LossScaleOptions {
    /// The first scale
    #[arg(long, value_name = "X", default_value_t = Self::default().fp16_init_scale, value_parser = above_zero)]
    pub fp16_init_scale: f64,
    /// Updates without overflow after which it doubles [default: 16384 / --update-freq]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub fp16_scale_window: Option<u64>,
    /// Stop if it falls to this
    #[arg(long, value_name = "X", default_value = "1e-4", value_parser = at_least_zero)]
    pub min_loss_scale: f64,
    /// Never lower it below this
    #[arg(long, value_name = "X", value_parser = above_zero)]
    pub threshold_loss_scale: Option<f64>,
}

impl Default for LossScaleOptions {
    fn default() -> Self {
        Self {
            fp16_init_scale: 128.0,
            fp16_scale_window: None,
            min_loss_scale: 1e-4,
            threshold_loss_scale: None,
        }
    }
}

impl LossScaleOptions {
    pub(super) fn check(&self) -> Result<()> {
        ABOVE_ZERO.check("fp16_init_scale", [self.fp16_init_scale])?;
        check_positive("fp16_scale_window", self.fp16_scale_window)?;
        NOT_NEGATIVE.check("min_loss_scale", [self.min_loss_scale])?;
        ABOVE_ZERO.check("threshold_loss_scale", self.threshold_loss_scale)
    }
}
