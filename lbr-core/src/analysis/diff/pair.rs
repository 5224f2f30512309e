//! A value before and after.

/// A value in each of two recordings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Pair<T> {
    /// In the first.
    pub before: T,
    /// In the second.
    pub after: T,
}

/// Which of two recordings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::analysis) enum DiffSide {
    Before,
    After,
}

impl<T> Pair<T> {
    pub(in crate::analysis) fn get(self, side: DiffSide) -> T {
        match side {
            DiffSide::Before => self.before,
            DiffSide::After => self.after,
        }
    }

    /// Applies `function` to both.
    pub fn map<U>(self, mut function: impl FnMut(T) -> U) -> Pair<U> {
        Pair {
            before: function(self.before),
            after: function(self.after),
        }
    }

    /// Borrows both.
    pub fn as_ref(&self) -> Pair<&T> {
        Pair {
            before: &self.before,
            after: &self.after,
        }
    }
}

impl Pair<u64> {
    /// By how much it grew, once the later count is multiplied by `scale`.
    pub fn difference(self, scale: f64) -> f64 {
        self.after as f64 * scale - self.before as f64
    }

    /// The same as a part of the earlier count: 0.05 is 5% more. Growth from 0 is infinite.
    pub fn growth(self, scale: f64) -> f64 {
        if self.after == 0 && self.before == 0 {
            0.0
        } else {
            self.difference(scale) / self.before as f64
        }
    }
}
