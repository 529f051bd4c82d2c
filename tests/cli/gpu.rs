//! The GPU beside the CPU and beside fairseq.

use crate::duets::note_task;
use crate::midi::with_songs;
use crate::musicbert::{TINY_BERT, with_binarized_songs};
use crate::parity::{Case, assert_same_output, case};
use crate::ranks::{assert_same_numbers, last};
use crate::song_targets::numbers;
use crate::support::{LAST, Run, Sandbox, TINY, assert_close};

pub(crate) fn on_gpu(sandbox: &Sandbox, line: &str) -> Run {
    let run = Run::of(&mut sandbox.command(line.split_whitespace()), "").succeeded();
    assert!(run.stderr.contains("on the GPU"), "{}", run.stderr);
    run
}

pub(crate) fn has_bf16() -> bool {
    ferroseq_kernels::cards().unwrap()[0].architecture.has_bf16()
}

/// The flags of each type that the card has, and how far its losses may be from the CPU's.
pub(crate) fn precisions(fp16: &str) -> Vec<(&str, f64)> {
    let mut precisions = vec![("", 0.002), (fp16, 0.02)];
    if has_bf16() {
        precisions.push(("--bf16", 0.05));
    }
    precisions
}

#[track_caller]
pub(crate) fn assert_same_losses(gpu: &Run, cpu: &Run, tolerance: f64, flag: &str) {
    for key in ["loss", "valid_loss"] {
        assert_close(
            &gpu.series(key),
            &cpu.series(key),
            tolerance,
            &format!("{key} with {flag:?}"),
        );
    }
}

fn assert_translation_follows_the_cpu(model: &str) {
    assert_follows_the_cpu(&Sandbox::new(), &format!("joined {TINY} {model} --max-tokens 120"));
}

fn assert_follows_the_cpu(sandbox: &Sandbox, flags: &str) {
    let line = format!("train {flags} --lr 0.003 --max-update 10 --log-interval 1 --no-save");
    let cpu = sandbox.run(&line);
    for (flag, tolerance) in precisions("--fp16 --fp16-init-scale 8") {
        let gpu = on_gpu(sandbox, &format!("{line} {flag}"));
        assert_eq!(gpu.series("loss").len(), 10);
        assert_same_losses(&gpu, &cpu, tolerance, flag);
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn post_norm_training_with_dropout_follows_the_cpu() {
    assert_translation_follows_the_cpu(
        "--criterion label_smoothed_cross_entropy --label-smoothing 0.1",
    );
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn pre_norm_training_with_dropout_follows_the_cpu() {
    assert_translation_follows_the_cpu(
        "--encoder-embed-dim 14 --encoder-normalize-before --decoder-normalize-before \
         --encoder-learned-pos --layernorm-embedding --activation-fn gelu --clip-norm 1",
    );
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn joined_batches_make_the_cpus_updates_and_resume_to_the_same_bits() {
    let sandbox = with_binarized_songs();
    for (index, model) in [
        format!("joined {TINY} --decoder-layers 2 --max-tokens 40 --update-freq 8"),
        format!("songs {TINY_BERT} --batch-size 1 --update-freq 3"),
    ]
    .iter()
    .enumerate()
    {
        let line =
            format!("train {model} --lr 0.003 --log-interval 1 --max-valid-steps 0 --max-update");
        let whole = on_gpu(&sandbox, &format!("{line} 4 --save-dir whole{index}"));
        assert_same_numbers(&whole, &sandbox.run(&format!("{line} 4 --no-save")));
        for updates in [2, 4] {
            on_gpu(&sandbox, &format!("{line} {updates} --save-dir parts{index}"));
        }
        assert!(
            last(&sandbox, &format!("parts{index}")) == last(&sandbox, &format!("whole{index}"))
        );
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn sampling_draws_the_cpus_translations() {
    let sandbox = Sandbox::new();
    for flags in [
        "--beam 3 --nbest 3 --temperature 1.5",
        "--beam 1 --sampling-topp 0.8 --unkpen=-2 --min-len 4 --no-repeat-ngram-size 1",
        "--beam 2 --nbest 2 --prefix-size 2",
        "--beam 1 --sampling-topk 4",
    ] {
        let line =
            format!("generate joined --path models/post.pt --sampling --max-len-b 8 {flags}");
        assert_eq!(on_gpu(&sandbox, &line).texts("H-"), sandbox.run(&line).texts("H-"), "{flags}");
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn search_gives_fairseqs_translations() {
    let sandbox = Sandbox::new();
    for name in ["generate_ensemble", "generate_prefix"] {
        let Case { arguments, output } = case(name);
        assert_same_output(&mut sandbox.command(arguments.iter().map(String::as_str)), &output);
    }
    let line = "generate joined --path models/post.pt --prefix-size 99 --beam 1";
    let scores = |run: Run| {
        run.texts("P-")
            .join(" ")
            .split(' ')
            .map(|score| score.parse().unwrap())
            .collect::<Vec<f64>>()
    };
    let exact = scores(sandbox.run(line));
    for (flag, tolerance) in [("--fp16", 0.02), ("--bf16", 0.2)] {
        let half = scores(on_gpu(&sandbox, &format!("{line} {flag}")));
        assert_close(&half, &exact, tolerance, flag);
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn an_overflow_lowers_the_scale_and_a_resumed_run_keeps_it() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --fp16 --fp16-init-scale 262144 --fp16-scale-window 2 --max-tokens 60 --log-interval 1 --disable-validation"
    );
    let whole = on_gpu(&sandbox, &format!("{line} --max-update 5 --save-dir whole"));
    assert!(whole.stderr.contains("the loss scale is now 131072"));
    assert_eq!(whole.series("num_updates"), [1.0, 2.0, 3.0, 4.0, 5.0]);
    assert!(whole.series("loss_scale").windows(2).any(|pair| pair[1] == 2.0 * pair[0]));

    on_gpu(&sandbox, &format!("{line} --max-update 3 --save-dir parts"));
    on_gpu(&sandbox, &format!("{line} --max-update 5 --save-dir parts"));
    assert!(
        sandbox.tensors("parts/checkpoint_last.safetensors")
            == sandbox.tensors("whole/checkpoint_last.safetensors")
    );
    // The CPU takes over a GPU's checkpoint.
    assert_eq!(
        sandbox.run(&format!("{line} --max-update 6 --save-dir parts")).series("num_updates"),
        [6.0]
    );
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn a_hidden_gpu_is_no_reason_to_use_the_cpu() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("validate joined --path models/post.pt".split(' '));
    Run::of(command.env("CUDA_VISIBLE_DEVICES", "99"), "")
        .refused(&["CUDA_VISIBLE_DEVICES=99", "--cpu"]);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn musicbert_follows_the_cpu_in_pretraining_and_fine_tuning() {
    let sandbox = with_binarized_songs();
    for data in ["bin", "songs", "songs --task sentence_prediction --pooler-dropout 0.1"] {
        assert_follows_the_cpu(&sandbox, &format!("{data} {TINY_BERT} --batch-size 2"));
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn labels_on_notes_numbers_and_probes_follow_the_cpu() {
    let sandbox = with_songs().with_duets();
    sandbox.write("numbers.csv", numbers());
    for task in [
        format!("{} --pooler-dropout 0.1", note_task()),
        format!("songs {TINY_BERT} --labels numbers.csv --label-column year --regression-target"),
        format!("songs {TINY_BERT} --task sentence_prediction --linear-probe"),
    ] {
        assert_follows_the_cpu(&sandbox, &format!("{task} --batch-size 2"));
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn notes_get_the_cpus_labels_vectors_and_takes() {
    let sandbox = Sandbox::empty().with_duets();
    sandbox.run(&format!("train {} --max-update 30 --no-epoch-checkpoints", note_task()));
    // These commands do not say where they run; the rounding of f16 below shows it.
    let by_default = |line: &str| Run::of(&mut sandbox.command(line.split(' ')), "").succeeded();
    let labels = |run: Run| -> Vec<String> {
        run.stdout.lines().map(|line| line.rsplit_once('\t').unwrap().0.to_owned()).collect()
    };
    let classify = format!("classify --path {LAST} duets/1.mid");
    for precision in ["", " --fp16"] {
        let found = by_default(&format!("{classify}{precision}"));
        assert_eq!(labels(found), labels(sandbox.run(&classify)));
    }
    let embed = format!("embed --path {LAST} duets/1.mid --layer 0 --pool bar --out");
    sandbox.run(&format!("{embed} cpu.safetensors"));
    by_default(&format!("{embed} gpu.safetensors"));
    let [cpu, gpu] = ["cpu.safetensors", "gpu.safetensors"].map(|name| sandbox.tensors(name));
    assert_close(&gpu["bars.0"], &cpu["bars.0"], 1e-4, "bars");
    by_default(&format!("{embed} half.safetensors --fp16"));
    let half = sandbox.tensors("half.safetensors");
    assert_close(&half["bars.0"], &cpu["bars.0"], 0.02, "bars in f16");
    assert!(half != gpu);

    let fill = format!("fill --path {LAST} duets/1.mid --bars 2 --track TUNE --seed 3 --out");
    sandbox.run(&format!("{fill} cpu.mid"));
    by_default(&format!("{fill} gpu.mid"));
    assert!(sandbox.read("gpu.mid") == sandbox.read("cpu.mid"));
}
