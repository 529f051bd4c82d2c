//! A tensor that lies in a mapped file, and one that is about to be written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ferroseq_kernels::QuantizedRows;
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
    /// With a scale for each row.
    I8,
}

impl Element {
    pub(super) fn size(self) -> usize {
        match self {
            Self::I8 => 1,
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
            Self::I8 => each(bytes, values, |bytes| i8::from_le_bytes(bytes).into()),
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
    /// For a matrix in int8, what each row is multiplied by.
    scales: Option<Arc<[f32]>>,
    /// Whether its pages can be dropped, and read again from the file.
    is_in_file: bool,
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
        fits.then(|| Self {
            file: file.clone(),
            start: storage.start,
            element,
            shape,
            strides,
            scales: None,
            is_in_file: true,
        })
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
            scales: None,
            is_in_file: false,
        })
    }

    /// Gives a matrix in int8 its `scales`, if those are one f32 for each row.
    pub(super) fn with_scales(self, scales: &Self) -> Option<Self> {
        let fits = self.shape.len() == 2
            && scales.shape == self.shape[..1]
            && scales.element == Element::F32;
        fits.then(|| Self { scales: Some(scales.values().into()), ..self })
    }

    /// The bytes of a contiguous tensor.
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        let is_contiguous = self.strides == contiguous_strides(&self.shape);
        is_contiguous.then(|| &self.file[self.start..][..self.length() * self.element.size()])
    }

    /// Lets go of the pages that have been read, so that a file is never resident all at once.
    pub(super) fn release(&self) {
        #[cfg(unix)]
        if let Some(bytes) = self.bytes()
            && self.is_in_file
            && bytes.len() >= 1 << 16
        {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is of a file and is read-only, so its pages come back as they were.
            let _ = unsafe { self.file.unchecked_advise_range(advice, self.start, bytes.len()) };
        }
    }

    /// A matrix in int8: as it is stored, or else rounded.
    pub(super) fn quantized(&self) -> candle_core::Result<QuantizedRows> {
        match self.scales.as_ref().zip(self.bytes()) {
            Some((scales, bytes)) => {
                let values = bytes.iter().map(|byte| byte.cast_signed()).collect();
                QuantizedRows::from_parts(values, scales.to_vec())
            }
            None => QuantizedRows::new(&self.values(), self.shape[0]),
        }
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
        if self.is_same(other) || self.shape != other.shape {
            return self.shape == other.shape;
        }
        let bits = |stored: &Self| stored.values().into_iter().map(f32::to_bits);
        let has_same_bytes = (self.element, &self.scales) == (other.element, &other.scales)
            && self.bytes().is_some_and(|bytes| Some(bytes) == other.bytes());
        let is_equal = has_same_bytes || bits(self).eq(bits(other));
        self.release();
        other.release();
        is_equal
    }

    /// Whether every element is finite as an f32.
    pub(crate) fn is_finite(&self) -> bool {
        // Without an early exit, these loops are vectorised.
        let is_finite = match (&self.scales, self.element, self.bytes()) {
            (Some(scales), ..) => scales.iter().all(|scale| (128.0 * scale).is_finite()),
            (None, Element::F32, Some(bytes)) => {
                let elements = bytes.as_chunks().0.iter();
                elements.fold(true, |all, &bytes| all & f32::from_le_bytes(bytes).is_finite())
            }
            _ => self.values().iter().fold(true, |all, value| all & value.is_finite()),
        };
        self.release();
        is_finite
    }

    /// The elements as f32, row after row.
    pub(crate) fn values(&self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.length());
        self.append_values(&mut values);
        values
    }

    pub(super) fn append_values(&self, values: &mut Vec<f32>) {
        let size = self.element.size();
        let length = self.length();
        if let Some(bytes) = self.bytes() {
            let first = values.len();
            self.element.decode(bytes, values);
            if let Some(scales) = &self.scales
                && length > 0
            {
                for (row, scale) in values[first..].chunks_mut(self.shape[1]).zip(&**scales) {
                    row.iter_mut().for_each(|value| *value *= scale);
                }
            }
            return;
        }
        for index in 0..length {
            let mut rest = index;
            let mut offset = 0;
            for (size, stride) in self.shape.iter().zip(&self.strides).rev() {
                offset += rest % size * stride;
                rest /= size;
            }
            self.element.decode(&self.file[self.start + offset * size..][..size], values);
        }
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
