//! Timing each kernel beside the device's own limit: a plain copy, or a large GEMM.

use std::time::{Duration, Instant};

use candle_core::{DType, Tensor};
use ferroseq_kernels::{
    Activation, AdamBuffers, AdamStep, AddNorm, Attention, AttentionGradients, Branch, Draws,
    Dropout, KeyLists, Lookup, Norm, OutputLoss, PendingSums, Projections, Sampling, Sequences,
    activate, activate_backward, add_column_sums, add_sum_of_squares, attend_to_cache, copy_as,
    copy_into, dropout, embed, embed_backward, linear, linear_backward, log_probabilities, rank,
};

use super::diagnosis::SEED;
use crate::{Compute, Result};

const WIDTH: usize = 1024;
const HEADS: usize = 16;
const SENTENCE: usize = 32;
/// The loss and search take the same elements as rows of so many classes.
const CLASSES: usize = SENTENCE * WIDTH;

/// What a kernel cannot avoid doing.
#[derive(Debug, Clone, Copy)]
pub enum Work {
    /// Reading and writing so many bytes.
    Bytes(usize),
    /// So many multiplications and additions.
    Flops(usize),
}

/// How fast a kernel ran.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Timing {
    /// What ran.
    pub name: &'static str,
    /// What one call has to do.
    pub work: Work,
    /// How long it takes.
    pub seconds: f64,
}

type Outcome<T> = candle_core::Result<T>;

struct Timer<'a> {
    compute: &'a Compute,
    rows: usize,
    sentences: &'a Sequences,
    /// `[rows, WIDTH]`, in f32 and in the type that is timed.
    table: &'a Tensor,
    values: &'a Tensor,
    timings: Vec<Timing>,
}

impl<'a> Timer<'a> {
    /// So many times the bytes of `values`, and of `table`.
    fn bytes(&self, of_values: usize, of_table: usize) -> Work {
        let each = of_values * self.compute.dtype.size_in_bytes() + of_table * size_of::<f32>();
        Work::Bytes(each * self.rows * WIDTH)
    }

    fn mask(&self) -> Option<Dropout<'a>> {
        Dropout::new(0.1, SEED, 1, self.sentences)
    }

    /// Notes the best of a few runs of `kernel` on what `prepare` gives it.
    fn time<T, U>(
        &mut self,
        name: &'static str,
        work: Work,
        prepare: impl Fn() -> Outcome<T>,
        kernel: impl Fn(T) -> Outcome<U>,
    ) -> Result<()> {
        let run = |calls: u32| -> Result<Duration> {
            let inputs = (0..calls).map(|_| prepare()).collect::<Outcome<Vec<_>>>()?;
            self.compute.device.synchronize()?;
            let started = Instant::now();
            inputs.into_iter().try_for_each(|input| kernel(input).map(drop))?;
            self.compute.device.synchronize()?;
            Ok(started.elapsed() / calls)
        };
        // The first call loads the kernel. A quick one is then timed in series, which hide the launch.
        let mut best = run(1)?.min(run(1)?);
        if best < Duration::from_millis(10) {
            for _ in 0..3 {
                best = best.min(run(8)?);
            }
        }
        self.timings.push(Timing { name, work, seconds: best.as_secs_f64() });
        Ok(())
    }

    fn time_call<U>(
        &mut self,
        name: &'static str,
        work: Work,
        call: impl Fn() -> Outcome<U>,
    ) -> Result<()> {
        self.time(name, work, || Ok(()), |()| call())
    }

    fn row_kernels(&mut self) -> Result<()> {
        let Self { compute, values, table, .. } = *self;
        let mask = self.mask();
        let fresh = || copy_as(values, compute.dtype);
        let bias = compute.parameter(&[WIDTH])?;
        let norm = AddNorm {
            branch: Some(Branch { bias: &bias, dropout: mask }),
            norm: Some(Norm {
                weight: &compute.parameter(&[WIDTH])?,
                bias: &compute.parameter(&[WIDTH])?,
            }),
        };
        let ids = Lookup::new((0..self.rows as u32).rev().collect(), &compute.device)?;
        self.time("copy", self.bytes(2, 0), fresh, |target| copy_into(values, &target))?;
        self.time("dropout", self.bytes(2, 0), fresh, |input| dropout(input, mask))?;
        self.time_call("embedding, dropout", self.bytes(1, 1), || {
            embed((table, &ids), 1.0, None, mask, compute.dtype)
        })?;
        for (name, activation) in
            [("bias, relu, dropout", Activation::Relu), ("bias, gelu, dropout", Activation::Gelu)]
        {
            self.time(name, self.bytes(2, 0), fresh, |input| {
                activate(input, &bias, activation, mask)
            })?;
        }
        self.time(
            "bias, gelu, dropout, backward",
            self.bytes(3, 0),
            || Ok((activate(fresh()?, &bias, Activation::Gelu, mask)?, fresh()?)),
            |(saved, gradient)| {
                PendingSums::scope(|sums| activate_backward(saved, &bias, mask, gradient, sums))
            },
        )?;
        self.time("bias, dropout, residual, norm", self.bytes(4, 0), fresh, |input| {
            norm.forward(input, Some(values))
        })?;
        self.time(
            "bias, dropout, residual, norm, backward",
            self.bytes(4, 0),
            || Ok((norm.forward(fresh()?, Some(values))?, fresh()?)),
            |(saved, gradient)| {
                PendingSums::scope(|sums| norm.backward(saved, gradient, None, sums))
            },
        )?;
        self.time_call("column sums", self.bytes(1, 0), || {
            add_column_sums(values, bias.gradient()?)
        })
    }

    fn optimizer(&mut self) -> Result<()> {
        let zeros = |length| Tensor::zeros(length, DType::F32, &self.compute.device);
        let length = self.rows * WIDTH;
        let buffers = AdamBuffers {
            weights: &zeros(length)?,
            half_weights: None,
            gradients: &zeros(length)?,
            first_moment: &zeros(length)?,
            second_moment: &zeros(length)?,
        };
        let total = zeros(1)?;
        let adam = AdamStep {
            step: 1,
            learning_rate: 0.0,
            betas: [0.9; 2],
            epsilon: 1.0,
            weight_decay: 0.0,
            gradient_scale: 1.0,
        };
        self.time_call("Adam", self.bytes(0, 8), || adam.apply(buffers))?;
        self.time_call("the gradient's norm", self.bytes(0, 1), || {
            add_sum_of_squares(buffers.gradients, &total)
        })
    }

    fn vocabulary(&mut self) -> Result<()> {
        let Self { compute, values, .. } = *self;
        // Few ids, of which the first has half the rows.
        let mut ids =
            Lookup::new((1..=self.rows).map(usize::trailing_zeros).collect(), &compute.device)?;
        ids.prepare_backward()?;
        let table = compute.parameter(&[usize::BITS as usize, WIDTH])?;
        self.time_call("embedding, backward", self.bytes(1, 0), || {
            embed_backward((&table, &ids), 1.0, values)
        })?;

        // States this narrow leave the three GEMMs nothing to do but write and read the logits.
        const NARROW: usize = 16;
        let rows = self.rows / SENTENCE;
        let hidden = copy_as(&compute.pattern(rows, NARROW)?, compute.dtype)?;
        let loss = OutputLoss {
            weight: &compute.parameter(&[CLASSES, NARROW])?,
            bias: None,
            targets: &Lookup::new(vec![0; rows], &compute.device)?,
            label_smoothing: 0.1,
        };
        self.time_call("loss, with thin GEMMs", self.bytes(5, 0), || {
            loss.forward_backward(&hidden, 1.0)
        })
    }

    fn search(&mut self) -> Result<()> {
        let Self { compute, values, .. } = *self;
        let rows = self.rows / SENTENCE;
        let queries = values.narrow(0, 0, rows)?.narrow(1, 0, WIDTH / 2)?;
        let queries = copy_as(&queries, compute.dtype)?;
        let slots = |row| self.sentences.rows(row).map(|slot| slot as u32);
        let lists = KeyLists::new((0..rows).map(slots), &compute.device)?;
        self.time_call("attention to a cache", self.bytes(1, 0), || {
            attend_to_cache(&queries, values, &lists, HEADS / 2)
        })?;

        let logits = || Ok(vec![copy_as(values, compute.dtype)?.reshape((rows, CLASSES))?]);
        self.time("log-softmax", self.bytes(1, 1), logits, |logits| {
            log_probabilities(logits, 1.0)
        })?;
        let scores = log_probabilities(logits()?, 1.0)?;
        self.time_call("ranking", self.bytes(0, 1), || rank(&scores, 13, &vec![[0]; rows]))?;
        if compute.device.is_cpu() {
            return Ok(());
        }
        let sampling = Sampling { penalized: 0, penalty: 0.0, nucleus: 0.9 };
        let draws = vec![Draws { forced: None, banned: Vec::new(), uniforms: vec![1 << 63] }; rows];
        self.time_call("nucleus sampling", self.bytes(0, 1), || {
            sampling.draw(scores.clone(), &draws)
        })
    }

    fn gemms(&mut self) -> Result<()> {
        let Self { compute, values, .. } = *self;
        let outputs = 4 * WIDTH;
        let weight = compute.parameter(&[outputs, WIDTH])?;
        let bias = compute.parameter(&[outputs])?;
        let flops = 2 * self.rows * WIDTH * outputs;
        self.time_call("GEMM", Work::Flops(flops), || linear(values, &weight, None))?;
        self.time_call("GEMM, bias", Work::Flops(flops), || linear(values, &weight, Some(&bias)))?;
        let gradient = linear(values, &weight, None)?;
        self.time_call("GEMM, backward", Work::Flops(2 * flops), || {
            linear_backward(values, &weight, &gradient, None)
        })
    }

    fn attention(
        &mut self,
        names: [&'static str; 2],
        length: usize,
        work: [Work; 2],
    ) -> Result<()> {
        let compute = self.compute;
        let sentences = compute.sentences(self.rows.div_ceil(length), length)?;
        let inputs = copy_as(&compute.pattern(sentences.tokens(), 3 * WIDTH)?, compute.dtype)?;
        let gradient = copy_as(&inputs.narrow(1, 0, WIDTH)?, compute.dtype)?;
        let bias = compute.parameter(&[3 * WIDTH])?;
        let attention = Attention {
            queries: &sentences,
            keys: &sentences,
            heads: HEADS,
            causal: false,
            dropout: Dropout::new(0.1, SEED, 1, &sentences),
        };
        let forward = || attention.forward(Projections::Joined(inputs.clone()));
        self.time_call(names[0], work[0], forward)?;
        self.time(names[1], work[1], forward, |attended| {
            PendingSums::scope(|sums| {
                let biases = Projections::Joined(&bias);
                attention.backward(
                    attended,
                    &gradient,
                    AttentionGradients { biases, keys_and_values: None, sums },
                )
            })
        })
    }
}

impl Compute {
    /// Times each kernel on matrices of about `rows` rows of 1,024. The first that is bound by memory
    /// is a plain copy, and the first that is bound by arithmetic a GEMM.
    #[doc(hidden)]
    pub fn time_kernels(&self, rows: usize) -> Result<Vec<Timing>> {
        let rows = rows.next_multiple_of(SENTENCE);
        let table = &self.pattern(rows, WIDTH)?;
        let mut timer = Timer {
            compute: self,
            rows,
            sentences: &self.sentences(rows / SENTENCE, SENTENCE)?,
            table,
            values: &copy_as(table, self.dtype)?,
            timings: Vec::new(),
        };
        timer.row_kernels()?;
        timer.optimizer()?;
        timer.vocabulary()?;
        timer.search()?;
        let names = ["short attention, dropout", "short attention, dropout, backward"];
        timer.attention(names, SENTENCE, [timer.bytes(4, 0), timer.bytes(8, 0)])?;
        timer.gemms()?;

        let length = rows.clamp(3 * SENTENCE, 1024);
        let product = 2 * rows.next_multiple_of(length) * length * WIDTH;
        let names = ["long attention, dropout", "long attention, dropout, backward"];
        // The backward pass is counted as FlashAttention's five products; ours does seven.
        timer.attention(names, length, [2, 5].map(|products| Work::Flops(products * product)))?;
        Ok(timer.timings)
    }
}
