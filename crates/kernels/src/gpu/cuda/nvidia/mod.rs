//! NVIDIA's cards, whose libraries fill the table as they are.

mod cards;
mod libraries;
mod locations;

pub(super) use cards::{cards, driver_version, prepare};
pub(super) use libraries::{Library, libraries};
