//! The last touches to a sample: the kernel's names are stored, and the filter is made exact.

use crate::Result;
use crate::engine::hardware::kernel_names::{KernelNames, is_kernel};
use crate::model::{Event, KindSet, RemovalReason, Removed, Sample, Sink};

pub(super) struct SampleOutput<'a> {
    pub sink: &'a mut dyn Sink,
    pub names: Option<KernelNames>,
    pub keep: KindSet,
}

impl Sink for SampleOutput<'_> {
    fn event(&mut self, event: Event<'_>) -> Result<()> {
        let Event::Sample(sample) = event else {
            return self.sink.event(event);
        };
        if let Some(names) = &mut self.names {
            let ends = sample
                .branches
                .iter()
                .flat_map(|branch| [branch.from, branch.to]);
            for address in ends.chain(sample.ip).map(u64::from) {
                if is_kernel(address) {
                    // Locating an address stores its name with the kernel's module.
                    names.locate(address);
                }
            }
        }
        if self.keep == KindSet::ALL {
            self.sink.event(event)
        } else {
            self.sink.event(Event::Sample(&filtered(sample, self.keep)))
        }
    }
}

/// `sample` with only the `keep` kinds, which the hardware's filters only approximate.
pub(crate) fn filtered(sample: &Sample, keep: KindSet) -> Sample {
    let mut result = Sample {
        filtered: true,
        branches: Vec::new(),
        ..sample.clone()
    };

    // The branches filled those slots of the raw stack that no removed entry did, oldest first.
    let slots = sample.branches.len() + sample.removed.len();
    let mut raw_indices = (0..slots)
        .rev()
        .filter(|&index| sample.removed.iter().all(|removed| removed.index != index));

    let mut follows_removal = false;
    for mut branch in sample.branches.iter().copied() {
        let index = raw_indices.next().unwrap_or(0);
        if keep.contains(branch.kind) {
            // Its cycles were counted from the branch before it.
            if follows_removal {
                branch.cycles = None;
            }
            result.branches.push(branch);
            follows_removal = false;
        } else {
            result
                .removed
                .push(Removed::new(index, branch, RemovalReason::Filtered));
            follows_removal = true;
        }
    }
    result
        .removed
        .sort_by_key(|removed| std::cmp::Reverse(removed.index));
    result
}
