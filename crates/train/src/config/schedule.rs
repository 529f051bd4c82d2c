//! The flags of the learning rate.

use clap::ValueEnum;
use ferroseq_model::Settings;

use super::numbers::{
    ABOVE_ZERO, FINITE, NOT_NEGATIVE, PerEpoch, SHARE, above_zero, at_least_zero, finite, rates,
    share,
};
use crate::Result;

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
    /// Warms up, holds, then falls to --end-learning-rate at the end of the run
    Wsd,
}

/// The learning rate and its schedule.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Learning rate")]
#[non_exhaustive]
pub struct ScheduleOptions {
    /// The peak learning rate; for `fixed`, a list has one for each epoch [default: chosen for the model]
    #[arg(long, alias = "learning-rate", value_name = "X",  value_parser = rates)]
    pub lr: Option<PerEpoch<f64>>,
    /// How it changes [default: fixed with --lr; else inverse_sqrt, or wsd for Muon in a run of a known length]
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
    /// polynomial_decay and wsd: the update at which the decay ends [default: --max-update, or for wsd the run's last]
    #[arg(long, value_name = "N", value_parser = above_zero)]
    pub total_num_update: Option<f64>,
    /// wsd: the share of the updates over which it falls [default: 0.5]
    #[arg(long, value_name = "X", value_parser = share)]
    pub decay_ratio: Option<f64>,
    /// polynomial_decay and wsd: the rate at which it ends
    #[arg(long, value_name = "X", default_value_t = Self::default().end_learning_rate, value_parser = at_least_zero)]
    pub end_learning_rate: f64,
    /// polynomial_decay and wsd: the decay's exponent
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
            decay_ratio: None,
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

    pub(crate) fn decay_ratio(&self) -> f64 {
        self.decay_ratio.unwrap_or(0.5)
    }

    /// The values in force.
    pub(crate) fn settings(&self) -> Settings {
        Settings::of(&Self {
            lr: Some(self.rates()),
            lr_scheduler: Some(self.scheduler()),
            decay_ratio: (self.scheduler() == Scheduler::Wsd).then(|| self.decay_ratio()),
            ..self.clone()
        })
    }

    /// Warns of the options that `scheduler` does not read.
    pub(crate) fn warn_of_unread(&self, scheduler: Scheduler) {
        let unread = match scheduler {
            Scheduler::Fixed if self.force_anneal.is_some() => "warmup_init_lr",
            Scheduler::Fixed => "warmup_init_lr lr_shrink",
            Scheduler::InverseSqrt => "lr_shrink",
            Scheduler::PolynomialDecay | Scheduler::Wsd => "warmup_init_lr lr_shrink",
            Scheduler::Cosine => "",
        };
        let mut unread: Vec<_> = unread.split_whitespace().collect();
        if scheduler != Scheduler::Wsd {
            unread.push("decay_ratio");
        }
        if ![Scheduler::PolynomialDecay, Scheduler::Wsd].contains(&scheduler) {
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
        SHARE.check("decay_ratio", self.decay_ratio)?;
        NOT_NEGATIVE.check("end_learning_rate", [self.end_learning_rate])?;
        NOT_NEGATIVE.check("power", [self.power])?;
        FINITE.check("min_lr", self.min_lr)?;
        FINITE.check("lr_period_updates", self.lr_period_updates)?;
        ABOVE_ZERO.check("t_mult", [self.t_mult])?;
        FINITE.check("stop_min_lr", self.stop_min_lr)
    }
}
