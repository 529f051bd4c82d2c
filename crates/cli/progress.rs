//! The progress of a command that does not train: a bar on a terminal, and elsewhere a line now and then.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferroseq_data::{Caller, set_caller};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::console::bar;

const BETWEEN_LINES: Duration = Duration::from_secs(30);

struct Terminal {
    last_line: Mutex<Instant>,
}

/// Shows how far `work` is, for as long as it lasts.
pub(crate) fn shown<T>(work: impl FnOnce() -> T) -> T {
    set_caller(Arc::new(Terminal { last_line: Mutex::new(Instant::now()) }));
    let result = work();
    replace_bar(None);
    result
}

fn replace_bar(new: Option<ProgressBar>) {
    if let Some(old) = std::mem::replace(&mut *bar(), new) {
        old.finish_and_clear();
    }
}

impl Caller for Terminal {
    fn is_cancelled(&self) -> bool {
        false
    }

    fn start_progress(&self, total: usize, unit: &'static str) {
        let style = ProgressStyle::with_template("{prefix} {pos}/{len} {wide_bar} {eta} left");
        let new = ProgressBar::new(total as u64).with_prefix(unit);
        replace_bar(Some(new.with_style(style.expect("the template is valid"))));
    }

    fn advance_progress(&self, count: usize) {
        let Some(bar) = bar().clone() else { return };
        bar.inc(count as u64);
        let mut last_line = self.last_line.lock().unwrap_or_else(PoisonError::into_inner);
        if last_line.elapsed() >= BETWEEN_LINES && !io::stderr().is_terminal() {
            *last_line = Instant::now();
            let total = bar.length().unwrap_or(0);
            log::info!(
                "{} {} of {total}, about {} left",
                bar.prefix(),
                bar.position(),
                HumanDuration(bar.eta())
            );
        }
    }
}
