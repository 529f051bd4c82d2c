//! Recipes in fairseq's YAML, put together as Hydra does it.

mod composition;
mod defaults;
mod groups;
mod interpolation;
mod overrides;
mod remarks;
mod to_flags;
mod value;
mod writing;
mod yaml;

pub(crate) use remarks::RecipeRemarks;
pub(super) use to_flags::arguments;
