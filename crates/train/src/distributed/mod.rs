//! Data-parallel training: one process, or rank, for each GPU.

mod all_reduce;
mod connections;
mod environment;
mod fitting;
mod followers;
mod handshake;
mod placement;
mod process_group;
mod rendezvous;
mod secret;
mod slurm;

pub(crate) use all_reduce::GradientAllReduce;
pub use placement::Placement;
pub(crate) use process_group::ProcessGroup;
