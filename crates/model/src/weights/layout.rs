//! Where each weight lies in the flat buffers, and what it is called.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use candle_core::Tensor;

use super::init::Adjustment;
use super::weight::Region;
use super::{Init, Normals, Role, Weight};
use crate::Result;
use crate::config::Lora;

/// Weights start at a cache line, which also suits the GPU's 16-byte loads.
pub(super) const ALIGNMENT: usize = 16;

/// A layer's handle on a weight.
#[derive(Debug, Clone, Copy)]
pub struct WeightId(pub(crate) usize);

/// The weights that a model's layers have declared.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    pub(crate) named: Vec<Weight>,
    /// Indexed by [`WeightId`]. A region may span several named weights.
    pub(crate) regions: Vec<Region>,
    pub(crate) length: usize,
    /// The index in `named` of each name.
    index: BTreeMap<String, usize>,
    /// For a name whose rows are a dictionary's symbols, that dictionary's role.
    pub(crate) vocabularies: BTreeMap<String, &'static str>,
    pub(super) layers: Vec<Range<usize>>,
    dropout_sites: u16,
    /// For each region that is a part of another, that other.
    pub(super) parts: BTreeMap<usize, usize>,
    /// Where the frozen weights begin, once they have been put last.
    pub(super) trained_length: Option<usize>,
    /// The adapters that the linear layers get which are declared from now on.
    pub(crate) lora: Option<Lora>,
    /// How many weights there were when packing was allowed.
    packable: Option<usize>,
}

impl Layout {
    /// The number of parameters. Tied weights count once, and buffers do not count.
    pub fn count(&self) -> usize {
        let parameters = self.named.iter().filter(|weight| weight.role != Role::Buffer);
        parameters.map(|weight| weight.region.length()).sum()
    }

    /// The weights, in the order in which they were declared.
    pub fn weights(&self) -> &[Weight] {
        &self.named
    }

    /// Changes the role of the weight called `name`.
    pub fn set_role(&mut self, name: &str, role: Role) -> Result<()> {
        let index = self.index_of(name).ok_or_else(|| self.no_such_weight(name))?;
        self.named[index].role = role;
        Ok(())
    }

    /// The weight, if any, that holds the rows of the dictionary in this `role`.
    #[doc(hidden)]
    pub fn vocabulary_table(&self, role: &str) -> Option<&Weight> {
        let (name, _) = self.vocabularies.iter().find(|(_, own)| **own == role)?;
        Some(&self.named[self.index_of(name)?])
    }

    /// Says that decoding reads the matrices and the dictionaries' tables only through the fused layers,
    /// and no part of one by itself. The CPU then keeps nothing of them but their packed form.
    pub(crate) fn allow_packing(&mut self) {
        self.packable = Some(self.named.len());
    }

    /// Whether that was said, and of all the weights.
    pub(crate) fn is_packable(&self) -> bool {
        self.packable == Some(self.named.len())
    }

    /// Whether `weight` is one of those that a packable model has packed.
    pub(crate) fn is_packed(&self, weight: &Weight) -> bool {
        let is_table = weight.names.iter().any(|name| self.vocabularies.contains_key(name));
        weight.shape().len() == 2 && (weight.role == Role::Matrix || is_table)
    }

    /// The weights that make up the region with this `index`, unless it is a part of another.
    pub(super) fn weights_of(&self, index: usize) -> Option<&[Weight]> {
        let range = self.regions[index].range();
        let before = |end: usize| self.named.partition_point(|weight| weight.region.offset < end);
        (!self.parts.contains_key(&index))
            .then(|| &self.named[before(range.start)..before(range.end)])
    }

    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        self.index.get(name).copied()
    }

    /// The longest runs of the gradients that hold only weights which `select` accepts, and the
    /// unused values between them.
    #[doc(hidden)]
    pub fn ranges(&self, select: impl Fn(&Weight) -> bool) -> Vec<Range<usize>> {
        let weights: Vec<_> = self.within(self.trained_length()).collect();
        let runs = weights.chunk_by(|a, b| select(a) == select(b));
        runs.filter(|run| select(run[0]))
            .map(|run| run[0].range().start..run[run.len() - 1].range().end)
            .collect()
    }

    /// The weights that a buffer of this `length` has a place for.
    pub(super) fn within(&self, length: usize) -> impl Iterator<Item = &Weight> {
        self.named.iter().filter(move |weight| weight.range().end <= length)
    }

    /// The number of values in the largest weight.
    #[doc(hidden)]
    pub fn largest_weight(&self) -> usize {
        self.regions.iter().map(Region::length).max().unwrap_or(0)
    }

    /// Where each layer of each stack lies in the flat buffers, in the order of the forward pass.
    #[doc(hidden)]
    pub fn layers(&self) -> &[Range<usize>] {
        &self.layers
    }

    /// A view of `buffer` with a row for each of the `weights`, if there are several, of one size and
    /// evenly spaced, as the same weight of each layer is.
    pub(crate) fn as_rows(
        &self,
        weights: impl Iterator<Item = WeightId>,
        buffer: &Tensor,
    ) -> Result<Option<Tensor>> {
        let ranges: Vec<_> = weights.map(|weight| self.regions[weight.0].range()).collect();
        let [first, second, ..] = &ranges[..] else { return Ok(None) };
        let step = second.start.saturating_sub(first.start);
        let follows = |pair: &[Range<usize>]| pair[1] == (pair[0].start + step..pair[0].end + step);
        // The view is cut from whole steps, which must lie within the buffer.
        let offset = first.start.min(step.saturating_sub(first.len()));
        let start = first.start - offset;
        if step < first.len()
            || start + ranges.len() * step > buffer.elem_count()
            || !ranges.windows(2).all(follows)
        {
            return Ok(None);
        }
        let steps = buffer.narrow(0, start, ranges.len() * step)?.reshape((ranges.len(), step))?;
        Ok(Some(steps.narrow(1, offset, first.len())?))
    }

    /// Declares the weights of one layer.
    pub(crate) fn layer<T>(&mut self, declare: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.length;
        let declared = declare(self);
        self.layers.push(start..self.length);
        declared
    }

    /// Declares a weight that starts normal with this `deviation`, for a [`Bridged`](crate::Bridged) module.
    pub fn declare(&mut self, name: &str, shape: &[usize], deviation: f32) -> WeightId {
        self.add(name.to_owned(), shape, Init::Normal(deviation))
    }

    /// The same for one whose elements all start at `value`.
    pub fn declare_constant(&mut self, name: &str, shape: &[usize], value: f32) -> WeightId {
        self.add(name.to_owned(), shape, Init::Constant(value))
    }

    pub(crate) fn add(&mut self, name: String, shape: &[usize], init: Init) -> WeightId {
        self.add_stacked(&[name], shape, init)
    }

    /// A vector that is saved with the model and starts at `value`, but has no gradient.
    pub(crate) fn add_buffer(&mut self, name: String, length: usize, value: f32) -> WeightId {
        let id = self.add(name, &[length], Init::Constant(value));
        self.named.last_mut().expect("it has just been added").role = Role::Buffer;
        id
    }

    /// One that never changes.
    pub(crate) fn add_constant(&mut self, name: String, length: usize) -> WeightId {
        let id = self.add_buffer(name, length, 0.0);
        let weight = self.named.last_mut().expect("it has just been added");
        weight.is_frozen = true;
        weight.is_constant = true;
        id
    }

    /// Freezes those of the weights declared so far that `select` accepts.
    pub(crate) fn freeze_declared(&mut self, select: impl Fn(&Weight) -> bool) {
        for weight in self.named.iter_mut().filter(|weight| select(weight)) {
            weight.is_frozen = true;
        }
    }

    /// Freezes all that has been declared, but for the adapters, which alone are optional.
    pub(crate) fn freeze_all_but_adapters(&mut self) {
        self.freeze_declared(|weight| !weight.is_optional);
    }

    /// A table with a row for each symbol or position.
    pub(crate) fn add_embedding(
        &mut self,
        name: String,
        shape: [usize; 2],
        init: Init,
    ) -> WeightId {
        let id = self.add(name, &shape, init);
        self.named.last_mut().expect("it has just been added").role = Role::Embedding;
        id
    }

    /// Weights of one shape, end to end, which one GEMM can take as a single weight.
    pub(crate) fn add_stacked(
        &mut self,
        names: &[String],
        shape: &[usize],
        init: Init,
    ) -> WeightId {
        self.length = self.length.next_multiple_of(ALIGNMENT);
        let mut whole = Region { offset: self.length, shape: shape.to_vec() };
        if let Some(rows) = whole.shape.first_mut() {
            *rows *= names.len();
        }
        for name in names {
            let region = Region { offset: self.length, shape: shape.to_vec() };
            self.length += region.length();
            self.index.insert(name.clone(), self.named.len());
            self.named.push(Weight {
                names: vec![name.clone()],
                region,
                init,
                adjustment: None,
                role: Role::of_shape(shape),
                whole: self.regions.len(),
                is_frozen: false,
                is_constant: false,
                is_optional: false,
                uses_autograd: false,
            });
        }
        self.push(whole)
    }

    /// Some rows of a matrix, or elements of a vector, as a weight of their own.
    pub(crate) fn part(&mut self, whole: WeightId, rows: Range<usize>) -> WeightId {
        let mut part = self.regions[whole.0].clone();
        part.offset += rows.start * part.shape[1..].iter().product::<usize>();
        part.shape[0] = rows.len();
        self.parts.insert(self.regions.len(), whole.0);
        self.push(part)
    }

    /// Gives a weight one more name.
    pub(crate) fn tie(&mut self, weight: WeightId, name: &str) -> WeightId {
        let offset = self.regions[weight.0].offset;
        let index = self.named.iter().position(|named| named.region.offset == offset);
        let index = index.expect("only a whole weight is tied");
        self.named[index].names.push(name.to_owned());
        self.index.insert(name.to_owned(), index);
        weight
    }

    /// Gives the weights declared so far other starting values, where `choose` has any for a name.
    pub(crate) fn reinitialize(&mut self, choose: impl Fn(&str) -> Option<Init>) {
        for weight in &mut self.named {
            weight.init = choose(&weight.names[0]).unwrap_or(weight.init);
        }
    }

    /// Has `adjust` change the starting values of the weight called `name`.
    pub(crate) fn adjust_init(
        &mut self,
        name: &str,
        adjust: impl Fn(&mut [f32], Normals<'_>) + Send + Sync + RefUnwindSafe + 'static,
    ) {
        let weight = self.named.iter_mut().find(|weight| weight.name() == name);
        weight.expect("it has been declared").adjustment = Some(Adjustment(Arc::new(adjust)));
    }

    /// Declares weights that a model to be trained further need not have yet, such as a new head.
    pub(crate) fn optional<T>(&mut self, declare: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.named.len();
        let declared = declare(self);
        for weight in &mut self.named[first..] {
            weight.is_optional = true;
        }
        declared
    }

    /// A number that no other place with dropout has.
    pub(crate) fn next_dropout_site(&mut self) -> u16 {
        self.dropout_sites += 1;
        self.dropout_sites
    }

    fn push(&mut self, region: Region) -> WeightId {
        self.regions.push(region);
        WeightId(self.regions.len() - 1)
    }
}

#[test]
fn freezing_takes_whole_modules_and_splits_the_trainable_ranges() {
    let mut layout = Layout::default();
    layout.declare("layers.1.weight", &[2, 3], 1.0);
    layout.declare("layers.2.weight", &[2, 3], 1.0);
    layout.declare("layers.20.bias", &[3], 1.0);
    layout.declare_constant("temperature", &[], 1.0);
    assert!(layout.ranges(Weight::is_trainable).into_iter().eq(Some(0..49)));
    layout.freeze("layers.2").unwrap();
    assert_eq!(layout.ranges(Weight::is_trainable), [0..6, 32..49]);
    assert_eq!(layout.freeze("layer").unwrap_err().kind(), ferroseq_data::ErrorKind::BadSettings);
}
