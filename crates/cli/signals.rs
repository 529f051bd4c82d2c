//! SIGINT and SIGTERM, which during training ask the run to save and stop.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

struct Flags {
    /// The signal's number, or 0.
    received: Arc<AtomicUsize>,
    /// Whether SIGINT and SIGTERM end the process at once.
    are_fatal: [Arc<AtomicBool>; 2],
}

/// If a handler cannot be set, its signal ends the process, and the last checkpoint still stands.
static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let flags = Flags {
        received: Arc::default(),
        are_fatal: [(); 2].map(|()| Arc::new(AtomicBool::new(true))),
    };
    for (signal, is_fatal) in [SIGINT, SIGTERM].into_iter().zip(&flags.are_fatal) {
        let _ = flag::register_conditional_default(signal, is_fatal.clone());
        let _ = flag::register_usize(signal, flags.received.clone(), signal as usize);
    }
    // A second Ctrl-C does not wait. A second SIGTERM does, since launchers pass theirs on.
    let _ = flag::register(SIGINT, flags.are_fatal[0].clone());
    flags
});

/// Whether the signals are noted, or end the process.
pub(crate) fn catch(is_on: bool) {
    for is_fatal in &FLAGS.are_fatal {
        is_fatal.store(!is_on, Ordering::SeqCst);
    }
}

/// The number and the name of the signal that was noted.
pub(crate) fn received() -> Option<(u8, &'static str)> {
    let number = FLAGS.received.load(Ordering::SeqCst);
    (number > 0)
        .then_some((number as u8, if number == SIGINT as usize { "SIGINT" } else { "SIGTERM" }))
}

/// Makes a write beyond `ulimit -f` fail as on a full disk, instead of ending the process.
pub(crate) fn survive_the_limit_on_files() {
    #[cfg(unix)]
    let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}
