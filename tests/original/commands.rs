use std::collections::HashMap;
use std::fs;

use ferroseq_data::music::{Collection, Duplicates, MaskStrategy, Masking, OctupleLines, Reach};

use crate::support::{Run, Sandbox, assert_close};
use crate::{gunzip, reference, shared};

/// A sandbox in which `r/` is the original's folder.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(reference(""), sandbox.path("r")).unwrap();
    std::os::unix::fs::symlink(shared("data/midi"), sandbox.path("midi")).unwrap();
    sandbox
}

#[test]
#[ignore = "needs the original's outputs"]
fn octuples_are_the_originals() {
    let sandbox = sandbox();
    let zipped = Collection::read(
        &[shared("data/midi/pop909-001-800.zip")],
        Reach::Original,
        Duplicates::Keep,
    )
    .unwrap();
    let mut compared = 0;
    for row in fs::read_to_string(reference("octuples/index.tsv")).unwrap().lines().skip(1) {
        let file = row.split('\t').next().unwrap();
        let status = row.split('\t').nth(1).unwrap();
        let stem = file.strip_suffix(".mid").unwrap();
        let command = format!("midi tokens midi/{file}");
        if stem == "rules/metre-unsupported" {
            sandbox.refuse(&command, &[file, "3/128"]);
            continue;
        }
        let ours: String = match zipped.songs.iter().find(|song| song.name == file) {
            Some(song) => song.notes.iter().map(|note| format!("{note}\n")).collect(),
            None => sandbox.run(&command).stdout,
        };
        match (status, stem) {
            // The original's parser loses a delta time here, and so has a note early.
            (_, "rules/unknown-meta-delta") => assert_eq!(
                ours.lines().count(),
                gunzip(&format!("octuples/{stem}.txt.gz")).lines().count()
            ),
            ("ok", _) => {
                assert!(ours == gunzip(&format!("octuples/{stem}.txt.gz")), "{file}");
                compared += 1;
            }
            ("blank", _) => assert_eq!(ours, "", "{file}"),
            (_, "varied/simutrans-05-boring-afternoon") => {
                assert!(ours == gunzip(&format!("octuples/{stem}.ignoring-key-signature.txt.gz")))
            }
            _ => assert_eq!(ours.lines().count(), 8, "{file} holds a scale"),
        }
    }
    assert_eq!(compared, 106);
}

#[test]
#[ignore = "needs the original's outputs"]
fn the_dictionary_and_the_binarised_text_are_the_originals() {
    let sandbox = sandbox();
    sandbox.run("midi encode midi/rules --out text-out");
    assert!(sandbox.read("text-out/dict.txt") == sandbox.read("r/dict.txt"));
    sandbox.run("preprocess --only-source --srcdict text-out/dict.txt --trainpref r/small/midi_train.txt --validpref r/small/midi_valid.txt --destdir bin");
    for name in ["dict.txt", "train.bin", "train.idx", "valid.bin", "valid.idx"] {
        assert!(
            sandbox.read(&format!("bin/{name}"))
                == sandbox.read(&format!("r/small/data-bin/{name}")),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs the original's outputs"]
fn masks_are_the_originals() {
    let lines = OctupleLines::open(&reference("small/data-bin/valid"), false).unwrap();
    let blocks = lines.blocks(8191);
    let wanted: HashMap<String, Vec<u32>> =
        serde_json::from_str(&gunzip("small/masks.json.gz")).unwrap();
    assert!(wanted.len() > 20);
    for (key, wanted) in wanted {
        let [strategies, epoch, block, side] = key.split('.').collect::<Vec<_>>()[..] else {
            panic!("{key}")
        };
        let epoch: u32 = epoch.strip_prefix("epoch").unwrap().parse().unwrap();
        let block: u32 = block.strip_prefix("block").unwrap().parse().unwrap();
        let masking = Masking {
            rate: 0.15,
            random_share: 0.1,
            unchanged_share: 0.1,
            strategies: MaskStrategy::parse_list(strategies).unwrap(),
        };
        let masked =
            masking.as_original(&lines.ids(blocks[block as usize].clone()), 1, epoch, block);
        let mut targets = vec![ferroseq_data::PAD; masked.source.len()];
        for &(index, id) in &masked.targets {
            targets[index as usize] = id;
        }
        assert!(wanted == if side == "source" { masked.source } else { targets }, "{key}");
    }
}

#[test]
#[ignore = "needs the original's outputs"]
fn the_broken_data_is_refused_by_its_line() {
    let line = "train r/broken/data-bin --arch musicbert_tiny --batch-size 1 --lr 1e-4 --max-update 1 --no-save";
    let sandbox = sandbox();
    sandbox.refuse(line, &["train.bin, line 2", "763 tokens", "--skip-invalid-lines"]);
    assert!(
        sandbox
            .run(&format!("{line} --skip-invalid-lines"))
            .stderr
            .contains("skipping 1 of 2 lines")
    );
}

/// These run on the GPU in a CUDA build.
fn on_any_device(sandbox: &Sandbox, line: &str) -> Run {
    Run::of(&mut sandbox.command(line.split_whitespace()), "").succeeded()
}

#[test]
#[ignore = "needs the original's outputs"]
fn validation_gives_the_originals_loss() {
    let run = sandbox().run("validate r/small/data-bin --path r/tiny.pt --log-format json");
    assert_eq!([run.series("valid_loss"), run.series("valid_ppl")], [[3.378], [10.4]]);
}

#[test]
#[ignore = "needs the original's outputs"]
fn the_model_trains_along_the_originals_trajectory() {
    let run = on_any_device(
        &sandbox(),
        "train r/small/data-bin --user-dir musicbert --task masked_lm --criterion masked_lm --arch musicbert_tiny \
         --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-attention-heads 4 --restore-file r/tiny.pt \
         --reset-optimizer --reset-dataloader --reset-meters --sample-break-mode eos --tokens-per-sample 8192 --seed 1 \
         --optimizer adam --adam-betas (0.9,0.98) --adam-eps 1e-6 --clip-norm 0.0 --weight-decay 0.01 \
         --lr-scheduler polynomial_decay --lr 0.002 --warmup-updates 4 --total-num-update 40 --dropout 0 \
         --attention-dropout 0 --batch-size 2 --update-freq 2 --max-epoch 1 --disable-validation --no-save \
         --log-interval 1 --log-format json",
    );
    let wanted = fs::read_to_string(reference("small/trajectory.jsonl")).unwrap();
    for (key, tolerance) in
        [("loss", 0.0015), ("gnorm", 0.0015), ("lr", 0.0), ("wpb", 0.0), ("bsz", 0.0)]
    {
        let wanted: Vec<_> = wanted
            .lines()
            .map(|line| {
                serde_json::from_str::<serde_json::Value>(line).unwrap()[key].as_f64().unwrap()
            })
            .collect();
        assert_eq!(run.series(key).len(), 12);
        assert_close(&run.series(key), &wanted, tolerance, key);
    }
}

#[test]
#[ignore = "needs the original's outputs"]
fn the_model_embeds_and_fills_as_the_original() {
    let sandbox = sandbox();
    on_any_device(
        &sandbox,
        "embed --path r/tiny.pt --tokens r/lines.txt --out features.safetensors",
    );
    let ours = sandbox.tensors("features.safetensors");
    let wanted = sandbox.tensors("r/features.safetensors");
    assert!(ours.keys().eq(wanted.keys()));
    for (name, wanted) in wanted {
        assert_close(&ours[&name], &wanted, 1e-4, &name);
    }

    let ours = on_any_device(&sandbox, "fill --path r/tiny-legacy.pt --tokens r/lines.txt --json")
        .records();
    let wanted =
        Run { code: None, stdout: sandbox.text("r/fill.jsonl"), stderr: String::new() }.records();
    assert!(!wanted.is_empty());
    assert_eq!(ours.len(), wanted.len());
    for (ours, wanted) in ours.iter().zip(wanted) {
        assert!(["line", "index", "token"].iter().all(|&key| ours[key] == wanted[key]), "{ours:?}");
        assert!(
            (ours["logprob"].as_f64().unwrap() - wanted["logprob"].as_f64().unwrap()).abs() < 1e-4,
            "{ours:?}"
        );
    }
}
