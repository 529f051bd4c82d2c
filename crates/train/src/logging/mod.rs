//! What a run tells the outside: meters, records, the metrics log and its chart.

mod chart;
mod meters;
mod metrics_log;
mod record;
mod reporter;
mod window;

pub use meters::Meters;
pub(crate) use meters::entry;
pub(crate) use metrics_log::log_path;
pub use record::{Observer, Progress, Record, Stage};
pub(crate) use reporter::{Reporter, Status};
pub(crate) use window::Window;
