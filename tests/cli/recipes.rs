//! Recipes in YAML, and scripts written for fairseq.

use std::process::Command;

use serde_json::json;

use crate::midi::with_songs;
use crate::support::{LAST, Run, Sandbox, TINY};

pub(crate) const RECIPE: &str = "# @package _group_
hydra:
  run:
    dir: runs/${task.source_lang}
common:
  log_format: json
  cpu: yes
  fp16: false
task:
  _name: translation
  data: ???
  source_lang: en
dataset:
  max_tokens: 300
  num_workers: 4
optimization:
  lr: [1e-2]
  max_update: 4
optimizer:
  _name: adam
  adam_betas: (0.9,0.999)
lr_scheduler:
  _name: polynomial_decay
  total_num_update: ${..optimization.max_update}
model:
  _name: transformer_tiny
  share_all_embeddings: true
  attention_dropout: 0.1
  activation_dropout: ${model.attention_dropout}
  encoder:
    embed_dim: 16
    ffn_embed_dim: 24
  decoder: {layers: 1}
ema: {store_ema: false, ema_decay: 0.9999}
";

#[test]
fn a_recipe_trains_as_its_flags_do() {
    let sandbox = Sandbox::new();
    sandbox.write("tiny.yaml", RECIPE);
    sandbox.run(&format!(
        "train joined {TINY} --lr-scheduler polynomial_decay --total-num-update 3 --max-update 3"
    ));
    sandbox.run(
        "hydra-train --config-dir . --config-name tiny task.data=joined optimization.max_update=3",
    );
    sandbox.run("train --config tiny.yaml joined --max-update 3 --save-dir other");
    for folder in ["runs/en/checkpoints", "other"] {
        let name = format!("{folder}/checkpoint_last.safetensors");
        assert!(sandbox.tensors(&name) == sandbox.tensors(LAST));
        assert_eq!(sandbox.settings(&name), sandbox.settings(LAST));
    }
}

#[test]
fn defaults_groups_and_overrides_compose() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("criterion")).unwrap();
    sandbox.write(
        "criterion/smooth.yaml",
        "_name: label_smoothed_cross_entropy\nlabel_smoothing: 0.2\n",
    );
    sandbox.write("base.yaml", RECIPE);
    sandbox.write("mine.yml", "defaults:\n  - base\n  - criterion: smooth\nhydra: {run: {dir: .}}\noptimization:\n  max_update: 1\n");
    sandbox.run("hydra-train --config-name mine task.data=joined +optimization.update_freq=[2,1] ~model.attention_dropout model.activation_dropout=0 lr_scheduler=cosine");
    let settings = sandbox.settings(LAST);
    let keys = ["label_smoothing", "update_freq", "attention_dropout", "lr_scheduler"];
    assert_eq!(json!(keys.map(|key| &settings[key])), json!([0.2, [2, 1], 0.0, "cosine"]));
}

#[test]
fn a_fault_in_a_recipe_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    for (old, new, parts) in [
        (
            "max_tokens",
            "max_token",
            &["r.yaml, line 14", "dataset.max_token", "did you mean dataset.max_tokens?"][..],
        ),
        ("dataset:", "datasets:", &["r.yaml, line 14", "belongs under one of"]),
        ("max_tokens: 300", "max_tokens: many", &["r.yaml, line 14", "many"]),
        ("max_tokens: 300", "max_tokens: ???", &["r.yaml, line 14", "must be given"]),
        ("num_workers", "max_tokens", &["r.yaml", "line 15", "duplicate"]),
        ("  num_workers", "\tnum_workers", &["r.yaml", "line 15"]),
        ("num_workers: 4", "num_shards: 4", &["r.yaml, line 15", "not supported"]),
        ("num_workers: 4", "max_update: 9", &["line 18", "contradicts dataset.max_update"]),
        ("cpu: yes", "cpu: maybe", &["r.yaml, line 7", "true or false"]),
        ("optimization.max_update}", "optimization.nothing}", &["r.yaml, line 24", "has no value"]),
        ("model.attention_dropout}", "model.activation_dropout}", &["r.yaml, line 29", "circle"]),
        ("lr_scheduler:", "lr_schedular:", &["r.yaml, line 23", "lr_schedular._name"]),
        ("_name: adam", "_name: sgd", &["r.yaml, line 20", "auto, adam, muon"]),
        ("embed_dim: 16", "embed_dim: 15", &["r.yaml, line 31", "15"]),
        ("{layers: 1}", "${model}", &["r.yaml, line 33", "circle"]),
        ("hydra:", "defaults: [r]\nhydra:", &["r.yaml", "includes itself"]),
    ] {
        sandbox.write("r.yaml", RECIPE.replace(old, new));
        sandbox.refuse("hydra-train --config-name r.yaml task.data=joined", parts);
    }
    sandbox.write("r.yaml", RECIPE);
    sandbox.refuse("hydra-train --config-name r", &["r.yaml, line 11", "task.data"]);
    sandbox.refuse(
        "hydra-train --config-name r task.data=joined model.dropot=1",
        &["the override model.dropot=1", "model.dropout"],
    );
    sandbox.refuse("hydra-train --config-name nothing", &["nothing", "check the path"]);
}

#[test]
fn text_stays_as_it_was_typed_and_hydras_short_flags_work() {
    let sandbox = Sandbox::new();
    for ending in ["bin", "idx"] {
        for (split, language) in
            ["train", "valid"].into_iter().flat_map(|split| [(split, "en"), (split, "de")])
        {
            let bytes = sandbox.read(&format!("joined/{split}.en-de.{language}.{ending}"));
            sandbox.write(
                &format!("joined/{split}.en-de.{language}.{ending}").replace("de", "no"),
                bytes,
            );
        }
    }
    sandbox.write("joined/dict.no.txt", sandbox.read("joined/dict.de.txt"));
    std::fs::rename(sandbox.path("joined"), sandbox.path("1e3")).unwrap();
    let recipe = RECIPE
        .replace("data: ???", "data: 1e3\n  target_lang: no")
        .replace("runs/${task.source_lang}", "007")
        .replace("max_tokens: 300", "max_tokens: 3e2");
    sandbox.write("r.yaml", recipe);
    sandbox.run("hydra-train -cd . -cn=r");
    let settings = sandbox.settings(&format!("007/{LAST}"));
    assert_eq!(json!([settings["target_lang"], settings["max_tokens"]]), json!(["no", 300]));
    sandbox.refuse("hydra-train -m -cn r", &["-m is not supported"]);
}

#[cfg(unix)]
#[test]
fn a_recipe_may_come_through_a_pipe() {
    let sandbox = Sandbox::new();
    let line = "train joined --config /dev/stdin";
    let run = Run::of(&mut sandbox.on_cpu(line.split(' ')), RECIPE).succeeded();
    assert!(run.stderr.contains("--max-update 4 is reached"));
}

#[test]
fn a_nested_decoder_does_not_take_the_encoders_sizes() {
    let sandbox = Sandbox::new();
    let recipe = RECIPE.replace("share_all_embeddings: true", "dropout: 0.1");
    sandbox.write("r.yaml", recipe.replace("_name: transformer_tiny", "_name: transformer"));
    let decoder_sizes = |folder: &str| {
        let settings = sandbox.settings(&format!("{folder}/checkpoint_last.safetensors"));
        json!([settings["decoder_embed_dim"], settings["decoder_ffn_embed_dim"]])
    };
    let train = "train joined --config r.yaml --encoder-layers 1 --total-num-update 9";
    for update in [1, 2] {
        sandbox.run(&format!("{train} --max-update {update} --save-dir new"));
        assert_eq!(decoder_sizes("new"), json!([512, 2048]));
    }
    // The first release gave it the encoder's, and such a run goes on as it is.
    let sizes = "--decoder-embed-dim 16 --decoder-ffn-embed-dim 24";
    sandbox.run(&format!("{train} --max-update 1 --save-dir old {sizes}"));
    sandbox.run(&format!("{train} --max-update 2 --save-dir old"));
    assert_eq!(decoder_sizes("old"), json!([16, 24]));
}

#[test]
fn false_turns_off_what_the_architecture_turns_on() {
    let sandbox = Sandbox::new();
    let model = "_name: transformer_wmt_en_de_big_t2t\n  encoder_normalize_before: false\n  encoder_layers: 1\n  \
        decoder_embed_dim: 16\n  decoder_ffn_embed_dim: 16";
    sandbox.write("r.yaml", RECIPE.replace("_name: transformer_tiny", model));
    for (recipe, update, folder) in [("r", 1, "a"), ("r", 2, "a"), ("a/recipe", 1, "b")] {
        sandbox.run(&format!(
            "train joined --config {recipe}.yaml --max-update {update} --save-dir {folder}"
        ));
        let settings = sandbox.settings(&format!("{folder}/checkpoint_last.safetensors"));
        let norms = [&settings["encoder_normalize_before"], &settings["decoder_normalize_before"]];
        assert_eq!(norms, [false, true]);
    }
}

#[test]
fn switch_off_leaves_out_what_the_recipe_has() {
    let sandbox = Sandbox::new();
    sandbox.write("r.yaml", RECIPE.replace("  cpu: yes", "  cpu: yes\n  seed: 7"));
    let train = "train joined --config r.yaml --max-update 1 --save-dir run --switch-off";
    sandbox.refuse(&format!("{train} sead"), &["sead, which is no flag"]);
    sandbox.refuse(&format!("{train} seed --seed 3"), &["both given and switched off"]);
    sandbox.run(&format!("{train} share_all_embeddings,seed"));
    let settings = sandbox.settings("run/checkpoint_last.safetensors");
    assert_eq!([&settings["share_all_embeddings"], &settings["seed"]], [&json!(false), &json!(1)]);
}

#[test]
fn every_recipe_trains_and_says_its_tokens_and_its_score() {
    let sandbox = with_songs().with_duets();
    let recipes: Vec<_> =
        std::fs::read_dir(std::path::absolute("configs").unwrap()).unwrap().flatten().collect();
    assert!(recipes.len() >= 9);
    let speech = Sandbox::with_speech();
    let splits = "--trainpref languages/train --validpref languages/valid";
    sandbox.run(&format!("preprocess --lang-pairs en-de,en-fr,en-cs {splits} --destdir many"));
    for recipe in recipes {
        let name = recipe.file_name().into_string().unwrap();
        let text = std::fs::read_to_string(recipe.path()).unwrap();
        assert!(text.contains("# Tokens per update: ") && text.contains("# Score: "), "{name}");
        let is_for_speech = name.contains("hubert");
        let sandbox = if is_for_speech { &speech } else { &sandbox };
        sandbox.write(&name, text);
        let short =
            "--min-sample-size 1 --max-tokens 9000 --batch-size 1 --distributed-world-size 1";
        let [sounds, lips] = ["speech --sample-rate 16000", "speech/lips --label-dir speech"]
            .map(|data| format!("{data} {short}"));
        let data = match &name {
            name if name.starts_with("hubert") => &sounds,
            name if name.starts_with("av_hubert") => &lips,
            name if name.starts_with("musicbert") => "songs",
            name if name.starts_with("pop909") => "duets",
            name if name.contains("multilingual") => "many --decoder-layers 1",
            _ => "joined --decoder-layers 1",
        };
        let run = sandbox.run(&format!("train {data} --config {name} --max-update 1 --update-freq 1 --encoder-layers 1 --no-save"));
        assert!(run.stderr.contains("--max-update 1 is reached"), "{name}");
    }
}

#[cfg(unix)]
#[test]
fn a_script_for_fairseq_runs_through_links() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    for name in [
        "fairseq-preprocess",
        "fairseq-train",
        "fairseq-generate",
        "fairseq-interactive",
        "fairseq-score",
        "average_checkpoints.py",
    ] {
        std::os::unix::fs::symlink(crate::support::program(), sandbox.path(&format!("bin/{name}")))
            .unwrap();
    }
    let script = r#"set -e; PATH=bin:$PATH
        fairseq-preprocess --source-lang en --target-lang de --trainpref text/train --validpref text/valid --testpref text/test \
          --destdir data --workers 20 --nwordssrc 40 --nwordstgt 40 --thresholdsrc 0 --thresholdtgt 0 --joined-dictionary
        fairseq-train data --cpu --fp16 --arch transformer_tiny --share-all-embeddings --optimizer adam --adam-betas '(0.9, 0.98)' \
          --clip-norm 0.0 --lr 5e-4 --lr-scheduler inverse_sqrt --warmup-updates 4000 --warmup-init-lr 1e-07 --min-lr 1e-09 \
          --dropout 0.3 --weight-decay 0.0001 --criterion label_smoothed_cross_entropy --label-smooth 0.1 --max-tokens 4096 \
          --update-freq 2 --max-epoch 2 --save-dir out --eval-bleu --eval-bleu-args '{"beam": 5, "max_len_a": 1.2, "max_len_b": 10}' \
          --eval-bleu-detok moses --eval-bleu-remove-bpe --eval-bleu-print-samples --best-checkpoint-metric bleu \
          --maximize-best-checkpoint-metric --skip-invalid-size-inputs-valid-test --tensorboard-logdir tb --keep-last-epochs 5 \
          --num-workers 2 --ddp-backend=legacy_ddp
        average_checkpoints.py --input out --num-epoch-checkpoints 2 --output out/average.pt
        fairseq-generate data --cpu --path out/average.pt --batch-size 128 --beam 2 --lenpen 0.6 --max-len-b 5 --remove-bpe
        fairseq-interactive data --cpu --task translation --source-lang en --target-lang de --path out/checkpoint_best.pt \
          --buffer-size 20 --max-sentences 8 --max-len-b 5 --remove-bpe=sentencepiece < text/test.en | grep ^H | cut -f3 > out/sys
        fairseq-score --sys out/sys --ref text/test.de"#;
    let run = Run::of(Command::new("sh").args(["-c", script]).current_dir(sandbox.path("")), "")
        .succeeded();
    assert_eq!(run.stdout.matches("BLEU4 = ").count(), 2);
    assert!(run.stdout.contains("| bleu ") && run.stderr.contains("example reference: der "));
}

#[test]
fn python_extensions_are_pointed_to_ours() {
    let sandbox = Sandbox::new();
    for flags in
        ["--user-dir my_module", "--task my_task", "--criterion my_loss", "--arch my_model"]
    {
        sandbox.refuse(
            &format!("train joined {TINY} {flags}"),
            &[flags.split(' ').nth(1).unwrap(), "docs/extensions.md"],
        );
    }
    for command in ["validate", "generate"] {
        sandbox.refuse(
            &format!("{command} joined --path models/post.pt --model-overrides {{'task':'mine'}}"),
            &["task mine", "docs/extensions.md"],
        );
    }
}
