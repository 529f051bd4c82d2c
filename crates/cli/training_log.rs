//! The records and the progress bar of `train` and `validate`.

use std::io::{self, IsTerminal};

use ferroseq_model::Result;
use ferroseq_train::{LogFormat, LogOptions, Observer, Progress, Record};
use indicatif::{ProgressBar, ProgressStyle};

use crate::console::{bar, copy, copy_to, try_print};
use crate::signals;

/// Prints a run's records, and draws its progress.
pub(crate) struct Log {
    format: LogFormat,
    is_read: bool,
    was_terminal: bool,
}

impl Log {
    /// The log file must be none of the command's `inputs`.
    pub(crate) fn new<'a>(
        options: &LogOptions,
        inputs: impl IntoIterator<Item = &'a std::path::Path>,
    ) -> Result<Self> {
        if let Some(file) = options.open_file(inputs)? {
            copy_to(file);
        }
        let format = options.format(io::stderr().is_terminal());
        Ok(Self { format, is_read: true, was_terminal: io::stdout().is_terminal() })
    }
}

impl Observer for Log {
    fn record(&mut self, record: &Record) -> Result<()> {
        let line = self.format.line_of(record) + "\n";
        copy(&line);
        if self.format.prints(record, io::stdout().is_terminal()) {
            self.is_read = match try_print(&line) {
                // A terminal that has hung up refuses what is written to it, and the run has still to save.
                Err(_) if self.was_terminal => false,
                result => result?,
            };
        }
        Ok(())
    }

    fn interruption(&self) -> Option<String> {
        let closed = (!self.is_read).then(|| "standard output was closed".to_owned());
        signals::received()
            .map(|(_, name)| format!("{name} was received; the same command resumes the run"))
            .or(closed)
    }

    fn begin(&mut self) {
        signals::catch(true);
    }

    fn progress(&mut self, progress: &Progress) {
        if self.format != LogFormat::Tqdm {
            return;
        }
        let mut shown = bar();
        let bar = shown.get_or_insert_with(|| {
            let style =
                ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {msg}, {eta} left");
            let bar = ProgressBar::new(progress.goal).with_position(progress.updates);
            bar.reset_eta();
            bar.with_style(style.expect("the template is valid"))
        });
        bar.set_length(progress.goal);
        bar.set_prefix(format!("epoch {}", progress.epoch));
        bar.set_message(format!(
            "loss {:.3}, {:.0} tokens/s",
            progress.loss, progress.tokens_per_second
        ));
        bar.set_position(progress.updates);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        signals::catch(false);
        if let Some(bar) = bar().take() {
            bar.finish_and_clear();
        }
    }
}
