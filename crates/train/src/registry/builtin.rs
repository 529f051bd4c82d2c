//! What every program has.

use super::Registry;
use crate::optim::{adam, muon};
use crate::tasks::{music, speech, translation};

impl Default for Registry {
    fn default() -> Self {
        let mut registry = Self::without_tasks();
        translation::register(&mut registry);
        music::register(&mut registry);
        speech::register(&mut registry);
        adam::register(&mut registry);
        muon::register(&mut registry);
        registry
    }
}
