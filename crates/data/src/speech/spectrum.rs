//! The power spectrum of a frame of sound.

use std::sync::Arc;

use realfft::num_complex::Complex;
use realfft::{RealFftPlanner, RealToComplex};

pub(super) struct Spectrum {
    transform: Arc<dyn RealToComplex<f64>>,
    input: Vec<f64>,
    output: Vec<Complex<f64>>,
    power: Vec<f64>,
}

impl Spectrum {
    /// For frames that are filled with zeros up to this `size`.
    pub(super) fn new(size: usize) -> Self {
        let transform = RealFftPlanner::new().plan_fft_forward(size);
        let output = transform.make_output_vec();
        Self {
            input: transform.make_input_vec(),
            power: vec![0.0; output.len()],
            output,
            transform,
        }
    }

    /// The squared magnitude of each bin, up to and with that of half the rate.
    pub(super) fn power(&mut self, frame: impl Iterator<Item = f64>) -> &[f64] {
        self.input.fill(0.0);
        self.input.iter_mut().zip(frame).for_each(|(input, sample)| *input = sample);
        self.transform.process(&mut self.input, &mut self.output).expect("it made its own buffers");
        self.power.iter_mut().zip(&self.output).for_each(|(power, bin)| *power = bin.norm_sqr());
        &self.power
    }
}
