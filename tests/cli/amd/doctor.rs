//! `doctor` with AMD's real compiler, and on the mock.

use std::collections::BTreeSet;

use super::{folder_in, on_mock, with_rocm};
use crate::simulator::{counters, simulate};
use crate::support::Sandbox;

fn with_real_compiler() -> Sandbox {
    let mut sandbox = with_rocm(Sandbox::empty(), Some(folder_in("REAL_ROCM")));
    sandbox.environment.remove("LD_PRELOAD");
    sandbox
}

/// The names of ferroseq's kernels, which must be the same in each type.
fn compile_for(target: &str) -> BTreeSet<String> {
    let report = with_real_compiler().run(&format!("doctor --compile-for {target}")).stdout;
    assert!(
        report.contains("candle's reduce") && report.contains(&format!("compile for {target}"))
    );
    let [f32, f16, bf16] = ["f32 ", "f16 ", "bf16 "].map(|dtype| {
        let mut names = BTreeSet::new();
        for row in report.lines().filter_map(|line| line.strip_prefix(dtype)) {
            let (name, figures) = row.split_once(' ').unwrap();
            let figures: Vec<u32> =
                figures.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
            let [vector, _, spills, _, _, shared] = figures[..] else { panic!("{row}") };
            assert!(vector > 0 && shared <= 64 << 10, "{row}");
            assert!(spills == 0 || [target, name] == ["gfx906", "add_norm_backward"], "{row}");
            names.insert(name.to_owned());
        }
        names
    });
    assert!(f32 == f16 && f32 == bf16);
    f32
}

#[test]
#[ignore = "needs a real hipRTC, and the mock of ROCm"]
fn every_kernel_compiles_for_an_mi50_and_doctor_launches_each() {
    let sandbox = on_mock(Sandbox::empty());
    let counters = counters(&sandbox, "MOCK_TARGETS=gfx906 doctor");
    let launched: BTreeSet<String> =
        counters["kernels"].as_object().unwrap().keys().cloned().collect();
    let compiled = compile_for("gfx906");
    assert!(compiled.len() > 30 && compiled.is_subset(&launched), "{:?}", &compiled - &launched);
}

#[test]
#[ignore = "needs a real hipRTC"]
fn slow_so_do_they_for_later_cards() {
    for target in ["gfx90a", "gfx942", "gfx1100"] {
        assert!(compile_for(target).contains("attend"));
    }
}

#[test]
#[ignore = "needs a real hipRTC"]
fn a_target_that_would_crash_the_compiler_is_refused() {
    for target in ["gfx9999", "gfx600", "sm_80", "MI50"] {
        let run = simulate(&with_real_compiler(), &format!("doctor --compile-for={target}"));
        assert_eq!(run.code, Some(1), "{}", run.stderr);
        assert!(run.stderr.contains(target) && run.stderr.contains("gfx906, "), "{}", run.stderr);
    }
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn a_wrong_kernel_and_a_dropped_card_are_in_one_report() {
    let line = "CUDASIM_DEVICES=2 MOCK_TARGETS=gfx900,gfx906 MOCK_SKIPPED=pool_backward doctor";
    let run = simulate(&on_mock(Sandbox::empty()), line);
    assert_eq!(run.code, Some(1));
    for part in ["driver: HIP 6.3", "GPU 1: Mock card 1, gfx906", "is a gfx900", "bf16 needs"] {
        assert!(run.stdout.contains(part), "{part:?} is not in {}", run.stdout);
    }
    let wrong: Vec<&str> = run.stdout.lines().filter(|line| line.contains("WRONG")).collect();
    assert!(
        wrong.len() == 2 && wrong.iter().all(|line| line.contains("pooling")),
        "{}",
        run.stdout
    );
    assert!(run.stderr.contains("numbers for: pooling"), "{}", run.stderr);
}

#[test]
#[ignore = "needs a real hipRTC, and the mock of ROCm"]
fn slow_doctor_notices_any_one_kernel_that_does_nothing() {
    let sandbox = on_mock(Sandbox::empty());
    assert!(!simulate(&sandbox, "doctor").succeeded().stdout.contains("bf16 needs"));
    for kernel in compile_for("gfx906") {
        let line = format!("CUDASIM_RACES=0 MOCK_TARGETS=gfx906 MOCK_SKIPPED={kernel} doctor");
        let run = simulate(&sandbox, &line);
        assert!(run.code == Some(1) && run.stdout.contains("WRONG"), "{kernel}: {}", run.stdout);
    }
}
