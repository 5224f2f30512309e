//! Cuts histograms into a few bars.

use super::counts::{add_to, total};

/// The scale is logarithmic only if the greatest value is this many times the least.
const WIDE_RANGE: u64 = 32;

/// A range of values, and how often each histogram had one of them.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bin {
    /// The least value.
    pub low: u64,
    /// The greatest.
    pub high: u64,
    /// One for each histogram.
    pub times: Vec<u64>,
}

/// Bars that cover the values of some histograms.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bins {
    /// In rising order, with no gaps.
    pub bins: Vec<Bin>,
    /// Each covers a power of two or several, because the values span a wide range.
    pub logarithmic: bool,
}

impl Bins {
    /// At most `most` bars for `histograms`, which are pairs of a value and how often it came.
    pub fn new(histograms: &[&[(u64, u64)]], most: usize) -> Self {
        let values = || histograms.iter().copied().flatten().map(|pair| pair.0);
        let Some((least, greatest)) = values().min().zip(values().max()) else {
            return Self::default();
        };
        let most = most.max(1) as u64;
        let logarithmic = greatest - least >= 2 * most && greatest / least.max(1) >= WIDE_RANGE;

        // Bars are equally wide along an axis, and start at multiples of their width.
        let axis = BinAxis { logarithmic };
        let lowest = axis.position(least);
        let highest = axis.position(greatest);
        let width = round_width(lowest, highest, most);
        let first_bar = lowest / width;

        let mut bins = Vec::new();
        for bar in first_bar..=highest / width {
            let start = u128::from(bar) * u128::from(width);
            let next_value = axis.value(start + u128::from(width));
            bins.push(Bin {
                low: axis.value(start) as u64,
                high: u64::try_from(next_value - 1).unwrap_or(u64::MAX),
                times: vec![0; histograms.len()],
            });
        }

        for (index, histogram) in histograms.iter().enumerate() {
            for &(value, times) in *histogram {
                let bar = axis.position(value) / width - first_bar;
                add_to(&mut bins[bar as usize].times[index], times);
            }
        }
        Self { bins, logarithmic }
    }
}

/// On a logarithmic axis a value's position is its number of bits. Otherwise it is the value.
struct BinAxis {
    logarithmic: bool,
}

impl BinAxis {
    fn position(&self, value: u64) -> u64 {
        if self.logarithmic {
            u64::from(u64::BITS - value.leading_zeros())
        } else {
            value
        }
    }

    /// The least value at `position`. The last bar may end past `u64::MAX`.
    fn value(&self, position: u128) -> u128 {
        if self.logarithmic && position > 0 {
            1 << (position - 1).min(u64::BITS.into())
        } else {
            position
        }
    }
}

/// The least of 1, 2, 5, 10, 20 and so on with which `most` bars reach from `lowest` to `highest`.
fn round_width(lowest: u64, highest: u64, most: u64) -> u64 {
    for power in 0..u64::MAX.ilog10() {
        for digit in [1, 2, 5] {
            let width = digit * 10u64.pow(power);
            if highest / width - lowest / width < most {
                return width;
            }
        }
    }
    u64::MAX
}

impl Bin {
    /// The sum over the histograms.
    pub fn total(&self) -> u64 {
        total(self.times.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_lands_in_the_bar_that_covers_it() {
        for values in [
            &[5][..],
            &[1, 2, 9],
            &[100, 107, 180],
            &[0, 1, 3, 70_000],
            &[1, u64::MAX],
        ] {
            let histogram: Vec<_> = values.iter().map(|&value| (value, 1)).collect();
            let bins = Bins::new(&[&histogram], 12).bins;
            assert!(bins.len() <= 12);
            for bin in bins {
                let inside = values
                    .iter()
                    .filter(|value| (bin.low..=bin.high).contains(value))
                    .count();
                assert_eq!(bin.total(), inside as u64, "{values:?} in {bin:?}");
            }
        }
    }
}
