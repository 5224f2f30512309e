//! One thread's loop-erased path.
//!
//! Each call in progress keeps the code that it has run as a stack of straight stretches. When
//! control comes back to an address on that stack, it has gone round a loop: what lies above is
//! erased, and the address has one more trip. An address that is erased can get no more trips, so
//! its count is final.
//!
//! ```text
//!     A B C B C B D A        path:  A B C  ->  A B(2) C  ->  A B(3) D  ->  A(2), and B had 3 trips
//! ```
//!
//! In a reducible graph the first address met again is always a natural loop's header, so no graph
//! is needed.

use super::points::Points;

/// Deeper than an 8 MiB stack can go. Programs that switch stacks leave frames behind, and this
/// bounds them.
const MAX_FRAMES: usize = 1 << 20;

/// Code that ran straight, from `first` through `last`.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    first: u64,
    last: u64,
    /// The point at `first`.
    point: u32,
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
pub(super) struct Frame {
    /// The edge that made the call.
    pub edge: u32,
    /// The caller's first stretch.
    base: u32,
    /// The hints of the caller's points cannot be trusted.
    stale: bool,
}

#[derive(Debug, Default)]
pub(super) struct Path {
    stretches: Vec<Stretch>,
    open: Vec<OpenLoop>,
    frames: Vec<Frame>,
    /// The running call's first stretch.
    base: u32,
    /// Every frame below this one is stale.
    stale_below: usize,
}

impl Path {
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Code ran straight from the point `start` through the address `last`.
    #[inline(always)]
    pub fn run(&mut self, points: &mut Points, start: u32, last: u64) {
        let mut at = start;
        let mut stretch = Stretch {
            first: points.list[at as usize].key,
            last,
            point: at,
            frame: self.frames.len() as u32,
        };
        if last < stretch.first || (last - stretch.first) >> 32 != 0 {
            return;
        }
        loop {
            let point = points.list[at as usize];
            if let Some(old) = self.stretches.get(point.hint as usize)
                && (old.first..=old.last).contains(&point.key)
            {
                if point.hint >= self.base {
                    self.go_round(points, point.hint, at);
                    (stretch.first, stretch.point) = (point.key, at);
                } else {
                    // Recursion: an outer call of the same function is about to lose this hint.
                    self.frames[old.frame as usize].stale = true;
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
    fn go_round(&mut self, points: &mut Points, stretch: u32, header: u32) {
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
    fn erase(&mut self, points: &mut Points, keep: u32) {
        while let Some(done) = self.open.pop_if(|open| open.stretch >= keep) {
            points.count(done.header, done.trips);
        }
        self.stretches.truncate(keep as usize);
    }

    #[inline(always)]
    pub fn call(&mut self, points: &mut Points, edge: u32) {
        if self.frames.len() == MAX_FRAMES {
            self.finish(points);
        }
        self.frames.push(Frame {
            edge,
            base: self.base,
            stale: false,
        });
        self.base = self.stretches.len() as u32;
    }

    /// Goes back to the function that made the call `frames()[frame]`.
    #[inline(always)]
    pub fn resume(&mut self, points: &mut Points, frame: usize) {
        let callee_base = self
            .frames
            .get(frame + 1)
            .map_or(self.base, |callee| callee.base);
        self.erase(points, callee_base);
        let Frame { base, stale, .. } = self.frames[frame];
        self.frames.truncate(frame);
        self.base = base;
        if stale || frame < self.stale_below {
            self.stale_below = self.stale_below.min(frame);
            self.restore_hints(points);
        }
    }

    /// Ends the running call's loops, for control has gone to some other function.
    pub fn restart(&mut self, points: &mut Points) {
        self.erase(points, self.base);
    }

    /// Another thread has used the hints, or there are new points.
    pub fn distrust_hints(&mut self, points: &mut Points) {
        self.stale_below = self.frames.len();
        self.restore_hints(points);
    }

    fn restore_hints(&mut self, points: &mut Points) {
        for (index, stretch) in self.stretches.iter().enumerate().skip(self.base as usize) {
            let mut at = stretch.point;
            loop {
                let point = &mut points.list[at as usize];
                if point.hint < self.base {
                    let outer = &self.stretches[point.hint as usize];
                    self.frames[outer.frame as usize].stale |=
                        (outer.first..=outer.last).contains(&point.key);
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
    pub fn finish(&mut self, points: &mut Points) {
        self.erase(points, 0);
        self.frames.clear();
        (self.base, self.stale_below) = (0, 0);
    }
}
