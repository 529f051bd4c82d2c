//! Files of any subject: mapping and writing them, checksums, tables and TensorBoard's events.

mod atomic_file;
mod checksum;
mod event_file;
mod files;
pub(crate) mod table;
mod watched_map;

pub use atomic_file::AtomicFile;
pub use checksum::checksum;
pub use event_file::EventFile;
pub use files::rejoin_paths;
pub(crate) use files::with_suffix;
pub use files::{create_folder, map_file};
pub use table::table_cell;
pub(crate) use watched_map::WatchedMap;
pub use watched_map::check_mapped_files;
