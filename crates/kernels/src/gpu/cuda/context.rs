//! What is kept for each open GPU. It lasts as long as the process.

use std::collections::HashMap;

use candle_core::cuda::cudarc::driver::CudaFunction;
use candle_core::cuda::{DeviceId, WrapErr};
use candle_core::{CudaDevice, Result};
use parking_lot::Mutex;

use super::blas::Blas;
use super::staging::Staging;

pub(super) struct Context {
    id: DeviceId,
    pub(super) capability: [u32; 2],
    /// By the names of their modules and their own.
    pub(super) functions: Mutex<HashMap<[&'static str; 2], CudaFunction>>,
    /// A GEMM may be several kernels that share the workspace, so it is locked for each.
    pub(super) blas: Mutex<Blas>,
    pub(super) staging: Mutex<Staging>,
}

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

impl Context {
    /// A device that the caller has opened through candle gets its context on first use.
    pub(super) fn of(device: &CudaDevice) -> Result<&'static Self> {
        Self::find_or_make(device, false)
    }

    pub(super) fn find_or_make(device: &CudaDevice, uses_tf32: bool) -> Result<&'static Self> {
        let mut contexts = CONTEXTS.lock();
        if let Some(context) = contexts.iter().find(|context| context.id == device.id()) {
            return Ok(context);
        }
        let (major, minor) = device.cuda_stream().context().compute_capability().w()?;
        let capability = [major as u32, minor as u32];
        let context = Box::leak(Box::new(Self {
            id: device.id(),
            capability,
            functions: Mutex::default(),
            blas: Mutex::new(Blas::new(device, capability, uses_tf32)?),
            staging: Mutex::default(),
        }));
        contexts.push(context);
        Ok(context)
    }
}
