//! Saving, keeping and resuming. An epoch of the fixtures is 9 updates here.

use crate::support::{Run, Sandbox, TINY, assert_close, fixtures};

fn train(sandbox: &Sandbox, flags: &str) -> Run {
    sandbox.run(&format!("train joined {TINY} {flags}"))
}

fn stems(sandbox: &Sandbox, folder: &str) -> String {
    let names = sandbox.list(folder);
    let stems: Vec<_> = names
        .iter()
        .map(|name| name.strip_suffix(".safetensors").unwrap().strip_prefix("checkpoint").unwrap())
        .collect();
    stems.join(" ")
}

#[test]
fn a_run_stopped_anywhere_ends_bit_for_bit_like_an_unbroken_one() {
    let sandbox = Sandbox::new();
    let whole = train(&sandbox, "--max-update 17 --log-interval 4 --save-dir whole");
    let mut losses = Vec::new();
    for stop in [3, 9, 10, 17] {
        let part =
            train(&sandbox, &format!("--max-update {stop} --log-interval 4 --save-dir parts"));
        // Some parts end before their first record.
        if part.logs("loss") {
            losses.extend(part.series("loss"));
        }
    }
    assert_eq!(losses, whole.series("loss"));
    assert!(
        sandbox.tensors("parts/checkpoint_last.safetensors")
            == sandbox.tensors("whole/checkpoint_last.safetensors")
    );

    let again = train(&sandbox, "--max-update 17 --save-dir parts");
    assert!(again.stdout.is_empty() && again.stderr.contains("--max-update 17 is reached"));
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let sandbox = Sandbox::new();
    let weights = ["1", "5"].map(|threads| {
        let line = format!("train joined {TINY} --encoder-embed-dim 96 --max-tokens 2000 --max-update 3 --save-dir t{threads}");
        let run = Run::of(sandbox.on_cpu(line.split_whitespace()).env("RAYON_NUM_THREADS", threads), "").succeeded();
        assert!(run.stderr.contains(&format!("with {threads} threads")));
        sandbox.tensors(&format!("t{threads}/checkpoint_last.safetensors"))
    });
    assert!(weights[0] == weights[1]);
}

#[test]
fn checkpoints_are_named_and_kept_as_in_fairseq() {
    let sandbox = Sandbox::new();
    let cases = [
        ("--max-epoch 2", "1 2 _best _last"),
        ("--max-epoch 3 --keep-last-epochs 2 --disable-validation", "2 3 _last"),
        ("--max-epoch 3 --save-interval 2 --checkpoint-suffix _x", "2_x _best_x _last_x"),
        (
            "--max-update 13 --save-interval-updates 3 --no-last-checkpoints",
            "1 _1_3 _1_6 _2_12 _best",
        ),
        (
            "--max-update 13 --save-interval-updates 2 --keep-interval-updates 1 --keep-interval-updates-pattern 4 --no-epoch-checkpoints",
            "_1_4 _1_8 _2_10 _2_12 _best _last",
        ),
    ];
    for (index, (flags, wanted)) in cases.into_iter().enumerate() {
        train(&sandbox, &format!("{flags} --save-dir d{index}"));
        assert_eq!(stems(&sandbox, &format!("d{index}")), wanted, "{flags}");
    }
    train(&sandbox, "--max-epoch 1 --no-save --save-dir none");
    assert!(!sandbox.path("none").exists());
}

#[test]
fn the_best_checkpoints_are_those_with_the_best_scores() {
    let sandbox = Sandbox::new();
    // The loss falls, so with this flag the first checkpoints stay the best.
    let run = train(
        &sandbox,
        "--max-epoch 4 --keep-best-checkpoints 2 --maximize-best-checkpoint-metric",
    );
    let losses = run.series("valid_loss");
    assert!(losses.is_sorted_by(|a, b| a > b));
    assert_eq!(
        stems(&sandbox, "checkpoints"),
        format!(".best_loss_{:.3}0 .best_loss_{:.3}1 1 2 3 4 _best _last", losses[1], losses[0])
    );
    assert!(
        sandbox.read("checkpoints/checkpoint_best.safetensors")
            == sandbox.read("checkpoints/checkpoint1.safetensors")
    );
    let validated =
        sandbox.run("validate joined --path checkpoints/checkpoint_best.pt --log-format json");
    assert_eq!(validated.series("valid_loss"), [losses[0]]);
}

#[test]
fn patience_is_counted_across_restarts() {
    let sandbox = Sandbox::new();
    train(&sandbox, "--lr 0 --patience 3 --max-epoch 2");
    let rest = train(&sandbox, "--lr 0 --patience 3 --max-epoch 9");
    assert_eq!(rest.series("valid_num_updates"), [27.0, 36.0]);
    assert!(train(&sandbox, "--lr 0 --patience 3 --max-epoch 9").stdout.is_empty());
}

#[test]
fn flags_that_start_a_run_elsewhere_are_obeyed_only_once() {
    let sandbox = Sandbox::new();
    let untrained =
        train(&sandbox, "--max-update 9 --log-interval 1 --save-dir first").series("loss")[0];
    let cases = [
        ("--finetune-from-model first/checkpoint_last.pt", 1.0, 1),
        ("--restore-file first/checkpoint_last.pt --reset-optimizer --reset-dataloader", 1.0, 1),
        ("--restore-file first/checkpoint_last.pt --reset-optimizer", 1.0, 2),
        ("--restore-file first/checkpoint_last.pt --reset-dataloader", 10.0, 1),
        ("--continue-once first/checkpoint_last.pt", 10.0, 2),
    ];
    for (index, (flags, first_update, first_epoch)) in cases.into_iter().enumerate() {
        let flags = format!("{flags} --log-interval 1 --save-dir d{index}");
        let begun = train(&sandbox, &format!("{flags} --max-update 11"));
        assert_eq!(begun.series("num_updates")[0], first_update, "{flags}");
        assert_eq!(begun.records()[0]["epoch"], first_epoch, "{flags}");
        assert!(
            begun.series("loss")[0] < untrained - 0.5,
            "{flags} should start from trained weights"
        );
        assert_eq!(
            train(&sandbox, &format!("{flags} --max-update 12")).series("num_updates"),
            [12.0],
            "{flags}"
        );
    }
}

#[test]
fn a_save_folder_of_fairseqs_is_taken_over() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("checkpoints")).unwrap();
    sandbox.write("checkpoints/checkpoint_last.pt", sandbox.read("models/post.pt"));
    let flags =
        "--encoder-layers 1 --decoder-layers 2 --decoder-attention-heads 4 --log-interval 1";
    let first = train(&sandbox, &format!("{flags} --max-update 101"));
    assert_eq!(first.series("num_updates"), [101.0]);
    assert!(
        first.stderr.contains("max_tokens: 200 -> 300")
            && first.stderr.contains("betas [0.9, 0.98]"),
        "{}",
        first.stderr
    );
    assert_eq!(
        train(&sandbox, &format!("{flags} --max-update 102")).series("num_updates"),
        [102.0]
    );
}

#[test]
fn a_run_that_diverges_stops_and_keeps_its_last_checkpoint() {
    let sandbox = Sandbox::new();
    train(&sandbox, "--max-epoch 1");
    let saved = sandbox.read("checkpoints/checkpoint_last.safetensors");
    sandbox.refuse(
        &format!("train joined {TINY} --max-epoch 2 --lr 1e30"),
        &["diverged in update 11", "is not finite", "checkpoint_last.safetensors"],
    );
    assert!(sandbox.read("checkpoints/checkpoint_last.safetensors") == saved);
}

#[test]
fn a_folder_in_use_is_refused() {
    let sandbox = Sandbox::new();
    train(&sandbox, "--max-update 1");
    let lock = std::fs::File::open(sandbox.path("checkpoints/.lock")).unwrap();
    lock.lock().unwrap();
    sandbox.refuse(
        &format!("train joined {TINY} --max-update 2"),
        &["another run is saving into checkpoints"],
    );
}

/// `format/` was written by the first release, and is never made again.
#[test]
fn files_of_format_version_1_still_open() {
    let sandbox = Sandbox::new();
    let loss = |file: &str| {
        sandbox
            .run(&format!("validate joined --path format/{file} --log-format json"))
            .series("valid_loss")
    };
    // What the run printed as it saved the checkpoint.
    assert_eq!([loss("v1-checkpoint.safetensors"), loss("v1-export.safetensors")], [[4.475]; 2]);
    let resumed = train(
        &sandbox,
        "--restore-file format/v1-checkpoint.safetensors --max-update 12 --log-interval 12",
    );
    assert_eq!(
        resumed.series("loss"),
        train(&sandbox, "--max-update 12 --log-interval 12 --save-dir whole").series("loss")
    );
}

#[test]
fn files_of_format_version_2_still_open() {
    let sandbox = Sandbox::new();
    let loss = |model: &str| {
        let line = format!("validate joined --log-format json --path format/{model}");
        sandbox.run(&line).series("valid_loss")[0]
    };
    // What the program that wrote them printed.
    let models =
        ["v2-checkpoint.safetensors", "v2-checkpoint.safetensors --no-ema", "v2-int8.safetensors"];
    assert_eq!(models.map(loss), [4.603, 4.533, 4.601]);
    let decoded = sandbox.run("generate joined --path format/v2-int8.safetensors --max-len-b 3");
    assert!(decoded.stdout.contains("H-8\t-3.21"), "{}", decoded.stdout);

    let flags = "--optimizer muon --use-ema --ema-decay 0.5 --max-update 12 --log-interval 12";
    let resumed =
        train(&sandbox, &format!("{flags} --restore-file format/v2-checkpoint.safetensors"));
    let whole = train(&sandbox, &format!("{flags} --save-dir whole"));
    assert_eq!(resumed.series("valid_loss").last(), whole.series("valid_loss").last());
}

#[test]
fn version_2_with_adapters_and_a_tokenizer_of_transformers_still_opens() {
    let sandbox = Sandbox::new();
    let model = "format/v2-lora.safetensors";
    // What the program that wrote them printed.
    let output = sandbox.filter(&format!("interactive --path {model}"), "The dog sees a mouse.\n");
    assert!(
        output.contains("\nD-0\t-0.02913") && output.contains("\tDer Hund sieht eine Maus.\n"),
        "{output}"
    );
    for (kind, tokens) in
        [("marian", "▁Der ▁ H un d <x> ▁s ie ht .\n"), ("symbols", "Der Hund <x> sieht .\n")]
    {
        let line = format!("tokenizer encode --from format/v2-tokenizer.{kind}.json");
        assert_eq!(sandbox.filter(&line, "Der Hund<x> sieht.\n"), tokens);
    }
    let pairs = "-s en -t de --trainpref languages/train --validpref languages/valid";
    sandbox.run(&format!("preprocess {pairs} --vocab-from {model}"));
    let loss = sandbox.run(&format!("validate data-bin --path {model} --log-format json"));
    assert_eq!(loss.series("valid_loss"), [2.963]);
    let flags =
        "--lora-rank 1 --lora-targets q_proj --max-update 6 --log-interval 1 --log-format json";
    let resumed = sandbox.run(&format!("train data-bin --restore-file {model} {flags}"));
    assert_eq!(resumed.series("num_updates"), [6.0]);
}

#[test]
fn version_2_with_heads_for_notes_and_numbers_still_opens() {
    let sandbox = Sandbox::new();
    let song = std::fs::read(fixtures().join("release-0.1/files/songs/waltz/0.mid")).unwrap();
    sandbox.write("song.mid", song);
    let answers = |model: &str, kind: &str, name: &str| -> Vec<f64> {
        let run = sandbox.run(&format!("classify --path format/{model} song.mid --json"));
        run.records().iter().map(|answer| answer[kind][name].as_f64().unwrap()).collect()
    };
    // What the program that wrote them printed.
    let notes = answers("v2-notes.safetensors", "probabilities", "right");
    assert_close(&notes[..3], &[0.0272, 0.9911, 0.9915], 1e-4, "notes");
    for model in ["v2-probe.safetensors", "v2-probe-hf"] {
        assert_close(&answers(model, "values", "year"), &[1905.2384], 1e-3, model);
    }
}

#[test]
fn a_changed_flag_does_not_rewind_a_run_that_began_elsewhere() {
    let sandbox = Sandbox::new();
    train(&sandbox, "--max-update 2 --save-dir first");
    let flags = "--restore-file first/checkpoint_last.pt --reset-optimizer --log-interval 1";
    train(&sandbox, &format!("{flags} --max-update 3"));
    let flags = flags.replace("first/", "./first/");
    let rest = train(&sandbox, &format!("{flags} --max-update 4 --lr 0.001"));
    assert_eq!(rest.series("num_updates"), [4.0]);
    assert!(rest.stderr.contains("lr: [0.01] -> [0.001]"));
}

#[test]
fn a_model_that_is_not_finite_is_never_saved() {
    let sandbox = Sandbox::new();
    train(&sandbox, "--max-update 2");
    let saved = sandbox.read("checkpoints/checkpoint_last.safetensors");
    for (flags, culprit) in [
        ("--lr 1e15", "the validation loss"),
        ("--lr 1e39 --disable-validation", "encoder.embed_tokens.weight"),
    ] {
        sandbox.refuse(
            &format!("train joined {TINY} --max-update 3 {flags}"),
            &["diverged in update 3", culprit],
        );
        assert!(sandbox.read("checkpoints/checkpoint_last.safetensors") == saved);
    }
}

#[test]
fn a_run_whose_log_is_no_longer_read_saves_and_stops() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let line = format!("train joined {TINY} --log-interval 4 --max-update 12");
    assert!(
        sandbox.on_cpu(line.split_whitespace()).stdout(writer).output().unwrap().status.success()
    );
    assert_eq!(stems(&sandbox, "checkpoints"), "_last");
    assert_eq!(sandbox.run(&line).series("num_updates"), [8.0, 12.0]);
}

#[test]
fn a_killed_writers_files_are_cleared_away_but_not_a_live_ones() {
    let sandbox = Sandbox::new();
    train(&sandbox, "--max-update 1");
    let names = ["checkpoint3", "checkpoint3_other"]
        .map(|stem| format!("checkpoints/.{stem}.safetensors.partial-1"));
    sandbox.write(&names[0], "");
    let live = std::fs::File::create(sandbox.path(&names[1])).unwrap();
    live.lock().unwrap();
    train(&sandbox, "--max-update 2");
    assert_eq!(names.map(|name| sandbox.path(&name).exists()), [false, true]);

    sandbox.write(".model.safetensors.partial-1", "");
    sandbox.run("export models/post.pt --out model.safetensors");
    assert!(!sandbox.path(".model.safetensors.partial-1").exists());
}
