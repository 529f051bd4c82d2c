//! What can be reported about the build, the driver and the cards.

/// Why no GPU can be used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuUnavailable {
    /// The program was built without the `cuda` feature.
    NotBuilt,
    /// The driver or the card cannot do what is asked.
    Unusable {
        /// What is wrong.
        cause: String,
        /// What would fix it.
        remedy: String,
    },
}

/// What a CUDA build was made for, and what the driver offers, each as a major and a minor number.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct CudaVersions {
    /// The CUDA of the build.
    pub toolkit: [u32; 2],
    /// The newest CUDA that the driver supports.
    pub driver: [u32; 2],
    /// The compute capability that the kernels were compiled for.
    pub capability: [u32; 2],
}

/// A visible GPU.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Card {
    /// Its model.
    pub name: String,
    /// Its compute capability.
    pub capability: [u32; 2],
    /// Its memory, in bytes.
    pub memory: usize,
}
