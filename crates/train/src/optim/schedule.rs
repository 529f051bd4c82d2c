//! The learning rate, as a function of the updates done and the epoch.

use crate::config::{PerEpoch, ScheduleOptions, Scheduler};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) options: ScheduleOptions,
    scheduler: Scheduler,
    rates: PerEpoch<f64>,
    warmup: f64,
    /// The update at which polynomial decay ends, or the length of the cosine's first period.
    span: f64,
    has_end: bool,
}

impl Schedule {
    pub(crate) fn new(options: ScheduleOptions, max_update: u64, max_epoch: u32) -> Result<Self> {
        use Scheduler::*;
        let scheduler = options.scheduler();
        let rates = options.rates();
        let warmup =
            options.warmup_updates.unwrap_or(if scheduler == InverseSqrt { 4000 } else { 0 })
                as f64;
        let span = match scheduler {
            PolynomialDecay => options.total_num_update.unwrap_or(max_update as f64),
            Cosine => options
                .lr_period_updates
                .filter(|&period| period > 0.0)
                .unwrap_or(max_update as f64 - warmup),
            Fixed | InverseSqrt | Wsd => 0.0,
        };
        let has_end = options.total_num_update.is_some() || max_update > 0 || max_epoch > 0;
        if scheduler == Wsd && !has_end {
            log::warn!(
                "the run has no end, so wsd holds its rate; it falls once the run is given --max-epoch or --max-update"
            );
        }
        let (message, help) = match scheduler {
            InverseSqrt | Cosine | Wsd if rates.values().len() > 1 => (
                "--lr lists several rates, but this schedule takes one",
                "give one rate, or use --lr-scheduler fixed",
            ),
            InverseSqrt if warmup == 0.0 => (
                "inverse_sqrt with --warmup-updates 0 would always give a rate of 0",
                "give at least 1",
            ),
            PolynomialDecay if span <= 0.0 => (
                "polynomial_decay does not know when to end",
                "give --total-num-update or --max-update",
            ),
            Cosine if span <= 0.0 => (
                "cosine does not know how long its period is",
                "give --lr-period-updates, or a --max-update beyond the warm-up",
            ),
            Cosine if rates.for_epoch(1) <= options.min_lr.unwrap_or(0.0) => {
                ("cosine needs an --lr above --min-lr", "--lr is the peak, and --min-lr the floor")
            }
            Cosine if options.t_mult < 1.0 => {
                ("with --t-mult below 1, the cosine's periods would run out", "give 1 or more")
            }
            InverseSqrt | PolynomialDecay | Cosine | Wsd if options.force_anneal.is_some() => {
                ("--force-anneal is only supported by --lr-scheduler fixed", "leave it out")
            }
            _ => return Ok(Self { options, scheduler, rates, warmup, span, has_end }),
        };
        Err(Error::settings(message, help))
    }

    /// The rate of the update that follows `updates`, in a run that will stop after `goal`.
    pub(crate) fn rate(&self, updates: u64, epoch: u32, goal: u64) -> f64 {
        let options = &self.options;
        let warmup = self.warmup;
        let done = updates as f64;
        let peak = self.rates.for_epoch(epoch);
        let warming = |default: f64| {
            let start = options.warmup_init_lr.filter(|&start| start >= 0.0).unwrap_or(default);
            start + done * ((peak - start) / warmup)
        };
        match self.scheduler {
            Scheduler::Fixed => {
                let annealed = options.force_anneal.and_then(|first| epoch.checked_sub(first));
                let rate = annealed.map_or(peak, |since| {
                    self.rates.for_epoch(u32::MAX) * options.lr_shrink.powf(f64::from(since) + 1.0)
                });
                if done < warmup { rate * (done + 1.0) / warmup } else { rate }
            }
            Scheduler::InverseSqrt if done < warmup => warming(0.0),
            Scheduler::InverseSqrt => peak * (warmup / done).sqrt(),
            Scheduler::PolynomialDecay => {
                // fairseq is one epoch ahead in a list of rates here.
                let peak = self.rates.for_epoch(epoch.saturating_add(1));
                let end = options.end_learning_rate;
                if warmup > 0.0 && done <= warmup {
                    peak * done / warmup
                } else if done >= self.span {
                    end
                } else {
                    end + (peak - end)
                        * (1.0 - (done - warmup) / (self.span - warmup)).powf(options.power)
                }
            }
            Scheduler::Wsd => {
                let rising = ((done + 1.0) / warmup).min(1.0);
                if !self.has_end {
                    return peak * rising;
                }
                let length = options.total_num_update.unwrap_or(goal as f64);
                let left = length - done;
                if left <= 0.0 {
                    return options.end_learning_rate;
                }
                let falling = (left / (length * options.decay_ratio())).min(1.0);
                let end = options.end_learning_rate;
                (peak * rising).min(end + (peak - end) * falling.powf(options.power))
            }
            Scheduler::Cosine if done < warmup => warming(options.min_lr.unwrap_or(0.0)),
            Scheduler::Cosine => self.cosine(done - warmup, peak),
        }
    }

    fn cosine(&self, since_warmup: f64, peak: f64) -> f64 {
        let growth = self.options.t_mult;
        let periods = since_warmup / self.span;
        let (restarts, progress) = if growth == 1.0 {
            (periods.floor(), periods.fract())
        } else {
            let restarts = (1.0 - periods * (1.0 - growth)).log(growth).floor();
            let length = growth.powf(restarts);
            (restarts, (periods - (1.0 - length) / (1.0 - growth)) / length)
        };
        let floor = self.options.min_lr.unwrap_or(0.0);
        let wave = 0.5 * (1.0 + (std::f64::consts::PI * progress).cos());
        (floor + (peak - floor) * wave) * self.options.lr_shrink.powf(restarts)
    }

    /// Whether the rate has fallen to where training stops. A warm-up is not a fall.
    pub(crate) fn is_spent(&self, updates: u64, epoch: u32, goal: u64) -> bool {
        let old_name = if self.scheduler == Scheduler::Cosine { None } else { self.options.min_lr };
        let lowest = self.options.stop_min_lr.or(old_name);
        updates as f64 >= self.warmup
            && lowest.is_some_and(|lowest| self.rate(updates, epoch, goal) <= lowest)
    }
}
