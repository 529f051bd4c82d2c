//! Getting the tables onto the device, in few copies.

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::access::with_views;
use crate::memory::uninit;

/// A vector that kernels trust, so that only [`send_together`] may replace it.
pub struct Table<'a>(pub(crate) &'a mut Tensor);

/// Something that keeps vectors of `u32` on a device.
pub trait Tables {
    /// The vectors that it keeps.
    fn tables(&mut self) -> Vec<Table<'_>>;
}

/// Moves `parts`, which were made for the CPU, to `device` in one copy.
pub fn send_together(parts: &mut [&mut dyn Tables], device: &Device) -> Result<()> {
    if device.is_cpu() {
        return Ok(());
    }
    let tables: Vec<_> = parts.iter_mut().flat_map(|part| part.tables()).collect();
    let values = tables.iter().map(|table| table.0.to_vec1()).collect::<Result<Vec<_>>>()?;
    for (table, sent) in tables.into_iter().zip(upload_all(&values, device)?) {
        *table.0 = sent;
    }
    Ok(())
}

fn to_device(values: Vec<u32>, device: &Device) -> Result<Tensor> {
    let length = values.len();
    if !device.is_cuda() {
        return Tensor::from_vec(values, length, device);
    }
    // SAFETY: the upload fails, or overwrites it all.
    let table = unsafe { uninit(1, length, DType::U32, device)? }.flatten_all()?;
    with_views([], [Some(&table)], |gpu, [], [table]| {
        // SAFETY: the table is as many contiguous `u32`s.
        gpu.map_or(Ok(()), |gpu| unsafe { gpu.upload(&values, &table) })
    })?;
    Ok(table)
}

fn upload_all(tables: &[impl std::borrow::Borrow<[u32]>], device: &Device) -> Result<Vec<Tensor>> {
    let joined = tables.concat();
    if joined.is_empty() {
        bail!("a batch cannot be empty")
    }
    let joined = to_device(joined, device)?;
    let mut parts = Vec::with_capacity(tables.len());
    let mut start = 0;
    for table in tables {
        let length = table.borrow().len();
        parts.push(joined.narrow(0, start, length)?);
        start += length;
    }
    Ok(parts)
}

/// Sends several tables to the device in one copy.
pub(crate) fn upload<const N: usize>(tables: [&[u32]; N], device: &Device) -> Result<[Tensor; N]> {
    Ok(upload_all(&tables, device)?.try_into().expect("one part for each table"))
}
