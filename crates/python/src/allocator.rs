//! The module's memory.
//!
//! Rust aborts the process when an allocation fails, and a notebook would lose all that it holds.
//! Here the worker's thread stops for good instead, and the call raises `MemoryError`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// The size of an allocation that has failed on one of a worker's threads, or 0.
pub(crate) type Refused = &'static AtomicUsize;

// It has no destructor, so using it allocates nothing.
thread_local!(static REFUSED: Cell<Option<Refused>> = const { Cell::new(None) });

/// Makes this thread note a failure in `refused`.
pub(crate) fn report_to(refused: Refused) {
    REFUSED.set(Some(refused));
}

/// glibc gives freed memory back to the system, and each step would fault it in again. The command
/// forbids that for its whole process, which is not ours to do here. But glibc also raises its
/// thresholds by itself, up to 32 MiB, to the size of any larger block that is freed.
pub(crate) fn raise_thresholds() {
    let mut block = Vec::<u8>::new();
    let _ = std::hint::black_box(&mut block).try_reserve_exact(31 << 20);
}

fn checked(memory: *mut u8, size: usize) -> *mut u8 {
    if memory.is_null()
        && let Some(refused) = REFUSED.get()
    {
        refused.store(size, Ordering::Relaxed);
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
    memory
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each method passes its arguments to the system's allocator, and either returns its result or
// never returns. None unwinds or allocates.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and the memory is the system's.
        checked(unsafe { System.realloc(memory, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and the memory is the system's.
        unsafe { System.dealloc(memory, layout) }
    }
}
