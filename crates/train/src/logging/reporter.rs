//! A run's records: the meters behind them, and where they go.

use std::time::{Duration, Instant};

use ferroseq_model::{Settings, TrainingState};

use super::metrics_log::MetricsLog;
use super::{Meters, Observer, Progress, Record, Stage, Window, entry};
use crate::{Result, Task, Totals, TrainOptions};

/// Where training stands, as a record shows it.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) epoch: u32,
    pub(crate) updates: u64,
    /// As in fairseq, this is the rate of the update to come.
    pub(crate) learning_rate: f64,
    pub(crate) loss_scale: Option<f64>,
}

pub(crate) struct Reporter<'a> {
    task: &'a dyn Task,
    options: &'a TrainOptions,
    pub(crate) observer: &'a mut dyn Observer,
    /// Only rank 0 has records to show.
    is_main_rank: bool,
    log: MetricsLog,
    this_epoch: Window,
    this_interval: Window,
    started: Instant,
    earlier_seconds: f64,
    has_checked_meters: bool,
}

impl<'a> Reporter<'a> {
    /// Goes on with the meters and the time of `state`.
    pub(crate) fn new(
        task: &'a dyn Task,
        options: &'a TrainOptions,
        observer: &'a mut dyn Observer,
        is_main_rank: bool,
        state: &TrainingState,
    ) -> Self {
        Self {
            task,
            options,
            observer,
            is_main_rank,
            log: MetricsLog::default(),
            this_epoch: Window::new(Meters::restored(state.epoch_meters.clone())),
            this_interval: Window::new(Meters::restored(state.interval_meters.clone())),
            started: Instant::now(),
            earlier_seconds: state.seconds,
            has_checked_meters: false,
        }
    }

    /// Opens the metrics log, and says that the run begins.
    pub(crate) fn begin(&mut self, settings: &Settings) -> Result<()> {
        if self.is_main_rank {
            self.log = MetricsLog::open(self.options, settings)?;
        }
        self.observer.begin();
        log::info!("settings: {}", serde_json::json!(settings));
        Ok(())
    }

    /// The time trained, earlier processes included.
    pub(crate) fn seconds(&self) -> f64 {
        self.earlier_seconds + self.started.elapsed().as_secs_f64()
    }

    /// Puts the meters and the time into a `state` that is to be saved.
    pub(crate) fn store(&self, state: &mut TrainingState, ends_epoch: bool) {
        state.epoch_meters =
            if ends_epoch { Default::default() } else { self.this_epoch.meters.averages.clone() };
        state.interval_meters = self.this_interval.meters.averages.clone();
        state.seconds = self.seconds();
    }

    pub(crate) fn add_update(&mut self, totals: &Totals, gradient_norm: f64, took: Duration) {
        if !std::mem::replace(&mut self.has_checked_meters, true) {
            warn_of_unmeasured(self.task, totals);
        }
        let limit = self.options.optimizer.clip_norm;
        let was_clipped = limit > 0.0 && gradient_norm > limit;
        for window in [&mut self.this_epoch, &mut self.this_interval] {
            window.add(self.task, totals);
            window.meters.add("gnorm", gradient_norm, 1.0);
            window.meters.add("clip", if was_clipped { 100.0 } else { 0.0 }, 1.0);
            window.busy_seconds += took.as_secs_f64();
        }
    }

    pub(crate) fn publish(&mut self, record: &Record) -> Result<()> {
        self.log.add(record);
        if self.is_main_rank { self.observer.record(record) } else { Ok(()) }
    }

    pub(crate) fn end_interval(&mut self, status: Status, stage: Stage) -> Result<()> {
        let window = std::mem::replace(&mut self.this_interval, Window::new(Meters::default()));
        self.publish(&self.training_record(&window, status, stage))
    }

    pub(crate) fn end_epoch(&mut self, status: Status) -> Result<()> {
        let window = std::mem::replace(&mut self.this_epoch, Window::new(Meters::default()));
        self.publish(&self.training_record(&window, status, Stage::Summary("train".to_owned())))
    }

    /// `goal` is the update at which the progress bar is full.
    pub(crate) fn show_progress(&mut self, status: Status, goal: u64) {
        if self.is_main_rank {
            self.observer.progress(&Progress {
                epoch: status.epoch,
                updates: status.updates,
                goal,
                loss: self.this_epoch.meters.mean("loss"),
                tokens_per_second: self.this_epoch.tokens_per_second(),
            });
        }
    }

    fn training_record(&self, window: &Window, status: Status, stage: Stage) -> Record {
        let mut values = window.report(self.task, true);
        values.push(("num_updates".to_owned(), status.updates as f64));
        values.push(("lr".to_owned(), status.learning_rate));
        values.push(window.meters.entry("gnorm", 3));
        if self.options.optimizer.clip_norm > 0.0 {
            values.push(window.meters.entry("clip", 1));
        }
        values.extend(status.loss_scale.map(|scale| entry("loss_scale", scale, 4)));
        values.push(entry("train_wall", window.busy_seconds, 0));
        values.push(entry("wall", self.seconds(), 0));
        Record { epoch: Some(status.epoch), stage, values, confusion: None }
    }
}

/// A mistyped name in `measure` or `report` would log 0 for ever.
fn warn_of_unmeasured(task: &dyn Task, totals: &Totals) {
    let mut meters = Meters::default();
    task.measure(totals, &mut meters);
    let reported = task.report(&meters);
    meters.absent = f64::NAN;
    for ((key, value), (_, probed)) in reported.into_iter().zip(task.report(&meters)) {
        if probed.is_nan() && !value.is_nan() {
            log::warn!("the task reports {key}, but its `measure` has not added it to the meters");
        }
    }
}
