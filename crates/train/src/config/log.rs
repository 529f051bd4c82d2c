//! The flags of how records are printed.

use std::path::PathBuf;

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
