//! A weight's starting values. They depend on the seed and its name alone, not on the device.

use std::panic::RefUnwindSafe;
use std::sync::Arc;

use candle_nn::init::NormalOrUniform;
use rand_mt::Mt;

/// Draws from the standard normal distribution.
pub(crate) type Normals<'a> = &'a mut dyn FnMut() -> f32;

pub(super) trait Adjust: Fn(&mut [f32], Normals<'_>) + Send + Sync + RefUnwindSafe {}
impl<F: Fn(&mut [f32], Normals<'_>) + Send + Sync + RefUnwindSafe> Adjust for F {}

/// A change to a weight's starting values, once they have been drawn.
#[derive(Clone)]
pub(super) struct Adjustment(pub(super) Arc<dyn Adjust>);

impl std::fmt::Debug for Adjustment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Adjustment")
    }
}

/// How a weight is initialised.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Init {
    Constant(f32),
    /// Within plus or minus this bound.
    Uniform(f32),
    /// Between these bounds.
    Between {
        low: f32,
        high: f32,
    },
    /// Around 0, with this deviation.
    Normal(f32),
    /// Around another mean.
    Shifted {
        mean: f32,
        deviation: f32,
    },
    /// As `Normal`, but for the row of `<pad>`, which is 0.
    Embedding(f32),
}

impl Init {
    pub(crate) fn xavier(gain: f32, [outputs, inputs]: [usize; 2]) -> Self {
        Self::Uniform(gain * (6.0 / (outputs + inputs) as f32).sqrt())
    }

    /// torch's default for a linear layer's weight and bias.
    pub(crate) fn fan_in(inputs: usize) -> Self {
        Self::Uniform((inputs as f32).powf(-0.5))
    }

    /// The distribution that candle-nn would draw from.
    pub(super) fn of_hint(hint: candle_nn::Init, shape: &candle_core::Shape) -> Self {
        match hint {
            candle_nn::Init::Const(value) => Self::Constant(value as f32),
            candle_nn::Init::Randn { mean, stdev } => {
                Self::Shifted { mean: mean as f32, deviation: stdev as f32 }
            }
            candle_nn::Init::Uniform { lo, up } => {
                Self::Between { low: lo as f32, high: up as f32 }
            }
            candle_nn::Init::Kaiming { dist, fan, non_linearity } => {
                let deviation =
                    (non_linearity.gain() / (fan.for_shape(shape) as f64).sqrt()) as f32;
                match dist {
                    NormalOrUniform::Normal => Self::Normal(deviation),
                    NormalOrUniform::Uniform => Self::Uniform(3f32.sqrt() * deviation),
                }
            }
        }
    }

    pub(super) fn values(
        self,
        name: &str,
        shape: &[usize],
        seed: u32,
        adjustment: Option<&Adjustment>,
    ) -> Vec<f32> {
        let mut generator = Mt::new_with_key([seed, crc32fast::hash(name.as_bytes())]);
        let count = shape.iter().product();
        let mut values: Vec<f32> = (0..count).map(|_: usize| self.draw(&mut generator)).collect();
        if let (Self::Embedding(_), &[_, width]) = (self, shape) {
            values[ferroseq_data::PAD as usize * width..][..width].fill(0.0);
        }
        if let Some(Adjustment(adjust)) = adjustment {
            adjust(&mut values, &mut || normal(1.0, &mut generator));
        }
        values
    }

    fn draw(self, generator: &mut Mt) -> f32 {
        match self {
            Self::Constant(value) => value,
            Self::Uniform(bound) => bound * (2.0 * uniform(generator) - 1.0),
            Self::Between { low, high } => low + (high - low) * uniform(generator),
            Self::Normal(deviation) | Self::Embedding(deviation) => normal(deviation, generator),
            Self::Shifted { mean, deviation } => mean + normal(deviation, generator),
        }
    }
}

/// Strictly between 0 and 1.
fn uniform(generator: &mut Mt) -> f32 {
    ((generator.next_u32() >> 9) as f32 + 0.5) / (1 << 23) as f32
}

/// The Box-Muller transform.
fn normal(deviation: f32, generator: &mut Mt) -> f32 {
    let radius = (-2.0 * uniform(generator).ln()).sqrt();
    deviation * radius * (std::f32::consts::TAU * uniform(generator)).cos()
}
