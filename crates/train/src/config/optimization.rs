//! The flags of the optimiser and of loss scaling.

use ferroseq_model::Settings;

use super::numbers::{
    ABOVE_ZERO, FRACTION, NOT_NEGATIVE, above_zero, at_least_zero, betas, check_positive, fraction,
};
use crate::Result;

/// Which optimiser updates the weights.
#[derive(Debug, Clone, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Optimiser")]
#[non_exhaustive]
pub struct OptimizerOptions {
    /// The optimiser. `auto` is Muon for a new model with no flag for the rate, the schedule or Adam;
    /// a resumed run's Muon; and else Adam
    #[arg(id = "optimizer", long = "optimizer", value_name = "NAME", default_value_t = Self::default().name)]
    #[serde(rename = "optimizer")]
    pub name: String,
    /// Adam's flags.
    #[command(flatten)]
    #[serde(skip)]
    pub adam: AdamOptions,
    /// Muon's flags.
    #[command(flatten)]
    #[serde(skip)]
    pub muon: MuonOptions,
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
            name: Self::AUTO.to_owned(),
            adam: AdamOptions::default(),
            muon: MuonOptions::default(),
            clip_norm: 0.0,
            optimizer_overrides: Settings::default(),
        }
    }
}

impl OptimizerOptions {
    pub(crate) const AUTO: &str = "auto";
    pub(crate) const ADAM: &str = "adam";
    pub(crate) const MUON: &str = "muon";

    /// Replaces `auto` with Muon if the run goes on from these `stored` settings of Muon's, and else
    /// with Adam. Returns whether it was `auto`.
    pub(crate) fn settle(&mut self, stored: Option<&Settings>) -> bool {
        if self.name != Self::AUTO {
            return false;
        }
        let stored = stored.and_then(|stored| stored.get::<String>("optimizer").ok().flatten());
        let is_muon = stored.as_deref() == Some(Self::MUON);
        self.name = if is_muon { Self::MUON } else { Self::ADAM }.to_owned();
        true
    }

    /// Whether it reads Adam's flags.
    pub(crate) fn has_adam(&self) -> bool {
        [Self::ADAM, Self::MUON].contains(&&*self.name)
    }

    /// The built-in optimisers' flags that are given.
    pub(crate) fn given(&self) -> Settings {
        let mut given = Settings::given(&self.adam);
        given.extend(Settings::given(&self.muon));
        given
    }

    pub(super) fn check(&self) -> Result<()> {
        FRACTION.check("adam_betas", self.adam.adam_betas.into_iter().flatten())?;
        ABOVE_ZERO.check("adam_eps", self.adam.adam_eps)?;
        NOT_NEGATIVE.check("weight_decay", self.adam.weight_decay)?;
        FRACTION.check("muon_momentum", self.muon.muon_momentum)?;
        check_positive("muon_ns_steps", self.muon.muon_ns_steps)?;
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

/// Muon's own flags. It takes Adam's too, for the weights that are not matrices, and their weight decay for all.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct MuonOptions {
    /// How much of Muon's Nesterov momentum is kept [default: 0.95]
    #[arg(long, value_name = "X", value_parser = fraction)]
    pub muon_momentum: Option<f64>,
    /// The Newton-Schulz iterations that orthogonalise it [default: 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..100))]
    pub muon_ns_steps: Option<u8>,
}

impl MuonOptions {
    pub(crate) fn momentum(&self) -> f64 {
        self.muon_momentum.unwrap_or(0.95)
    }

    pub(crate) fn ns_steps(&self) -> u8 {
        self.muon_ns_steps.unwrap_or(5)
    }

    /// The values in force.
    pub(crate) fn settings(&self) -> Settings {
        Settings::of(&Self {
            muon_momentum: Some(self.momentum()),
            muon_ns_steps: Some(self.ns_steps()),
        })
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
