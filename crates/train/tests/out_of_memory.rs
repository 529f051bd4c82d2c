//! Memory that runs out in the midst of a run, on one rank or on one of two.

use std::cell::Cell;

use clap::Parser;
use ferroseq_data::Batches;
use ferroseq_model::{ArchitectureOptions, Compute, Description, Layout};
use ferroseq_train::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    architecture: ArchitectureOptions,
    #[command(flatten)]
    task: TaskOptions,
    #[command(flatten)]
    training: TrainOptions,
}

/// From its second job on, fails after it has spoilt the gradients with more than `room` examples.
struct Cramped {
    task: Box<dyn Task>,
    room: usize,
    jobs: Cell<usize>,
}

impl Task for Cramped {
    fn description(&self) -> Description {
        self.task.description()
    }
    fn layout(&self) -> &Layout {
        self.task.layout()
    }
    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.task.load(plan)
    }
    fn accumulator_size(&self) -> usize {
        self.task.accumulator_size()
    }
    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        self.task.measure(totals, meters)
    }
    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        self.task.report(meters)
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        let outcome = self.task.run(job)?;
        if self.jobs.replace(self.jobs.get() + 1) > 0 && job.examples.len() > self.room {
            Err(candle_core::Error::msg("CUDA_ERROR_OUT_OF_MEMORY"))?;
        }
        Ok(outcome)
    }
}

struct Numbers(Vec<f64>);

impl Observer for Numbers {
    fn record(&mut self, record: &Record) -> Result<()> {
        self.0.extend(["loss", "gnorm", "bsz"].iter().filter_map(|key| record.get(key)));
        Ok(())
    }
}

fn run(room: usize, more: &str) -> Result<Vec<f64>> {
    let line = format!(
        "train --arch transformer_tiny --encoder-embed-dim 16 --lr 0.003 --max-tokens 300 --max-update 4 --log-interval 1 --no-save {more}"
    );
    let flags = Flags::parse_from(line.split_whitespace());
    let data = "../../tests/fixtures/joined";
    let task = flags.task.new_task(
        data.as_ref(),
        flags.architecture.settings(),
        &flags.training,
        &Registry::default(),
    )?;
    let mut numbers = Numbers(Vec::new());
    train(
        &mut Cramped { task, room, jobs: Cell::new(0) },
        &flags.training,
        &Compute::CPU,
        &mut numbers,
    )
    .map(|()| numbers.0)
}

/// Rank 0's result, when rank 1 has this `room`.
fn run_two(room: usize, more: &str) -> Result<Vec<f64>> {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let group = format!(
        "{more} --distributed-world-size 2 --distributed-no-spawn --distributed-init-method tcp://{address}"
    );
    std::thread::scope(|scope| {
        scope.spawn(|| run(room, &format!("{group} --distributed-rank 1")));
        run(usize::MAX, &group)
    })
}

#[test]
fn the_update_is_done_again_in_pieces_and_is_the_same() {
    let whole = run(usize::MAX, "--update-freq 2").unwrap();
    for cut in [run(1, "--update-freq 2"), run_two(3, ""), run_two(3, "--overlap-gradient-sums")]
        .map(Result::unwrap)
    {
        assert!(
            cut.len() == whole.len() && cut.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 0.0015),
            "{cut:?} {whole:?}"
        );
    }
}

#[test]
fn an_example_that_does_not_fit_alone_stops_every_rank() {
    let error = run_two(0, "").unwrap_err().to_string();
    assert!(error.starts_with("rank 1 has stopped: out of memory: example "), "{error}");
}
