//! What a run leaves for its watchers: the log and its chart in the save folder, and TensorBoard's
//! events. Once the run has begun, a failure to write them is only a warning.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ferroseq_data::{AtomicFile, EventFile, InputError, create_folder};
use ferroseq_model::Settings;

use super::chart::Chart;
use crate::{CheckpointOptions, Record, Result, Stage, TrainOptions};

const REDRAW_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) fn log_path(options: &CheckpointOptions) -> PathBuf {
    options.save_dir.join(format!("log{}.jsonl", options.checkpoint_suffix))
}

#[derive(Default)]
pub(crate) struct MetricsLog {
    log: Option<LogFile>,
    /// TensorBoard's folder, and a file in it for each stage.
    events_folder: Option<PathBuf>,
    event_files: HashMap<String, EventFile>,
    has_warned: bool,
}

struct LogFile {
    file: File,
    path: PathBuf,
    chart: Chart,
    chart_path: PathBuf,
    last_drawn: Option<Instant>,
    is_chart_stale: bool,
}

impl LogFile {
    fn open(options: &TrainOptions, settings: &Settings) -> ferroseq_data::Result<Self> {
        let folder = &options.checkpoints.save_dir;
        let suffix = &options.checkpoints.checkpoint_suffix;
        let path = log_path(&options.checkpoints);
        let file = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .map_err(|cause| InputError::io("write", &path, &cause))?;
        let earlier = if path.is_file() { fs::read(&path).unwrap_or_default() } else { Vec::new() };
        let mut chart = Chart::new(&options.validation.best.best_checkpoint_metric);
        for line in String::from_utf8_lossy(&earlier).lines() {
            chart.add(line);
        }
        let mut log = Self {
            file,
            path,
            chart,
            chart_path: folder.join(format!("curves{suffix}.svg")),
            last_drawn: None,
            is_chart_stale: false,
        };
        // A run that was killed may have left half a line.
        let gap = if earlier.last().is_some_and(|&last| last != b'\n') { "\n" } else { "" };
        log.append(&format!("{gap}{}", serde_json::json!({"settings": settings})))?;
        Ok(log)
    }

    fn append(&mut self, line: &str) -> ferroseq_data::Result<()> {
        self.file
            .write_all(format!("{line}\n").as_bytes())
            .map_err(|cause| InputError::io("write", &self.path, &cause))
    }

    fn add(&mut self, record: &Record) -> ferroseq_data::Result<()> {
        let line = record.to_json();
        self.chart.add(&line);
        self.is_chart_stale = true;
        self.append(&line)?;
        if self.last_drawn.is_none_or(|drawn| drawn.elapsed() > REDRAW_INTERVAL) {
            self.draw()
        } else {
            Ok(())
        }
    }

    fn draw(&mut self) -> ferroseq_data::Result<()> {
        self.last_drawn = Some(Instant::now());
        self.is_chart_stale = false;
        AtomicFile::save(&self.chart_path, self.chart.to_svg().as_bytes())
    }
}

impl Drop for LogFile {
    fn drop(&mut self) {
        if self.is_chart_stale
            && let Err(error) = self.draw()
        {
            log::warn!("{error}");
        }
    }
}

impl MetricsLog {
    pub(crate) fn open(options: &TrainOptions, settings: &Settings) -> Result<Self> {
        let events =
            options.tensorboard_logdir.as_ref().filter(|folder| !folder.as_os_str().is_empty());
        events.map(|folder| create_folder(folder)).transpose()?;
        let log =
            (!options.checkpoints.no_save).then(|| LogFile::open(options, settings)).transpose()?;
        Ok(Self {
            log,
            events_folder: events.cloned(),
            event_files: HashMap::new(),
            has_warned: false,
        })
    }

    pub(crate) fn add(&mut self, record: &Record) {
        let logged = self.log.as_mut().map_or(Ok(()), |log| log.add(record));
        if let Err(error) = logged.and(self.add_event(record))
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!("{error}; training goes on");
        }
    }

    /// The folders and the tags are fairseq's.
    fn add_event(&mut self, record: &Record) -> ferroseq_data::Result<()> {
        let Some(folder) = &self.events_folder else { return Ok(()) };
        let stage = if let Stage::Summary(name) = &record.stage { name } else { "train_inner" };
        let file = match self.event_files.entry(stage.to_owned()) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => place.insert(EventFile::create(&folder.join(stage))?),
        };
        let values = record.values.iter().filter(|(key, _)| key != "num_updates");
        file.add(
            record.get("num_updates").unwrap_or(0.0) as u64,
            values.map(|(key, value)| (&**key, *value)),
        )
    }
}
