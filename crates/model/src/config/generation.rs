//! What a pre-trained model's `generation_config.json` says of search. Its tokens are symbols here.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, Result, Settings};

/// Keys that change the output and are not implemented, each with the value at which it does nothing.
fn unsupported() -> Value {
    json!({
        "repetition_penalty": 1.0, "encoder_repetition_penalty": 1.0, "encoder_no_repeat_ngram_size": 0,
        "num_beam_groups": 1, "diversity_penalty": 0.0, "penalty_alpha": 0.0, "guidance_scale": 1.0,
        "typical_p": 1.0, "min_p": 0.0, "top_h": null, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0,
        "exponential_decay_length_penalty": null, "begin_suppress_tokens": null, "sequence_bias": null,
        "force_words_ids": null, "constraints": null, "forced_decoder_ids": null, "stop_strings": null,
        "max_time": null, "dola_layers": null, "watermarking_config": null, "token_healing": false,
        "eos_token_id": "</s>", "forced_eos_token_id": "</s>",
    })
}

/// When beam search ends for a sentence that has a full beam of finished hypotheses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stopping {
    /// At once, as in fairseq.
    #[default]
    Early,
    /// When the best live one, if it ended now, would be worse than they all.
    Heuristic,
    /// When it would be even at the greatest length.
    Never,
}

/// Transformers' names.
#[derive(Debug, Clone, Default, Deserialize, serde::Serialize)]
#[serde(default)]
pub(crate) struct Generation {
    pub(crate) num_beams: Option<u16>,
    pub(crate) length_penalty: Option<f64>,
    pub(crate) no_repeat_ngram_size: Option<usize>,
    pub(crate) do_sample: bool,
    pub(crate) temperature: Option<f32>,
    pub(crate) top_k: Option<i64>,
    pub(crate) top_p: Option<f32>,
    pub(crate) forced_bos_token_id: Option<String>,
    max_length: Option<usize>,
    max_new_tokens: Option<usize>,
    min_length: usize,
    min_new_tokens: Option<usize>,
    early_stopping: Value,
    forced_eos_token_id: Value,
    bad_words_ids: Vec<Vec<String>>,
    suppress_tokens: Vec<String>,
}

fn refusal(key: &str, value: impl std::fmt::Display) -> Error {
    Error::settings(
        format!("the model's generation_config has {key} {value}, which is not supported"),
        "add --no-generation-config, and give the search's flags yourself",
    )
}

impl Generation {
    /// Whether a `config.json`'s key is one of these.
    pub(crate) fn has_key(key: &str) -> bool {
        key.ends_with("_token_id")
            || json!(Self::default()).get(key).is_some()
            || unsupported().get(key).is_some()
    }

    pub(crate) fn read(config: &Settings) -> Result<Self> {
        for (key, idle) in unsupported().as_object().into_iter().flatten() {
            let Some(value) = config.value(key) else { continue };
            let is_idle = value == idle
                || *value == json!([idle])
                || idle.is_number() && value.as_f64() == idle.as_f64();
            if !is_idle {
                return Err(refusal(key, value));
            }
        }
        let generation: Self = config.parse().map_err(|error| {
            Error::settings(
                format!("in the model's generation_config, {error}"),
                "mend it, or add --no-generation-config",
            )
        })?;
        if let Some(phrase) = generation.bad_words_ids.iter().find(|phrase| phrase.len() > 1) {
            return Err(refusal("bad_words_ids", json!(phrase)));
        }
        if generation.do_sample && generation.num_beams > Some(1) {
            return Err(refusal("do_sample", "with num_beams"));
        }
        if generation.do_sample
            && generation.top_k > Some(0)
            && generation.top_p.is_some_and(|mass| mass < 1.0)
        {
            return Err(refusal("top_k", "with top_p"));
        }
        Ok(generation)
    }

    /// The most tokens before `</s>`. Transformers counts the start token, and a forced `</s>`.
    pub(crate) fn longest(&self) -> Option<usize> {
        let new_tokens =
            self.max_new_tokens.or(self.max_length.map(|length| length.saturating_sub(1)))?;
        Some(new_tokens.saturating_sub(usize::from(!self.forced_eos_token_id.is_null())))
    }

    /// The fewest.
    pub(crate) fn shortest(&self) -> usize {
        self.min_new_tokens.unwrap_or(self.min_length.saturating_sub(1))
    }

    pub(crate) fn stopping(&self) -> Stopping {
        match &self.early_stopping {
            Value::Bool(true) => Stopping::Early,
            Value::String(_) => Stopping::Never,
            _ => Stopping::Heuristic,
        }
    }

    /// The symbols that are never chosen.
    pub(crate) fn suppressed(&self) -> impl Iterator<Item = &String> {
        // Transformers does not let `bad_words_ids` ban `</s>`.
        self.bad_words_ids
            .iter()
            .flatten()
            .filter(|symbol| *symbol != "</s>")
            .chain(&self.suppress_tokens)
    }
}
