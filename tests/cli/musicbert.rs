//! Pre-training, fine-tuning and using MusicBERT.

use crate::midi::{tune, with_songs};
use crate::support::{LAST, Run, Sandbox};

pub(crate) const TINY_BERT: &str = "--arch musicbert_tiny --encoder-embed-dim 16 --encoder-ffn-embed-dim 24 --encoder-layers 1 \
    --tokens-per-sample 400 --lr 0.01 --batch-size 8 --log-format json";

/// Has `songs/`, and in `bin/` the same songs encoded and binarised as the original MusicBERT does it.
pub(crate) fn with_binarized_songs() -> Sandbox {
    let sandbox = with_songs();
    sandbox.run("midi encode songs --out raw-songs");
    binarize(&sandbox, "bin");
    sandbox
}

fn binarize(sandbox: &Sandbox, folder: &str) {
    sandbox.run(&format!("preprocess --only-source --srcdict raw-songs/dict.txt --trainpref raw-songs/midi_train.txt --validpref raw-songs/midi_valid.txt --destdir {folder}"));
}

fn pretrained() -> Sandbox {
    let sandbox = with_songs();
    sandbox.run(&format!("train songs {TINY_BERT} --max-update 30 --no-epoch-checkpoints"));
    sandbox
}

#[test]
fn the_originals_script_runs_and_resumes() {
    let sandbox = with_binarized_songs();
    let line = format!(
        "train bin --user-dir musicbert --restore-file checkpoints/checkpoint_last_tiny.pt --task masked_lm --criterion masked_lm \
         {TINY_BERT} --sample-break-mode complete --mask-strategy bar+element --checkpoint-suffix _tiny --log-interval 1"
    );
    assert_eq!(sandbox.run(&format!("{line} --max-update 2")).series("num_updates"), [1.0, 2.0]);
    assert_eq!(sandbox.run(&format!("{line} --max-update 3")).series("num_updates"), [3.0]);
    assert!(
        String::from_utf8_lossy(&sandbox.read("checkpoints/checkpoint_last_tiny.safetensors"))
            .contains("bar+element")
    );
    sandbox.refuse(
        &format!("{line} --decoder-layers 2"),
        &["--decoder-layers does not apply to --task masked_lm"],
    );
    sandbox.refuse(&format!("{line} --mask-strategy note"), &["not bar, compound or element"]);
    sandbox.refuse("train joined --arch musicbert_tiny --batch-size 1", &["dict.txt"]);
}

#[test]
fn every_kind_of_damaged_line_is_named_before_training() {
    let sandbox = with_binarized_songs();
    let sound = sandbox.text("raw-songs/midi_valid.txt");
    let words: Vec<_> = sound.lines().next().unwrap().split(' ').collect();
    let cases = [
        (words[..50].join(" "), "51 tokens are not whole octuples"),
        (words[..47].join(" "), "does not end with an octuple of </s>"),
        (words[16..].join(" "), "does not start with an octuple of <s>"),
        (
            words.join(" ").replacen("<5-20>", "<4-20>", 1),
            "token 14 is <4-20> (id 793), where a velocity belongs",
        ),
        (words.join(" ").replacen("<5-20>", "<5-2", 1), "token 14 is <unk>"),
    ];
    for (damaged, message) in cases {
        sandbox.write("raw-songs/midi_valid.txt", format!("{}\n{damaged}\n", words.join(" ")));
        binarize(&sandbox, "bin");
        let line = format!("train bin {TINY_BERT} --max-update 1 --no-save");
        sandbox.refuse(&line, &["valid.bin, line 2", message]);
        assert!(
            sandbox
                .run(&format!("{line} --skip-invalid-lines"))
                .stderr
                .contains("skipping 1 of 2 lines")
        );
    }
}

#[test]
fn training_on_midi_files_learns_and_resumes_bit_for_bit() {
    let sandbox = with_songs();
    let line = format!(
        "train songs {TINY_BERT} --tokens-per-sample 160 --transpose 2 --held-out 20 --no-epoch-checkpoints"
    );
    let whole = sandbox.run(&format!("{line} --max-update 150 --save-dir whole"));
    assert_eq!(whole.series("valid_accuracy_tempo").last(), Some(&100.0));
    assert!(*whole.series("valid_loss").last().unwrap() < 0.6 * whole.series("valid_loss")[0]);
    assert_eq!(
        whole.records()[0].keys().filter(|key| key.starts_with("valid_accuracy_")).count(),
        8
    );
    for stop in [7, 150] {
        sandbox.run(&format!("{line} --max-update {stop}"));
    }
    assert!(sandbox.tensors(LAST) == sandbox.tensors("whole/checkpoint_last.safetensors"));
}

#[test]
fn training_draws_afresh_each_epoch_and_validation_does_not() {
    let sandbox = with_songs();
    let run = sandbox.run(&format!(
        "train songs {TINY_BERT} --lr 0 --dropout 0 --attention-dropout 0 --max-epoch 2"
    ));
    let train = run.series("train_loss");
    let valid = run.series("valid_loss");
    assert!(train[0] != train[1] && valid[0] == valid[1]);
    assert_eq!(
        sandbox
            .run(&format!("validate songs --path {LAST} --log-format json"))
            .series("valid_loss"),
        valid[..1]
    );
}

#[test]
fn a_folder_of_midi_files_needs_no_other_flag() {
    let run = with_songs().run("train songs --max-update 1 --no-save --log-format json");
    assert!(run.stderr.contains("training 22536405 parameters"), "{}", run.stderr);
    assert!(run.stderr.contains("--batch-size 8 --optimizer muon --lr 0.001 "), "{}", run.stderr);
}

#[test]
fn adam_keeps_the_papers_settings() {
    let run = with_songs()
        .run("train songs --arch musicbert_tiny --max-update 1 --optimizer adam --log-format json");
    assert_eq!(run.series("train_lr"), [5e-4]);
    let chosen = "--lr 0.0005 --lr-scheduler inverse_sqrt --adam-betas 0.9,0.98 --adam-eps 0.000001 --weight-decay 0.01";
    assert!(run.stderr.contains(chosen), "{}", run.stderr);
}

const FINE_TUNE: &str = "--finetune-from-model checkpoints/checkpoint_last.pt --save-dir tuned --lr 0.003 --batch-size 8 \
    --max-update 120 --log-format json --no-epoch-checkpoints";
const TUNED: &str = "--path tuned/checkpoint_last.safetensors";

fn assert_is_perfect(run: &Run) {
    assert_eq!(
        ["accuracy", "f1_score_micro", "roc_auc_score_micro"]
            .map(|key| *run.series(&format!("valid_{key}")).last().unwrap()),
        [100.0, 1.0, 1.0]
    );
}

#[test]
fn folders_names_are_labels_and_new_files_get_them() {
    let sandbox = pretrained();
    assert_is_perfect(&sandbox.run(&format!(
        "train songs --task sentence_prediction --held-out 20 --pooler-dropout 0.1 {FINE_TUNE}"
    )));
    assert_is_perfect(
        &sandbox.run(&format!("validate songs {TUNED} --valid-subset valid --log-format json")),
    );
    sandbox.write("a.mid", tune(40, 300, true));
    sandbox.write("b.mid", tune(41, 25, false));
    sandbox.run("export tuned/checkpoint_last.safetensors --out tuned.safetensors");
    let labels = sandbox.run("classify --path tuned.safetensors a.mid b.mid").stdout;
    assert!(
        labels.starts_with("a.mid\twaltz\t0.") && labels.contains("\nb.mid\tmarch\t0."),
        "{labels}"
    );
    sandbox.refuse(&format!("classify --path {LAST} a.mid"), &["no classification head"]);
}

#[test]
fn a_table_gives_lists_of_labels_and_folds() {
    let sandbox = pretrained();
    let row = |number: usize| {
        format!(
            "{};{number}.mid;{}\r\n",
            number / 6,
            ["\"dance, in three\"", "on foot"][number % 2]
        )
    };
    let table: String =
        ["\u{FEFF}Fold;File;Tags\r\n".to_owned()].into_iter().chain((0..24).map(row)).collect();
    sandbox.write("tags.csv", &table);
    let line =
        format!("train songs --task sentence_prediction_multilabel --labels tags.csv {FINE_TUNE}");
    sandbox.refuse(&line, &["no column named \"label\"", "--label-column"]);
    sandbox.refuse(
        &format!("{line} --label-column tags --valid-fold 9"),
        &["--valid-fold cannot be 9"],
    );
    let run = sandbox.run(&format!("{line} --label-column tags --valid-fold 1"));
    assert_is_perfect(&run);
    assert_eq!(run.series("valid_bsz")[0], 6.0);
    let answer = &sandbox.run(&format!("classify {TUNED} songs/waltz/6.mid --json")).records()[0];
    assert_eq!(answer["labels"], serde_json::json!(["dance", "in three"]));

    sandbox.write("tags.csv", table.replace("0;3.mid;on foot", "0;3.mid;on;foot"));
    sandbox.refuse(&format!("{line} --label-column tags"), &["tags.csv, line 5", "4 cells"]);
}

#[test]
fn the_originals_layout_of_labels_trains_both_tasks() {
    let sandbox = with_binarized_songs();
    sandbox.run(&format!("train bin {TINY_BERT} --max-update 2"));
    sandbox.write("raw-songs/midi_valid.txt", sandbox.read("raw-songs/midi_train.txt"));
    binarize(&sandbox, "genre/input0");
    let labels: String = sandbox
        .text("raw-songs/midi_train.txt")
        .lines()
        .map(|line| if line.contains("<6-8>") { "waltz\n" } else { "march\n" })
        .collect();
    sandbox.write("labels", &labels);
    sandbox.run(
        "preprocess --only-source --trainpref labels --validpref labels --destdir genre/label",
    );
    sandbox.write("genre/label/train.label", &labels);
    sandbox.write("genre/label/valid.label", labels.replace("waltz", "waltz unheard-of"));
    let line = |task: &str| {
        format!(
            "train genre --user-dir musicbert --restore-file checkpoints/checkpoint_last.pt --task {task} --criterion {task} --arch musicbert_tiny \
             --reset-optimizer --reset-dataloader --reset-meters --required-batch-size-multiple 1 --init-token 0 --separator-token 2 \
             --classification-head-name genre_head --num-classes 2 --shorten-method truncate --max-tokens 3000 --lr 0.003 --max-update 100 \
             --best-checkpoint-metric f1_score_micro --maximize-best-checkpoint-metric --checkpoint-suffix _{task} \
             --no-epoch-checkpoints --find-unused-parameters --log-format json"
        )
    };
    assert_is_perfect(&sandbox.run(&line("sentence_prediction")));
    assert_is_perfect(&sandbox.run(&line("sentence_prediction_multilabel")));
    sandbox.write("genre/label/valid.label", "waltz\n");
    sandbox.refuse(&line("sentence_prediction_multilabel"), &["valid.label has 1 lines"]);
}

#[test]
fn every_note_of_a_long_piece_gets_a_vector() {
    let sandbox = pretrained();
    // This goes past the original encoder's last beat, and its 256 bars.
    sandbox.write("long.mid", tune(30, 4200, false));
    sandbox
        .run(&format!("embed --path {LAST} long.mid songs/waltz/0.mid --out vectors.safetensors"));
    let vectors = sandbox.tensors("vectors.safetensors");
    assert_eq!(
        vectors.iter().map(|(name, values)| (&**name, values.len() / 16)).collect::<Vec<_>>(),
        [("notes.0", 4200), ("notes.1", 20), ("song.0", 1), ("song.1", 1)]
    );
    assert!(
        (vectors["song.1"][0] - vectors["notes.1"].iter().step_by(16).sum::<f32>() / 20.0).abs()
            < 1e-5
    );

    let notes = sandbox.run("midi tokens songs/waltz/0.mid").stdout;
    let words: String = notes
        .split_whitespace()
        .zip((0..8).cycle())
        .map(|(value, field)| format!("<{field}-{value}> "))
        .collect();
    sandbox.write("line.txt", format!("{}{words}{}", "<s> ".repeat(8), "</s> ".repeat(7)));
    sandbox.run(&format!("embed --path {LAST} --tokens line.txt --out line.safetensors"));
    assert_eq!(sandbox.tensors("line.safetensors")["notes.0"][16..21 * 16], vectors["notes.1"]);

    sandbox.write("line.txt", words.replacen("<7-35>", "<mask>", 1));
    let filled = &sandbox.run(&format!("fill --path {LAST} --tokens line.txt --json")).records()[0];
    assert_eq!((&filled["index"], &filled["token"]), (&7.into(), &"<7-35>".into()));
    sandbox.write("line.txt", words.replacen("<7-35>", "<7-99>", 1));
    sandbox.refuse(
        &format!("fill --path {LAST} --tokens line.txt"),
        &["line.txt, line 1: token 8 is \"<7-99>\""],
    );
}

#[test]
fn filling_changes_only_the_chosen_fields_of_the_chosen_bars() {
    let sandbox = pretrained();
    sandbox.write("long.mid", tune(30, 1500, false));
    sandbox.run(&format!(
        "fill --path {LAST} long.mid --bars 2,290-330 --fields pitch,velocity --out new.mid"
    ));
    let [old, new] = ["long", "new"].map(|name| {
        let text = sandbox.run(&format!("midi tokens {name}.mid")).stdout;
        text.lines()
            .map(|line| line.split(' ').map(|value| value.parse().unwrap()).collect())
            .collect::<Vec<Vec<u32>>>()
    });
    assert_eq!([old.len(), new.len()], [1500; 2]);
    let mut changed_bars = Vec::new();
    for (old, new) in old.iter().zip(&new).filter(|(old, new)| old != new) {
        assert!((0..8).all(|field| old[field] == new[field] || [3, 5].contains(&field)));
        changed_bars.push(old[0]);
    }
    changed_bars.dedup();
    assert!(changed_bars.into_iter().eq([2].into_iter().chain(290..=330)));
    sandbox.refuse(
        &format!("fill --path {LAST} long.mid --bars 900 --out none.mid"),
        &["its last note is in bar 374"],
    );
    sandbox.refuse(
        &format!("fill --path {LAST} long.mid --bars 2 --out long.mid"),
        &["both an input and the output"],
    );
}
