//! Frozen weights: choosing them by name, and keeping them out of the buffers that only training needs.

use glob::Pattern;

use super::layout::ALIGNMENT;
use super::{Layout, Weight};
use crate::{Error, Result};

impl Weight {
    /// Whether `pattern` is one of its names or of the modules that it lies in. `*` stands for any
    /// text, `?` for one character, and `[0-5]` for one of some.
    pub(crate) fn matches(&self, pattern: &str) -> bool {
        let Ok(glob) = Pattern::new(pattern) else { return self.is_in(pattern) };
        let is_match = |name: &String| {
            let modules = name.match_indices('.').map(|(end, _)| &name[..end]);
            modules.chain([&**name]).any(|module| glob.matches(module))
        };
        self.is_in(pattern) || self.names.iter().any(is_match)
    }
}

impl Layout {
    /// Keeps training from changing the weights or modules that `pattern` names, as in
    /// `encoder.layers.0` or `*.layers.[0-3].fc?`. A tied weight is frozen under all of its names.
    pub fn freeze(&mut self, pattern: &str) -> Result<()> {
        self.set_frozen(pattern, true)
    }

    /// The opposite.
    #[doc(hidden)]
    pub fn unfreeze(&mut self, pattern: &str) -> Result<()> {
        self.set_frozen(pattern, false)
    }

    fn set_frozen(&mut self, pattern: &str, is_frozen: bool) -> Result<()> {
        let mut is_found = false;
        for weight in self.named.iter_mut().filter(|weight| weight.matches(pattern)) {
            weight.is_frozen = is_frozen || weight.is_constant;
            is_found = true;
        }
        if is_found { Ok(()) } else { Err(self.no_such_weight(pattern)) }
    }

    pub(super) fn no_such_weight(&self, name: &str) -> Error {
        let example = self.named.first().map_or("", Weight::name);
        Error::settings(
            format!("the model has no weight or module named {name:?}"),
            format!(
                "its names are like {example}; a module's name is the part before a dot, and * stands for any text"
            ),
        )
    }

    /// Whether any weight of the module called `name` is trained.
    pub(crate) fn trains(&self, name: &str) -> bool {
        self.named.iter().any(|weight| weight.is_trainable() && weight.is_in(name))
    }

    /// The length of the gradients and of an optimiser's slots, which cover the start of the weights.
    #[doc(hidden)]
    pub fn trained_length(&self) -> usize {
        self.trained_length.unwrap_or(self.length)
    }

    /// The same model with its frozen weights after all others. One that shares a GEMM with a weight
    /// that is trained stays beside it.
    pub(super) fn frozen_last(mut self) -> Self {
        let mut is_frozen = vec![true; self.regions.len()];
        for weight in &self.named {
            is_frozen[weight.whole] &= weight.is_frozen;
        }
        let mut wholes: Vec<usize> = self.named.iter().map(|weight| weight.whole).collect();
        wholes.dedup();
        let (frozen, trained): (Vec<usize>, Vec<usize>) =
            wholes.iter().partition(|&&whole| is_frozen[whole]);
        if frozen.is_empty() || self.trained_length.is_some() {
            return self;
        }
        let old = self.regions.clone();
        let mut end = 0usize;
        let mut place = |wholes: &[usize]| {
            for &whole in wholes {
                self.regions[whole].offset = end.next_multiple_of(ALIGNMENT);
                end = self.regions[whole].range().end;
            }
            end
        };
        self.trained_length = Some(place(&trained));
        self.length = place(&frozen);

        let moved =
            |offset: usize, whole: usize| self.regions[whole].offset + offset - old[whole].offset;
        for weight in &mut self.named {
            weight.region.offset = moved(weight.region.offset, weight.whole);
        }
        let parts: Vec<_> = self
            .parts
            .iter()
            .map(|(&part, &whole)| (part, moved(old[part].offset, whole)))
            .collect();
        for (part, offset) in parts {
            self.regions[part].offset = offset;
        }
        // A layer ends where the last of the trained weights that were declared before its end now does.
        let moved_bound = |bound: usize| {
            let before = trained.partition_point(|&whole| old[whole].offset < bound);
            before.checked_sub(1).map_or(0, |last| self.regions[trained[last]].range().end)
        };
        for layer in &mut self.layers {
            *layer = moved_bound(layer.start)..moved_bound(layer.end);
        }
        self
    }
}

#[test]
fn frozen_weights_go_last_unless_they_share_a_gemm() {
    let mut layout = Layout::default();
    let first = layout.layer(|layout| layout.declare("layers.1.weight", &[2, 3], 1.0));
    let names = ["layers.2.q", "layers.2.k"].map(String::from);
    let stacked =
        layout.layer(|layout| layout.add_stacked(&names, &[2, 3], super::Init::Constant(0.0)));
    let part = layout.part(stacked, 2..4);
    layout.declare("layers.20.bias", &[3], 1.0);
    layout.freeze("*s.[01]").unwrap();
    layout.freeze("layers.?.q").unwrap();
    assert_eq!(layout.freeze("layer").unwrap_err().kind(), ferroseq_data::ErrorKind::BadSettings);

    let layout = layout.frozen_last();
    assert_eq!([layout.trained_length(), layout.length], [19, 38]);
    assert_eq!(
        [first, stacked, part].map(|id| layout.regions[id.0].range()),
        [32..38, 0..12, 6..12]
    );
    assert!(layout.ranges(Weight::is_trainable).into_iter().eq(Some(6..19)));
    assert_eq!(layout.layers(), [0..0, 0..12]);
}
