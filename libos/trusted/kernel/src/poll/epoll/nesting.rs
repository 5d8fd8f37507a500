//! Which `epoll` watches which. The graph has no cycle and no long chain, which bounds the recursion of notifications
//! and polls, and orders the locks that they take.

use alloc::collections::{BTreeMap, BTreeSet};

use crate::prelude::*;

/// The most links in a chain, as in Linux.
const MAX_DEPTH: usize = 4;

/// The address of an instance.
type Id = usize;

/// How many links lead from the first instance to the second.
struct Links(BTreeMap<(Id, Id), usize>);

impl Links {
    /// The instances at one link from `start`, those at two links, and so on.
    fn levels(&self, start: Id) -> impl Iterator<Item = BTreeSet<Id>> {
        let next = |level: &BTreeSet<Id>| {
            let links = level.iter().flat_map(|&from| self.0.range((from, 0)..=(from, Id::MAX)));
            Some(links.map(|(&(_, to), _)| to).collect::<BTreeSet<_>>()).filter(|level| !level.is_empty())
        };
        core::iter::successors(Some(BTreeSet::from([start])), next).skip(1)
    }

    fn add(&mut self, from: Id, to: Id) {
        *self.0.entry((from, to)).or_default() += 1;
    }

    fn remove(&mut self, from: Id, to: Id) {
        if let Some(count @ 2..) = self.0.remove(&(from, to)) {
            self.0.insert((from, to), count - 1);
        }
    }
}

struct Graph {
    inward: Links,
    outward: Links,
}

static GRAPH: SpinLock<Graph> =
    SpinLock::new(Graph { inward: Links(BTreeMap::new()), outward: Links(BTreeMap::new()) });

/// Records that one instance watches another, until dropped.
pub struct Link {
    outer: Id,
    inner: Id,
}

impl Link {
    pub fn new(outer: Id, inner: Id) -> Result<Self> {
        let mut graph = GRAPH.lock();
        if graph.inward.levels(inner).any(|level| level.contains(&outer)) {
            return Err(ELOOP.because("the epoll instances would watch each other"));
        }
        if graph.outward.levels(outer).count() + 1 + graph.inward.levels(inner).count() > MAX_DEPTH {
            return Err(ELOOP.because("more than five epoll instances would be nested"));
        }
        graph.inward.add(outer, inner);
        graph.outward.add(inner, outer);
        Ok(Self { outer, inner })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let mut graph = GRAPH.lock();
        graph.inward.remove(self.outer, self.inner);
        graph.outward.remove(self.inner, self.outer);
    }
}
