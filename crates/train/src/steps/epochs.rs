//! The training batches: their order in each epoch, and how they group into updates.

use ferroseq_data::{Batches, Overlong};
use ferroseq_model::TrainingState;

use crate::config::USUAL_EPOCHS;
use crate::{Error, Result, SplitPlan, Stage, Task, TrainOptions};

pub(crate) struct Epochs<'a> {
    options: &'a TrainOptions,
    ranks: usize,
    /// Those of the epoch last entered.
    pub(crate) batches: Batches,
    epoch: u32,
    /// Whether the task has made new ones for any epoch.
    pub(crate) are_redrawn: bool,
}

impl<'a> Epochs<'a> {
    pub(crate) fn load(
        task: &mut dyn Task,
        options: &'a TrainOptions,
        ranks: usize,
    ) -> Result<Self> {
        if !options.batching.is_sized() {
            return Err(Error::settings(
                "the size of a batch is not given",
                "add --max-tokens (4096 is usual) or --batch-size",
            ));
        }
        let name = &*options.train_subset;
        let batches = task.load(&Self::plan(options))?;
        let needed = if options.skip_remainder_batch {
            ranks * options.update_freq.values().max().unwrap_or(1) + 1
        } else {
            1
        };
        if batches.count() < needed {
            return Err(Error::input(
                format!(
                    "the split {name} makes {} batches, too few for one update",
                    batches.count()
                ),
                "check the data, or leave out --skip-remainder-batch",
            ));
        }
        Ok(Self { options, ranks, batches, epoch: 1, are_redrawn: false })
    }

    fn plan(options: &TrainOptions) -> SplitPlan<'_> {
        SplitPlan {
            name: &options.train_subset,
            is_training: true,
            combine: true,
            limits: options.batching.limits(),
            overlong: Overlong::Skip,
            seed: options.seed,
        }
    }

    /// Takes the batches of `epoch`, if the task makes new ones for each, and says whether it has.
    pub(crate) fn enter(&mut self, task: &dyn Task, epoch: u32) -> Result<bool> {
        if std::mem::replace(&mut self.epoch, epoch) == epoch {
            return Ok(false);
        }
        let Some(batches) = task.batches_of_epoch(&Self::plan(self.options), epoch)? else {
            return Ok(false);
        };
        self.batches = batches;
        self.are_redrawn = true;
        if self.batches.count() == 0 || self.batches_in(epoch) == 0 {
            return Err(Error::input(
                format!("epoch {epoch} has too few batches for one update"),
                "check the data, or leave out --skip-remainder-batch",
            ));
        }
        Ok(true)
    }

    /// The batches of one update, over all ranks.
    pub(crate) fn batches_per_update(&self, epoch: u32) -> usize {
        self.options.update_freq.for_epoch(epoch) * self.ranks
    }

    /// How many batches are trained on in `epoch`.
    fn batches_in(&self, epoch: u32) -> usize {
        let count = self.batches.count();
        let each = self.batches_per_update(epoch);
        // fairseq takes the last batch for a remainder too, whatever its size.
        if self.options.skip_remainder_batch { (count - 1) / each * each } else { count }
    }

    /// The indices of the batches of `epoch`, in the order in which they are trained on.
    pub(crate) fn order(&self, epoch: u32) -> Vec<usize> {
        let mut order = if epoch > self.options.curriculum {
            self.batches.order(self.options.seed, epoch)
        } else {
            (0..self.batches.count()).collect()
        };
        order.truncate(self.batches_in(epoch));
        order
    }

    /// Makes a restored position one within today's batches.
    pub(crate) fn find_position(&self, state: &mut TrainingState) {
        let count = self.batches.count();
        let done = state.batches_done;
        if let Some(then) = state.batches_in_epoch
            && then != count
            && then > 0
            && done > 0
        {
            state.batches_done = done.min(then).saturating_mul(count) / then;
            log::warn!(
                "an epoch had {then} batches and now has {count}, so this one goes on from batch {} instead of {done}",
                state.batches_done
            );
        }
        state.batches_in_epoch = Some(count);
        let end = self.batches_in(state.epoch);
        state.batches_done = state.batches_done.min(end);
        // An old .pt stands at its finished epoch's end.
        if state.batches_done == end && state.unfinished_validation.is_none() {
            state.epoch = state.epoch.saturating_add(1);
            state.batches_done = 0;
            state.epoch_meters.clear();
        }
    }

    /// How far into its epoch a run is, in updates.
    pub(crate) fn stage(&self, state: &TrainingState) -> Stage {
        let each = self.batches_per_update(state.epoch);
        Stage::Updates {
            done: state.batches_done.div_ceil(each),
            planned: self.batches_in(state.epoch).div_ceil(each),
        }
    }

    /// About how many updates the whole run has.
    pub(crate) fn expected_updates(&self) -> u64 {
        let TrainOptions { max_epoch, max_update, .. } = *self.options;
        let of_epochs = |count: u32| {
            u64::from(count)
                * self.batches_in(count).div_ceil(self.batches_per_update(count)) as u64
        };
        match (max_epoch, max_update) {
            (0, 0) => of_epochs(USUAL_EPOCHS),
            (0, updates) => updates,
            (epochs, 0) => of_epochs(epochs),
            (epochs, updates) => of_epochs(epochs).min(updates),
        }
    }

    /// The update at which the run will stop or, if it has no limit, at which this epoch ends.
    pub(crate) fn goal(&self, state: &TrainingState) -> u64 {
        let TrainOptions { max_epoch, max_update, .. } = *self.options;
        let updates_left = |epoch: u32, done: usize| {
            (self.batches_in(epoch) - done).div_ceil(self.batches_per_update(epoch)) as u64
        };
        let epoch_end = state.updates + updates_left(state.epoch, state.batches_done);
        if max_epoch > 0 && state.epoch > max_epoch {
            return state.updates;
        }
        // Later epochs are taken to have this one's batches. Those beyond the list of --update-freq are alike.
        let listed = max_epoch.min(self.options.update_freq.values().len() as u32).max(state.epoch);
        let later = (state.epoch..listed).map(|epoch| updates_left(epoch + 1, 0)).sum::<u64>()
            + u64::from(max_epoch.saturating_sub(listed)) * updates_left(max_epoch, 0);
        let limits =
            [(max_epoch > 0).then_some(epoch_end + later), (max_update > 0).then_some(max_update)];
        limits.into_iter().flatten().min().unwrap_or(epoch_end)
    }
}
