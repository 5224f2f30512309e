//! How a seed uses lbr.

use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Start {
    Launch,
    /// `-p`, while the program waits.
    AttachToIdle,
    /// `-p`, while the program is in the middle of some scene.
    AttachToRestless,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Capture {
    Count(u64),
    CountReturns(u64),
    All,
    AllReturns,
    GroupBy(&'static str),
    Record,
    /// `record -F`, with this many branches in a burst.
    Bursts(u64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    /// lbr has its count, or the program ends.
    Natural,
    Duration(Duration),
    Signal(i32, Moment),
}

/// Moments follow the program's progress, so that they are as well spread on a slow machine as on a
/// fast one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Moment {
    /// This long after lbr was started, when it may not have begun to trace.
    Early(Duration),
    /// This long after the program has printed so many lines.
    AfterLines(usize, Duration),
}

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub start: Start,
    pub capture: Capture,
    pub ending: Ending,
    /// The software engine keeps deep histories in another way than shallow ones.
    pub is_deep: bool,
}

pub const RECORDING: &str = "out.lbr";

impl Plan {
    /// `slowness` stretches every time, for an emulated machine.
    pub fn new(seed: u64, slowness: u32) -> Self {
        let mut dice = Dice(seed);
        let start = dice.pick([
            Start::Launch,
            Start::Launch,
            Start::AttachToIdle,
            Start::AttachToRestless,
        ]);

        let (count, keys) = (
            dice.up_to_power_of_two(8),
            dice.pick(["thread", "path", "caller,ret"]),
        );
        let capture = dice.pick([
            Capture::Count(count),
            Capture::Count(count),
            Capture::CountReturns(count),
            Capture::All,
            Capture::AllReturns,
            Capture::GroupBy(keys),
            Capture::Record,
            Capture::Record,
        ]);

        let duration = Duration::from_millis(1 + dice.below(300)) * slowness;
        let early = Moment::Early(Duration::from_millis(dice.up_to_power_of_two(7)) * slowness);
        // Every seed prints "ready", at least four scenes, and "done".
        let lines = 1 + dice.below(6) as usize;
        let later = Moment::AfterLines(
            lines,
            Duration::from_micros(dice.up_to_power_of_two(15)) * slowness,
        );
        let moment = dice.pick([early, later, later, later]);
        let ending = dice.pick([
            Ending::Natural,
            Ending::Natural,
            Ending::Duration(duration),
            Ending::Signal(libc::SIGTERM, moment),
            Ending::Signal(libc::SIGKILL, moment),
        ]);
        Self {
            start,
            capture,
            ending,
            is_deep: dice.below(4) == 0,
        }
    }

    /// The same start and ending, but sampled.
    pub fn sampling(seed: u64) -> Self {
        Self {
            capture: Capture::Bursts(Dice(!seed).pick([16, 1024, 65536])),
            is_deep: false,
            ..Self::new(seed, 1)
        }
    }

    pub fn samples(&self) -> bool {
        matches!(self.capture, Capture::Bursts(_))
    }

    /// lbr's arguments, but for the target.
    pub fn arguments(&self, engine: &str) -> Vec<String> {
        let mut line = match self.capture {
            Capture::Count(count) => format!("snap --on work --count {count}"),
            Capture::CountReturns(count) => format!("snap --on work --return --count {count}"),
            Capture::All => "snap --on work --count all".into(),
            Capture::AllReturns => "snap --on work --return --count all".into(),
            Capture::GroupBy(keys) => format!("snap --on work --group-by {keys}"),
            Capture::Record => "record".into(),
            Capture::Bursts(branches) => format!("-v record -F 5000 --burst {branches}"),
        };
        line += &format!(" --engine {engine} -o {RECORDING}");
        if self.is_deep && self.capture != Capture::Record && engine == "software" {
            line += " --depth 100";
        }
        if let Ending::Duration(duration) = self.ending {
            line += &format!(" --duration {}ms", duration.as_millis());
        }
        line.split(' ').map(String::from).collect()
    }

    /// Whether lbr may be told to end before it has begun to trace.
    pub fn may_end_early(&self) -> bool {
        matches!(
            self.ending,
            Ending::Duration(_) | Ending::Signal(_, Moment::Early(_))
        )
    }
}

/// SplitMix64, written out so that a seed means the same run for ever.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let value = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (value ^ (value >> 31)) % limit
    }

    /// From 1 up, and as often small as large.
    fn up_to_power_of_two(&mut self, exponent: u64) -> u64 {
        let limit = 1 << self.below(exponent + 1);
        1 + self.below(limit)
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N as u64) as usize]
    }
}
