//! Holding each of a GPU's kernels against the CPU's, on small inputs of awkward shapes.

mod comparison;
mod inputs;
mod layers;
mod output;
mod speech;
mod updates;

pub use comparison::{Deviation, KernelCheck};
