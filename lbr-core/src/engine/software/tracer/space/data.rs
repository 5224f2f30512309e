//! The data in one space that triggers need: `errno`, and the variables that are watched.

use std::ops::Range;

use super::TracedSpace;
use crate::engine::software::tracer::capture::TracerCapture;
use crate::engine::{DEBUG_REGISTERS, ModuleData, Site, Watch, WatchAddress};
use crate::linux::process::ProcessMemory;
use crate::model::Mapping;

pub(crate) struct SpaceWatch {
    pub(crate) address: u64,
    /// As they were when it was armed, or at its last hit.
    pub(crate) bytes: Vec<u8>,
    pub(crate) site: Site,
    /// The address of some code of its module, with which it goes.
    module_code: u64,
}

#[derive(Default)]
pub(crate) struct SpaceData {
    /// How far `errno` is from `fs_base`, and the address of a word to add to that.
    errno: Option<(u64, Option<u64>)>,
    /// These wait until the loader has done its relocations.
    waiting: Vec<SpaceWatch>,
    pub(crate) watches: Vec<SpaceWatch>,
}

impl SpaceData {
    /// Takes what lies in the module of `mapping`, unless that is the wrong part of it to tell.
    pub(super) fn add(&mut self, data: ModuleData, mapping: &Mapping) {
        if let Some(errno) = data.errno {
            match errno.more.map(|place| place.address_by(mapping)) {
                Some(None) => {}
                more => self.errno = Some((errno.offset, more.flatten())),
            }
        }
        for Watch { at, size, site } in data.watches {
            let address = match at {
                WatchAddress::InModule(place) => place.address_by(mapping),
                WatchAddress::Absolute(address) => Some(address),
            };
            self.waiting.extend(address.map(|address| SpaceWatch {
                address,
                bytes: vec![0; size as usize],
                site,
                module_code: mapping.start.0,
            }));
        }
    }

    /// Returns whether there were any.
    pub(super) fn forget_watches_of(&mut self, code: &Range<u64>) -> bool {
        let before = self.watches.len();
        self.watches
            .retain(|watch| !code.contains(&watch.module_code));
        self.watches.len() < before
    }

    /// What each debug register is to watch, with the index of the watch that it is part of.
    pub(crate) fn watched_pieces(&self) -> impl Iterator<Item = (usize, Range<u64>)> {
        self.watches.iter().enumerate().flat_map(|(index, watch)| {
            let pieces = Watch::pieces(watch.address, watch.bytes.len() as u64);
            pieces
                .into_iter()
                .flatten()
                .map(move |piece| (index, piece))
        })
    }

    pub(crate) fn errno_of(&self, memory: &ProcessMemory, fs_base: u64) -> Option<u64> {
        let (offset, more) = self.errno?;
        let more = more.map_or(Ok(0), |address| memory.read_word(address));
        let address = fs_base.wrapping_add(offset).wrapping_add(more.ok()?);
        let mut bytes = [0; size_of::<i32>()];
        (memory.read(address, &mut bytes) == bytes.len()).then(|| i32::from_ne_bytes(bytes) as u64)
    }
}

impl TracedSpace {
    /// Has the threads watch what has been added, if the program is loaded.
    pub(super) fn begin_watching(&mut self, capture: &mut TracerCapture<'_>) {
        if self.loading.is_some() {
            return;
        }
        for mut watch in std::mem::take(&mut self.data.waiting) {
            let is_same = |other: &SpaceWatch| {
                other.address == watch.address && other.site.name == watch.site.name
            };
            if self.data.watches.iter().any(is_same) {
                continue;
            }
            self.process.memory.read(watch.address, &mut watch.bytes);
            let name = watch.site.name.clone();
            self.data.watches.push(watch);
            self.wants_recall = true;

            if self.data.watched_pieces().count() > DEBUG_REGISTERS {
                self.data.watches.pop();
                capture.output.warn(format!(
                    "{name} is not armed: the CPU watches at most {DEBUG_REGISTERS} aligned words"
                ));
            }
        }
    }
}
