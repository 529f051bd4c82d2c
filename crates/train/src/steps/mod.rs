//! The parts that the [trainer](crate::train) is made of.

mod accumulation;
mod accumulator;
mod epochs;
mod finite;
mod generator;
mod micro_batches;
mod trial;
mod validation;

pub(crate) use accumulation::{Accumulation, Gradients, Update};
pub(crate) use epochs::Epochs;
pub(crate) use finite::{first_not_finite, squared_weights};
pub(crate) use generator::{Generator, skipped_by_all};
pub(crate) use micro_batches::MicroBatcher;
pub(crate) use trial::Trial;
pub(crate) use validation::{Validated, ValidationSplit, Validator, check_metric};
pub use validation::{validate, validate_with_seed};
