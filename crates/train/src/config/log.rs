//! The flags of how records are printed.

use std::fs::File;
use std::path::{Path, PathBuf};

use ferroseq_data::{InputError, create_folder};
use ferroseq_model::Writes;

use crate::{Record, Result, Stage};

/// How records are printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum LogFormat {
    /// A JSON object on each line, with fairseq's keys
    Json,
    /// A line of text for each record
    Simple,
    /// A progress bar, and a line for each epoch and validation
    Tqdm,
    /// No records
    None,
}

impl LogFormat {
    /// A record as it is printed, and copied to the log file.
    #[doc(hidden)]
    pub fn line_of(self, record: &Record) -> String {
        if self == Self::Json { record.to_json() } else { record.to_text() }
    }

    /// Whether it is printed. Output that no one `is_watching` is a log, and should be whole even
    /// while there is a bar.
    #[doc(hidden)]
    pub fn prints(self, record: &Record, is_watching: bool) -> bool {
        match self {
            Self::None => false,
            Self::Tqdm => !(is_watching && matches!(record.stage, Stage::Updates { .. })),
            Self::Json | Self::Simple => true,
        }
    }
}

/// How the command line prints a run. The library prints nothing, and leaves these to its [`Observer`](crate::Observer).
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Log")]
#[non_exhaustive]
pub struct LogOptions {
    /// How records are printed [default: tqdm on a terminal, else simple]
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// Print lines even on a terminal
    #[arg(long)]
    pub no_progress_bar: bool,
    /// Also append the records and the messages to this file
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
}

impl LogOptions {
    /// The format in force, where a bar `can_show` or not.
    #[doc(hidden)]
    pub fn format(&self, can_show: bool) -> LogFormat {
        match self.log_format.unwrap_or(LogFormat::Tqdm) {
            LogFormat::Tqdm if !can_show || self.no_progress_bar => LogFormat::Simple,
            format => format,
        }
    }

    /// Opens the log file for appending, if one is named. It must be none of the command's `inputs`.
    #[doc(hidden)]
    pub fn open_file<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Option<File>> {
        let Some(path) = &self.log_file else { return Ok(None) };
        Writes::Log.check(path, inputs)?;
        path.parent().map(create_folder).transpose()?;
        let file = File::options().append(true).create(true).open(path);
        Ok(Some(file.map_err(|cause| InputError::io("write", path, &cause))?))
    }
}
