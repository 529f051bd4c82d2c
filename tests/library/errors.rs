//! Each kind of error, from a cause that a caller meets.

use ferroseq::commands::{Export, Validate};
use ferroseq::train::{ErrorKind, Observer, Record, Result};

use crate::probe::{ProbeFlags, Variant, registry};
use crate::support::{DATA, Run, assert_fails, tensors};

#[test]
fn missing_data_splits_and_models_are_not_found() {
    let mut run = Run::transformer();
    run.spec.training.train_subset = "absent".to_owned();
    assert_fails(run.train(), ErrorKind::NotFound, "absent");
    run.spec.data = run.path("nowhere");
    assert_fails(run.train(), ErrorKind::NotFound, "nowhere");
    let export = Export::new(run.last(), run.path("out.safetensors"));
    assert_fails(export.run(&registry()), ErrorKind::NotFound, "checkpoint_last");
}

#[test]
fn a_damaged_checkpoint_is_bad_input() {
    let mut run = Run::transformer();
    run.until(1);
    let mut bytes = std::fs::read(run.last()).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(run.last(), bytes).unwrap();
    let mut validate = Validate::new(DATA, run.last());
    validate.compute.cpu = true;
    assert_fails(validate.run(&registry(), &mut Vec::new()), ErrorKind::BadInput, "checksum");
}

#[test]
fn fields_that_no_flag_could_have_are_bad_settings() {
    let refuse = |change: fn(&mut Run), part: &str| {
        let mut run = Run::transformer();
        change(&mut run);
        assert_fails(run.train(), ErrorKind::BadSettings, part);
        assert!(!run.path("run").exists());
    };
    refuse(|run| run.spec.training.log_interval = 0, "--log-interval");
    refuse(|run| run.spec.training.update_freq = 0.into(), "--update-freq");
    refuse(|run| run.spec.training.schedule.lr = Some(f64::NAN.into()), "--lr");
    refuse(|run| run.spec.training.optimizer.name = "lamb".to_owned(), "lamb");
    refuse(|run| run.spec.model.encoder_attention_heads = Some(3), "heads");
    refuse(|run| run.spec.model.arch = Some("lstm".to_owned()), "lstm");
}

#[test]
fn a_model_that_is_too_large_is_out_of_memory() {
    let mut run = Run::probe(Variant::Plain);
    run.spec.set_flags(&ProbeFlags { probe_variant: Variant::Plain, probe_width: 4_000_000 });
    assert_fails(run.train(), ErrorKind::OutOfMemory, "parameters and needs");
}

#[test]
fn a_rate_that_is_far_too_high_diverges() {
    let mut run = Run::transformer();
    run.spec.training.schedule.lr = Some(1e30.into());
    assert_fails(run.train(), ErrorKind::Diverged, "not finite");
}

/// Asks the run to stop once it has logged two updates.
struct Impatient(usize);

impl Observer for Impatient {
    fn record(&mut self, _: &Record) -> Result<()> {
        self.0 += 1;
        Ok(())
    }

    fn interruption(&self) -> Option<String> {
        (self.0 >= 2).then(|| "enough".to_owned())
    }
}

#[test]
fn an_interrupted_run_is_saved_and_resumes_to_the_same_bits() {
    let mut run = Run::transformer();
    let result = run.spec.train(&registry(), &mut Impatient(0));
    assert_fails(result, ErrorKind::Interrupted, "after 2 updates: enough");
    let saved = tensors(&run.last());
    let resumed = run.until(4);
    assert!(resumed != saved);
    assert!(resumed == Run::transformer().until(4));
}
