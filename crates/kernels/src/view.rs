//! A tensor's elements as a kernel is given them: shared to read, or unique to write.

use std::marker::PhantomData;
use std::ops::Deref;

use candle_core::DType;

use crate::cpu::{Matrix, MatrixMut};

/// Where a tensor's rows of adjacent elements lie, in host or device memory. It gives no access to
/// them, so it may be copied freely. An optional tensor that is absent has address 0 and no rows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Region {
    pub(crate) address: u64,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// Elements from the start of one row to the start of the next.
    pub(crate) stride: usize,
    pub(crate) dtype: DType,
    pub(crate) on_host: bool,
}

impl Region {
    pub(crate) const ABSENT: Self =
        Self { address: 0, rows: 0, columns: 0, stride: 0, dtype: DType::F32, on_host: true };

    pub(crate) fn is_present(&self) -> bool {
        self.address != 0
    }

    fn host_pointer(&self) -> *mut f32 {
        assert!(self.on_host && self.dtype == DType::F32, "a CPU kernel was given {self:?}");
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let size = self.dtype.size_in_bytes() as u64;
        let end = |view: &Self| {
            let elements = view.rows.saturating_sub(1) * view.stride + view.columns;
            view.address + (elements * view.dtype.size_in_bytes()) as u64
        };
        if end(self) <= other.address || end(other) <= self.address {
            return false;
        }
        // Different columns of one matrix interleave without sharing an element.
        let (left, right) =
            if self.address <= other.address { (self, other) } else { (other, self) };
        let shift = ((right.address - left.address) / size) as usize;
        left.stride != right.stride || shift < left.columns || shift + right.columns > left.stride
    }
}

/// A region that no one writes during `'a`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct View<'a> {
    region: Region,
    borrow: PhantomData<&'a ()>,
}

impl<'a> View<'a> {
    /// # Safety
    /// `region` must be absent, or lie in memory that stays allocated and unwritten during `'a`.
    pub(crate) unsafe fn new(region: Region) -> Self {
        Self { region, borrow: PhantomData }
    }

    pub(crate) fn matrix(&self) -> Matrix<'a> {
        // SAFETY: `host_pointer` checks for f32s on the host, which `new` was promised are readable
        // and unwritten during 'a.
        unsafe { Matrix::from_raw(self.host_pointer(), self.rows, self.columns, self.stride) }
    }

    pub(crate) fn optional(&self) -> Option<Matrix<'a>> {
        self.is_present().then(|| self.matrix())
    }

    /// The elements of a one-dimensional tensor, if it is present.
    pub(crate) fn vector(&self) -> Option<&'a [f32]> {
        self.optional().map(|matrix| matrix.row(0))
    }
}

impl Deref for View<'_> {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

/// A region that no one else uses during `'a`. It must never yield a [`View`], which could be kept
/// and would then alias [`into_matrix`](Self::into_matrix).
#[derive(Debug)]
pub(crate) struct ViewMut<'a> {
    region: Region,
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> ViewMut<'a> {
    /// # Safety
    /// `region` must be absent, or lie in writable memory that stays allocated, and that is used
    /// only through this view, during `'a`. Its rows must not overlap.
    pub(crate) unsafe fn new(region: Region) -> Self {
        Self { region, borrow: PhantomData }
    }

    pub(crate) fn into_matrix(self) -> MatrixMut<'a> {
        // SAFETY: `host_pointer` checks for f32s on the host, which `new` was promised only this
        // view uses during 'a. The view is consumed here.
        unsafe { MatrixMut::from_raw(self.host_pointer(), self.rows, self.columns, self.stride) }
    }

    pub(crate) fn into_optional(self) -> Option<MatrixMut<'a>> {
        self.is_present().then(|| self.into_matrix())
    }

    pub(crate) fn into_vector(self) -> Option<&'a mut [f32]> {
        self.into_optional().map(|matrix| matrix.into_row(0))
    }
}

impl Deref for ViewMut<'_> {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}
