//! One thread's loop-erased path.
//!
//! Each call in progress keeps the code that it has run as a stack of straight stretches. When
//! control comes back to an address on that stack, it has gone round a loop: what lies above is
//! erased, and the address has one more trip. An address that is erased can get no more trips, so
//! its count is final.
//!
//! ```text
//!     ran:   A B C B C B D A
//!     path:  A B C  ->  A B(2) C  ->  A B(3) D  ->  A(2), and B had 3 trips
//! ```
//!
//! In a reducible graph the first address met again is always a natural loop's header, so no graph
//! is needed.
//!
//! This is the erasure of `base::loop_erasure`, on the same legs, but it cannot use that search: it
//! runs for every branch of a program, and must name the header. So each branch target keeps a hint
//! of the stretch that last passed it, and finding a loop takes no longer on a long path.

use super::points::TargetPoints;
use crate::base::loop_erasure::RouteLeg;

/// Deeper than an 8 MiB stack can go. Programs that switch stacks leave frames behind, and this
/// bounds them.
const MAX_FRAMES: usize = 1 << 20;

const LONGEST_STRETCH: u64 = u32::MAX as u64;

/// Code that ran straight, between two keys.
type PathStretch = RouteLeg<u64, StretchOrigin>;

#[derive(Debug, Clone, Copy)]
struct StretchOrigin {
    /// The point at which the stretch starts.
    point: u32,
    /// How many calls were open.
    frame: u32,
}

/// A stretch whose first address has been reached more than once.
#[derive(Debug, Clone, Copy)]
struct OpenLoop {
    stretch: u32,
    header: u32,
    trips: u64,
}

/// A call that has not returned.
#[derive(Debug, Clone, Copy)]
pub(super) struct OpenCall {
    /// The edge that made the call.
    pub edge: u32,
    /// The caller's first stretch.
    base: u32,
    /// The hints of the caller's points cannot be trusted.
    stale: bool,
}

#[derive(Debug, Default)]
pub(super) struct ErasedPath {
    stretches: Vec<PathStretch>,
    open: Vec<OpenLoop>,
    frames: Vec<OpenCall>,
    /// The running call's first stretch.
    base: u32,
    /// Every frame below this one is stale.
    stale_below: usize,
}

impl ErasedPath {
    pub fn frames(&self) -> &[OpenCall] {
        &self.frames
    }

    /// Code ran straight from the point `start` through the address `last`.
    #[inline(always)]
    pub fn run(&mut self, points: &mut TargetPoints, start: u32, last: u64) {
        let mut at = start;
        let mut stretch = PathStretch {
            first: points.list[at as usize].key,
            last,
            data: StretchOrigin {
                point: at,
                frame: self.frames.len() as u32,
            },
        };
        // No code runs backwards, or straight from one module into another.
        if last < stretch.first || last - stretch.first > LONGEST_STRETCH {
            return;
        }

        // Any of the points that it passes may be a header.
        loop {
            let point = points.list[at as usize];
            if let Some(old) = self.stretches.get(point.hint as usize)
                && old.overlaps(point.key, point.key)
            {
                if point.hint >= self.base {
                    self.go_round(points, point.hint, at);
                    stretch.first = point.key;
                    stretch.data.point = at;
                } else {
                    // Recursion: an outer call of the same function is about to lose this hint.
                    self.frames[old.data.frame as usize].stale = true;
                }
            }

            points.list[at as usize].hint = self.stretches.len() as u32;
            if point.next_key > last {
                break;
            }
            at = point.next;
        }
        self.stretches.push(stretch);
    }

    /// Erases the path from `header`, which lies in `stretch`, and counts a trip for the stretch
    /// that comes next.
    #[inline(always)]
    fn go_round(&mut self, points: &mut TargetPoints, stretch: u32, header: u32) {
        self.erase(points, stretch + 1);
        let key = points.list[header as usize].key;
        let old = &mut self.stretches[stretch as usize];
        if old.first < key {
            old.last = key - 1;
        } else {
            self.stretches.pop();
        }

        let stretch = self.stretches.len() as u32;
        match self.open.last_mut() {
            Some(open) if open.stretch == stretch => open.trips += 1,
            _ => self.open.push(OpenLoop {
                stretch,
                header,
                trips: 2,
            }),
        }
    }

    /// Keeps the first `keep` stretches.
    #[inline(always)]
    fn erase(&mut self, points: &mut TargetPoints, keep: u32) {
        while let Some(done) = self.open.pop_if(|open| open.stretch >= keep) {
            points.count(done.header, done.trips);
        }
        self.stretches.truncate(keep as usize);
    }

    #[inline(always)]
    pub fn call(&mut self, points: &mut TargetPoints, edge: u32) {
        if self.frames.len() == MAX_FRAMES {
            self.finish(points);
        }
        self.frames.push(OpenCall {
            edge,
            base: self.base,
            stale: false,
        });
        self.base = self.stretches.len() as u32;
    }

    /// Goes back to the function that made the call `frames()[frame]`.
    #[inline(always)]
    pub fn resume(&mut self, points: &mut TargetPoints, frame: usize) {
        let callee_base = self
            .frames
            .get(frame + 1)
            .map_or(self.base, |callee| callee.base);
        self.erase(points, callee_base);

        let OpenCall { base, stale, .. } = self.frames[frame];
        self.frames.truncate(frame);
        self.base = base;

        if stale || frame < self.stale_below {
            self.stale_below = self.stale_below.min(frame);
            self.restore_hints(points);
        }
    }

    /// Ends the running call's loops, for control has gone to some other function.
    pub fn restart(&mut self, points: &mut TargetPoints) {
        self.erase(points, self.base);
    }

    /// Another thread has used the hints, or there are new points.
    pub fn distrust_hints(&mut self, points: &mut TargetPoints) {
        self.stale_below = self.frames.len();
        self.restore_hints(points);
    }

    /// Points the hints at the running call's stretches, and marks the callers that lose one.
    fn restore_hints(&mut self, points: &mut TargetPoints) {
        for (index, stretch) in self.stretches.iter().enumerate().skip(self.base as usize) {
            let mut at = stretch.data.point;
            loop {
                let point = &mut points.list[at as usize];
                if point.hint < self.base {
                    let outer = &self.stretches[point.hint as usize];
                    self.frames[outer.data.frame as usize].stale |=
                        outer.overlaps(point.key, point.key);
                }

                point.hint = index as u32;
                if point.next_key > stretch.last {
                    break;
                }
                at = point.next;
            }
        }
    }

    /// Ends every loop of every call.
    #[cold]
    pub fn finish(&mut self, points: &mut TargetPoints) {
        self.erase(points, 0);
        self.frames.clear();
        self.base = 0;
        self.stale_below = 0;
    }
}
