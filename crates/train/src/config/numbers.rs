//! The numbers that options may have. The same rule checks a flag's text and a field's value.

use std::num::{NonZeroUsize, ParseIntError};
use std::ops::Range;

use ferroseq_model::Resolver;

use crate::Result;

pub(super) struct Allowed {
    range: Range<f64>,
    expected: &'static str,
}

pub(super) const NOT_NEGATIVE: Allowed =
    Allowed { range: 0.0..f64::INFINITY, expected: "a number that is not negative" };
pub(super) const ABOVE_ZERO: Allowed =
    Allowed { range: f32::MIN_POSITIVE as f64..f64::INFINITY, expected: "a number above 0" };
pub(super) const FINITE: Allowed =
    Allowed { range: f64::MIN..f64::INFINITY, expected: "a finite number" };
pub(super) const FRACTION: Allowed =
    Allowed { range: 0.0..1.0, expected: "a number from 0 up to, but below, 1" };
pub(super) const SHARE: Allowed =
    Allowed { range: 0.0..1.0 + f64::EPSILON, expected: "a number from 0 to 1" };

impl Allowed {
    fn parse(&self, text: &str) -> std::result::Result<f64, String> {
        let number = text.parse().ok().filter(|number| self.range.contains(number));
        number.ok_or_else(|| format!("expected {}", self.expected))
    }

    /// Fails if one of the `values` of the field called `key` is not allowed.
    pub(super) fn check(&self, key: &str, values: impl IntoIterator<Item = f64>) -> Result<()> {
        match values.into_iter().find(|value| !self.range.contains(value)) {
            Some(value) => Err(Resolver::invalid(key, value, &format!("give {}", self.expected))),
            None => Ok(()),
        }
    }
}

/// Fails if one of the `counts` of the field called `key` is 0.
pub(super) fn check_positive<T: Default + PartialEq>(
    key: &str,
    counts: impl IntoIterator<Item = T>,
) -> Result<()> {
    if counts.into_iter().any(|count| count == T::default()) {
        return Err(Resolver::invalid(key, 0, "give at least 1"));
    }
    Ok(())
}

pub(super) fn at_least_zero(text: &str) -> std::result::Result<f64, String> {
    NOT_NEGATIVE.parse(text)
}

pub(super) fn above_zero(text: &str) -> std::result::Result<f64, String> {
    ABOVE_ZERO.parse(text)
}

pub(super) fn fraction(text: &str) -> std::result::Result<f64, String> {
    FRACTION.parse(text)
}

pub(super) fn share(text: &str) -> std::result::Result<f64, String> {
    SHARE.parse(text)
}

pub(super) fn finite(text: &str) -> std::result::Result<f64, String> {
    FINITE.parse(text)
}

pub(super) fn positive(text: &str) -> std::result::Result<usize, ParseIntError> {
    text.parse().map(NonZeroUsize::get)
}

/// The parts of `1,2`, `[1, 2]` or `(1, 2)`.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.trim_matches(['(', ')', '[', ']', ' ', ',', '\'', '"']).split(',').map(str::trim)
}

pub(super) fn betas(text: &str) -> std::result::Result<[f64; 2], String> {
    let betas: Option<Vec<f64>> = parts(text).map(|part| FRACTION.parse(part).ok()).collect();
    betas
        .and_then(|betas| betas.try_into().ok())
        .ok_or_else(|| "expected two numbers below 1, as in '(0.9, 0.98)'".to_owned())
}

pub(super) fn rates(text: &str) -> std::result::Result<PerEpoch<f64>, String> {
    parts(text).map(at_least_zero).collect::<std::result::Result<_, _>>().map(PerEpoch)
}

pub(super) fn counts(text: &str) -> std::result::Result<PerEpoch<usize>, ParseIntError> {
    parts(text).map(positive).collect::<std::result::Result<_, _>>().map(PerEpoch)
}

/// One value for each epoch; the last holds for the rest. A single value converts with `into()`.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
pub struct PerEpoch<T>(Vec<T>);

impl<T: Copy> PerEpoch<T> {
    /// The value of the first epoch, and those of the next ones.
    pub fn new(first: T, later: impl IntoIterator<Item = T>) -> Self {
        Self([first].into_iter().chain(later).collect())
    }

    /// `epoch` counts from 1.
    pub fn for_epoch(&self, epoch: u32) -> T {
        self.0[(epoch as usize).clamp(1, self.0.len()) - 1]
    }

    pub(crate) fn map(&self, change: impl Fn(T) -> T) -> Self {
        Self(self.values().map(change).collect())
    }

    pub(crate) fn values(&self) -> impl ExactSizeIterator<Item = T> {
        self.0.iter().copied()
    }
}

impl<T> From<T> for PerEpoch<T> {
    fn from(value: T) -> Self {
        Self(vec![value])
    }
}
