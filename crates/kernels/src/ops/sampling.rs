//! Drawing tokens on a GPU, so that only they come back and not every score. The CPU sorts its own.

use candle_core::{DType, Result, Tensor, bail};

use super::ranking::choices_of;
use crate::access::{MatrixShape, expect, matrix_shape, with_views};
use crate::gpu::Launch;
use crate::memory::uninit;
use crate::tables::upload::upload;

// These agree with cuda/sampling.cuh.
const NOT_FORCED: u32 = u32::MAX;
const MOST_CLASSES: usize = 1 << 24;

/// What one row of scores may draw.
#[derive(Debug, Clone)]
pub struct Draws {
    /// The only column allowed, if there is just one.
    pub forced: Option<u32>,
    /// Else those that are not allowed.
    pub banned: Vec<u32>,
    /// For each draw, a fraction of 2⁶⁴. Every row needs as many.
    pub uniforms: Vec<u64>,
}

/// Sampling from rows of log-probabilities.
#[derive(Debug, Clone, Copy)]
pub struct Sampling {
    /// A column whose score is lowered first.
    pub penalized: u32,
    /// By how much.
    pub penalty: f32,
    /// If it is above 0, only the likeliest columns that reach this probability are drawn from.
    pub nucleus: f32,
}

impl Sampling {
    /// Each draw of each row, as a score and a column: the first at which a walk down the sorted
    /// row passes that fraction of its probability. With nothing to draw, the score is minus infinity.
    pub fn draw(&self, scores: Tensor, rows: &[Draws]) -> Result<Vec<(f32, u32)>> {
        let MatrixShape { width: classes, .. } = matrix_shape("the scores", &scores)?;
        expect("the scores", &scores, DType::F32, &[rows.len(), classes])?;
        let draws = rows.first().map_or(0, |row| row.uniforms.len());
        // The penalised column goes first, so that the list is checked whole and is never empty.
        let mut bans = vec![self.penalized];
        let mut rules = Vec::new();
        let mut uniforms = Vec::new();
        for row in rows {
            let start = u32::try_from(bans.len())?;
            bans.extend(&row.banned);
            rules.extend([row.forced.unwrap_or(NOT_FORCED), start, u32::try_from(bans.len())?]);
            uniforms
                .extend(row.uniforms.iter().flat_map(|&bits| [bits as u32, (bits >> 32) as u32]));
        }
        let mut columns = rows.iter().filter_map(|row| row.forced).chain(bans.iter().copied());
        if classes > MOST_CLASSES
            || columns.any(|column| column as usize >= classes)
            || rows.iter().any(|row| row.uniforms.len() != draws)
        {
            bail!("these rules cannot draw from {classes} classes")
        }
        let tables = upload([&rules, &bans, &uniforms], scores.device())?;
        // SAFETY: each row's block stores a pair for each draw.
        let found = unsafe { uninit(rows.len(), 2 * draws, DType::U32, scores.device())? };
        let writes = [Some(&scores), Some(&found)];
        with_views(tables.each_ref().map(Some), writes, |gpu, tables, [scores, found]| {
            let Some(gpu) = gpu else { bail!("only a GPU draws this way") };
            let [rules, bans, uniforms] = &tables;
            // SAFETY: each block has a row of scores, columns within it, and room for its draws.
            unsafe {
                gpu.sample(
                    Launch::blocks(DType::F32, rows.len()),
                    &scores,
                    rules,
                    bans,
                    uniforms,
                    &found,
                    classes,
                    draws,
                    self.penalized as usize,
                    self.penalty,
                    self.nucleus,
                )
            }
        })?;
        Ok(choices_of(&found.flatten_all()?.to_vec1()?).collect())
    }
}
