//! A tensor that lies in a mapped file, and one that is about to be written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use half::{bf16, f16};
use memmap2::Mmap;

use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Element {
    F16,
    Bf16,
    F32,
    F64,
    I64,
}

impl Element {
    pub(super) fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    fn decode(self, bytes: &[u8], values: &mut Vec<f32>) {
        fn each<const N: usize>(
            bytes: &[u8],
            values: &mut Vec<f32>,
            decode: impl Fn([u8; N]) -> f32,
        ) {
            values.extend(bytes.as_chunks().0.iter().map(|&bytes| decode(bytes)));
        }
        match self {
            Self::F16 => each(bytes, values, |bytes| f16::from_le_bytes(bytes).into()),
            Self::Bf16 => each(bytes, values, |bytes| bf16::from_le_bytes(bytes).into()),
            Self::F32 => each(bytes, values, f32::from_le_bytes),
            Self::F64 => each(bytes, values, |bytes| f64::from_le_bytes(bytes) as f32),
            Self::I64 => each(bytes, values, |bytes| i64::from_le_bytes(bytes) as f32),
        }
    }
}

/// A tensor, all of whose elements are known to be in the file.
#[derive(Debug, Clone)]
pub(crate) struct Stored {
    file: Arc<Mmap>,
    /// The byte at which the first element lies.
    start: usize,
    element: Element,
    shape: Vec<usize>,
    /// In elements.
    strides: Vec<usize>,
}

pub(super) fn contiguous_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len())
        .map(|next| shape[next..].iter().fold(1usize, |all, &size| all.saturating_mul(size)))
        .collect()
}

impl Stored {
    /// `None` if the tensor reaches beyond the bytes `storage`, or has more elements than they do.
    pub(super) fn new(
        file: &Arc<Mmap>,
        storage: Range<usize>,
        element: Element,
        shape: Vec<usize>,
        strides: Option<Vec<usize>>,
    ) -> Option<Self> {
        let strides = strides.unwrap_or_else(|| contiguous_strides(&shape));
        let available = file.get(storage.clone())?.len() / element.size();
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))?;
        let last = (shape.iter().zip(&strides)).try_fold(0usize, |last, (size, &stride)| {
            last.checked_add(size.saturating_sub(1).checked_mul(stride)?)
        })?;
        let fits =
            strides.len() == shape.len() && (count == 0 || count <= available && last < available);
        fits.then(|| Self { file: file.clone(), start: storage.start, element, shape, strides })
    }

    /// A tensor that lies in no file.
    pub(super) fn of_values(values: &[f32], shape: Vec<usize>) -> std::io::Result<Self> {
        let mut memory = memmap2::MmapMut::map_anon(4 * values.len())?;
        for (bytes, value) in memory.as_chunks_mut().0.iter_mut().zip(values) {
            *bytes = value.to_le_bytes();
        }
        Ok(Self {
            file: Arc::new(memory.make_read_only()?),
            start: 0,
            element: Element::F32,
            strides: contiguous_strides(&shape),
            shape,
        })
    }

    pub(crate) fn element(&self) -> Element {
        self.element
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn length(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements from `first` on, seen in another shape, if they are contiguous and enough.
    pub(super) fn part(&self, first: usize, shape: &[usize]) -> Option<Self> {
        let byte = |element: usize| self.start + element * self.element.size();
        let usable = self.strides == contiguous_strides(&self.shape) && first <= self.length();
        usable.then(|| {
            Self::new(
                &self.file,
                byte(first)..byte(self.length()),
                self.element,
                shape.to_vec(),
                None,
            )
        })?
    }

    /// Whether both are the very same elements of one file, as tied weights usually are.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
            && (self.start, &self.shape, &self.strides)
                == (other.start, &other.shape, &other.strides)
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        let bits = |stored: &Self| stored.values().into_iter().map(f32::to_bits);
        self.is_same(other) || self.shape == other.shape && bits(self).eq(bits(other))
    }

    /// Whether every element is finite as an f32.
    pub(crate) fn is_finite(&self) -> bool {
        // Without an early exit, these loops are vectorised.
        if self.element == Element::F32 && self.strides == contiguous_strides(&self.shape) {
            let (elements, _) = self.file[self.start..][..4 * self.length()].as_chunks();
            return elements
                .iter()
                .fold(true, |all, &bytes| all & f32::from_le_bytes(bytes).is_finite());
        }
        self.values().iter().fold(true, |all, value| all & value.is_finite())
    }

    /// The elements as f32, row after row.
    pub(crate) fn values(&self) -> Vec<f32> {
        let size = self.element.size();
        let length = self.length();
        let mut values = Vec::with_capacity(length);
        if self.strides == contiguous_strides(&self.shape) {
            self.element.decode(&self.file[self.start..][..length * size], &mut values);
            return values;
        }
        for index in 0..length {
            let mut rest = index;
            let mut offset = 0;
            for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
                offset += rest % size * stride;
                rest /= size;
            }
            self.element.decode(&self.file[self.start + offset * size..][..size], &mut values);
        }
        values
    }
}

/// A tensor to write. Its values are made only when its turn comes.
pub(crate) struct LazyTensor<'a> {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Box<dyn Fn() -> Result<Vec<f32>> + 'a>,
}

/// Tensors to write, by name.
pub(crate) type LazyTensors<'a> = BTreeMap<String, LazyTensor<'a>>;

impl<'a> LazyTensor<'a> {
    /// One value, as fairseq's markers are.
    pub(crate) fn marker(value: f32) -> Self {
        Self { shape: vec![1], values: Box::new(move || Ok(vec![value])) }
    }

    pub(crate) fn of(stored: &'a Stored) -> Self {
        Self { shape: stored.shape().to_vec(), values: Box::new(|| Ok(stored.values())) }
    }
}
