//! Fine-tuning a model of Transformers: its vocabulary, frozen weights and LoRA.

use std::collections::BTreeSet;

use crate::gpu::on_gpu;
use crate::pretrained::{MODELS, Recording};
use crate::support::{LAST, Sandbox, assert_close};

const NLLB: &str = "--finetune-from-model nllb --log-format json";
const TABLE: &str = "encoder.embed_tokens.weight";
const WIDTH: usize = 16;

/// Writes `data` for `model`, from English into `language`, whose files end in these `codes`.
fn preprocess(
    sandbox: &Sandbox,
    model: &str,
    codes: [&str; 2],
    language: &str,
    flags: &str,
) -> String {
    for split in ["train", "valid"] {
        for (code, own) in codes.iter().zip(["en", language]) {
            sandbox.write(
                &format!("{split}.{code}"),
                sandbox.read(&format!("languages/{split}.{own}")),
            );
        }
    }
    let [source, target] = codes;
    let line = format!(
        "preprocess -s {source} -t {target} --trainpref train --validpref valid --vocab-from {model} \
         --destdir data {flags}"
    );
    sandbox.run(&line).stderr
}

fn with_german() -> Sandbox {
    let sandbox = Sandbox::with_models(&["nllb"]);
    preprocess(&sandbox, "nllb", ["eng_Latn", "deu_Latn"], "de", "");
    sandbox.run("export nllb --out start.safetensors");
    sandbox
}

/// The weights of `start.safetensors` that are other in `file`.
fn changed(sandbox: &Sandbox, file: &str) -> BTreeSet<String> {
    let now = sandbox.tensors(file);
    let start = sandbox.tensors("start.safetensors").into_iter();
    // A checkpoint has a tied weight under one of its names.
    start
        .filter(|(name, values)| now.get(name).is_some_and(|own| own != values))
        .map(|(name, _)| name)
        .collect()
}

/// The row of `symbol` in the embeddings of `model`, whose dictionary is that in `data`.
fn row(sandbox: &Sandbox, model: &str, data: &str, symbol: &str) -> Vec<f32> {
    let dictionary = sandbox.text(&format!("{data}/dict.eng_Latn.txt"));
    let line = dictionary.lines().position(|line| line.split(' ').next() == Some(symbol));
    sandbox.tensors(model)[TABLE][(4 + line.expect(symbol)) * WIDTH..][..WIDTH].to_vec()
}

#[test]
fn each_class_goes_on_from_where_it_was_and_resumes_to_the_same_bits() {
    for model in MODELS {
        let sandbox = Sandbox::with_models(&[model]);
        let recording = Recording::of(model);
        let direction = recording.direction();
        let words: Vec<_> = direction.split_whitespace().collect();
        let codes = if let ["-s", source, "-t", target] = words[..] {
            [source, target]
        } else {
            ["en", "de"]
        };
        preprocess(&sandbox, model, codes, "de", "");
        let train =
            format!("train data --finetune-from-model {model} --warmup-updates 2 --max-update");
        sandbox.run(&format!("{train} 1 --lr 1e-12 --save-dir still"));
        let line = "translate still/checkpoint_last.safetensors";
        assert_eq!(
            sandbox.filter(line, &recording.lines("source")),
            recording.lines("configured"),
            "{model}"
        );

        sandbox.run(&format!("{train} 7 --save-dir whole"));
        sandbox.run(&format!("{train} 3"));
        std::fs::remove_dir_all(sandbox.path(model)).unwrap();
        sandbox.run(&format!("{train} 7"));
        assert!(
            sandbox.tensors(LAST) == sandbox.tensors("whole/checkpoint_last.safetensors"),
            "{model}"
        );
    }
}

#[test]
fn with_no_flags_a_run_ends_by_itself_and_keeps_two_checkpoints() {
    let sandbox = Sandbox::with_models(&["nllb"]);
    preprocess(&sandbox, "nllb", ["eng_Latn", "deu_Latn"], "de", "");
    // Learning German can only make English targets less likely.
    for extension in ["bin", "idx"] {
        let [german, english] = ["deu_Latn", "eng_Latn"]
            .map(|code| format!("data/valid.eng_Latn-deu_Latn.{code}.{extension}"));
        sandbox.write(&german, sandbox.read(&english));
    }
    let run = sandbox.run(&format!("train data {NLLB}"));
    assert!(
        run.stderr.contains("--patience 3") && run.stderr.contains("--lr 0.00005"),
        "{}",
        run.stderr
    );
    assert_eq!(sandbox.settings(LAST)["label_smoothing"], 0.1);
    assert_eq!(
        sandbox.list("checkpoints"),
        ["checkpoint_best.safetensors", "checkpoint_last.safetensors"]
    );
}

#[test]
fn a_new_language_starts_from_a_related_one_and_is_learned() {
    let sandbox = with_german();
    std::fs::rename(sandbox.path("data"), sandbox.path("old")).unwrap();
    let edits = "--add-language slk_Latn=ces_Latn --add-pieces 30 --trim-vocab";
    let log = preprocess(&sandbox, "nllb", ["eng_Latn", "slk_Latn"], "cs", edits);
    assert!(log.contains("added 11 characters and 30 pieces"), "{log}");
    assert_eq!(log.matches(" 0.000% replaced by <unk>").count(), 4, "{log}");

    sandbox.run(&format!("train data {NLLB} --lr 1e-30 --max-update 1 --save-dir still"));
    let still = "still/checkpoint_last.safetensors";
    for (new, old) in [("slk_Latn", "ces_Latn"), ("deu_Latn", "deu_Latn"), ("▁the", "▁the")] {
        assert_eq!(
            row(&sandbox, still, "data", new),
            row(&sandbox, "start.safetensors", "old", old)
        );
    }

    let flags = "--lr 0.01 --max-epoch 30 --max-tokens 300 --best-checkpoint-metric chrf";
    let scores = sandbox.run(&format!("train data {NLLB} {flags}")).series("valid_chrf");
    assert!(scores[0] < 30.0 && scores.iter().any(|&score| score > 50.0), "{scores:?}");
    sandbox.run("export checkpoints/checkpoint_best.safetensors --format hf --out tuned");
    let input = sandbox.text("valid.eng_Latn");
    assert_eq!(
        sandbox.filter("translate tuned", &input),
        sandbox.filter("translate checkpoints/checkpoint_best.safetensors", &input)
    );
}

#[test]
fn trimming_splits_the_training_text_as_before_and_new_pieces_shorten_it() {
    for model in ["marian", "m2m100", "bart"] {
        let sandbox = Sandbox::with_models(&[model]);
        let text = sandbox.text("languages/train.de");
        let split = |flags: &str| {
            let _ = std::fs::remove_dir_all(sandbox.path("data"));
            preprocess(&sandbox, model, ["en", "de"], "de", flags);
            let tokens = sandbox.filter("tokenizer encode --from data/tokenizer.de.json", &text);
            assert_eq!(
                sandbox.filter("tokenizer decode --from data/tokenizer.de.json", &tokens),
                text
            );
            (tokens, sandbox.text("data/dict.de.txt").lines().count())
        };
        let (tokens, size) = split("");
        let (trimmed, trimmed_size) = split("--trim-vocab");
        assert!(trimmed == tokens && trimmed_size < size, "{model}: {trimmed_size} of {size}");
        let (longer, longer_size) = split("--add-pieces 20");
        assert!(
            longer.split(' ').count() < tokens.split(' ').count() && longer_size > size,
            "{model}"
        );
    }
}

#[test]
fn a_marian_export_keeps_the_tag_that_it_was_tuned_with() {
    for (model, edit, flag) in
        [("marian-many", "", ""), ("marian", "--add-language fr", "--encoder-langtok tgt")]
    {
        let sandbox = Sandbox::with_models(&[model]);
        preprocess(&sandbox, model, ["en", "fr"], "fr", edit);
        let train = format!("train data --finetune-from-model {model} --max-update 2");
        if !flag.is_empty() {
            sandbox.refuse(&train, &[flag]);
        }
        sandbox.run(&format!("{train} {flag}"));
        let export = sandbox.run(&format!("export {LAST} --format hf --out tuned"));
        assert!(export.stderr.contains("needs >>fr<< before each source"), "{}", export.stderr);
        for path in [LAST, "tuned"] {
            let output = sandbox.filter(&format!("interactive --path {path}"), "The dog.\n");
            assert!(output.starts_with("S-0\t>>fr<< "), "{output}");
        }
    }
}

#[test]
fn what_transformers_would_do_otherwise_is_warned_of_or_refused() {
    let sandbox = Sandbox::with_models(&["marian", "bart", "m2m100"]);
    preprocess(&sandbox, "marian", ["en", "de"], "de", "");
    let log =
        |flags: &str| sandbox.run(&format!("train data {flags} --max-update 1 --no-save")).stderr;
    assert!(!log("--finetune-from-model marian").contains("warning"));
    assert!(log("--finetune-from-model bart").contains("not split by the tokenizer of bart"));
    assert!(log("--finetune-from-model marian -s de -t en").contains("the opposite direction"));

    std::fs::remove_dir_all(sandbox.path("data")).unwrap();
    preprocess(&sandbox, "m2m100", ["en", "de"], "de", "");
    sandbox.run("train data --finetune-from-model m2m100 --encoder-langtok tgt --max-update 1");
    sandbox.refuse(&format!("export {LAST} --format hf --out tuned"), &["other language tags"]);
}

#[test]
fn a_synthetic_pairs_tag_follows_its_languages() {
    let sandbox = Sandbox::with_models(&["marian-many"]);
    sandbox.write("back.en", ">>fr<< The dog.\n");
    sandbox.write("back.de", "Le chien.\n");
    preprocess(
        &sandbox,
        "marian-many",
        ["en", "de"],
        "de",
        "--syntheticpref back --dataset-impl raw",
    );
    assert!(sandbox.text("data/train1.en-de.en").starts_with(">>fr<< <BT> "));
}

#[test]
fn edits_that_cannot_work_are_refused() {
    let sandbox = Sandbox::with_models(&["nllb", "bart"]);
    let line = "preprocess -s en -t de --trainpref languages/train --vocab-from";
    sandbox.refuse(&format!("{line} nllb"), &["\"en\"", "eng_Latn"]);
    sandbox.refuse(
        &format!("{line} nllb --add-language sco_Latn=english"),
        &["\"english\"", "eng_Latn"],
    );
    sandbox.refuse(&format!("{line} nllb --add-language eng_Latn"), &["already has eng_Latn"]);
    sandbox.refuse(&format!("{line} bart --add-language en"), &["BartTokenizer has no language"]);
    sandbox.refuse(&format!("{line} bart --bpe sentencepiece"), &["--vocab-from", "--bpe"]);
    assert!(!sandbox.path("data-bin").exists());
}

#[test]
fn frozen_weights_keep_their_bits_and_have_no_moments() {
    let sandbox = with_german();
    let flags = "--freeze encoder,decoder.layers.*.fc? --unfreeze encoder.layers.0.fc1";
    sandbox.run(&format!("train data {NLLB} {flags} --max-update 3"));
    let trained = changed(&sandbox, LAST);
    let is_trained = |name: &&String| {
        name.starts_with("encoder.layers.0.fc1.")
            || name.starts_with("decoder.") && !name.contains(".fc")
    };
    let mut all = sandbox.tensors("start.safetensors");
    let stored = sandbox.tensors(LAST);
    all.retain(|name, _| stored.contains_key(name));
    assert_eq!(Vec::from_iter(&trained), Vec::from_iter(all.keys().filter(is_trained)));
    let size =
        |names: &mut dyn Iterator<Item = &String>| names.map(|name| all[name].len()).sum::<usize>();
    let stored: usize = stored.values().map(Vec::len).sum();
    assert_eq!(stored, size(&mut all.keys()) + 2 * size(&mut trained.iter()));
    sandbox
        .refuse(&format!("train data {NLLB} --freeze encoder.*.fc3 --no-save"), &["encoder.*.fc3"]);
}

#[test]
fn lora_trains_only_its_adapters_and_an_export_merges_them() {
    let sandbox = with_german();
    let train = format!(
        "train data {NLLB} --lora-rank 2 --lora-targets q_proj,fc2 --lr 0.003 --max-update"
    );
    let run = sandbox.run(&format!("{train} 12"));
    assert_eq!(changed(&sandbox, LAST), BTreeSet::new());
    sandbox.run(&format!("{train} 5 --save-dir parts"));
    sandbox.run(&format!("{train} 12 --save-dir parts"));
    assert!(sandbox.tensors(LAST) == sandbox.tensors("parts/checkpoint_last.safetensors"));

    sandbox.run(&format!("export {LAST} --out merged.safetensors"));
    let merged = changed(&sandbox, "merged.safetensors");
    assert_eq!(merged.len(), 5 + 3, "{merged:?}");
    assert!(
        merged.iter().all(|name| name.ends_with("q_proj.weight") || name.ends_with("fc2.weight"))
    );
    assert!(
        sandbox
            .tensors("merged.safetensors")
            .keys()
            .eq(sandbox.tensors("start.safetensors").keys())
    );
    let loss = |model: &str| {
        let flags =
            "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --log-format json";
        sandbox.run(&format!("validate data --path {model} {flags}")).series("valid_loss")[0]
    };
    let trained = *run.series("valid_loss").last().unwrap();
    assert_close(&[loss("merged.safetensors")], &[trained], 0.0015, "the merged model");
    assert!((loss("start.safetensors") - trained).abs() > 0.02);
    let input = sandbox.text("valid.eng_Latn");
    assert_eq!(
        sandbox.filter(&format!("translate {LAST}"), &input),
        sandbox.filter("translate merged.safetensors", &input)
    );
}

/// Adam's first moment after one update is a tenth of the gradient. That of B is `scale · G · Aᵀ`, where
/// G is the gradient that the whole matrix would have had.
#[test]
fn an_adapters_gradient_follows_from_its_matrixs() {
    let sandbox = with_german();
    let train = format!("train data {NLLB} --lr 1e-30 --max-update 1");
    sandbox.run(&format!("{train} --save-dir whole"));
    sandbox.run(&format!("{train} --lora-rank 2 --lora-alpha 6"));
    let whole = sandbox.tensors("whole/checkpoint_last.safetensors");
    let adapted = sandbox.tensors(LAST);
    let mut layers = 0;
    for (name, down) in &adapted {
        let Some(layer) =
            name.strip_suffix(".lora_A.weight").filter(|_| !name.starts_with("optimizer"))
        else {
            continue;
        };
        let inputs = down.len() / 2;
        let of_row = |row: &[f32]| {
            let dot =
                |column: &[f32]| 3.0 * row.iter().zip(column).map(|(a, b)| a * b).sum::<f32>();
            down.chunks(inputs).map(dot).collect::<Vec<_>>()
        };
        let wanted: Vec<_> = whole[&format!("optimizer.exp_avg.{layer}.weight")]
            .chunks(inputs)
            .flat_map(of_row)
            .collect();
        assert!(wanted.iter().any(|value| value.abs() > 1e-4), "{layer}");
        assert_close(
            &adapted[&format!("optimizer.exp_avg.{layer}.lora_B.weight")],
            &wanted,
            1e-6,
            layer,
        );
        layers += 1;
    }
    assert_eq!(layers, 6 + 2 * 10);
}

#[test]
fn lora_needs_a_trained_model_and_real_layers() {
    let sandbox = with_german();
    sandbox.refuse("train data --arch transformer_tiny --lora-rank 4", &["--finetune-from-model"]);
    sandbox.refuse(
        &format!("train data {NLLB} --lora-rank 4 --lora-targets query"),
        &["query", "q_proj"],
    );
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn fine_tuning_on_the_gpu_follows_the_cpu() {
    for (model, codes, flags) in [
        ("marian", ["en", "de"], "--freeze encoder.layers"),
        ("nllb", ["eng_Latn", "deu_Latn"], "--lora-rank 4 --lora-alpha 4"),
    ] {
        let sandbox = Sandbox::with_models(&[model]);
        preprocess(&sandbox, model, codes, "de", "");
        let line = format!(
            "train data --finetune-from-model {model} {flags} --lr 0.003 --max-update 4 --max-tokens 120 \
             --log-interval 1 --log-format json --disable-validation --no-save"
        );
        let cpu = sandbox.run(&line);
        for (flag, tolerance) in [("", 0.002), ("--fp16 --fp16-init-scale 8", 0.02)] {
            let gpu = on_gpu(&sandbox, &format!("{line} {flag}"));
            assert_close(
                &gpu.series("loss"),
                &cpu.series("loss"),
                tolerance,
                &format!("{model} {flag}"),
            );
        }
    }
}
