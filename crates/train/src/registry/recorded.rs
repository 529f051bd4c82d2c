//! A task whose checkpoints also say what the registry made it from.

use ferroseq_data::{Batches, Confusion, Draws};
use ferroseq_model::{Description, Layout, Settings};

use crate::tasks::{Drawn, Visiting};
use crate::{Job, Meters, Outcome, Prepared, Result, Size, SplitPlan, Task, Totals};

pub(crate) struct Recorded {
    pub(crate) task: Box<dyn Task>,
    pub(crate) record: Settings,
}

#[deny(clippy::missing_trait_methods, reason = "a method that is not forwarded would be lost")]
impl Task for Recorded {
    fn description(&self) -> Description {
        let mut description = self.task.description();
        description.settings.extend(self.record.clone());
        description
    }

    fn layout(&self) -> &Layout {
        self.task.layout()
    }

    fn load(&mut self, plan: &SplitPlan<'_>) -> Result<Batches> {
        self.task.load(plan)
    }

    fn batches_of_epoch(&self, plan: &SplitPlan<'_>, epoch: u32) -> Result<Option<Batches>> {
        self.task.batches_of_epoch(plan, epoch)
    }

    fn run(&self, job: &Job<'_>) -> Result<Outcome> {
        self.task.run(job)
    }

    fn size(&self, split: &str, example: u32) -> Size {
        self.task.size(split, example)
    }

    fn can_join_batches(&self) -> bool {
        self.task.can_join_batches()
    }

    fn prepare(&self, job: &Job<'_>) -> Result<Option<Prepared>> {
        self.task.prepare(job)
    }

    fn draw(
        &self,
        visiting: Visiting<'_>,
        examples: &[u32],
        generator: &mut Draws,
    ) -> Option<Drawn> {
        self.task.draw(visiting, examples, generator)
    }

    fn read_ahead(&self, visiting: Visiting<'_>, examples: &mut dyn Iterator<Item = u32>) {
        self.task.read_ahead(visiting, examples);
    }

    fn accumulator_size(&self) -> usize {
        self.task.accumulator_size()
    }

    fn tally_size(&self) -> usize {
        self.task.accumulator_size()
    }

    fn measure(&self, totals: &Totals, meters: &mut Meters) {
        self.task.measure(totals, meters);
    }

    fn report(&self, meters: &Meters) -> Vec<(String, f64)> {
        self.task.report(meters)
    }

    fn confusion(&self, meters: &Meters) -> Option<Confusion> {
        self.task.confusion(meters)
    }
}
