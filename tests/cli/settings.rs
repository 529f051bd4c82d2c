//! Values that are no numbers, flags that do nothing, and the recipe that a run leaves.

use crate::midi::with_songs;
use crate::support::{LAST, Sandbox, TINY};

#[test]
fn nan_and_inf_are_refused() {
    let sandbox = with_songs();
    for (command, flag) in [
        ("train joined", "--dropout"),
        ("train joined", "--label-smoothing"),
        ("train joined", "--lr"),
        ("train songs --arch musicbert_tiny", "--mask-prob"),
        ("generate joined --path models/post.pt --sampling --beam 1", "--sampling-topp"),
        ("midi encode songs --out out", "--held-out"),
    ] {
        for value in ["nan", "inf", "-inf", "1e999"] {
            sandbox.refuse(&format!("{command} {flag}={value}"), &[flag]);
        }
    }
}

#[test]
fn a_flag_that_has_no_effect_is_named() {
    let sandbox = Sandbox::new();
    let train = &format!("train joined {TINY} --max-update 1 --no-save");
    let generate = "generate joined --path models/post.pt --max-len-b 2";
    let preprocess = "preprocess -s en -t de --trainpref text/train --dict-only";
    for (command, idle, remedy) in [
        (&**train, "--warmup-init-lr 1e-7", "--lr-scheduler inverse_sqrt"),
        (train, "--total-num-update 9", "--lr-scheduler polynomial_decay"),
        (train, "--no-decoder-final-norm", "--decoder-normalize-before"),
        (train, "--eval-bleu-print-samples", "--eval-bleu --eval-bleu-args {\"max_len_b\":2}"),
        (train, "--patience 3 --disable-validation", "--patience -1"),
        (generate, "--lenpen 2 --unnormalized", "--lenpen 1.0"),
        (generate, "--sacrebleu-tokenizer char", "--scoring sacrebleu"),
        (preprocess, "--nwordstgt 9 --joined-dictionary", "--nwordstgt -1"),
    ] {
        let warning = format!("warning: {} has no effect", idle.split(' ').next().unwrap());
        assert!(sandbox.run(&format!("{command} {idle}")).stderr.contains(&warning), "{idle}");
        let mended = sandbox.run(&format!("{command} {idle} {remedy}")).stderr;
        assert!(!mended.contains("has no effect"), "{mended}");
    }
}

#[test]
fn a_runs_recipe_repeats_it() {
    let sandbox = with_songs();
    std::fs::rename(sandbox.path("joined"), sandbox.path("${a}\"b")).unwrap();
    let translation = "${a}\"b --arch transformer_tiny --encoder-embed-dim 16";
    let music = "songs --arch musicbert_tiny --encoder-layers 1 --encoder-embed-dim 16 --tokens-per-sample 128";
    for (name, flags) in [
        ("chosen", translation.to_owned()),
        ("given", format!("{translation} --lr 0.01,0.02 --update-freq 2,1 --seed 3 --max-tokens 200 --adam-betas 0.8,0.9 --freeze encoder.layers.0 --eval-bleu --eval-bleu-args {{\"max_len_b\":2}} --eval-bleu-remove-bpe --tokenizer moses")),
        ("music", format!("{music} --transpose 2 --mask-prob 0.3")),
        ("tuned", "songs --task sentence_prediction --finetune-from-model music/checkpoint_last.safetensors --held-out 20".to_owned()),
    ] {
        sandbox.run(&format!("train {flags} --max-update 5 --save-dir {name}"));
        let again = sandbox.run(&format!("train --config {name}/recipe.yaml --save-dir {name}-again"));
        assert!(!again.stderr.contains("chosen, since") && !again.stderr.contains("no effect"), "{}", again.stderr);
        let [first, second] =
            [name, &format!("{name}-again")].map(|folder| format!("{folder}/checkpoint_last.safetensors"));
        assert!(sandbox.tensors(&first) == sandbox.tensors(&second), "{name}");
        assert_eq!(sandbox.settings(&first), sandbox.settings(&second));
    }
}

#[test]
fn a_users_recipe_in_the_save_folder_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-update 1"));
    let recipe = sandbox.text("checkpoints/recipe.yaml");
    sandbox.run("train --config checkpoints/recipe.yaml --max-update 2");
    assert_eq!(sandbox.text("checkpoints/recipe.yaml"), recipe);
    sandbox.write("checkpoints/recipe.yaml", "mine");
    sandbox.run(&format!("train joined {TINY} --max-update 3"));
    assert_eq!(sandbox.text("checkpoints/recipe.yaml"), "mine");
    assert!(sandbox.path(LAST).exists());
}
