//! A model's weights: their names, roles and places, their buffers, and autograd over them.

mod autograd;
mod bridge;
mod budget;
mod freezing;
mod init;
mod layout;
mod parameters;
mod var_builder;
mod weight;

pub use autograd::Autograd;
pub use bridge::Bridged;
pub use budget::Budget;
pub(crate) use init::{Init, Normals};
pub use layout::{Layout, WeightId};
pub use parameters::{Parameters, Purpose};
pub use weight::{Role, Weight};
