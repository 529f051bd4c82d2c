//! Giving a cause to the faults with which the system would end the process.

/// Sets the handlers. If one cannot be set, its fault ends the process as it would have.
#[cfg(unix)]
pub(crate) fn explain() {
    use signal_hook::low_level::register;

    // A write beyond `ulimit -f` then fails as on a full disk.
    let _ = signal_hook::flag::register(libc::SIGXFSZ, std::sync::Arc::default());
    let cut_short = || {
        fail(
            "error: a dataset, a model or a library was cut short while it was being read, or its disk has gone\n\
             help: let the program that writes it finish, and run the command again; files written earlier are whole\n",
        )
    };
    // Rust aborts when an allocation fails, and the allocator has then just set errno.
    let aborted = || {
        if std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) {
            fail(OUT_OF_MEMORY);
        }
    };
    // SAFETY: both handlers only read errno and call `write` and `_exit`, which a handler may.
    unsafe {
        let _ = register(libc::SIGBUS, cut_short);
        let _ = register(libc::SIGABRT, aborted);
    }
}

#[cfg(not(unix))]
pub(crate) fn explain() {}

#[cfg(unix)]
const OUT_OF_MEMORY: &str = "error: out of memory: the system gives this process no more\n\
    help: raise its limit (`ulimit -v`, or the job's), or give it less at a time, as with --max-tokens or --buffer-size; files written earlier are whole\n";

#[cfg(unix)]
fn fail(message: &str) {
    // SAFETY: the pointer and the length are those of `message`.
    unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
    signal_hook::low_level::exit(1)
}
