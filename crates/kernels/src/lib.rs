//! Fused operations on candle tensors, each with its backward pass, for CPU and CUDA.
//!
//! Activations are `[tokens, width]` matrices of sentences laid end to end, described by
//! [`Sequences`]. They are f32 on the CPU, and f32, f16 or bf16 on a GPU; sums are always f32 and
//! have a fixed order. A backward operation adds to the gradients of its [`Parameter`]s in place,
//! those of vectors by the end of a [`PendingSums::scope`].
//! An operation that takes a tensor by value may overwrite it.
//!
//! This crate is internal to ferroseq. It may change in any release, except for what
//! `ferroseq-model` re-exports.
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use ferroseq_kernels::{Parameter, linear};
//!
//! let matrix = Tensor::new(&[[1f32, 2.], [0., 1.]], &Device::Cpu)?;
//! let weight = Parameter::for_inference(matrix, None);
//! let input = Tensor::new(&[[3f32, 4.]], &Device::Cpu)?;
//! assert_eq!(linear(&input, &weight, None)?.to_vec2::<f32>()?, [[11., 4.]]);
//! # Ok::<(), candle_core::Error>(())
//! ```

mod access;
mod cpu;
mod descriptors;
mod gpu;
mod mask;
mod mask_key;
mod memory;
mod ops;
mod out_of_memory;
mod parameter;
mod philox;
mod tables;
mod view;
mod window;

pub use cpu::int8::QuantizedRows;
pub use descriptors::{Activation, Attention};
pub use gpu::{
    Architecture, Card, Communicator, CompiledKernel, CompiledModule, CudaBuild, FoundLibrary,
    GpuUnavailable, Precision, Vendor, cards, compile_for_amd, cuda_build, driver_version,
    free_gpu_memory, gpu_libraries, gpu_vendor, hold_back_gpu_memory, open_gpu,
    release_idle_gpu_memory,
};
pub use mask::{Dropout, DropoutSeed};
pub use memory::keep_freed_memory;
pub use ops::activation::{Activated, activate, activate_backward};
pub use ops::attention::backward::AttentionGradients;
pub use ops::attention::forward::Attended;
pub use ops::attention::projections::Projections;
pub use ops::cached_attention::{KeyValueCache, attend_to_cache};
pub use ops::channel_norm::{ChannelNorm, ChannelNormGradients, Moments, Nonlinearity};
pub use ops::convolution::Convolution;
pub use ops::copy::{add_into, copy_as, copy_into};
pub use ops::dropout::dropout;
pub use ops::embedding::{embed, embed_backward, gather_rows, gather_rows_backward};
pub use ops::linear::{MOST_PACKED, linear, linear_backward, linear_into};
pub use ops::logits::logits;
pub use ops::loss::{LOSS_COLUMNS, OutputLoss, RDropLosses};
pub use ops::muon::{MuonBuffers, MuonMatrices, MuonStep};
pub use ops::norm::{AddNorm, AddNormGradients, Branch, Norm, Normed};
pub use ops::optimizer::{AdamBuffers, AdamStep, add_sum_of_squares, move_towards};
pub use ops::packed::PackedMatrix;
pub use ops::pointwise::{
    blend_into, gelu, gelu_backward, multiply_into, unit_rows, unit_rows_backward,
};
pub use ops::pooling::{PoolTape, average_pool, max_pool, pool_backward};
pub use ops::ranking::{Ranking, log_probabilities, rank, rank_logits};
pub use ops::sampled_softmax::SampledSoftmax;
pub use ops::sampling::{Draws, Sampling};
pub use ops::stacked::StackedLinear;
pub use ops::sums::{PendingSums, add_column_sums};
pub use out_of_memory::is_out_of_memory;
pub use parameter::Parameter;
pub use tables::class_ranges::ClassRanges;
pub use tables::key_lists::KeyLists;
pub use tables::lookup::Lookup;
pub use tables::sequences::Sequences;
pub use tables::spans::Spans;
pub use tables::upload::{Table, Tables, send_together};
pub use window::{Grid, Window};
