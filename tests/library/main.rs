//! The libraries, called as a Rust program with a model and an optimiser of its own would.

mod errors;
mod families;
mod flags;
mod optimizers;
mod own_data;
mod pretrained;
mod probe;
mod recipes;
mod runs;
mod support;
mod weights;
