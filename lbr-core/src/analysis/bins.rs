//! Cuts histograms into a few bars.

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
        let logarithmic = greatest - least >= 2 * most && greatest / least.max(1) >= 32;
        let position = |value: u64| {
            if logarithmic {
                u64::from(u64::BITS - value.leading_zeros())
            } else {
                value
            }
        };
        let value = |position: u128| match position {
            _ if !logarithmic => position,
            0 => 0,
            _ => 1 << (position - 1).min(64),
        };
        let round = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let mut widths = round.chain([u64::MAX]);
        let fits = |width: &u64| position(greatest) / width - position(least) / width < most;
        let width = widths.find(fits).unwrap_or(u64::MAX);
        let first = position(least) / width * width;
        let span = position(greatest) - first;
        let start = |bin: u64| value(u128::from(first) + u128::from(bin) * u128::from(width));
        let bin = |bin: u64| Bin {
            low: start(bin) as u64,
            high: (start(bin + 1) - 1).try_into().unwrap_or(u64::MAX),
            times: vec![0; histograms.len()],
        };
        let mut bins: Vec<Bin> = (0..=span / width).map(bin).collect();
        for (index, histogram) in histograms.iter().enumerate() {
            for &(value, times) in *histogram {
                let sum = &mut bins[((position(value) - first) / width) as usize].times[index];
                *sum = sum.saturating_add(times);
            }
        }
        Self { bins, logarithmic }
    }
}

impl Bin {
    /// The sum over the histograms.
    pub fn total(&self) -> u64 {
        super::total(self.times.iter().copied())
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
