//! The open calls of an order, without those that a `longjmp` or an exception left.

use std::sync::Arc;

use foldhash::HashMap;

use crate::analysis::profile::Profile;
use crate::model::{BranchKind, Edge, Order, Place, Stretch};
use crate::symbols::{Function, Symbolizer};

/// A call, as its index in the order; `None` is outside all calls.
pub(super) type CallIndex = Option<u32>;

struct MendedCall {
    edge: Edge,
    caller: CallIndex,
    strayed: Option<u64>,
}

pub(super) struct MendedCalls {
    calls: Vec<MendedCall>,
    /// The functions into whose middle control jumped from another.
    landings: Vec<Arc<Function>>,
}

impl MendedCalls {
    /// `strange_since` has the first time of each call that no good run made.
    pub fn new(
        order: &Order,
        profile: &Profile,
        symbols: &Symbolizer,
        strange_since: &HashMap<Edge, u64>,
    ) -> Self {
        let mut tree = Self {
            calls: Vec::with_capacity(order.calls.len()),
            landings: landings(profile, symbols),
        };
        for call in &order.calls {
            let caller = tree.node_at(call.edge.from, call.caller);
            let strayed = strange_since.get(&call.edge).copied();
            tree.calls.push(MendedCall {
                edge: call.edge,
                caller,
                strayed: strayed.max(tree.strayed(caller)),
            });
        }
        tree
    }

    /// The call in which a stretch first ran.
    pub fn after(&self, stretch: &Stretch) -> CallIndex {
        self.node_at(stretch.edge.to, stretch.call)
    }

    /// The one in which its branch was taken, unless that is a return.
    pub fn before(&self, stretch: &Stretch) -> CallIndex {
        if stretch.edge.kind.is_call() {
            self.get(stretch.call)?.caller
        } else {
            self.node_at(stretch.edge.from, stretch.call)
        }
    }

    /// The call that the code at `place` ran in, given the innermost that had not returned.
    fn node_at(&self, place: Place, recorded: CallIndex) -> CallIndex {
        // This also keeps a damaged file from making a cycle.
        let recorded = recorded.filter(|&index| (index as usize) < self.calls.len());
        let Some(function) = self.landings.iter().find(|own| own.contains(place)) else {
            return recorded;
        };

        // If the function has made one of the open calls since it was called itself, then control
        // has come back to it without a return.
        for call in self.chain(recorded) {
            if function.contains(call.edge.to) {
                break;
            }
            if function.contains(call.edge.from) {
                return call.caller;
            }
        }
        recorded
    }

    fn get(&self, node: CallIndex) -> Option<&MendedCall> {
        self.calls.get(node? as usize)
    }

    fn chain(&self, node: CallIndex) -> impl Iterator<Item = &MendedCall> {
        std::iter::successors(self.get(node), |call| self.get(call.caller))
    }

    /// Of the open calls that no good run made, the latest of their first times.
    pub fn strayed(&self, node: CallIndex) -> Option<u64> {
        self.get(node)?.strayed
    }

    /// Innermost first.
    pub fn calls(&self, node: CallIndex) -> Vec<Edge> {
        self.chain(node).map(|call| call.edge).collect()
    }
}

fn landings(profile: &Profile, symbols: &Symbolizer) -> Vec<Arc<Function>> {
    let mut functions = Vec::new();
    for (edge, _) in profile.edges() {
        if edge.kind == BranchKind::IndirectJump
            && let Some(function) = symbols.function_at(edge.to)
            && function.entry != edge.to
            && !function.contains(edge.from)
            && !functions.contains(&function)
        {
            functions.push(function);
        }
    }
    functions
}
