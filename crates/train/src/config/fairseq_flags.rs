//! fairseq's flags that ferroseq does not implement. One that cannot change the result is accepted;
//! any other is refused by name, unless it only spells out the default.

use clap::{Arg, ArgAction, ArgMatches};
use ferroseq_model::{Error, Result};

/// A table's entries are separated by white space. `name` is a switch, `name=` takes a value, and
/// `name=?` may take one. Among the refused, `name=a|b` is accepted with the values `a` and `b`.
struct Group {
    commands: &'static [&'static str],
    no_effect: &'static str,
    refused: &'static str,
}

const GROUPS: &[Group] = &[
    Group {
        commands: &["preprocess", "train", "validate", "generate", "interactive"],
        no_effect: "aim-repo= aim-run-hash= wandb-project= azureml-logging
            fp16-no-flatten-grads on-cpu-convert-precision amp-batch-retries= amp-init-scale=
            amp-scale-window= empty-cache-freq= all-gather-list-size= profile reset-logging
            suppress-crashes use-plasma-view plasma-path=",
        refused: "tpu user-dir=musicbert|avhubert model-parallel-size=1 quantization-config-path=
            fp16-scale-tolerance=0 sentencepiece-enable-sampling sentencepiece-alpha=",
    },
    Group { commands: &["preprocess", "generate", "interactive"], no_effect: "log-file= tensorboard-logdir=", refused: "" },
    Group { commands: &["preprocess", "train", "validate", "interactive"], no_effect: "scoring=", refused: "" },
    Group {
        commands: &["preprocess"],
        no_effect: "task= workers= seed= cpu fp16 bf16 log-format= log-interval= no-progress-bar
            memory-efficient-fp16 memory-efficient-bf16 amp criterion= optimizer= lr-scheduler=",
        refused: "align-suffix= alignfile=",
    },
    Group {
        commands: &["train", "validate", "generate", "interactive"],
        no_effect: "num-workers= data-buffer-size= dataset-impl= required-seq-len-multiple= left-pad-source=?
            left-pad-target=? ignore-unused-valid-subsets fixed-validation-seed= distributed-backend=
            slowmo-momentum= slowmo-base-algorithm= localsgd-frequency=
            ddp-comm-hook= bucket-cap-mb=
            fix-batches-to-gpus find-unused-parameters gradient-as-bucket-view fast-stat-sync
            heartbeat-timeout= broadcast-buffers zero-sharding= no-reshard-after-forward
            fp32-reduce-scatter cpu-offload load-checkpoint-on-all-dp-ranks not-fsdp-flatten-parameters
            pipeline-balance= pipeline-devices= pipeline-chunks= pipeline-checkpoint=
            pipeline-encoder-balance= pipeline-encoder-devices= pipeline-decoder-balance=
            pipeline-decoder-devices= enable-lang-ids",
        refused: "pipeline-model-parallel use-sharded-state checkpoint-shard-count=1
            load-alignments num-batch-buckets=0 grouped-shuffling virtual-epoch-size= langtoks= langtoks-specs=main
            extra-data= extra-lang-pairs= sampling-weights-from-file= enable-reservsed-directions-shared-datasets
            update-epoch-batch-itr=False update-ordered-indices-seed pad=1 eos=2 unk=3
            ddp-backend=pytorch_ddp|c10d|legacy_ddp|no_c10d|fully_sharded",
    },
    Group {
        commands: &["train"],
        no_effect: "gen-subset= use-old-adam write-checkpoints-asynchronously save-async
            min-params-to-wrap= untie-weights-roberta
            init-token= separator-token= ema-fp32 adaptive-softmax-factor= average-sync block-lr= block-momentum=
            global-sync-iter= use-nbm warmup-iterations= export base-sublayers= base-shuffle=",
        refused: "num-shards=1 shard-id=0 use-bmuf fp16-adam-stats ignore-prefix-size=0
            adaptive-input adaptive-softmax-cutoff= adaptive-softmax-dropout=0
            tie-adaptive-weights tie-adaptive-proj encoder-embed-path=
            decoder-embed-path= encoder-layerdrop=0 decoder-layerdrop=0 encoder-layers-to-keep=
            decoder-layers-to-keep= merge-src-tgt-embed no-cross-attention cross-self-attention
            quant-noise-pq=0 quant-noise-pq-block-size=8 quant-noise-scalar=0 base-layers=0 char-inputs
            share-decoders share-encoders mask-whole-words freq-weighted-replacement
            mask-multiple-length=1 mask-stdev=0 no-shuffle add-prev-output-tokens
            shorten-data-split-list= pooler-activation-fn=tanh spectral-norm-classification-head
            encoder-xformers-att-config= decoder-xformers-att-config=",
    },
    Group {
        commands: &["validate", "generate", "interactive"],
        // The model and its loss come from the checkpoint.
        no_effect: "arch= optimizer= lr-scheduler= log-interval= train-subset= warmup-updates=
            force-anneal= lr-shrink= curriculum= disable-validation validate-interval=
            validate-interval-updates= validate-after-updates= max-tokens-valid= batch-size-valid=
            max-sentences-valid= max-valid-steps= nval= combine-valid-subsets combine-val
            distributed-no-spawn distributed-num-procs= nprocs-per-node=",
        refused: "distributed-world-size=1 distributed-rank=0 distributed-init-method= distributed-port=-1",
    },
    Group { commands: &["validate"], no_effect: "gen-subset= tensorboard-logdir= remove-bpe=? post-process=? results-path= quiet", refused: "num-shards=1 shard-id=0" },
    Group {
        commands: &["generate", "interactive"],
        no_effect: "task= criterion= label-smoothing= log-format= no-progress-bar valid-subset= no-early-stop
            no-beamable-mm no-seed-provided save-dir= restore-file= continue-once= finetune-from-model=
            reset-optimizer reset-dataloader reset-lr-scheduler reset-meters optimizer-overrides=
            save-interval= save-interval-updates= keep-interval-updates= keep-interval-updates-pattern=
            keep-last-epochs= keep-best-checkpoints= no-save no-epoch-checkpoints no-last-checkpoints
            no-save-optimizer-state best-checkpoint-metric= maximize-best-checkpoint-metric patience=
            write-checkpoints-asynchronously save-async eval-bleu eval-bleu-args= eval-bleu-detok=
            eval-bleu-detok-args= eval-tokenized-bleu eval-bleu-remove-bpe=? eval-bleu-print-samples
            iter-decode-eos-penalty= iter-decode-max-iter= iter-decode-force-max-iter beam-mt= lenpen-mt=
            max-len-a-mt= max-len-b-mt= upsample-primary= sampling-method= sampling-temperature=
            sampling-weights= virtual-data-size=",
        refused: "match-source-len constraints=? print-alignment=?
            print-step diverse-beam-groups=-1 diverse-beam-strength=0.5 diversity-rate=-1 lm-path=
            lm-weight=0 retain-dropout retain-iter-history eos-token= retain-dropout-modules= checkpoint-suffix=
            iter-decode-with-beam=1 iter-decode-with-external-reranker decoding-format=",
    },
    Group { commands: &["interactive"], no_effect: "gen-subset= sacrebleu results-path= quiet", refused: "score-reference prefix-size=0 num-shards=1 shard-id=0" },
    Group { commands: &["preprocess", "validate", "generate", "interactive"], no_effect: "fp16-init-scale= fp16-scale-window= min-loss-scale= threshold-loss-scale=", refused: "" },
];

/// One of fairseq's flags that is not implemented.
pub struct Flag {
    /// Without its dashes.
    pub name: &'static str,
    /// What follows the `=`, if there is one.
    value: Option<&'static str>,
    /// If not, it is accepted and has no effect.
    pub is_refused: bool,
}

impl Flag {
    /// The values with which a refused flag is accepted after all, separated by `|`.
    pub fn accepted(&self) -> Option<&'static str> {
        self.value.filter(|values| !["", "?"].contains(values))
    }

    /// Whether the value `given` is one of those.
    pub(crate) fn accepts(&self, given: &str) -> bool {
        let is_given = |value: &str| {
            // A folder such as --user-dir may be named by a path.
            std::path::Path::new(given).ends_with(value)
                || value.parse::<f64>().is_ok_and(|number| given.parse() == Ok(number))
        };
        self.accepted().is_some_and(|values| values.split('|').any(is_given))
    }
}

/// Those of `command`.
pub fn flags_of(command: &str) -> impl Iterator<Item = Flag> {
    let tables = (GROUPS.iter().filter(move |group| group.commands.contains(&command)))
        .flat_map(|group| [(group.no_effect, false), (group.refused, true)]);
    tables.flat_map(|(table, is_refused)| {
        table.split_whitespace().map(move |entry| {
            let (name, value) =
                entry.split_once('=').map_or((entry, None), |(name, value)| (name, Some(value)));
            Flag { name, value, is_refused }
        })
    })
}

/// Adds the flags of `command`, hidden from its help, but for any that an extension implements.
pub(crate) fn add_to(command: clap::Command) -> clap::Command {
    let name = command.get_name().to_owned();
    let is_free =
        |flag: &Flag| command.get_arguments().all(|own| own.get_long() != Some(flag.name));
    let flags: Vec<_> = flags_of(&name).filter(is_free).collect();
    command.args(flags.into_iter().map(|flag| {
        let argument = Arg::new(flag.name).long(flag.name).hide(true).action(ArgAction::Set);
        match flag.value {
            None => argument.num_args(0).default_missing_value(""),
            Some("?") => argument.num_args(0..=1).default_missing_value(""),
            Some(_) => argument,
        }
    }))
}

/// Fails if a refused flag is given. Returns those given that have no effect.
pub(crate) fn check(command: &clap::Command, matches: &ArgMatches) -> Result<Vec<String>> {
    let mut idle = Vec::new();
    for flag in flags_of(command.get_name()) {
        if !command.get_arguments().any(|own| own.get_id() == flag.name && own.is_hide_set()) {
            continue;
        }
        let Some(given) = matches.get_one::<String>(flag.name) else { continue };
        if !flag.is_refused {
            idle.push(format!("--{}", flag.name));
        } else if !flag.accepts(given) {
            if flag.name == "user-dir" {
                return Err(Error::unknown_extension("Python in --user-dir", given));
            }
            let spelled = format!("--{} {given}", flag.name);
            let help = match flag.accepted() {
                Some(values) => format!("it can only be {}", values.replace('|', " or ")),
                None => "it would change the result, so it is not ignored; leave it out".to_owned(),
            };
            return Err(Error::settings(
                format!("fairseq's {} is not supported", spelled.trim_end()),
                help,
            ));
        }
    }
    Ok(idle)
}
