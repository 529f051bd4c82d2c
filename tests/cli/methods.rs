//! Muon, the average of the weights, R-Drop, sampled subwords and softmax, and the schedule that holds.

use std::collections::BTreeMap;

use crate::duets::note_task;
use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Run, Sandbox, TINY, assert_close};

type Tensors = BTreeMap<String, Vec<f32>>;

const ALL: &str = "--optimizer muon --weight-decay 0.1 --use-ema --ema-decay 0.5 --rdrop-alpha 2 \
    --lr 0.003 --lr-scheduler wsd --warmup-updates 2 --total-num-update 14 --log-interval 1";
const SAMPLED: &str = "--bpe-dropout 0.3 --sampled-softmax 20 --max-tokens 2000";
const MOVED: &str = "--tokens-per-sample 160 --transpose 2 --shift-bar-lines --structured-init";

/// Adds the fixtures' text in subwords, as the data `sub`.
fn split_into_subwords(sandbox: &Sandbox, kind: &str) {
    sandbox.run(&format!(
        "preprocess -s en -t de --trainpref text/train --validpref text/valid --joined-dictionary \
         --destdir sub --vocab-size 70 {kind}"
    ));
}

/// A task of each kind, with all that it can take.
fn tasks() -> (Sandbox, [String; 4]) {
    let sandbox = with_songs().with_duets();
    split_into_subwords(&sandbox, "--bpe subword_nmt");
    let tasks = [
        format!("sub {TINY} {ALL} {SAMPLED}"),
        format!("songs {TINY_BERT} {ALL} --batch-size 2"),
        format!("songs {TINY_BERT} {ALL} --task sentence_prediction --batch-size 2"),
        format!("{} {ALL} {MOVED} --class-weights balanced --batch-size 2", note_task()),
    ];
    (sandbox, tasks)
}

fn on_device(sandbox: &Sandbox, line: &str) -> Run {
    Run::of(&mut sandbox.command(line.split_whitespace()), "").succeeded()
}

fn last(sandbox: &Sandbox, folder: &str) -> Tensors {
    sandbox.tensors(&format!("{folder}/checkpoint_last.safetensors"))
}

fn averages(tensors: &Tensors) -> Tensors {
    let of_average = |(name, values): (&String, &Vec<f32>)| {
        Some((name.strip_prefix("ema.")?.to_owned(), values.clone()))
    };
    let averages: Tensors = tensors.iter().filter_map(of_average).collect();
    assert!(!averages.is_empty());
    averages
}

fn assert_resumes_to_the_same_bits(device: &str, stops: &[u32]) {
    let (sandbox, tasks) = tasks();
    for (index, task) in tasks.iter().enumerate() {
        let line = format!("train {task} {device} --no-epoch-checkpoints");
        let end = stops[stops.len() - 1];
        let whole =
            on_device(&sandbox, &format!("{line} --max-update {end} --save-dir whole{index}"));
        let mut losses = Vec::new();
        for stop in stops {
            let part = format!("{line} --max-update {stop} --save-dir parts{index}");
            losses.extend(on_device(&sandbox, &part).series("loss"));
        }
        assert_eq!(losses, whole.series("loss"), "{task}");
        assert!(
            last(&sandbox, &format!("whole{index}")) == last(&sandbox, &format!("parts{index}"))
        );
    }
}

#[test]
fn every_method_resumes_to_the_same_bits() {
    assert_resumes_to_the_same_bits("--cpu", &[1, 3, 4, 8, 14]);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn every_method_resumes_to_the_same_bits_on_the_gpu() {
    assert_resumes_to_the_same_bits("--bf16 --max-tokens 200 --max-valid-steps 0", &[1, 2]);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn every_method_gives_the_cpus_losses_on_the_gpu() {
    let (sandbox, tasks) = tasks();
    for task in tasks {
        let line =
            format!("train {task} --max-tokens 200 --max-update 3 --max-valid-steps 0 --no-save");
        let wanted = sandbox.run(&line);
        for (precision, tolerance) in [("", 0.002), ("--fp16", 0.02)] {
            let found = on_device(&sandbox, &format!("{line} {precision}"));
            for key in ["loss", "valid_loss"] {
                assert_close(&found.series(key), &wanted.series(key), tolerance, key);
            }
        }
    }
}

#[test]
#[cfg(unix)]
fn two_ranks_make_the_updates_of_one_with_every_method() {
    let (sandbox, tasks) = tasks();
    for task in tasks {
        let line = format!("train {task} --max-update 6 --no-save");
        let one = sandbox.run(&format!("{line} --update-freq 2"));
        let two =
            sandbox.run(&format!("{line} --distributed-world-size 2 --overlap-gradient-sums"));
        crate::ranks::assert_same_numbers(&two, &one);
    }
}

#[test]
fn muon_moves_the_matrices_and_adam_the_rest() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --max-update 1 --freeze encoder.layers.1");
    sandbox.run(&format!("{line} --save-dir start --lr 0"));
    sandbox.run(&format!("{line} --save-dir adam"));
    sandbox.run(&format!("{line} --save-dir muon --optimizer muon"));
    let [start, adam, muon] = ["start", "adam", "muon"].map(|folder| last(&sandbox, folder));
    for (name, values) in muon.iter().filter(|(name, _)| !name.starts_with("optimizer.")) {
        let is_matrix =
            name.ends_with(".weight") && (name.contains("_proj") || name.contains(".fc"));
        let is_frozen = name.starts_with("encoder.layers.1.");
        assert_eq!(*values != adam[name], is_matrix && !is_frozen, "{name}");
        assert!(!is_frozen || *values == start[name], "{name}");
    }
    sandbox.refuse(&format!("{line} --save-dir muon"), &["optimiser muon", "--reset-optimizer"]);
    let idle = sandbox.run(&format!("{line} --no-save --muon-momentum 0.9"));
    assert!(idle.stderr.contains("--muon-momentum has no effect with --optimizer adam"));
}

#[test]
fn the_average_follows_fairseqs_rule_and_leaves_the_run_alone() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --max-update 6 --save-interval-updates 1");
    let plain = sandbox.run(&format!("{line} --save-dir plain"));
    let flags = "--store-ema --ema-decay 0.75 --ema-start-update 3 --ema-update-freq 2 --ema-fp32";
    let stored = sandbox.run(&format!("{line} {flags}"));
    assert_eq!(stored.series("valid_loss"), plain.series("valid_loss"));

    let [second, fourth, sixth] = [2, 4, 6]
        .map(|update| sandbox.tensors(&format!("plain/checkpoint_1_{update}.safetensors")));
    for (name, found) in averages(&sandbox.tensors(LAST)) {
        let mix = |at: usize| {
            0.75 * (0.75 * second[&name][at] + 0.25 * fourth[&name][at]) + 0.25 * sixth[&name][at]
        };
        assert_close(&found, &(0..found.len()).map(mix).collect::<Vec<_>>(), 1e-6, &name);
    }
    let dropped = sandbox.run(&format!("{line} --max-update 7"));
    assert!(dropped.stderr.contains("store_ema: true -> false"), "{}", dropped.stderr);
}

#[test]
fn every_command_takes_the_weights_that_the_run_validated() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --max-epoch 3 --ema-decay 0.8");
    let stored = sandbox.run(&format!("{line} --store-ema --save-dir stored"));
    let used = sandbox.run(&format!("{line} --use-ema --save-dir used"));
    let [of_weights, of_average] = [&stored, &used].map(|run| run.series("valid_loss"));
    assert_ne!(of_weights, of_average);
    assert_eq!(
        used.series("valid_best_loss").last(),
        of_average.iter().min_by(|a, b| a.total_cmp(b))
    );

    let tensors = last(&sandbox, "used");
    let mut outputs = [Vec::new(), Vec::new()];
    for (model, is_average) in [
        ("stored/checkpoint_last.safetensors", false),
        ("stored/checkpoint_last.safetensors --use-ema", true),
        ("used/checkpoint_last.safetensors", true),
        ("used/checkpoint_last.safetensors --no-ema", false),
    ] {
        let loss = sandbox.run(&format!("validate joined --log-format json --path {model}"));
        let wanted = if is_average { &of_average } else { &of_weights };
        // A stale copy of an earlier epoch's average would show here.
        assert_eq!(loss.series("valid_loss"), wanted[2..], "{model}");

        sandbox.run(&format!("export {model} --out export.safetensors"));
        sandbox.run(&format!("average --output mean.safetensors --inputs {model}"));
        for file in ["export.safetensors", "mean.safetensors"] {
            let name = "encoder.layers.0.fc1.weight";
            let prefix = if is_average { "ema." } else { "" };
            assert_eq!(sandbox.tensors(file)[name], tensors[&format!("{prefix}{name}")], "{model}");
            assert_eq!(sandbox.settings(file).get("use_ema"), None);
        }
        let generated = sandbox.run(&format!("generate joined --max-len-b 8 --path {model}"));
        let translated =
            sandbox.run(&format!("translate {model} --max-len-b 8 --input text/test.en"));
        outputs[usize::from(is_average)].push((generated.texts("P-").concat(), translated.stdout));
    }
    assert!(outputs.iter().all(|pair| pair[0] == pair[1]) && outputs[0] != outputs[1]);
    sandbox.refuse("translate export.safetensors --use-ema", &["has no average", "--store-ema"]);
}

#[test]
fn an_average_may_start_from_another_model() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --max-update 2 --store-ema");
    sandbox.run(&format!("{line} --ema-decay 0.5 --save-dir seed"));
    let seeded = "--ema-seed-model seed/checkpoint_last.safetensors --ema-update-freq 3";
    sandbox.run(&format!("{line} {seeded} --seed 2"));
    assert!(averages(&sandbox.tensors(LAST)) == averages(&last(&sandbox, "seed")));
    sandbox.refuse(
        &format!("{line} {seeded} --decoder-layers 2 --save-dir other"),
        &["seed/", "it has no"],
    );
    sandbox.refuse(
        &format!("{line} {seeded} --encoder-attention-heads 1 --save-dir other"),
        &["another model", "heads"],
    );
    let slow = sandbox.run(&format!("{line} --use-ema --no-save"));
    assert!(slow.stderr.contains("100% of the average will still be"), "{}", slow.stderr);
}

#[test]
fn rdrops_two_passes_differ_by_their_dropout_alone() {
    let sandbox = with_songs();
    let none = "--dropout 0 --attention-dropout 0 --activation-dropout 0";
    for task in [
        format!("joined {TINY}"),
        format!("songs {TINY_BERT} --lr 0.01"),
        format!("songs {TINY_BERT} --lr 0.01 --task sentence_prediction --pooler-dropout 0"),
    ] {
        let line = format!("train {task} --max-update 3 --log-interval 1 --no-save");
        let once = sandbox.run(&format!("{line} {none}"));
        let twice = sandbox.run(&format!("{line} {none} --rdrop-alpha 5"));
        assert!(twice.stderr.contains("only doubles the work"));
        for key in ["loss", "gnorm", "valid_loss"] {
            assert_close(&twice.series(key), &once.series(key), 0.0015, key);
        }
        // With the same masks, the weight of the divergence would make no difference.
        let [weak, strong] = [1, 1000]
            .map(|alpha| sandbox.run(&format!("{line} --dropout 0.5 --rdrop-alpha {alpha}")));
        assert_ne!(weak.series("gnorm")[0], strong.series("gnorm")[0], "{task}");
    }

    let line =
        format!("train joined {TINY} --max-update 1 --log-interval 1 --no-save --rdrop-alpha 4");
    let mean = sandbox.run(&line);
    let [loss, nll, divergence] =
        ["loss", "nll_loss", "rdrop_kl_loss"].map(|key| mean.series(key)[0]);
    assert!(divergence > 0.01 && (loss - nll - 2.0 * divergence).abs() < 0.002);
    let summed =
        sandbox.run(&format!("{line} --criterion label_smoothed_cross_entropy_with_rdrop"));
    for key in ["loss", "nll_loss", "gnorm", "valid_loss"] {
        assert_close(&summed.series(key), &[2.0 * mean.series(key)[0]], 0.002, key);
    }
}

#[test]
fn each_epoch_has_other_subwords_within_the_batch_size() {
    for (kind, flag) in
        [("--bpe subword_nmt", "--bpe-dropout 0.3"), ("--bpe sentencepiece", "--unigram-alpha 0.2")]
    {
        let sandbox = Sandbox::new();
        split_into_subwords(&sandbox, kind);
        let line = format!("train sub {TINY} --lr 0 --max-epoch 3 --log-interval 1 --no-save");
        let tokens = |run: &Run| -> Vec<f64> {
            let sizes = run.series("wpb");
            let ends = run.series("train_num_updates");
            let starts = [0.0].into_iter().chain(ends.clone());
            starts
                .zip(ends)
                .map(|(start, end)| sizes[start as usize..end as usize].iter().sum())
                .collect()
        };
        let plain = sandbox.run(&line);
        let sampled = sandbox.run(&format!("{line} {flag}"));
        let [first, second, third] = tokens(&sampled)[..] else { panic!("not three epochs") };
        assert!(first != second && second != third && first > tokens(&plain)[0], "{flag}");
        assert!(sampled.series("wpb").iter().all(|&size| size <= 300.0));
        assert_eq!(
            sampled.series("bsz").iter().sum::<f64>(),
            plain.series("bsz").iter().sum::<f64>()
        );
        assert_eq!(sampled.series("valid_loss"), plain.series("valid_loss"));
        let of_sources = sandbox.run(&format!("{line} {flag} --subword-sampling-side source"));
        assert_eq!(tokens(&of_sources), tokens(&plain));
    }
}

#[test]
fn a_method_that_a_resumed_run_drops_is_named() {
    let sandbox = Sandbox::new();
    split_into_subwords(&sandbox, "--bpe sentencepiece");
    let line = format!("train sub {TINY}");
    let methods = "--unigram-alpha 0.2 --sampled-softmax 9 --rdrop-alpha 1";
    sandbox.run(&format!("{line} {methods} --max-update 1"));
    let log = sandbox.run(&format!("{line} --max-update 2")).stderr;
    for change in
        ["unigram_alpha: 0.2 -> false", "sampled_softmax: 9 -> 0", "rdrop_alpha: 1.0 -> 0"]
    {
        assert!(log.contains(change), "{log}");
    }
}

#[test]
fn a_sampled_softmax_learns_the_whole_one() {
    let sandbox = Sandbox::new();
    // Small batches leave most of the dictionary out.
    let line =
        format!("train joined {TINY} --batch-size 1 --update-freq 8 --log-interval 1 --no-save");
    let [whole, off, sampled] = ["", "--sampled-softmax 0", "--sampled-softmax 8"]
        .map(|flag| sandbox.run(&format!("{line} --lr 0 --max-update 2 {flag}")));
    assert_eq!(off.series("loss"), whole.series("loss"));
    assert_ne!(sampled.series("loss"), whole.series("loss"));
    assert_eq!(sampled.series("valid_loss"), whole.series("valid_loss"));

    let start = whole.series("valid_loss")[0];
    let [of_whole, of_sampled] = ["", "--sampled-softmax 8"].map(|flag| {
        let run = sandbox.run(&format!("{line} --max-update 150 {flag}"));
        start - run.series("valid_loss").last().unwrap()
    });
    assert!(of_whole > 1.0 && of_sampled > 0.8 * of_whole, "{of_sampled} and {of_whole} bits");

    let too_many = sandbox.run(&format!("{line} --lr 0 --max-update 2 --sampled-softmax 9999"));
    assert!(too_many.stderr.contains("the softmax is whole"), "{}", too_many.stderr);
    assert_eq!(too_many.series("loss"), whole.series("loss"));
}

#[test]
fn sampling_needs_the_model_that_split_the_text() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --max-update 1 --no-save --bpe-dropout 0.1");
    sandbox.refuse(&line, &["source side", "--bpe-codes"]);
    sandbox.refuse(&format!("{line} --bpe-codes tokenizers/codes"), &["source side"]);
    sandbox.refuse(&format!("{line} --bpe-dropout 1"), &["--bpe-dropout", "below, 1"]);
    split_into_subwords(&sandbox, "--bpe sentencepiece");
    sandbox.refuse(
        &line.replace("joined", "sub"),
        &["does not apply to SentencePiece", "--unigram-alpha"],
    );
}

#[test]
fn wsd_warms_up_holds_and_falls_to_the_end_of_the_run() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --lr-scheduler wsd --log-interval 1 --no-save");
    // Each record has the rate of the next update.
    let rates = |flags: &str| sandbox.run(&format!("{line} {flags}")).series("lr");
    assert_eq!(
        rates("--warmup-updates 4 --max-update 10 --decay-ratio 0.4"),
        [0.005, 0.0075, 0.01, 0.01, 0.01, 0.01, 0.0075, 0.005, 0.0025, 0.0]
    );
    // An epoch has nine batches.
    assert_eq!(
        rates("--max-epoch 2 --update-freq 9,3 --decay-ratio 1 --end-learning-rate 0.002"),
        [0.008, 0.006, 0.004, 0.002]
    );
    // With fewer updates in the epoch that is left, it still ends at the last.
    let saved = format!("{} --max-epoch 3 --decay-ratio 0.25", line.replace("--no-save", ""));
    sandbox.run(&format!("{saved} --max-epoch 2"));
    let resumed = sandbox.run(&format!("{saved} --update-freq 5")).series("lr");
    assert_eq!(resumed, [0.002, 0.0]);
    let endless = sandbox.run(&format!("{line} --patience 1 --lr 1e-9"));
    assert!(endless.stderr.contains("wsd holds its rate"));
    assert!(endless.series("lr").iter().all(|&rate| rate == 1e-9));
}
