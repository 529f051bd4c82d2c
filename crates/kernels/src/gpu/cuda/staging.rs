//! Uploads through pinned memory. One from pageable memory may wait for all the work before it.

use std::collections::VecDeque;
use std::sync::Arc;

use candle_core::Result;
use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::{CudaEvent, CudaStream, result};

/// With so many uploads under way, the next waits for the first.
const MOST_BUFFERS: usize = 8;
/// Pinning memory is slow, so a buffer is made large enough for most batches.
const SMALLEST_BUFFER: usize = 1 << 18;

struct Buffer {
    start: *mut u32,
    length: usize,
    /// Recorded after its last upload.
    uploaded: CudaEvent,
}

// SAFETY: the buffer owns its memory, which any thread may use and free.
unsafe impl Send for Buffer {}

impl Buffer {
    fn new(stream: &Arc<CudaStream>, length: usize) -> Result<Self> {
        let length = length.next_power_of_two().max(SMALLEST_BUFFER);
        let uploaded = stream.context().new_event(None).w()?;
        // SAFETY: the memory is written before it is read, and freed once, on drop.
        let start = unsafe { result::malloc_host(length * size_of::<u32>(), 0) }.w()?.cast();
        Ok(Self { start, length, uploaded })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.uploaded.is_complete() || self.uploaded.synchronize().is_ok() {
            // SAFETY: it came from `malloc_host`, and no upload reads it any more.
            let _ = unsafe { result::free_host(self.start.cast()) };
        }
    }
}

/// Pinned buffers, in the order in which they were used.
#[derive(Default)]
pub(super) struct Staging(VecDeque<Buffer>);

impl Staging {
    /// # Safety
    /// `target` must be room for `values` on the stream's device, whose context must be current.
    pub(super) unsafe fn upload(
        &mut self,
        stream: &Arc<CudaStream>,
        values: &[u32],
        target: u64,
    ) -> Result<()> {
        if self.0.len() == MOST_BUFFERS && !self.0[0].uploaded.is_complete() {
            self.0[0].uploaded.synchronize().w()?;
        }
        let buffer = match self.0.pop_front_if(|oldest| oldest.uploaded.is_complete()) {
            Some(idle) if idle.length >= values.len() => idle,
            _ => Buffer::new(stream, values.len())?,
        };
        // SAFETY: the buffer is long enough, and no upload is reading it. It is not written again
        // or freed until the event below has passed. The caller vouches for the target.
        unsafe {
            buffer.start.copy_from_nonoverlapping(values.as_ptr(), values.len());
            let staged = std::slice::from_raw_parts(buffer.start, values.len());
            result::memcpy_htod_async(target, staged, stream.cu_stream()).w()?;
        }
        buffer.uploaded.record(stream).w()?;
        self.0.push_back(buffer);
        Ok(())
    }
}
