//! The signals that during training ask the run to save and stop.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::low_level::signal_name;

struct Flags {
    /// The signal's number, or 0.
    received: Arc<AtomicUsize>,
    /// Whether SIGINT ends the process at once.
    is_interrupt_fatal: Arc<AtomicBool>,
    /// Whether the others do.
    are_others_fatal: Arc<AtomicBool>,
}

/// If a handler cannot be set, its signal ends the process, and the last checkpoint still stands.
static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let flags = Flags {
        received: Arc::default(),
        is_interrupt_fatal: Arc::new(AtomicBool::new(true)),
        are_others_fatal: Arc::new(AtomicBool::new(true)),
    };
    for signal in [SIGINT, SIGTERM].into_iter().chain(further_signals()) {
        let is_fatal =
            if signal == SIGINT { &flags.is_interrupt_fatal } else { &flags.are_others_fatal };
        let _ = flag::register_conditional_default(signal, is_fatal.clone());
        let _ = flag::register_usize(signal, flags.received.clone(), signal as usize);
    }
    // A second Ctrl-C does not wait. A second SIGTERM does, since launchers pass theirs on.
    let _ = flag::register(SIGINT, flags.is_interrupt_fatal.clone());
    flags
});

/// A closed terminal sends SIGHUP, and Slurm's `--signal` usually SIGUSR1. One that is ignored, as
/// under `nohup`, stays so.
#[cfg(unix)]
fn further_signals() -> Vec<c_int> {
    let is_ignored = |signal| {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        }
    };
    [libc::SIGHUP, libc::SIGUSR1].into_iter().filter(|&signal| !is_ignored(signal)).collect()
}

#[cfg(not(unix))]
fn further_signals() -> Vec<c_int> {
    Vec::new()
}

/// Whether the signals are noted, or end the process.
pub(crate) fn catch(is_on: bool) {
    FLAGS.is_interrupt_fatal.store(!is_on, Ordering::SeqCst);
    FLAGS.are_others_fatal.store(!is_on, Ordering::SeqCst);
}

/// The number and the name of the signal that was noted.
pub(crate) fn received() -> Option<(u8, &'static str)> {
    let number = FLAGS.received.load(Ordering::SeqCst);
    (number > 0).then(|| (number as u8, signal_name(number as c_int).unwrap_or("a signal")))
}
