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
