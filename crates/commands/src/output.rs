//! Where a command's results go.

use ferroseq_model::Result;

/// Takes what the command line would print, in whole lines. An error from it ends the command.
pub type Output<'a> = &'a mut dyn FnMut(&str) -> Result<()>;
