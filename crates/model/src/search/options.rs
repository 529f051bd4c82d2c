//! The flags of beam search and sampling.

use std::collections::BTreeSet;

use clap::parser::ValueSource;

use crate::config::Stopping;
use crate::{Error, Result, Settings};

/// fairseq's generation flags. For a model of Transformers, what they leave at its default is taken from
/// its generation configuration.
#[derive(Debug, Clone, clap::Args, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[command(next_help_heading = "Search")]
pub struct SearchOptions {
    // This comes first, since clap removes each value as it reads it.
    #[command(flatten)]
    #[serde(skip)]
    pub(super) given: GivenFlags,
    /// Beam width
    #[arg(long, value_name = "N", default_value_t = Self::default().beam, value_parser = clap::value_parser!(u16).range(1..))]
    pub beam: u16,
    /// Hypotheses to print for each sentence
    #[arg(long, value_name = "N", default_value_t = Self::default().nbest, value_parser = clap::value_parser!(u16).range(1..))]
    pub nbest: u16,
    /// Translations end by A times the batch's longest source, plus B
    #[arg(long, value_name = "A", default_value_t = Self::default().max_len_a)]
    pub max_len_a: f64,
    /// See --max-len-a
    #[arg(long, value_name = "B", default_value_t = Self::default().max_len_b)]
    pub max_len_b: usize,
    /// The fewest tokens of a translation
    #[arg(long, value_name = "N", default_value_t = Self::default().min_len)]
    pub min_len: usize,
    /// Scores are divided by length to this power; above 1 favours longer translations
    #[arg(long, value_name = "X", default_value_t = Self::default().lenpen)]
    pub lenpen: f64,
    /// Do not divide scores by length
    #[arg(long)]
    pub unnormalized: bool,
    /// Subtracted from the log-probability of the unknown word
    #[arg(long, value_name = "X", default_value_t = Self::default().unkpen)]
    pub unkpen: f32,
    /// Divides the logits
    #[arg(long, value_name = "X", default_value_t = Self::default().temperature)]
    pub temperature: f32,
    /// Never repeat an n-gram of this size
    #[arg(long, value_name = "N", default_value_t = Self::default().no_repeat_ngram_size)]
    pub no_repeat_ngram_size: usize,
    /// Sample --beam translations instead of searching
    #[arg(long)]
    pub sampling: bool,
    /// Search, even if a pre-trained model's generation_config.json samples
    #[arg(long, conflicts_with = "sampling")]
    pub no_sampling: bool,
    /// Sample among this many likeliest tokens
    #[arg(long, value_name = "K", default_value_t = Self::default().sampling_topk)]
    pub sampling_topk: i64,
    /// Sample among the likeliest tokens that together have this probability
    #[arg(long, value_name = "P", default_value_t = Self::default().sampling_topp)]
    pub sampling_topp: f32,
    /// Ignore a pre-trained model's generation_config.json, which otherwise replaces the defaults above
    #[arg(long)]
    pub no_generation_config: bool,
    #[arg(skip)]
    #[serde(skip)]
    pub(super) extra: ExtraRules,
}

/// The flags that were typed, even if with their default values.
#[derive(Debug, Clone, Default)]
pub(super) struct GivenFlags(pub(super) BTreeSet<String>);

impl GivenFlags {
    pub(super) fn contains(&self, flag: &str) -> bool {
        self.0.contains(flag)
    }
}

impl clap::FromArgMatches for GivenFlags {
    fn from_arg_matches(matches: &clap::ArgMatches) -> std::result::Result<Self, clap::Error> {
        let flags = matches.ids().map(ToString::to_string);
        Ok(Self(
            flags
                .filter(|flag| matches.value_source(flag) == Some(ValueSource::CommandLine))
                .collect(),
        ))
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &clap::ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl clap::Args for GivenFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        command
    }
}

/// Where Transformers' search differs from fairseq's. The default is fairseq's.
#[derive(Debug, Clone, Default)]
pub(super) struct ExtraRules {
    /// Tokens that are never chosen.
    pub(super) suppressed: Vec<u32>,
    /// What a translation without a prefix must start with.
    pub(super) first_token: Option<u32>,
    /// Whether a forced token has the probability 1, and not its real one.
    pub(super) forced_are_certain: bool,
    pub(super) stopping: Stopping,
}

impl Default for SearchOptions {
    fn default() -> Self {
        Self {
            beam: 5,
            nbest: 1,
            max_len_a: 0.0,
            max_len_b: 200,
            min_len: 1,
            lenpen: 1.0,
            unnormalized: false,
            unkpen: 0.0,
            temperature: 1.0,
            no_repeat_ngram_size: 0,
            sampling: false,
            no_sampling: false,
            sampling_topk: -1,
            sampling_topp: -1.0,
            no_generation_config: false,
            given: GivenFlags::default(),
            extra: ExtraRules::default(),
        }
    }
}

impl SearchOptions {
    /// The flags' defaults, but for those that `settings` has, such as `max_len_a`.
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        // fairseq has more switches, which mean nothing while they are off.
        let mut given = serde_json::Map::new();
        for key in settings.keys() {
            if let Some(value) = settings.value(key).filter(|value| **value != false) {
                given.insert(key.replace('-', "_"), value.clone());
            }
        }
        let flags = GivenFlags(given.keys().cloned().collect());
        let options: Self = serde_json::from_value(given.into()).map_err(|cause| {
            let help =
                r#"it takes the search flags of `generate`, as in {"beam": 5, "max_len_a": 1.2}"#;
            Error::settings(cause.to_string(), help)
        })?;
        options.check()?;
        Ok(Self { given: flags, ..options })
    }

    /// Those with which a request's prefix, if it is a whole sentence, is scored and nothing is searched.
    #[doc(hidden)]
    pub fn for_scoring() -> Self {
        Self {
            beam: 1,
            max_len_b: u32::MAX as usize,
            min_len: 0,
            no_generation_config: true,
            ..Self::default()
        }
    }

    /// The beam's width.
    pub fn beam(&self) -> usize {
        self.beam.into()
    }

    /// Whether a sentence's translation can depend on the others in its batch.
    #[doc(hidden)]
    pub fn depends_on_batch(&self) -> bool {
        self.max_len_a != 0.0
    }

    /// Fails if the flags contradict each other.
    pub fn check(&self) -> Result<()> {
        let refuse = |message: String, help: &str| Err(Error::settings(message, help));
        let Self { beam, nbest, temperature, .. } = *self;
        if beam == 0 || nbest == 0 {
            return refuse("--beam and --nbest cannot be 0".to_owned(), "give at least 1");
        }
        if !(temperature > 0.0 && temperature.is_finite()) {
            return refuse(
                format!("--temperature cannot be {temperature}"),
                "give a number above 0",
            );
        }
        if !self.lenpen.is_finite() || !self.unkpen.is_finite() || !self.max_len_a.is_finite() {
            return refuse(
                "--lenpen, --unkpen or --max-len-a is not a finite number".to_owned(),
                "give an ordinary number; --unkpen 1000 bans the unknown word",
            );
        }
        if nbest > beam {
            return refuse(format!("--nbest {nbest} is more than --beam {beam}"), "raise --beam");
        }
        if self.sampling && nbest != beam {
            return refuse(
                format!(
                    "--sampling draws --beam {beam} samples, but --nbest {nbest} would print only the best"
                ),
                "give both the same number; for one sample, --beam 1",
            );
        }
        if !self.sampling && (self.sampling_topk > 0 || self.sampling_topp > 0.0) {
            return refuse(
                "--sampling-topk and --sampling-topp only apply to sampling".to_owned(),
                "add --sampling",
            );
        }
        Ok(())
    }
}
