//! Starting from a trained model, whose shape the flags need not repeat.

use crate::musicbert::{TINY_BERT, with_binarized_songs};
use crate::support::{LAST, Sandbox, TINY, assert_close};

/// With a rate of 0, the run's validation is that of the model that it starts from.
const UNMOVED: &str = "--lr 0 --max-update 1 --max-tokens 100 --log-format json";

#[test]
fn the_model_is_the_files() {
    let sandbox = Sandbox::new();
    for model in ["pre", "post", "nested"] {
        let measured = sandbox.run(&format!(
            "validate joined --path models/{model}.pt --max-tokens 100 --log-format json"
        ));
        for start in [
            "--finetune-from-model",
            "--arch transformer --finetune-from-model",
            "--reset-optimizer --restore-file",
        ] {
            let tuned =
                sandbox.run(&format!("train joined {start} models/{model}.pt {UNMOVED} --no-save"));
            assert_close(
                &tuned.series("valid_loss"),
                &measured.series("valid_nll_loss"),
                0.001,
                start,
            );
        }
    }
}

#[test]
fn the_run_resumes_when_the_file_has_gone() {
    let sandbox = Sandbox::new();
    let line = "train joined --finetune-from-model models/pre.pt --log-format json --max-update";
    sandbox.run(&format!("{line} 1"));
    std::fs::remove_file(sandbox.path("models/pre.pt")).unwrap();
    assert_eq!(sandbox.run(&format!("{line} 2")).series("train_num_updates"), [2.0]);
    assert_eq!(sandbox.settings(LAST)["decoder_attention_heads"], 3);
}

#[test]
fn a_flag_that_changes_the_weights_meaning_is_refused() {
    let sandbox = with_binarized_songs();
    for (flag, change) in [
        ("--encoder-attention-heads 4", "encoder_attention_heads: 2 -> 4"),
        ("--activation-fn gelu", "activation_fn"),
        ("--no-scale-embedding", "no_scale_embedding"),
        ("--no-token-positional-embeddings", "no_token_positional_embeddings"),
        ("--decoder-normalize-before", "decoder_normalize_before"),
        ("--arch transformer_tiny", "encoder_embed_dim: 16 -> 64"),
    ] {
        sandbox.refuse(
            &format!("train joined --finetune-from-model models/post.pt {UNMOVED} {flag}"),
            &["models/post.pt", change],
        );
    }
    sandbox.run(&format!("train bin {TINY_BERT} --max-update 1"));
    let line = format!("train bin --finetune-from-model {LAST} --save-dir tuned --max-update 1");
    sandbox.refuse(&format!("{line} --activation-fn relu"), &["activation_fn"]);
    sandbox.run(&line);
}

#[test]
fn a_tied_model_is_untied_for_separate_dictionaries() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-update 1"));
    sandbox.run(&format!("train lazy --finetune-from-model {LAST} --save-dir tuned {UNMOVED}"));
    let settings = sandbox.settings("tuned/checkpoint_last.safetensors");
    assert_eq!(settings["share_all_embeddings"], false);
    assert_eq!(settings["share_decoder_input_output_embed"], true);
}
