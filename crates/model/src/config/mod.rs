//! Settings as they are stored, and how typed configurations are read from them.

mod architecture_options;
mod resolver;
mod settings;

pub use architecture_options::ArchitectureOptions;
pub use resolver::Resolver;
pub use settings::Settings;
