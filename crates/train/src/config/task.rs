//! The flags of the built-in tasks.

use std::path::Path;

use ferroseq_data::TokenizerOptions;
use ferroseq_model::{LanguageOptions, Settings};

use super::music::MusicOptions;

/// The flags of the tasks and their losses.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Task")]
#[non_exhaustive]
pub struct TaskOptions {
    /// translation, translation_multi_simple_epoch (the default with --lang-pairs), masked_lm (the default for MusicBERT and MIDI files), sentence_prediction,
    /// sentence_prediction_multilabel, note_prediction (the default with --note-labels), hubert_pretraining or av_hubert_pretraining
    #[arg(long, value_name = "NAME")]
    pub task: Option<String>,
    /// The loss: cross_entropy or label_smoothed_cross_entropy, for MusicBERT the task's name, and for HuBERT the architecture's
    #[arg(long, value_name = "NAME")]
    pub criterion: Option<String>,
    /// R-Drop: run each training batch twice, and add this times a quarter of the two KL divergences to the mean loss
    #[arg(long, value_name = "X")]
    pub rdrop_alpha: Option<f64>,
    /// The direction of translation.
    #[command(flatten)]
    #[serde(flatten)]
    pub languages: LanguageOptions,
    /// The probability that label_smoothed_cross_entropy spreads over the other tokens
    #[arg(long, value_name = "X", help_heading = "Translation")]
    pub label_smoothing: Option<f64>,
    /// Divide the loss by the sentences instead of the target tokens
    #[arg(long, help_heading = "Translation")]
    pub sentence_avg: bool,
    /// In training, take the softmax over a batch's own target tokens and this many drawn from the dictionary
    #[arg(long, value_name = "N", help_heading = "Translation")]
    pub sampled_softmax: Option<u32>,
    /// Repeat the pairs of train this many times beside those of train1 and further parts
    #[arg(long, value_name = "N", help_heading = "Translation")]
    pub upsample_primary: Option<i64>,
    /// How much of each direction an epoch has.
    #[command(flatten)]
    #[serde(flatten)]
    pub mixing: MixingOptions,
    /// Other splits of the training words.
    #[command(flatten)]
    #[serde(flatten)]
    pub subword_sampling: SubwordSamplingOptions,
    /// How the model is measured.
    #[command(flatten)]
    #[serde(flatten)]
    pub evaluation: EvaluationOptions,
    /// The tokenizers that the text has been split with, for the checkpoint to keep.
    #[command(flatten)]
    #[serde(skip)]
    pub tokenizers: TokenizerOptions,
    /// The flags of MusicBERT's tasks.
    #[command(flatten)]
    #[serde(flatten)]
    pub music: MusicOptions,
}

impl TaskOptions {
    /// The files that the flags name.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.music.labels.as_deref().into_iter().chain(self.tokenizers.files())
    }

    /// The first of the `given` flags that a task which has `used` these settings has not read.
    pub(crate) fn first_unused<'a>(&self, given: &'a Settings, used: &Settings) -> Option<&'a str> {
        // A path is not stored, so a table shows that it was read by its column.
        let are_labels_used = used.contains("label_column") || used.contains("labels");
        let unused_labels = self.music.labels.as_ref().filter(|_| !are_labels_used);
        given.keys().find(|key| !used.contains(key)).or(unused_labels.map(|_| "labels"))
    }
}

/// The flags that sample the directions of a multilingual run.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct MixingOptions {
    /// An epoch has every pair once, each direction equally, or each by its size and a temperature [default: concat]
    #[arg(long, value_name = "NAME", value_parser = ["concat", "uniform", "temperature", "RoundRobin"], help_heading = "Many languages")]
    pub sampling_method: Option<String>,
    /// A direction's share goes with its size to the power 1/X [default: 1.5]
    #[arg(long, value_name = "X", help_heading = "Many languages")]
    pub sampling_temperature: Option<f64>,
    /// The shares themselves, as in "{'main:en-de': 2, 'main:en-fr': 1}"
    #[arg(long, value_name = "DICT", help_heading = "Many languages")]
    pub sampling_weights: Option<String>,
    /// The pairs that an epoch draws [default: so that it has the largest direction about once]
    #[arg(long, value_name = "N", help_heading = "Many languages")]
    pub virtual_data_size: Option<usize>,
}

/// The flags that split the training text's words anew in each epoch.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct SubwordSamplingOptions {
    /// BPE dropout: in each epoch, skip each merge with this probability; 0.1 is usual
    #[arg(long, value_name = "X", help_heading = "Translation")]
    pub bpe_dropout: Option<f64>,
    /// Unigram sampling: in each epoch, draw each split by its probability to this power; 0.1 to 0.5 is usual
    #[arg(long, value_name = "X", help_heading = "Translation")]
    pub unigram_alpha: Option<f64>,
    /// The language that those two apply to [default: both]
    #[arg(long, value_name = "SIDE", value_parser = ["source", "target", "both"], help_heading = "Translation")]
    pub subword_sampling_side: Option<String>,
}

/// The flags of translation that may differ from a trained model's when it is validated.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[non_exhaustive]
pub struct EvaluationOptions {
    /// Log how often the likeliest token is the right one
    #[arg(long, help_heading = "Translation")]
    pub report_accuracy: bool,
    /// Cut overlong source sentences down instead of leaving them out
    #[arg(long, help_heading = "Translation")]
    pub truncate_source: bool,
    /// BLEU in validation.
    #[command(flatten)]
    #[serde(flatten)]
    pub bleu: BleuOptions,
}

/// The flags of scoring translations during validation.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[command(next_help_heading = "BLEU in validation")]
#[non_exhaustive]
pub struct BleuOptions {
    /// Translate the validation data, and log its `bleu`
    #[arg(long)]
    pub eval_bleu: bool,
    /// Likewise its `chrf`; --best-checkpoint-metric chrf implies this
    #[arg(long)]
    pub eval_chrf: bool,
    /// Search flags for both, as in '{"beam": 5, "max_len_a": 1.2, "max_len_b": 10}'
    #[arg(long, value_name = "JSON")]
    pub eval_bleu_args: Option<String>,
    /// Detokenise before scoring; by default with the data's tokenizer, if it has one
    #[arg(long, value_name = "NAME", value_parser = ["space", "moses"])]
    pub eval_bleu_detok: Option<String>,
    /// Moses' settings, as in '{"target_lang": "de"}'; as in fairseq, the default is English
    #[arg(long, value_name = "JSON")]
    pub eval_bleu_detok_args: Option<String>,
    /// Join subwords before scoring
    #[arg(long, value_name = "MARKS", num_args = 0..=1, default_missing_value = "@@ ")]
    pub eval_bleu_remove_bpe: Option<String>,
    /// Score tokens as they are, without sacreBLEU's own splitting
    #[arg(long)]
    pub eval_tokenized_bleu: bool,
    /// How sacreBLEU splits text [default: 13a]
    #[arg(long, value_name = "NAME", value_parser = ["13a", "intl", "zh", "char", "none"])]
    pub eval_bleu_tokenizer: Option<String>,
    /// Print a translation and its reference for each batch
    #[arg(long)]
    pub eval_bleu_print_samples: bool,
}
