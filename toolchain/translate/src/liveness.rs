//! Decides where the guest's `%r10`, `%r11` and flags must be saved from the guards, and where restored.
//!
//! The two registers stay in place, and each has a *home* in a spill word. A transfer first saves one that may be
//! *dirty*, and the code at which it arrives reloads one that is *live*. Saving counts as reading, so a register that
//! is dirty on one path has been reloaded on the others. That assumes no calling convention, and costs a loop nothing.
//!
//! Flags are taken to be dead at an indirect transfer, unless its likely targets read them.

use crate::decode::Flow;
use crate::entries::Entries;
use crate::graph::{FLAGS, Graph, REGISTERS, Set};

pub fn solve(graph: &mut Graph, entries: &Entries) {
    find_dirty(graph);
    let predecessors = Predecessors::of(graph);
    let mut pending: Vec<_> = (0..graph.nodes.len() as u32).collect();
    let mut is_walked = vec![false; graph.nodes.len()];
    while !pending.is_empty() {
        find_live(graph, &predecessors, &mut pending);
        pending.extend(jumps_to_flag_readers(graph, entries));
        pending.extend(returns_to_flag_readers(graph, &mut is_walked));
        pending.retain(|&index| !std::mem::replace(&mut graph.nodes[index as usize].carries_flags, true));
    }
}

fn find_dirty(graph: &mut Graph) {
    let mut pending: Vec<_> = (0..graph.nodes.len()).filter(|&index| graph.nodes[index].writes != 0).collect();
    while let Some(index) = pending.pop() {
        let node = graph.nodes[index];
        let dirty = if node.flow.is_transfer() { 0 } else { node.dirty | node.writes };
        for successor in node.successors() {
            if dirty & !graph.nodes[successor].dirty != 0 {
                graph.nodes[successor].dirty |= dirty;
                pending.push(successor);
            }
        }
    }
}

/// The edges that do not just lead to the following node, as pairs of their end and their start, in order.
struct Predecessors(Vec<(u32, u32)>);

impl Predecessors {
    fn of(graph: &Graph) -> Self {
        let mut edges = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            let ends = node.next().into_iter().chain(node.target()).filter(|&end| end != index + 1);
            edges.extend(ends.map(|end| (end as u32, index as u32)));
        }
        edges.sort_unstable();
        Self(edges)
    }

    fn leading_to(&self, index: u32) -> impl Iterator<Item = u32> {
        let first = self.0.partition_point(|&(end, _)| end < index);
        self.0[first..].iter().take_while(move |&&(end, _)| end == index).map(|&(_, start)| start)
    }
}

fn find_live(graph: &mut Graph, predecessors: &Predecessors, pending: &mut Vec<u32>) {
    while let Some(index) = pending.pop() {
        let live = live_before(graph, index as usize);
        let node = &mut graph.nodes[index as usize];
        if std::mem::replace(&mut node.live, live) != live {
            if node.is_jumped_to || node.is_called {
                pending.extend(predecessors.leading_to(index));
            }
            pending.extend(index.checked_sub(1));
        }
    }
}

fn live_before(graph: &Graph, index: usize) -> Set {
    let node = &graph.nodes[index];
    let at_target = node.target().map_or(0, |target| graph.nodes[target].live);
    let after = match node.flow {
        Flow::Call => at_target & FLAGS,
        Flow::SystemCall => graph.live_after(node) & FLAGS,
        Flow::IndirectCall | Flow::IndirectJump | Flow::Return => Set::from(node.carries_flags) * FLAGS,
        _ => graph.live_after(node) | at_target,
    };
    let saved = if node.flow.is_transfer() { node.dirty & REGISTERS } else { 0 };
    node.reads | saved | (after & !node.kills)
}

/// The indirect jumps of each function that has a case which starts by reading the flags.
fn jumps_to_flag_readers(graph: &Graph, entries: &Entries) -> Vec<u32> {
    let reads_flags = |case| graph.find(case).is_some_and(|index| graph.nodes[index].live & FLAGS != 0);
    let cases = entries.cases.iter().filter(|&&(_, case)| reads_flags(case)).map(|&(user, _)| user);
    // A label whose address the code takes is a case too.
    let labels = graph.nodes.iter().filter(|node| entries.has(node.address, crate::entries::NAMED));
    let labels = labels.filter(|node| node.live & FLAGS != 0).map(|node| node.address);
    let mut functions: Vec<_> = cases.chain(labels).map(|address| entries.function_of(address)).collect();
    functions.sort_unstable_by_key(|function| function.start);
    functions.dedup();
    let index_of = |address| graph.nodes.partition_point(|node| node.address < address);
    let inside = functions.into_iter().flat_map(|function| index_of(function.start)..index_of(function.end));
    inside.filter(|&index| graph.nodes[index].flow == Flow::IndirectJump).map(|index| index as u32).collect()
}

/// The returns of each function whose direct caller goes on to read the flags.
fn returns_to_flag_readers(graph: &Graph, is_walked: &mut [bool]) -> Vec<u32> {
    let calls = graph.nodes.iter().filter(|node| node.flow == Flow::Call && graph.live_after(node) & FLAGS != 0);
    let (mut pending, mut returns): (Vec<_>, _) = (calls.filter_map(|call| call.target()).collect(), Vec::new());
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut is_walked[index], true) {
            pending.extend(graph.nodes[index].successors());
            returns.extend((graph.nodes[index].flow == Flow::Return).then_some(index as u32));
        }
    }
    returns
}
