//! Flags that have no effect beside the others that are given.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

enum When {
    With(&'static str),
    /// Without any of these, each of which may name a value.
    Without(&'static [&'static str]),
}

use When::{With, Without};

/// A rule applies to each command that has its flags.
const RULES: &[(&str, When)] = &[
    ("fp16-init-scale fp16-scale-window min-loss-scale threshold-loss-scale", Without(&["fp16"])),
    (
        "valid-subset combine-valid-subsets validate-interval validate-interval-updates max-tokens-valid \
         batch-size-valid max-valid-steps patience best-checkpoint-metric maximize-best-checkpoint-metric \
         keep-best-checkpoints eval-bleu",
        With("disable-validation"),
    ),
    (
        "eval-bleu-args eval-bleu-detok eval-bleu-detok-args eval-bleu-remove-bpe eval-tokenized-bleu \
         eval-bleu-tokenizer eval-bleu-print-samples",
        // `validate` may have it from the checkpoint.
        Without(&["eval-bleu", "path"]),
    ),
    ("keep-interval-updates keep-last-epochs keep-best-checkpoints", With("no-save")),
    ("keep-interval-updates", Without(&["save-interval-updates"])),
    ("keep-interval-updates-pattern", Without(&["keep-interval-updates"])),
    ("keep-last-epochs", With("no-epoch-checkpoints")),
    (
        "ema-decay ema-start-update ema-update-freq ema-seed-model",
        Without(&["store-ema", "use-ema"]),
    ),
    ("device-id", With("cpu")),
    ("lenpen", With("unnormalized")),
    ("sampling-topk", With("sampling-topp")),
    ("sacrebleu-tokenizer", Without(&["sacrebleu", "scoring sacrebleu"])),
    (
        "moses-no-dash-splits moses-no-escape",
        Without(&["tokenizer moses", "tokenizer-src moses", "tokenizer-tgt moses"]),
    ),
    (
        "bpe-separator",
        Without(&["bpe-codes", "bpe subword_nmt", "bpe fastbpe", "bpe-src", "bpe-tgt"]),
    ),
    ("thresholdsrc nwordssrc", With("srcdict")),
    ("thresholdtgt nwordstgt", With("tgtdict")),
    ("thresholdtgt nwordstgt", With("joined-dictionary")),
    ("thresholdtgt nwordstgt tgtdict", With("only-source")),
];

/// Whether `flag`, which may have a value after it, is given, and not as its default is.
fn is_given(command: &Command, matches: &ArgMatches, flag: &str) -> bool {
    let (name, value) =
        flag.split_once(' ').map_or((flag, None), |(name, value)| (name, Some(value)));
    let Some(flag) = command.get_arguments().find(|flag| flag.get_long() == Some(name)) else {
        return false;
    };
    let id = flag.get_id().as_str();
    let given = matches.get_raw(id).and_then(|mut values| values.next()).unwrap_or_default();
    let number = |text: &std::ffi::OsStr| text.to_str()?.parse::<f64>().ok();
    let is_default = flag.get_default_values().first().is_some_and(|default| {
        **default == *given || number(default).is_some_and(|default| number(given) == Some(default))
    });
    matches.value_source(id) == Some(ValueSource::CommandLine)
        && !is_default
        && value.is_none_or(|value| given.to_string_lossy().replace('-', "_") == value)
}

pub(super) fn warn(command: &Command, matches: &ArgMatches) {
    let is_given = |flag: &str| is_given(command, matches, flag);
    for (flags, when) in RULES {
        let reason = match when {
            With(other) if is_given(other) => format!("with --{other}"),
            Without(others) if !others.iter().any(|other| is_given(other)) => {
                format!("without --{}", others[0])
            }
            _ => continue,
        };
        for flag in flags.split_whitespace().filter(|flag| is_given(flag)) {
            log::warn!("--{flag} has no effect {reason}");
        }
    }
}
