//! When the next round of visits is due, and whether a burst can be afforded.
//!
//! A burst through known code takes little of the sampler's time, and one through new code takes
//! much. So each burst that is due earns an allowance, the work on it is paid from that, and bursts
//! are left out while the account is overdrawn.

use std::time::{Duration, Instant};

/// What a burst earns, at the least.
const ALLOWANCE: Duration = Duration::from_micros(300);
/// And more for each of its branches.
const ALLOWANCE_FOR_A_BRANCH: Duration = Duration::from_nanos(100);
/// Where rounds are rare it earns one part in this many of the time between them.
const PARTS_OF_A_PERIOD: u32 = 25;
/// The most that can be saved up. The account starts with it, since all code is new at first.
const MOST_SAVED: Duration = Duration::from_millis(15);

pub(super) struct SamplingPace {
    period: Duration,
    pub(super) next_round: Instant,
    allowance: Duration,
    earned: Duration,
    spent: Duration,
}

impl SamplingPace {
    pub(super) fn new(period: Duration, branches: usize) -> Self {
        let least = ALLOWANCE + ALLOWANCE_FOR_A_BRANCH * branches as u32;
        let allowance = least.max(period / PARTS_OF_A_PERIOD);
        Self {
            period,
            next_round: Instant::now() + period.mul_f64(fastrand::f64()),
            allowance,
            earned: MOST_SAVED,
            spent: Duration::ZERO,
        }
    }

    /// Whether a round is due. If so, the next is planned.
    pub(super) fn begin_round(&mut self, now: Instant) -> bool {
        if now < self.next_round {
            return false;
        }
        // A fixed interval could keep in step with the program.
        let interval = self.period.mul_f64(0.5 + fastrand::f64());
        self.next_round += interval;
        if self.next_round <= now {
            // The sampler was held up. Rounds in quick succession would not make up for that.
            self.next_round = now + interval;
        }
        true
    }

    /// Takes the allowance of a burst that is due, and says whether it can be made.
    pub(super) fn can_afford_burst(&mut self) -> bool {
        let most = self.spent + MOST_SAVED.max(self.allowance);
        self.earned = most.min(self.earned + self.allowance);
        self.earned > self.spent
    }

    pub(super) fn pay(&mut self, work: Duration) {
        self.spent += work;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dear_bursts_are_thinned_out_to_their_allowance() {
        // A burst earns 0.4 ms.
        let made_at_cost = |micros| {
            let mut pace = SamplingPace::new(Duration::from_millis(10), 1000);
            let mut made = 0;
            for _ in 0..10_000 {
                if pace.can_afford_burst() {
                    pace.pay(Duration::from_micros(micros));
                    made += 1;
                }
            }
            made
        };
        assert_eq!(made_at_cost(400), 10_000);
        assert!((1000..1010).contains(&made_at_cost(4000)));
    }
}
