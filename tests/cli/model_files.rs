//! `export` and `average`.

use std::collections::HashMap;

use safetensors::{Dtype, SafeTensors};

use crate::musicbert::{TINY_BERT, with_binarized_songs};
use crate::parity::{Case, assert_same_output, case};
use crate::support::{LAST, Sandbox, TINY};

fn metadata(sandbox: &Sandbox, name: &str) -> HashMap<String, String> {
    SafeTensors::read_metadata(&sandbox.read(name)).unwrap().1.metadata().clone().unwrap()
}

#[test]
fn an_export_of_a_pt_has_its_tensors_and_translates_alike() {
    let sandbox = Sandbox::new();
    for (model, case_name) in [("post", "generate"), ("pre", "generate_greedy")] {
        sandbox.run(&format!(
            "export models/{model}.pt --format safetensors --out out/{model}.safetensors"
        ));
        let original = candle_core::pickle::read_all_with_key(
            sandbox.path(&format!("models/{model}.pt")),
            Some("model"),
        )
        .unwrap();
        let weights = original.into_iter().filter(|(name, _)| !name.ends_with("_float_tensor"));
        let wanted = weights
            .map(|(name, tensor)| (name, tensor.flatten_all().unwrap().to_vec1().unwrap()))
            .collect();
        assert!(sandbox.tensors(&format!("out/{model}.safetensors")) == wanted);

        let Case { arguments, output } = case(case_name);
        let path = format!("out/{model}.pt");
        assert_same_output(
            &mut sandbox.on_cpu(arguments.iter().map(String::as_str).chain(["--path", &path])),
            &output,
        );
    }
}

#[test]
fn an_export_carries_its_settings_and_dictionaries_in_each_type() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-update 3"));
    let trained = sandbox.tensors("checkpoints/checkpoint_last.safetensors");
    for (name, dtype, step) in [
        ("f32", Dtype::F32, 0.0),
        ("f16", Dtype::F16, 2f32.powi(-11)),
        ("bf16", Dtype::BF16, 2f32.powi(-8)),
    ] {
        sandbox.run(&format!(
            "export checkpoints/checkpoint_last.pt --out {name}.safetensors --dtype {name}"
        ));
        let file = format!("{name}.safetensors");
        assert!(
            SafeTensors::deserialize(&sandbox.read(&file))
                .unwrap()
                .iter()
                .all(|(_, tensor)| tensor.dtype() == dtype)
        );
        let exported = sandbox.tensors(&file);
        assert!(!exported.keys().any(|name| name.starts_with("optimizer")));
        let rounded = &exported["decoder.output_projection.weight"];
        let exact = &trained["encoder.embed_tokens.weight"];
        assert!(!exact.is_empty() && rounded.len() == exact.len());
        assert!(
            rounded
                .iter()
                .zip(exact)
                .all(|(rounded, exact)| (rounded - exact).abs() <= step * exact.abs().max(1e-4))
        );

        let metadata = metadata(&sandbox, &file);
        assert_eq!(metadata["dictionary.target"], sandbox.text("joined/dict.de.txt"));
        let config: serde_json::Value = serde_json::from_str(&metadata["config"]).unwrap();
        assert_eq!(
            (&config["decoder_embed_dim"], &config["source_lang"]),
            (&16.into(), &"en".into())
        );
        assert_eq!(
            sandbox
                .run(&format!("interactive --path {file} --input text/test.en --max-len-b 3"))
                .texts("H-")
                .len(),
            12
        );
    }
}

#[test]
fn an_average_is_the_mean_of_the_chosen_checkpoints() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-epoch 4"));
    sandbox.run("average --input checkpoints --num-epoch-checkpoints 2 --checkpoint-upper-bound 3 --output mean.pt");
    let [second, third] =
        [2, 3].map(|epoch| sandbox.tensors(&format!("checkpoints/checkpoint{epoch}.safetensors")));
    let mean = sandbox.tensors("mean.safetensors");
    assert_eq!(mean.len(), third.len());
    for (name, values) in &mean {
        let halfway = third[name].iter().zip(&second[name]).map(|(a, b)| (a + b) / 2.0).collect();
        assert_eq!(
            values,
            if name.starts_with("optimizer") { &third[name] } else { &halfway },
            "{name}"
        );
    }
    sandbox.run("generate joined --path mean.pt --quiet --max-len-b 3");

    sandbox.refuse(
        "average --inputs checkpoints --num-epoch-checkpoints 5 --output m.pt",
        &["has 4 such checkpoints"],
    );
    sandbox.refuse(
        "average --inputs models/post.pt models/pre.pt --output m.pt",
        &["different models"],
    );
    sandbox.run(&format!("train joined {TINY} --max-update 1 -s de -t en --save-dir reversed"));
    sandbox.refuse(
        "average --inputs mean.pt reversed/checkpoint_last.pt --output m.pt",
        &["different models", "_lang"],
    );
    sandbox.refuse("average --inputs mean.pt --output mean.pt", &["both an input and the output"]);
}

#[test]
fn models_that_predict_among_other_ids_are_not_averaged() {
    let sandbox = with_binarized_songs();
    for data in ["bin", "songs"] {
        sandbox.run(&format!("train {data} {TINY_BERT} --max-update 1 --save-dir of-{data}"));
    }
    sandbox.refuse(
        "average --inputs of-bin/checkpoint_last.pt of-songs/checkpoint_last.pt --output m.pt",
        &["different models: field_softmax"],
    );
}

#[test]
fn tied_and_untied_models_are_not_averaged_but_one_may_go_on_as_the_other() {
    let sandbox = Sandbox::new();
    let untied =
        format!("train joined {} --max-update 2", TINY.replace("--share-all-embeddings", ""));
    sandbox.run(&format!("train joined {TINY} --max-update 1"));
    std::fs::create_dir(sandbox.path("untied")).unwrap();
    sandbox.run(&format!("export {LAST} --out untied/checkpoint_last.safetensors"));
    sandbox.run(&format!("{untied} --save-dir untied"));
    sandbox.refuse(
        &format!("average --inputs untied/checkpoint_last.pt {LAST} --output m.pt"),
        &["different models: share_"],
    );
}

#[test]
fn a_table_that_had_no_moments_of_its_own_is_not_resumed_with_zeros() {
    let sandbox = Sandbox::new();
    std::fs::copy(sandbox.path("models/post.pt"), sandbox.path("models/checkpoint_last.pt"))
        .unwrap();
    sandbox.refuse(
        "train joined --encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 24 \
         --encoder-attention-heads 2 --decoder-attention-heads 4 --max-tokens 200 --save-dir models --max-update 101",
        &["it has no optimizer.exp_avg.decoder.embed_tokens.weight"],
    );
}

#[test]
fn checkpoints_of_different_layouts_average_to_the_same_model() {
    let sandbox = Sandbox::new();
    sandbox.run("average --inputs models/ancient.pt models/post.pt --output models/mean.pt");
    let Case { arguments, output } = case("generate");
    assert_same_output(
        &mut sandbox
            .on_cpu(arguments.iter().map(String::as_str).chain(["--path", "models/mean.pt"])),
        &output,
    );
}

#[test]
fn an_export_for_fairseq_may_have_its_checkpoints_stem_but_not_a_checkpoints_name() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-epoch 1"));
    let last = "checkpoints/checkpoint_last";
    sandbox.run(&format!("export {last}.safetensors --format fairseq --out {last}.pt"));
    assert!(sandbox.read(&format!("{last}.pt")).starts_with(b"PK"));
    let over_another =
        format!("export {last}.safetensors --out checkpoints/checkpoint1.safetensors");
    sandbox.refuse(&over_another, &["is a checkpoint", "--out"]);
}

#[test]
fn validate_names_the_flags_that_the_checkpoint_overrules() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-update 1"));
    let validate = "validate joined --path checkpoints/checkpoint_last.safetensors";
    assert!(!sandbox.run(&format!("{validate} --task translation")).stderr.contains("no effect"));
    let warnings = sandbox.run(&format!("{validate} --label-smoothing 0.37")).stderr;
    assert!(warnings.contains("--label-smoothing has no effect"), "{warnings}");
}
