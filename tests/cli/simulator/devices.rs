//! Drivers and cards that will not do, and what each kind of card is offered.

use super::simulate;
use crate::ranks::assert_same_numbers;
use crate::support::{Sandbox, TINY, assert_close};

#[test]
#[ignore = "needs the CUDA simulator"]
fn each_fault_of_a_device_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    for (settings, cause) in [
        ("CUDASIM_DEVICES=1 CUDA_VISIBLE_DEVICES=7", "CUDA_VISIBLE_DEVICES=7"),
        ("CUDASIM_DEVICES=0", "finds no GPU"),
        ("CUDASIM_DRIVER=12080", "supports CUDA 12.8, but this build needs 13.0"),
        ("CUDASIM_COMPUTE_CAP=75 --bf16", "Ampere"),
        ("CUDASIM_COMPUTE_CAP=70 --fp16", "CUDA_COMPUTE_CAP=70 and CUDA 12"),
        ("CUDASIM_COMPUTE_CAP=61", "no build runs on a card older than 7.0"),
        ("--device-id 5", "GPU 5"),
    ] {
        simulate(&sandbox, &format!("train joined {TINY} --max-update 1 {settings}"))
            .refused(&[cause, "--cpu"]);
    }
    simulate(&sandbox, "CUDASIM_MEMORY=100M train joined --max-tokens 100")
        .refused(&["the GPU has free", "the decoder 403.6 MB"]);
    simulate(
        &sandbox,
        &format!("CUDASIM_DEVICES=0 train joined {TINY} --distributed-world-size 9 --fp16"),
    )
    .refused(&["9 GPUs", "common.cpu=true"]);
    assert!(!sandbox.path("checkpoints").exists());

    let report = simulate(&sandbox, "CUDASIM_DEVICES=2 doctor").succeeded().stdout;
    assert!(
        report.contains("driver: up to CUDA 13.0")
            && report.contains("GPU 1: ")
            && report.matches("are right").count() == 7,
        "{report}"
    );
    assert_eq!(simulate(&sandbox, "CUDASIM_DRIVER=12080 doctor").code, Some(1));
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn fewer_gpus_than_are_asked_for_accumulate_to_the_same_update() {
    let sandbox = Sandbox::new();
    let line = format!(
        "train joined {TINY} --max-tokens 30 --max-update 2 --log-interval 1 --max-valid-steps 0 --no-save"
    );
    let fitted =
        simulate(&sandbox, &format!("CUDASIM_DEVICES=3 {line} --distributed-world-size 4"))
            .succeeded();
    assert!(fitted.stderr.contains("asks for 4 GPUs and has 2 ranks"), "{}", fitted.stderr);
    assert_same_numbers(&fitted, &sandbox.run(&format!("{line} --update-freq 4")));
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn f32_on_ampere_gets_advice_and_may_use_tf32() {
    let sandbox = Sandbox::new();
    let train = |flags| {
        let line = format!(
            "CUDASIM_COMPUTE_CAP=86 train joined {TINY} --max-update 2 --log-interval 1 --disable-validation"
        );
        simulate(&sandbox, &format!("{line} {flags}")).succeeded()
    };
    let [plain, rounded, half, cpu] = [
        "--save-dir f32",
        "--save-dir tf32 --tf32",
        "--no-save --bf16 --tf32",
        "--no-save --cpu --tf32",
    ]
    .map(train);
    let says = |text| [&plain, &rounded, &half, &cpu].map(|run| run.stderr.contains(text));
    assert_eq!(says("--bf16 trains several times faster"), [true, true, false, false]);
    assert_eq!(says("in f32, with TF32"), [false, true, false, false]);
    assert_eq!(says("--tf32 has no effect"), [false, false, true, true]);
    assert_close(&rounded.series("loss"), &plain.series("loss"), 0.01, "the loss in TF32");
    assert!(crate::ranks::last(&sandbox, "tf32") != crate::ranks::last(&sandbox, "f32"));
    assert!(sandbox.text("tf32/recipe.yaml").contains("tf32: true"));
}
