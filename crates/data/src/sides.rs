//! A value for each side of a translation.

/// One value for the source language, and one for the target language.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sides<T> {
    /// For the language that is translated from.
    pub source: T,
    /// For the language that is translated into.
    pub target: T,
}

impl<T> Sides<T> {
    /// Applies `convert` to the source's value, then to the target's.
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Sides<U> {
        Sides { source: convert(self.source), target: convert(self.target) }
    }

    /// Pairs each side's value with `other`'s.
    pub fn zip<U>(self, other: Sides<U>) -> Sides<(T, U)> {
        Sides { source: (self.source, other.source), target: (self.target, other.target) }
    }

    /// Borrows both values.
    pub fn as_ref(&self) -> Sides<&T> {
        Sides { source: &self.source, target: &self.target }
    }
}

impl<T> IntoIterator for Sides<T> {
    type Item = T;
    type IntoIter = std::array::IntoIter<T, 2>;

    fn into_iter(self) -> Self::IntoIter {
        [self.source, self.target].into_iter()
    }
}

impl<T> From<[T; 2]> for Sides<T> {
    fn from([source, target]: [T; 2]) -> Self {
        Self { source, target }
    }
}

impl<T> From<Sides<T>> for [T; 2] {
    fn from(sides: Sides<T>) -> Self {
        [sides.source, sides.target]
    }
}
