//! Decoding in int8, and the export for it.

use crate::midi::with_songs;
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Run, Sandbox, assert_close};

/// A model that has learnt the fixtures' language, with its int8 export.
fn trained(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let quietly = "--save-interval 1000 --validate-interval 1000";
    sandbox
        .run(&format!("train joined --arch transformer_tiny --max-update 200 {quietly} {flags}"));
    sandbox.run(&format!("export {LAST} --dtype int8 --out int8.safetensors"));
    sandbox
}

fn scores(run: &Run) -> Vec<f64> {
    let lines = run.stdout.lines().filter(|line| line.starts_with("H-"));
    lines.map(|line| line.split('\t').nth(1).unwrap().parse().unwrap()).collect()
}

/// A near tie can send a search another way. Nine in ten must not, and those must score the same.
fn assert_alike(run: &Run, exact: &Run) {
    let (texts, exact_texts) = (run.texts("H-"), exact.texts("H-"));
    let same: Vec<_> = (0..exact_texts.len()).filter(|&at| texts[at] == exact_texts[at]).collect();
    assert!(10 * same.len() >= 9 * exact_texts.len());
    let [found, expected] =
        [run, exact].map(|run| same.iter().map(|&at| scores(run)[at]).collect::<Vec<_>>());
    assert_close(&found, &expected, 0.05, "the scores");
}

#[test]
fn int8_translates_as_f32_does_from_a_checkpoint_and_from_its_export() {
    let pre_norm = "--encoder-normalize-before --decoder-normalize-before --decoder-learned-pos";
    for flags in ["--share-all-embeddings", pre_norm] {
        let sandbox = trained(flags);
        let generate = |model: &str| sandbox.run(&format!("generate joined --path {model}"));
        let exact = generate(LAST);
        let rounded = generate(&format!("{LAST} --compute-type int8"));
        assert!(
            rounded.stderr.contains("the CPU in int8") && exact.stderr.contains("the CPU in f32")
        );
        assert_ne!(scores(&rounded), scores(&exact));
        assert_alike(&rounded, &exact);

        let exported = generate("int8.safetensors");
        assert!(exported.stderr.contains("the CPU in int8"));
        assert_eq!(exported.stdout, rounded.stdout);
        // Each row of an input is rounded by itself.
        let mut alone = scores(&generate("int8.safetensors --batch-size 1"));
        let mut together = scores(&exported);
        alone.sort_by(f64::total_cmp);
        together.sort_by(f64::total_cmp);
        assert_eq!(alone, together);

        let widened = generate("int8.safetensors --compute-type float32");
        assert_ne!(scores(&widened), scores(&exported));
        assert_alike(&widened, &exact);
        let translate =
            |model: &str| sandbox.run(&format!("translate {model} --input text/test.en")).stdout;
        assert_eq!(
            translate("int8.safetensors"),
            translate(&format!("{LAST} --compute-type int8"))
        );
    }
}

#[test]
fn an_int8_export_is_small_and_opens_like_any_other() {
    let sandbox = trained("--share-all-embeddings");
    sandbox.run(&format!("export {LAST} --out f32.safetensors"));
    assert!(
        10 * sandbox.read("int8.safetensors").len() < 4 * sandbox.read("f32.safetensors").len()
    );
    assert!(sandbox.run("inspect int8.safetensors").stdout.contains("parameters in int8"));
    let loss = |model: &str| {
        sandbox
            .run(&format!("validate joined --path {model} --log-format json"))
            .series("valid_loss")
    };
    assert_close(&loss("int8.safetensors"), &loss(LAST), 0.01, "the loss");
    sandbox.run("export int8.safetensors --dtype int8 --out again.safetensors");
    assert!(sandbox.read("again.safetensors") == sandbox.read("int8.safetensors"));
    sandbox.run("export int8.safetensors --format hf --out hf");
    sandbox.run("train joined --finetune-from-model int8.safetensors --max-update 1 --no-save --save-dir new");
    sandbox.run(&format!("translate int8.safetensors:{LAST} --input text/test.en --replace-unk"));
}

#[test]
fn int8_is_refused_where_it_would_not_be_used() {
    let sandbox = with_songs();
    let old = "format/v1-checkpoint.safetensors";
    for format in ["hf", "fairseq"] {
        sandbox.refuse(
            &format!("export {old} --dtype int8 --format {format} --out model"),
            &["--format safetensors"],
        );
    }
    sandbox.refuse(
        &format!("translate {old} --compute-type int8 --bf16"),
        &["--compute-type", "--bf16"],
    );
    sandbox.run(&format!("train songs {TINY_BERT} --max-update 1"));
    sandbox
        .refuse(&format!("export {LAST} --dtype int8 --out model"), &["translation transformer"]);
    assert!(!sandbox.path("model").exists());
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn int8_takes_the_cpu_and_its_export_also_runs_on_the_gpu() {
    let sandbox = Sandbox::new();
    let generate = |flags: &str| {
        let line = format!(
            "generate joined --path format/v2-int8.safetensors --max-len-b 3 --beam 2 {flags}"
        );
        Run::of(&mut sandbox.command(line.split_whitespace()), "").succeeded()
    };
    assert!(generate("--compute-type int8").stderr.contains("the CPU in int8"));
    let on_gpu = generate("");
    assert!(on_gpu.stderr.contains("the GPU in f32"));
    assert_close(
        &scores(&on_gpu),
        &scores(&generate("--cpu --compute-type f32")),
        1e-4,
        "the scores",
    );
}
