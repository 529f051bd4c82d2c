//! Recipes in fairseq's YAML.

mod composition;
mod to_flags;
mod yaml;

pub(super) use to_flags::arguments;
