//! Dropping training pairs that would do harm. Nothing is dropped unless a flag asks.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use foldhash::HashSet;

use super::split_files::SplitFiles;
use super::workspace::Workspace;
use crate::{AtomicFile, InputError, Lines, Result, Sides, table_cell, words};

const USUAL_RATIO: f64 = 3.0;
const HEADER: &str = "reason\tcorpus\tpair\tsource\ttarget\n";

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Cleaning the training pairs")]
pub(super) struct CleaningOptions {
    /// All five below, with a ratio of 3
    #[arg(long)]
    clean: bool,
    /// Drop a pair that has an empty side
    #[arg(long)]
    drop_empty: bool,
    /// Drop a pair whose sides are the same, whatever their case
    #[arg(long)]
    drop_copies: bool,
    /// Drop a pair if one side has over X times the other's characters; a Chinese, Japanese or Korean one counts as three
    #[arg(long, value_name = "X")]
    max_length_ratio: Option<f64>,
    /// Drop a pair that is also in valid or test
    #[arg(long)]
    drop_held_out: bool,
    /// Drop a pair that has come before
    #[arg(long)]
    drop_duplicates: bool,
    /// Write the dropped pairs, each with its reason, to this TSV file
    #[arg(long, value_name = "FILE")]
    dropped: Option<PathBuf>,
}

/// In the order in which they are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Empty,
    Copy,
    LengthRatio,
    HeldOut,
    Duplicate,
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Copy => "copy",
            Self::LengthRatio => "length_ratio",
            Self::HeldOut => "held_out",
            Self::Duplicate => "duplicate",
        }
    }
}

/// Equal for pairs that differ only in white space. With 128 bits, no others are.
fn fingerprint(pair: Sides<&str>) -> [u64; 2] {
    [0u8, 1].map(|salt| {
        let mut hasher = DefaultHasher::new();
        salt.hash(&mut hasher);
        for side in pair {
            words(side).for_each(|word| word.hash(&mut hasher));
            "".hash(&mut hasher);
        }
        hasher.finish()
    })
}

/// About the letters that `line` would take in an alphabet.
fn length(line: &str) -> f64 {
    let worth = |character: char| match u32::from(character) {
        0x3040..=0x30FF | 0x3400..=0x9FFF | 0xAC00..=0xD7A3 => 3.0,
        _ => 1.0,
    };
    words(line).flat_map(str::chars).map(worth).sum()
}

/// Calls `visit` with each pair of a `split` whose sides have been found to match.
fn for_each_pair(
    split: &SplitFiles,
    mut visit: impl FnMut(Sides<&str>) -> Result<()>,
) -> Result<()> {
    let count = split.count_lines()?;
    for (source, target) in
        Lines::open(&split.paths[0])?.zip(Lines::open(&split.paths[1])?).take(count)
    {
        visit(Sides { source: &source?, target: &target? })?;
    }
    Ok(())
}

pub(super) struct Cleaner {
    /// The pairs dropped so far, for each reason that is asked for.
    counts: BTreeMap<Reason, usize>,
    ratio: f64,
    held_out: HashSet<[u64; 2]>,
    seen: HashSet<[u64; 2]>,
    /// `--dropped`.
    pub(super) report: Option<AtomicFile>,
}

impl Cleaner {
    pub(super) fn new(options: &CleaningOptions) -> Result<Self> {
        let asked = [
            (Reason::Empty, options.drop_empty),
            (Reason::Copy, options.drop_copies),
            (Reason::LengthRatio, options.max_length_ratio.is_some()),
            (Reason::HeldOut, options.drop_held_out),
            (Reason::Duplicate, options.drop_duplicates),
        ];
        let asked = asked.into_iter().filter(|&(_, is_asked)| is_asked || options.clean);
        let counts: BTreeMap<_, _> = asked.map(|(reason, _)| (reason, 0)).collect();
        let ratio = options.max_length_ratio.unwrap_or(USUAL_RATIO);
        if !(1.0..f64::INFINITY).contains(&ratio) {
            return Err(InputError::settings(
                format!("--max-length-ratio cannot be {ratio}"),
                "give a number of at least 1; 3 is usual",
            ));
        }
        let mut report = None;
        if let Some(path) = &options.dropped {
            if counts.is_empty() {
                return Err(InputError::settings(
                    "--dropped is given, but nothing is to be dropped",
                    "add --clean",
                ));
            }
            let first_line = Lines::open(path).ok().and_then(|mut lines| lines.next());
            if path.is_file()
                && first_line.is_some_and(|line| !line.is_ok_and(|line| line == HEADER.trim_end()))
            {
                return Err(InputError::settings(
                    format!("{} is a file of another kind, and would be lost", path.display()),
                    "choose another name for --dropped",
                ));
            }
            report = Some(AtomicFile::with_contents(path, HEADER.as_bytes())?);
        }
        Ok(Self { counts, ratio, held_out: HashSet::default(), seen: HashSet::default(), report })
    }

    fn asks(&self, reason: Reason) -> bool {
        self.counts.contains_key(&reason)
    }

    fn judge(&mut self, pair: Sides<&str>) -> Option<Reason> {
        let lengths = pair.map(length);
        let shorter = lengths.source.min(lengths.target);
        let longer = lengths.source.max(lengths.target);
        let folded = |line| words(line).flat_map(str::chars).flat_map(char::to_lowercase);
        let key = fingerprint(pair);
        let applies = |reason: &Reason| match reason {
            Reason::Empty => shorter == 0.0,
            Reason::Copy => folded(pair.source).eq(folded(pair.target)),
            Reason::LengthRatio => longer > self.ratio * shorter,
            Reason::HeldOut => self.held_out.contains(&key),
            Reason::Duplicate => self.seen.contains(&key),
        };
        let reason = self.counts.keys().copied().find(applies);
        if reason.is_none() && self.asks(Reason::Duplicate) {
            self.seen.insert(key);
        }
        reason
    }

    /// Replaces the files of each training split of one direction with what is left of them.
    pub(super) fn clean(
        &mut self,
        splits: &mut [SplitFiles],
        workspace: &mut Workspace,
    ) -> Result<()> {
        if self.counts.is_empty() {
            return Ok(());
        }
        if splits.iter().any(|split| split.paths.len() != 2)
            || !splits.iter().any(SplitFiles::is_training)
        {
            return Err(InputError::settings(
                "cleaning needs both sides of the training text",
                "give --trainpref, and leave out --only-source",
            ));
        }
        self.seen.clear();
        self.held_out.clear();
        if self.asks(Reason::HeldOut) {
            for split in splits.iter().filter(|split| !split.is_training()) {
                for_each_pair(split, |pair| {
                    self.held_out.insert(fingerprint(pair));
                    Ok(())
                })?;
            }
        }
        for split in splits.iter_mut().filter(|split| split.is_training()) {
            self.clean_split(split, workspace)?;
        }
        Ok(())
    }

    fn clean_split(&mut self, split: &mut SplitFiles, workspace: &mut Workspace) -> Result<()> {
        let paths = vec![workspace.path("clean.source")?, workspace.path("clean.target")?];
        let mut files = vec![AtomicFile::create(&paths[0])?, AtomicFile::create(&paths[1])?];
        self.counts.values_mut().for_each(|count| *count = 0);
        let mut number = 0;
        for_each_pair(split, |pair| {
            number += 1;
            let Some(reason) = self.judge(pair) else {
                let mut sides = files.iter_mut().zip(pair);
                return sides
                    .try_for_each(|(file, line)| file.write(format!("{line}\n").as_bytes()));
            };
            *self.counts.entry(reason).or_default() += 1;
            let Some(report) = &mut self.report else { return Ok(()) };
            let [corpus, source, target] =
                [&*split.origin, pair.source, pair.target].map(table_cell);
            report.write(
                format!("{}\t{corpus}\t{number}\t{source}\t{target}\n", reason.name()).as_bytes(),
            )
        })?;
        let dropped: usize = self.counts.values().sum();
        let each: Vec<_> = self
            .counts
            .iter()
            .map(|(reason, count)| format!("{count} {}", reason.name()))
            .collect();
        let account =
            format!("{}: dropped {dropped} of {number} pairs ({})", split.origin, each.join(", "));
        if dropped == number {
            return Err(InputError::new(
                account,
                "check that the two sides translate each other, and the flags",
            ));
        }
        log::info!("{account}");
        AtomicFile::commit_all(files)?;
        split.paths = paths;
        Ok(())
    }
}
