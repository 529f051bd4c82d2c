//! How much memory the host has left for this process.

use std::path::Path;

/// A number of bytes, for a message.
pub fn format_bytes(bytes: usize) -> String {
    let (unit, size) = [("GB", 1e9), ("MB", 1e6)]
        .into_iter()
        .find(|unit| bytes as f64 >= unit.1)
        .unwrap_or(("kB", 1e3));
    format!("{:.1} {unit}", bytes as f64 / size)
}

/// The first number after `key` in a file of Linux's.
fn number_in(file: impl AsRef<Path>, key: &str) -> Option<usize> {
    std::fs::read_to_string(file).ok()?.split_once(key)?.1.split_whitespace().next()?.parse().ok()
}

/// The tightest limit on this process's control group or on one above it.
fn group_limit() -> Option<usize> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let files =
        groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => Some(("/sys/fs/cgroup", path, "memory.max")),
            [_, "memory", path] => Some(("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes")),
            _ => None,
        });
    files
        .flat_map(|(root, path, name)| {
            Path::new(path)
                .ancestors()
                .filter_map(move |group| number_in(format!("{root}{}/{name}", group.display()), ""))
        })
        .min()
}

/// The bytes that this process can still take, where the system tells.
pub(crate) fn free_host_memory() -> Option<(usize, &'static str)> {
    let [used, machine] = ["/proc/self/status", "/proc/meminfo"]
        .map(|file| move |key| number_in(file, key).unwrap_or(0) * 1024);
    let limits = [
        (
            Some(machine("MemAvailable:") + machine("SwapFree:")).filter(|&free| free > 0),
            0,
            "the machine has free",
        ),
        (group_limit(), used("RssAnon:"), "the container or the job has left"),
        (
            number_in("/proc/self/limits", "Max address space"),
            used("VmSize:"),
            "`ulimit -v` leaves",
        ),
        (number_in("/proc/self/limits", "Max data size"), used("VmData:"), "`ulimit -d` leaves"),
    ];
    limits
        .into_iter()
        .filter_map(|(limit, used, name)| Some((limit?.saturating_sub(used), name)))
        .min()
}
