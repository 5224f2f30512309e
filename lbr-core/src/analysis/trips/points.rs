//! Every branch target seen so far, in address order. Any of them may turn out to be a loop's
//! header.

use std::collections::BTreeMap;

use crate::analysis::buckets;
use crate::model::{Place, Trips};

/// A place as one number that sorts like it. User addresses have 47 bits.
pub(super) fn key(place: Place) -> u64 {
    u64::from(place.module.0) << 47 | place.offset.0 & ((1 << 47) - 1)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Point {
    pub key: u64,
    /// The key of the next point up, or `u64::MAX`.
    pub next_key: u64,
    pub next: u32,
    /// The stretch of the path that last passed here. It may have been erased since.
    pub hint: u32,
}

#[derive(Debug, Default)]
pub(super) struct Points {
    pub list: Vec<Point>,
    places: Vec<Place>,
    by_key: BTreeMap<u64, u32>,
    histograms: Vec<Vec<u64>>,
    /// The points whose histograms are not empty.
    headers: Vec<u32>,
}

impl Points {
    /// The point at `place`, which is added if it is new.
    pub fn intern(&mut self, place: Place) -> u32 {
        let key = key(place);
        if let Some(&known) = self.by_key.get(&key) {
            return known;
        }
        let id = self.list.len() as u32;
        let (next_key, next) = self
            .by_key
            .range(key..)
            .next()
            .map_or((u64::MAX, 0), |(&key, &id)| (key, id));
        if let Some((_, &below)) = self.by_key.range(..key).next_back() {
            let below = &mut self.list[below as usize];
            (below.next_key, below.next) = (key, id);
        }
        self.list.push(Point {
            key,
            next_key,
            next,
            hint: u32::MAX,
        });
        self.places.push(place);
        self.histograms.push(Vec::new());
        self.by_key.insert(key, id);
        id
    }

    /// Counts one entry into the loop at `header`.
    pub fn count(&mut self, header: u32, trips: u64) {
        let (histogram, bucket) = (&mut self.histograms[header as usize], buckets::index(trips));
        if histogram.len() <= bucket {
            if histogram.is_empty() {
                self.headers.push(header);
            }
            histogram.resize(bucket + 1, 0);
        }
        histogram[bucket] += 1;
    }

    /// What has been counted since the last call.
    pub fn take_trips(&mut self) -> impl Iterator<Item = Trips> {
        self.headers.drain(..).map(|header| {
            let buckets = std::mem::take(&mut self.histograms[header as usize])
                .into_iter()
                .enumerate();
            let used = buckets.filter(|&(_, times)| times > 0);
            let histogram = used
                .map(|(bucket, times)| (buckets::least(bucket), times))
                .collect();
            Trips::new(self.places[header as usize], histogram)
        })
    }
}
