//! How many threads compute.

use ferroseq_model::{Error, ErrorKind};

/// The number that the environment asks for, if it does. fairseq's users limit threads with
/// `OMP_NUM_THREADS`, so that works too. But torchrun sets it to 1 unasked when it starts several
/// ranks, and those share the machine's cores instead, with at least two threads each.
pub fn threads_asked_for() -> Option<usize> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<usize>().ok();
    let is_torchrun = std::env::var_os("TORCHELASTIC_RUN_ID").is_some();
    number("RAYON_NUM_THREADS").or(match (number("OMP_NUM_THREADS"), number("LOCAL_WORLD_SIZE")) {
        (Some(1), Some(ranks @ 2..)) if is_torchrun => {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            Some((cores / ranks).max(2))
        }
        (asked, _) => asked,
    })
}

/// Makes a pool's failure to start into an error for users.
pub fn cannot_start_threads(cause: &rayon::ThreadPoolBuildError) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format!("cannot start the threads, for lack of memory or of processes: {cause}"),
        "raise `ulimit -v` or `ulimit -u`, or ask for fewer with OMP_NUM_THREADS",
    )
}
