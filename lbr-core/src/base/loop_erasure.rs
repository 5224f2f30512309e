//! Erases the loops from a route, so that two routes which differ only in trip counts are equal.
//!
//! A route is a list of legs, each a stretch of code that ran straight. When code runs that the
//! route already holds, control has gone round a loop, and the route is cut back to there:
//!
//! ```text
//!     ran:    10..20  40..60  45..60  45..70  90..95
//!     route:  10..20  40..70                  90..95
//! ```

/// Code that ran straight, from `first` through `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RouteLeg<Position, Data> {
    pub first: Position,
    pub last: Position,
    /// What the route's owner keeps with it, such as the branch that ended it.
    pub data: Data,
}

impl<Position: Ord + Copy, Data> RouteLeg<Position, Data> {
    /// Whether any of the code from `first` through `last` lies in this leg.
    #[inline(always)]
    pub fn overlaps(&self, first: Position, last: Position) -> bool {
        self.first <= last && first <= self.last
    }
}

/// If the code from `first` through `last` has run before, cuts the route back to there.
///
/// The route is `legs[route_start..]`, so one vector can hold the routes of nested calls. Returns
/// where the next leg begins: at the start of the oldest leg that was erased, or else at `first`.
#[inline]
pub(crate) fn erase_loop<Position: Ord + Copy, Data>(
    legs: &mut Vec<RouteLeg<Position, Data>>,
    route_start: usize,
    first: Position,
    last: Position,
) -> Position {
    let route = &legs[route_start..];
    let Some(met_again) = route.iter().position(|leg| leg.overlaps(first, last)) else {
        return first;
    };

    let first = route[met_again].first;
    legs.truncate(route_start + met_again);
    first
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The legs that are left of `runs`, of which the first `route_start` are a caller's.
    fn route(runs: &[(u64, u64)], route_start: usize) -> Vec<(u64, u64)> {
        let mut legs = Vec::new();
        for (index, &(first, last)) in runs.iter().enumerate() {
            let first = erase_loop(&mut legs, route_start.min(index), first, last);
            legs.push(RouteLeg {
                first,
                last,
                data: (),
            });
        }
        legs.iter().map(|leg| (leg.first, leg.last)).collect()
    }

    #[test]
    fn a_jump_back_into_the_route_is_erased() {
        let runs = [(10, 20), (40, 60), (45, 60), (45, 70), (90, 95)];
        assert_eq!(route(&runs, 0), [(10, 20), (40, 70), (90, 95)]);
    }

    #[test]
    fn a_body_that_falls_into_its_test_is_erased() {
        let runs = [(10, 20), (50, 60), (30, 60), (30, 70)];
        assert_eq!(route(&runs, 0), [(10, 20), (50, 70)]);
    }

    #[test]
    fn recursion_is_not_a_loop() {
        let runs = [(10, 20), (10, 30)];
        assert_eq!(route(&runs, 1), runs);
    }
}
