//! An added optimiser, whose state the checkpoint keeps for it.

use ferroseq::train::ErrorKind;

use crate::probe::Sgd;
use crate::support::{Run, assert_fails, distance, series};

fn with_sgd() -> Run {
    let mut run = Run::transformer();
    run.spec.training.optimizer.name = "sgd".to_owned();
    run.spec.set_flags(&Sgd { momentum: 0.25 });
    run
}

fn assert_resumes(make: impl Fn() -> Run) {
    let whole = make().until(4);
    let mut run = make();
    let half = run.until(2);
    assert!(half != whole);
    assert!(run.until(4) == whole);
}

#[test]
fn its_slots_and_its_state_resume_to_the_same_bits() {
    assert_resumes(with_sgd);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn on_the_gpu_it_follows_the_cpu_and_resumes() {
    let on_gpu = || {
        let mut run = with_sgd();
        run.spec.compute.cpu = false;
        run.spec.compute.bf16 = true;
        run.spec.training.schedule.lr = Some(0.2.into());
        run
    };
    assert_resumes(on_gpu);
    let mut on_cpu = on_gpu();
    on_cpu.spec.compute.cpu = true;
    let [cpu, gpu] = [on_cpu, on_gpu()].map(|run| series(&run.train().unwrap(), "loss"));
    // The loss falls by more than the tolerance only if the half weights follow the f32 ones.
    assert!(cpu[0] - cpu[3] > 0.2, "{cpu:?}");
    assert!(cpu.len() == gpu.len() && cpu.iter().zip(&gpu).all(|(a, b)| (a - b).abs() < 0.05));
}

#[test]
fn it_is_given_the_clipped_gradient_of_the_mean_loss() {
    let norm_of_first_gradient = |clip_norm| {
        let mut run = with_sgd();
        run.spec.training.optimizer.clip_norm = clip_norm;
        run.spec.training.max_update = 1;
        let logged = series(&run.train().unwrap(), "gnorm")[0];
        let tensors = run.until(1);
        let velocities = tensors.iter().filter(|(name, _)| name.starts_with("optimizer.velocity."));
        let squares =
            velocities.flat_map(|(_, values)| values).map(|&value| f64::from(value).powi(2));
        (squares.sum::<f64>().sqrt(), logged)
    };
    let (norm, logged) = norm_of_first_gradient(0.0);
    assert!(logged > 0.2 && (norm - logged).abs() < 0.001, "{norm} {logged}");
    assert!((norm_of_first_gradient(0.1).0 - 0.1).abs() < 1e-5);
}

#[test]
fn a_weight_moves_by_what_the_optimiser_sets() {
    let mut run = with_sgd();
    let before = run.until(1);
    let after = run.until(2);
    let name = "decoder.layers.0.fc1.weight";
    let velocity = &after[&format!("optimizer.velocity.{name}")];
    let wanted: Vec<_> = before[name].iter().zip(velocity).map(|(w, v)| w - 0.01 * v).collect();
    assert!(distance(&after[name], &wanted) < 1e-7 && distance(&after[name], &before[name]) > 1e-5);
}

#[test]
fn a_step_that_spoils_a_weight_is_blamed_and_not_the_next_gradient() {
    let mut run = with_sgd();
    run.spec.set_flags(&Sgd { momentum: 1e300 });
    assert_fails(
        run.train(),
        ErrorKind::Diverged,
        "update 1: encoder.embed_tokens.weight is not finite",
    );
}

#[test]
fn another_optimisers_state_is_refused_unless_it_is_reset() {
    let mut run = Run::transformer();
    run.until(1);
    run.spec.training.optimizer.name = "sgd".to_owned();
    run.spec.training.max_update = 2;
    let error = assert_fails(run.train(), ErrorKind::BadSettings, "adam");
    assert!(error.help().contains("--reset-optimizer"), "{}", error.help());
    run.spec.training.checkpoints.reset_optimizer = true;
    let tensors = run.until(2);
    assert!(tensors.keys().any(|name| name.starts_with("optimizer.velocity.")));
    assert!(!tensors.keys().any(|name| name.starts_with("optimizer.exp_avg.")));
}
