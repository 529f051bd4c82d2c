//! The classification head, which is ordinary candle and trains through the bridge.

use candle_core::{DType, Tensor};
use ferroseq_kernels::{
    Lookup, PendingSums, Sequences, dropout, gather_rows, gather_rows_backward,
};

use super::{MusicBert, OctupleBatch};
use crate::layers::DropoutSite;
use crate::{Bridged, Error, Pass, Result};

impl MusicBert {
    /// Each line's logits, from its first token. In training, `differentiate` is given them and
    /// returns their gradient, which is passed back through the whole model.
    pub fn classify(
        &self,
        pass: Pass<'_>,
        batch: &OctupleBatch,
        differentiate: impl FnOnce(&[Vec<f32>]) -> Option<Vec<f32>>,
    ) -> Result<Vec<Vec<f32>>> {
        let Some(head) = &self.classification_head else {
            return Err(Error::input(
                "the model has no classification head",
                "fine-tune it with --task sentence_prediction first",
            ));
        };
        let parameters = pass.parameters;
        let device = &pass.parameters.compute().device;
        let (states, tape) = self.forward(pass, batch)?;
        let lines = 0..batch.rows.count();
        let first_rows = Lookup::new(
            lines.clone().map(|line| batch.row_of[batch.rows.rows(line).start]).collect(),
            device,
        )?;
        let octuples = gather_rows(&states, &first_rows)?;
        let tokens = self.upsampling[0].forward(parameters, &octuples)?;

        let rows = Sequences::new(lines.map(|line| (batch.rows.id(line), 1)), device)?;
        let factors = |site: DropoutSite| {
            dropout(Tensor::ones(tokens.shape(), DType::F32, device)?, site.at(pass, Some(&rows)))
        };
        let ids = [head.dense.weight, head.dense.bias, head.output.weight, head.output.bias];
        let bridged = Bridged::forward(
            parameters,
            ids,
            &tokens,
            |tokens, [dense, dense_bias, output, output_bias]| {
                let hidden = (tokens * factors(head.input_dropout)?)?
                    .matmul(&dense.t()?)?
                    .broadcast_add(dense_bias)?
                    .tanh()?;
                (hidden * factors(head.hidden_dropout)?)?
                    .matmul(&output.t()?)?
                    .broadcast_add(output_bias)
            },
        )?;
        let logits = bridged.output.to_vec2()?;

        if let Some(gradient) = differentiate(&logits) {
            let gradient = Tensor::from_vec(gradient, bridged.output.shape(), device)?;
            let gradient = bridged.backward(parameters, &gradient)?;
            let gradient = PendingSums::scope(|sums| {
                self.upsampling[0].backward(parameters, &octuples, &gradient, None, sums)
            })?;
            self.backward(
                pass,
                batch,
                tape,
                gather_rows_backward(&gradient, &first_rows, states.dim(0)?)?,
            )?;
        }
        Ok(logits)
    }
}
