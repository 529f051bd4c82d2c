//! The forms in which attention takes its inputs.

use candle_core::{Result, Tensor, bail};

use crate::Attention;
use crate::descriptors::Qkv;

/// Queries, keys and values, or their gradients or biases. Heads lie side by side in each.
#[derive(Debug, Clone)]
pub enum Projections<T = Tensor> {
    /// `[tokens, 3 * width]`: query, key and value of the same tokens.
    Joined(T),
    /// Queries of some tokens, keys and values of others.
    Apart {
        /// `[queries, width]`.
        queries: T,
        /// `[keys, 2 * width]`: key, then value.
        keys_and_values: T,
    },
}

impl Projections {
    pub(super) fn split(&self) -> Result<Qkv<Tensor>> {
        let part = |whole: &Tensor, index: usize, parts: usize| {
            let columns = whole.dims2()?.1;
            if !columns.is_multiple_of(parts) {
                bail!("{columns} columns are not {parts} projections")
            }
            whole.narrow(1, index * columns / parts, columns / parts)
        };
        Ok(match self {
            Self::Joined(all) => {
                Qkv { queries: part(all, 0, 3)?, keys: part(all, 1, 3)?, values: part(all, 2, 3)? }
            }
            Self::Apart { queries, keys_and_values } => Qkv {
                queries: part(queries, 0, 1)?,
                keys: part(keys_and_values, 0, 2)?,
                values: part(keys_and_values, 1, 2)?,
            },
        })
    }
}

impl Attention<'_> {
    /// The three inputs, if they have one type and width and fit this attention.
    pub(super) fn check(&self, inputs: &Projections) -> Result<Qkv<Tensor>> {
        let inputs = inputs.split()?;
        let dtype = inputs.queries.dtype();
        let width = inputs.queries.dim(1)?;
        let parts = [&inputs.queries, &inputs.keys, &inputs.values];
        let rows = [self.queries.tokens(), self.keys.tokens(), self.keys.tokens()];
        for (part, part_rows) in parts.iter().zip(rows) {
            if part.dtype() != dtype || part.dims() != [part_rows, width] {
                bail!("attention for {rows:?} rows cannot take {parts:?}")
            }
        }
        if self.heads == 0 || !width.is_multiple_of(self.heads) {
            bail!("a width of {width} cannot have {} heads", self.heads)
        }
        let same_length =
            |sentence| self.queries.rows(sentence).len() == self.keys.rows(sentence).len();
        if !self.queries.is_whole()
            || self.queries.count() != self.keys.count()
            || self.causal && !(0..self.keys.count()).all(same_length)
        {
            bail!("the queries' sentences do not match the keys'")
        }
        Ok(inputs)
    }
}
