//! Which module each of a process's run-time addresses shows.

use super::{Address, ModuleId, Place, RuntimeAddress};

/// A range of run-time addresses that shows part of a module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The first address.
    pub start: RuntimeAddress,
    /// One past the last address.
    pub end: RuntimeAddress,
    /// What lies at `start`.
    pub place: Place,
}

impl Mapping {
    /// `module` from `offset` on, seen at `range`.
    pub fn new(range: std::ops::Range<u64>, module: ModuleId, offset: u64) -> Self {
        let place = Place::new(module, offset);
        Self {
            start: RuntimeAddress(range.start),
            end: RuntimeAddress(range.end),
            place,
        }
    }

    /// Whether `address` is in the range.
    pub fn contains(&self, address: RuntimeAddress) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// The module and offset of an address in the range.
    pub fn locate(&self, address: RuntimeAddress) -> Address {
        let offset = self
            .place
            .offset
            .0
            .wrapping_add(address.0.wrapping_sub(self.start.0));
        Address::new(Place::new(self.place.module, offset), address)
    }

    /// Where `place` lies, if this mapping shows it.
    pub fn runtime_address(&self, place: Place) -> Option<RuntimeAddress> {
        let distance = place.offset.0.checked_sub(self.place.offset.0)?;
        let address = RuntimeAddress(self.start.0.checked_add(distance)?);
        (place.module == self.place.module && address < self.end).then_some(address)
    }
}

/// The code mappings of one process at one time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddressSpace {
    /// Sorted and disjoint.
    mappings: Vec<Mapping>,
}

impl AddressSpace {
    /// Adds a mapping over whatever was there, as `mmap` does.
    pub fn map(&mut self, mapping: Mapping) {
        if mapping.start >= mapping.end {
            return;
        }
        let first = self
            .mappings
            .partition_point(|old| old.end <= mapping.start);
        let last = self.mappings.partition_point(|old| old.start < mapping.end);
        let covered = &self.mappings[first..last];
        let below = covered.first().filter(|old| old.start < mapping.start);
        let below = below.map(|old| Mapping {
            end: mapping.start,
            ..*old
        });
        let above = covered.last().filter(|old| old.end > mapping.end);
        let above = above.map(|old| Mapping {
            start: mapping.end,
            place: old.locate(mapping.end).place,
            ..*old
        });
        self.mappings.splice(
            first..last,
            [below, Some(mapping), above].into_iter().flatten(),
        );
    }

    /// The mappings, lowest first.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The mapping that holds `address`.
    pub fn mapping_at(&self, address: RuntimeAddress) -> Option<&Mapping> {
        let index = self
            .mappings
            .partition_point(|mapping| mapping.end <= address);
        self.mappings
            .get(index)
            .filter(|mapping| mapping.contains(address))
    }

    /// The module and offset of `address`, or [`Address::unmapped`].
    pub fn locate(&self, address: RuntimeAddress) -> Address {
        self.mapping_at(address)
            .map_or(Address::unmapped(address), |mapping| {
                mapping.locate(address)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Module, ModuleKind, Modules};

    #[test]
    fn a_mapping_in_the_middle_splits_the_old_one() {
        let modules = Modules::default();
        let [old, new] =
            ["old", "new"].map(|name| modules.intern(Module::new(ModuleKind::File, name)));
        let mut space = AddressSpace::default();
        space.map(Mapping::new(0x1000..0x9000, old, 0x100));
        space.map(Mapping::new(0x3000..0x4000, new, 0));
        let place = |address| space.locate(RuntimeAddress(address)).place;
        assert_eq!(place(0x2fff), Place::new(old, 0x20ff));
        assert_eq!(place(0x3000), Place::new(new, 0));
        assert_eq!(place(0x4000), Place::new(old, 0x3100));
        assert_eq!(place(0x9000), Place::new(ModuleId::UNMAPPED, 0x9000));
    }
}
