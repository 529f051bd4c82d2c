//! From token ids to a stack's input.

use candle_core::{Device, Tensor};
use ferroseq_kernels::{
    Lookup, Normed, PendingSums, Sequences, Table, Tables, dropout, embed, embed_backward,
};

use super::sinusoids::{FIRST_POSITION, Sinusoids};
use super::{DropoutSite, LayerNorm, Pass};
use crate::weights::{Init, WeightId};
use crate::{Layout, Result};

/// Tokens and their rows in the table of positions.
#[derive(Debug)]
pub(crate) struct Sentences {
    tokens: Lookup,
    positions: Lookup,
}

impl Sentences {
    /// On the CPU. `positions` count from 0.
    pub(crate) fn new(tokens: Vec<u32>, positions: impl Iterator<Item = u32>) -> Result<Self> {
        let positions = positions.map(|position| position + FIRST_POSITION).collect();
        Ok(Self {
            tokens: Lookup::new(tokens, &Device::Cpu)?,
            positions: Lookup::new(positions, &Device::Cpu)?,
        })
    }

    pub(crate) fn prepare_backward(&mut self) -> Result<()> {
        Ok(self.tokens.prepare_backward().and_then(|()| self.positions.prepare_backward())?)
    }
}

impl Tables for Sentences {
    fn tables(&mut self) -> Vec<Table<'_>> {
        self.tokens.tables().into_iter().chain(self.positions.tables()).collect()
    }
}

#[derive(Debug)]
pub(crate) enum Positions {
    None,
    Learned(WeightId),
    Sinusoidal(Sinusoids),
}

impl Positions {
    pub(crate) fn learned(
        layout: &mut Layout,
        name: String,
        longest: usize,
        width: usize,
        init: Init,
    ) -> Self {
        Self::Learned(layout.add_embedding(name, [longest + FIRST_POSITION as usize, width], init))
    }
}

#[derive(Debug)]
pub(crate) struct Embedding {
    pub(crate) tokens: WeightId,
    pub(crate) scale: f32,
    pub(crate) positions: Positions,
    pub(crate) norm: Option<LayerNorm>,
    pub(crate) dropout: DropoutSite,
}

/// What an embedding's backward pass needs.
pub(crate) struct Embedded(Option<Normed>);

impl Embedding {
    pub(crate) fn forward(
        &self,
        pass: Pass<'_>,
        sentences: &Sentences,
        rows: Option<&Sequences>,
    ) -> Result<(Tensor, Embedded)> {
        let compute = pass.parameters.compute();
        let table = match &self.positions {
            Positions::None => None,
            Positions::Learned(table) => Some(pass.parameters[*table].value().clone()),
            Positions::Sinusoidal(sinusoids) => {
                let last = sentences.positions.ids().iter().max().copied().unwrap_or(0);
                Some(sinusoids.table(last as usize + 1, &compute.device)?)
            }
        };
        let weight = &pass.parameters[self.tokens];
        let unpacked = match weight.packed_matrix() {
            Some(matrix) => {
                let ids = sentences.tokens.ids();
                Some((
                    matrix.rows(ids)?,
                    Lookup::new((0..ids.len() as u32).collect(), &Device::Cpu)?,
                ))
            }
            None => None,
        };
        let tokens = match &unpacked {
            Some((rows, in_order)) => (rows, in_order),
            None => (weight.value(), &sentences.tokens),
        };
        let positions = table.as_ref().map(|table| (table, &sentences.positions));
        let site = self.dropout.at(pass, rows);
        let Some(norm) = self.norm else {
            return Ok((
                embed(tokens, self.scale, positions, site, compute.dtype)?,
                Embedded(None),
            ));
        };
        let sum = embed(tokens, self.scale, positions, None, compute.dtype)?;
        let normed = norm.alone(pass.parameters).forward(sum, None)?;
        // The norm's backward pass does not read its output, so dropout may overwrite it.
        Ok((dropout(normed.output.clone(), site)?, Embedded(Some(normed))))
    }

    pub(crate) fn backward(
        &self,
        pass: Pass<'_>,
        Embedded(normed): Embedded,
        sentences: &Sentences,
        rows: &Sequences,
        gradient: Tensor,
        sums: &mut PendingSums,
    ) -> Result<()> {
        let mut gradient = dropout(gradient, self.dropout.at(pass, Some(rows)))?;
        if let Some((norm, normed)) = self.norm.zip(normed) {
            gradient = norm.alone(pass.parameters).backward(normed, gradient, None, sums)?.input;
        }
        if let Positions::Learned(table) = self.positions {
            embed_backward((&pass.parameters[table], &sentences.positions), 1.0, &gradient)?;
        }
        Ok(embed_backward(
            (&pass.parameters[self.tokens], &sentences.tokens),
            self.scale,
            &gradient,
        )?)
    }
}
