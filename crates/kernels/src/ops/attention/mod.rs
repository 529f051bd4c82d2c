//! Multi-head attention within each sentence. Its weights are recomputed in the backward pass.

pub(crate) mod backward;
pub(crate) mod forward;
pub(crate) mod projections;
