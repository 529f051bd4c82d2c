//! Which of the `log` crate's messages a user sees, and how.

use log::{Level, Metadata};

/// A rank that `is_follower` would only repeat rank 0. It still says what goes wrong before they meet.
pub fn is_shown(message: &Metadata<'_>, is_follower: bool) -> bool {
    if is_follower {
        return message.level() == Level::Error || message.target().ends_with("::rendezvous");
    }
    // An extension's crate may have any name.
    message.level() <= Level::Warn || message.target().starts_with("ferroseq")
}

/// What is printed before a message.
pub fn prefix_of(level: Level) -> &'static str {
    match level {
        Level::Error => "error: ",
        Level::Warn => "warning: ",
        _ => "",
    }
}
