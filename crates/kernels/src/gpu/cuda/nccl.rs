//! All-reduce over several GPUs, one process each, through NCCL or AMD's RCCL, which has its interface.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::{CudaStream, result::event, sys::CUresult};
use candle_core::cuda::cudarc::nccl::{result as nccl, sys};
use candle_core::{DType, Device, Error, Result, Tensor, bail};

use super::vendor::{chosen, gpu_vendor};
use super::{amd, nvidia};
use crate::access::{expect, with_views};
use crate::gpu::{GpuUnavailable, Vendor};

const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// This process's NCCL communicator, one for each GPU. All of its calls come from the thread
/// that submits the device's work, and every rank must make the same ones in the same order.
#[derive(Debug)]
pub struct Communicator {
    handle: sys::ncclComm_t,
    compute: Arc<CudaStream>,
    /// The stream of the all-reduces, if that is not the compute stream.
    side_stream: Option<Arc<CudaStream>>,
    /// The buffers being reduced on the side stream, which must not be freed meanwhile.
    in_flight: RefCell<Vec<Tensor>>,
}

fn failed(error: nccl::NcclError) -> Error {
    let library = gpu_vendor().collectives();
    Error::msg(format!("{library} failed with {:?}; NCCL_DEBUG=WARN shows why", error.0))
}

impl Communicator {
    /// Loads the library, which nothing else does.
    pub fn load() -> std::result::Result<(), GpuUnavailable> {
        match chosen()? {
            Vendor::Nvidia => nvidia::Library::Nccl.load().map(drop),
            Vendor::Amd => amd::load_rccl(),
        }
    }

    /// NCCL's unique id, which rank 0 makes and sends to the other ranks.
    pub fn unique_id() -> Result<Vec<u8>> {
        Ok(nccl::get_uniqueid()
            .map_err(failed)?
            .internal
            .iter()
            .flat_map(|byte| byte.to_ne_bytes())
            .collect())
    }

    /// Waits for all `ranks` to join. If it `overlaps`, all-reduces run on a stream of their own.
    pub fn join(
        device: &Device,
        unique_id: &[u8],
        rank: usize,
        ranks: usize,
        overlaps: bool,
    ) -> Result<Self> {
        let Ok(bytes) = <[u8; 128]>::try_from(unique_id) else { bail!("NCCL's id has 128 bytes") };
        let id = sys::ncclUniqueId {
            internal: bytes.map(|byte| std::ffi::c_char::from_ne_bytes([byte])),
        };
        let compute = device.as_cuda_device()?.cuda_stream();
        let side_stream =
            if overlaps { Some(compute.context().new_stream_with_priority(-1).w()?) } else { None };
        compute.context().bind_to_thread().w()?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the call writes one handle, for the context that has just been made current.
        unsafe { nccl::comm_init_rank(&raw mut handle, ranks.try_into()?, id, rank.try_into()?) }
            .map_err(failed)?;
        Ok(Self { handle, compute, side_stream, in_flight: RefCell::default() })
    }

    /// Starts replacing the f32 vector `buffer` with its sum over the ranks, after the work
    /// submitted so far. Nothing may use the buffer until [`finish`](Self::finish) has been called.
    pub fn start_all_reduce(&self, buffer: &Tensor) -> Result<()> {
        expect("a buffer to all-reduce", buffer, DType::F32, &[buffer.elem_count()])?;
        if !Arc::ptr_eq(&buffer.device().as_cuda_device()?.cuda_stream(), &self.compute) {
            bail!("a buffer to all-reduce is on another device")
        }
        if let Some(side_stream) = &self.side_stream {
            side_stream.join(&self.compute).w()?;
            self.in_flight.borrow_mut().push(buffer.clone());
        }
        let stream = self.side_stream.as_ref().unwrap_or(&self.compute).cu_stream();
        with_views([], [Some(buffer)], |_, [], [view]| {
            let kind = sys::ncclDataType_t::ncclFloat32;
            let sum = sys::ncclRedOp_t::ncclSum;
            // SAFETY: the view is that many f32s on this device. It is freed only on the compute
            // stream, which either runs the all-reduce or waits for it before `in_flight` lets go.
            unsafe {
                nccl::all_reduce(
                    view.address as _,
                    view.address as _,
                    view.columns,
                    kind,
                    sum,
                    self.handle,
                    stream.cast(),
                )
            }
            .map(drop)
            .map_err(failed)
        })
    }

    /// Makes the work submitted from now on come after the all-reduces.
    pub fn finish(&self) -> Result<()> {
        if let Some(side_stream) = &self.side_stream {
            self.compute.join(side_stream).w()?;
        }
        self.in_flight.borrow_mut().clear();
        Ok(())
    }

    /// Waits for the work submitted so far. An all-reduce with a dead rank would never end, so this
    /// polls, and fails once NCCL reports a fault or the caller `gives_up`.
    pub fn wait(&self, gives_up: impl Fn() -> bool) -> Result<()> {
        let done = self.compute.record_event(None).w()?;
        loop {
            // SAFETY: the event is alive, and has been recorded.
            match unsafe { event::query(done.cu_event()) } {
                Err(error) if error.0 == CUresult::CUDA_ERROR_NOT_READY => {}
                ended => return ended.w(),
            }
            let mut state = sys::ncclResult_t::ncclSuccess;
            // SAFETY: the handle is valid until `self` is dropped, and the call writes one code.
            unsafe { sys::ncclCommGetAsyncError(self.handle, &raw mut state) }
                .result()
                .and_then(|_| state.result())
                .map_err(failed)?;
            if gives_up() {
                bail!("the all-reduce was given up")
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // Destroying it instead would wait for ranks that may be gone, and for unfinished work.
        // SAFETY: the handle is valid, and is not used again.
        let _ = unsafe { nccl::comm_abort(self.handle) };
        let _ = self.finish();
    }
}
