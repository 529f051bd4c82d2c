//! Choosing and comparing systems by their scores.

use crate::support::{Sandbox, TINY};

#[test]
fn the_paired_bootstrap_is_sacrebleus() {
    let sandbox = Sandbox::with_models(&[]);
    let references = sandbox.text("languages/valid.de");
    sandbox.write("a", references.replace("Hund", "Wolf"));
    sandbox.write("b", references.replace("sucht", "sieht"));
    let line = "score --ref languages/valid.de --sys a --paired-bs";
    // sacrebleu languages/valid.de -i a b -m bleu chrf --paired-bs -w 2
    assert_eq!(
        sandbox.run(&format!("{line} b --sacrebleu --chrf --chrf-word-order 0")).stdout,
        "system\tmetric\tscore\tmean\tci95\tp\n\
         a\tBLEU\t96.73\t96.81\t4.31\tbaseline\n\
         b\tBLEU\t95.09\t95.03\t6.16\t0.2488\n\
         a\tchrF2\t97.62\t97.68\t3.19\tbaseline\n\
         b\tchrF2\t98.20\t98.19\t2.23\t0.3037\n"
    );
    assert!(sandbox.run(&format!("{line} a")).stdout.ends_with("\t1.0000\n"));
    sandbox.write("b", "Der Hund.\n");
    sandbox.refuse(&format!("{line} b"), &["b has 1 lines", "16"]);
}

#[test]
fn the_best_checkpoint_by_chrf_has_the_highest_chrf_of_its_translations() {
    let sandbox = Sandbox::new();
    let splits = "--trainpref languages/train --validpref languages/valid";
    sandbox.run(&format!(
        "preprocess -s en -t de {splits} --bpe sentencepiece --vocab-size 200 --joined-dictionary"
    ));
    let search = "--eval-bleu-args {\"beam\":1,\"max_len_b\":20}";
    let run = sandbox.run(&format!(
        "train data-bin {TINY} --max-epoch 9 --best-checkpoint-metric chrf {search}"
    ));
    let scores = run.series("valid_chrf");
    let highest = scores.iter().copied().fold(0.0, f64::max);
    assert!(highest > scores[0], "{scores:?}");
    let line = "translate checkpoints/checkpoint_best.safetensors --beam 1 --max-len-b 20";
    let translations = sandbox.filter(line, &sandbox.text("languages/valid.en"));
    let report =
        sandbox.filter("score --ref languages/valid.de --chrf --chrf-word-order 0", &translations);
    assert!(report.ends_with(&format!(" = {highest:.2}\n")), "{report} and {highest}");
}
