//! Vector arithmetic for whatever width the processor has.

use std::sync::LazyLock;

use fearless_simd::Level;
pub(super) use fearless_simd::prelude::*;

/// The most lanes that any processor has.
pub(super) const MAX_LANES: usize = 16;

/// The widest instructions present, unless `FERROSEQ_SIMD` asks for `avx2` or `baseline`.
pub(super) fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| {
        let best = Level::new();
        match std::env::var("FERROSEQ_SIMD").as_deref() {
            Ok("baseline") => Level::baseline(),
            #[cfg(target_arch = "x86_64")]
            Ok("avx2") => best.as_avx2().map_or(best, Level::Avx2),
            _ => best,
        }
    });
    *LEVEL
}

/// Compiles `$body` for each instruction set and runs the one in use. Whatever it calls must be
/// `#[inline(always)]` to be compiled likewise.
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!($crate::cpu::simd::level(), $simd => $body)
    };
}

/// Runs `$body` for each vector's worth of `0..$length`, with `$at` as its [`Lanes`].
macro_rules! each_vector {
    ($simd:expr, $length:expr, |$at:ident| $body:expr) => {{
        let simd = $simd;
        let length = $length;
        let lanes = $crate::cpu::simd::lanes(simd);
        let mut start = 0;
        while start + lanes <= length {
            let $at = $crate::cpu::simd::Lanes::<_, true> { simd, start, count: lanes };
            $body;
            start += lanes;
        }
        if start < length {
            let $at = $crate::cpu::simd::Lanes::<_, false> { simd, start, count: length - start };
            $body;
        }
    }};
}

#[inline(always)]
pub(super) fn lanes<S: Simd>(_: S) -> usize {
    S::f32s::LEN
}

#[inline(always)]
pub(super) fn splat<S: Simd>(simd: S, value: f32) -> S::f32s {
    S::f32s::splat(simd, value)
}

/// 0, 1, 2 and so on.
#[inline(always)]
pub(super) fn lane_numbers<S: Simd>(simd: S) -> S::f32s {
    const NUMBERS: [f32; MAX_LANES] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    S::f32s::from_slice(simd, &NUMBERS[..lanes(simd)])
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch neither reads nor faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Where a vector lies in a row. The last one of a row may not be `FULL`.
#[derive(Clone, Copy)]
pub(super) struct Lanes<S, const FULL: bool> {
    pub(super) simd: S,
    pub(super) start: usize,
    pub(super) count: usize,
}

impl<S: Simd, const FULL: bool> Lanes<S, FULL> {
    /// Lanes beyond the row's end are 0.
    #[inline(always)]
    pub(super) fn load(self, row: &[f32]) -> S::f32s {
        self.load_or(row, 0.0)
    }

    #[inline(always)]
    pub(super) fn load_or(self, row: &[f32], beyond: f32) -> S::f32s {
        let values = &row[self.start..self.start + self.count];
        if FULL {
            return S::f32s::from_slice(self.simd, values);
        }
        let mut vector = splat(self.simd, beyond);
        vector.as_mut_slice()[..self.count].copy_from_slice(values);
        vector
    }

    /// With `hidden` in the lanes of all but the row's first `count` elements.
    #[inline(always)]
    pub(super) fn load_first(self, row: &[f32], count: usize, hidden: f32) -> S::f32s {
        let is_shown = lane_numbers(self.simd).simd_lt(count as f32 - self.start as f32);
        is_shown.select(self.load(row), splat(self.simd, hidden))
    }

    #[inline(always)]
    pub(super) fn store(self, row: &mut [f32], vector: S::f32s) {
        let values = &mut row[self.start..self.start + self.count];
        if FULL {
            vector.store_slice(values);
        } else {
            values.copy_from_slice(&vector.as_slice()[..self.count]);
        }
    }

    #[inline(always)]
    pub(super) fn add(self, row: &mut [f32], vector: S::f32s) {
        self.store(row, self.load(row) + vector);
    }

    /// `vector` times the dropout factors, if there are any.
    #[inline(always)]
    pub(super) fn masked(self, vector: S::f32s, factors: Option<&[f32]>) -> S::f32s {
        match factors {
            Some(factors) => vector * self.load(factors),
            None => vector,
        }
    }
}

/// e to the `x`, for `x` below 88, within 3e-7 of itself. Results under 1e-26 become 0, which
/// keeps slow subnormal numbers out of the GEMMs that follow.
#[inline(always)]
pub(super) fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Adding this rounds to an integer and leaves the biased exponent in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let exponent = rounded - ROUNDER;
    let rest = exponent.mul_add(-LN_2_LOW, exponent.mul_add(-LN_2_HIGH, x));
    let mut series = splat(simd, 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let power = S::f32s::from_bits(rounded.to_bits() << 23);
    x.simd_lt(-60.0).select(splat(simd, 0.0), series * power)
}

#[inline(always)]
pub(super) fn max<S: Simd>(simd: S, row: &[f32]) -> f32 {
    // Four independent maxima hide the latency of each.
    let mut largest = [splat(simd, f32::NEG_INFINITY); 4];
    let mut groups = row.chunks_exact(4 * lanes(simd));
    for group in &mut groups {
        for (largest, values) in largest.iter_mut().zip(group.chunks_exact(lanes(simd))) {
            *largest = largest.max(S::f32s::from_slice(simd, values));
        }
    }
    let rest = groups.remainder();
    let mut largest = largest[0].max(largest[1]).max(largest[2].max(largest[3]));
    each_vector!(simd, rest.len(), |at| largest = largest.max(at.load_or(rest, f32::NEG_INFINITY)));
    largest.reduce_max()
}

/// A sum along a row, in [`MAX_LANES`] accumulators whatever the vectors' width, so that the width
/// does not decide how it is rounded. Narrower vectors rotate through the accumulators.
pub(super) struct Sum<S: Simd>([S::f32s; 4]);

impl<S: Simd> Sum<S> {
    const VECTORS: usize = MAX_LANES / S::f32s::LEN;

    #[inline(always)]
    pub(super) fn new(simd: S) -> Self {
        Self([splat(simd, 0.0); 4])
    }

    #[inline(always)]
    fn rotate(&mut self, updated: S::f32s) {
        let [_, second, third, fourth] = self.0;
        self.0 = match Self::VECTORS {
            1 => [updated, second, third, fourth],
            2 => [second, updated, third, fourth],
            _ => [second, third, fourth, updated],
        };
    }

    #[inline(always)]
    pub(super) fn add(&mut self, values: S::f32s) {
        self.rotate(self.0[0] + values);
    }

    #[inline(always)]
    pub(super) fn add_product(&mut self, left: S::f32s, right: S::f32s) {
        self.rotate(left.mul_add(right, self.0[0]));
    }

    /// A tree sum of lanes 8, 4, 2 and 1 apart, so the result does not depend on the rotation.
    #[inline(always)]
    pub(super) fn total(self) -> f32 {
        let [first, second, third, fourth] = self.0;
        let vector = match Self::VECTORS {
            1 => first,
            2 => first + second,
            _ => (first + third) + (second + fourth),
        };
        let part = vector.as_slice();
        let eighth =
            |lane: usize| if part.len() == 16 { part[lane] + part[lane + 8] } else { part[lane] };
        let quarter = |lane: usize| {
            if part.len() == 4 { part[lane] } else { eighth(lane) + eighth(lane + 4) }
        };
        (quarter(0) + quarter(2)) + (quarter(1) + quarter(3))
    }
}

#[inline(always)]
pub(super) fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let mut sum = Sum::new(simd);
    each_vector!(simd, left.len(), |at| sum.add_product(at.load(left), at.load(right)));
    sum.total()
}

/// Adds `scale` times `source` to `target`.
#[inline(always)]
pub(super) fn add_scaled<S: Simd>(simd: S, target: &mut [f32], source: &[f32], scale: f32) {
    each_vector!(simd, target.len(), |at| {
        at.store(target, at.load(source).mul_add(scale, at.load(target)))
    });
}

/// Replaces each `x` with `exp(scale * (x - largest))`, and returns their sum.
#[inline(always)]
pub(super) fn exponentiate<S: Simd>(simd: S, row: &mut [f32], largest: f32, scale: f32) -> f32 {
    let mut sum = Sum::new(simd);
    each_vector!(simd, row.len(), |at| {
        let power = exp(simd, (at.load_or(row, f32::NEG_INFINITY) - largest) * scale);
        sum.add(power);
        at.store(row, power);
    });
    sum.total()
}

#[test]
fn exp_is_accurate_and_keeps_infinities_and_nan_apart() {
    let vector_exp = |x: f32| vectorized!(simd => exp(simd, splat(simd, x)).as_slice()[0]);
    for step in -60_000..5_000 {
        let x = step as f32 / 1000.0;
        assert!((f64::from(vector_exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "at {x}");
    }
    assert_eq!(vector_exp(f32::NEG_INFINITY), 0.0);
    assert!(vector_exp(f32::NAN).is_nan());
}

#[test]
fn a_sum_is_rounded_alike_at_every_width() {
    let values: Vec<f32> = (1..200).map(|index| (index as f32).sin() * 1e3).collect();
    for row in (0..values.len()).map(|length| &values[..length]) {
        let [widest, narrowest] = [level(), Level::baseline()].map(|level| {
            fearless_simd::dispatch!(level, simd => {
                let mut sum = Sum::new(simd);
                each_vector!(simd, row.len(), |at| sum.add(at.load(row)));
                sum.total()
            })
        });
        assert_eq!(widest, narrowest);
    }
}
