//! The instructions that can be reached from the entries, in the order of their addresses. They may overlap, as where a
//! branch skips a `lock` prefix.

use iced_x86::{Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register};

use crate::decode::{self, Flow, Reader};
use crate::entries::{self, Entries};
use crate::input::Text;

/// What guards take from the guest: the six arithmetic flags, in the decoder's bits, and `%r10` and `%r11`.
pub type Set = u8;
pub const FLAGS: Set = 0x3F;
pub const R10: Set = 0x40;
pub const R11: Set = 0x80;
pub const REGISTERS: Set = R10 | R11;

/// Stands for an address that is outside the code.
const NOWHERE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Node {
    pub address: u32,
    next: u32,
    target: u32,
    pub flow: Flow,
    pub reads: Set,
    /// What it always replaces as a whole.
    pub kills: Set,
    /// The registers that it may change.
    pub writes: Set,
    /// The registers that may be newer than their homes before it.
    pub dirty: Set,
    /// What is needed from before it.
    pub live: Set,
    /// Whether it is a transfer whose target may read the flags.
    pub carries_flags: bool,
    pub is_entry: bool,
    /// Whether it is an entry that is likely to be used.
    pub is_taken: bool,
    pub starts_function: bool,
    pub is_called: bool,
    pub is_jumped_to: bool,
}

impl Node {
    /// One that does nothing, and leads nowhere.
    pub const NONE: Self = Self {
        address: NOWHERE,
        next: NOWHERE,
        target: NOWHERE,
        flow: Flow::Unavailable,
        reads: 0,
        kills: 0,
        writes: 0,
        dirty: 0,
        live: 0,
        carries_flags: false,
        is_entry: false,
        is_taken: false,
        starts_function: false,
        is_called: false,
        is_jumped_to: false,
    };

    pub fn next(&self) -> Option<usize> {
        (self.next != NOWHERE).then_some(self.next as usize)
    }

    pub fn target(&self) -> Option<usize> {
        (self.target != NOWHERE).then_some(self.target as usize)
    }

    /// The nodes that follow it in its own function.
    pub fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.next().into_iter().chain(self.target().filter(|_| self.flow != Flow::Call))
    }
}

pub struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    pub fn build(text: &Text, entries: &Entries) -> Self {
        let mut nodes = explore(text, entries);
        nodes.sort_by_key(|node| node.address);
        let mut graph = Self { nodes };
        // Until here the links are addresses.
        for index in 0..graph.nodes.len() {
            let Node { next, target, flow, .. } = graph.nodes[index];
            let is_adjacent = graph.nodes.get(index + 1).is_some_and(|node| node.address == next);
            let link = |address| graph.find(address).map_or(NOWHERE, |index| index as u32);
            let (next, target) = (if is_adjacent { index as u32 + 1 } else { link(next) }, link(target));
            (graph.nodes[index].next, graph.nodes[index].target) = (next, target);
            if let Some(target) = graph.nodes.get_mut(target as usize) {
                *if flow == Flow::Call { &mut target.is_called } else { &mut target.is_jumped_to } = true;
            }
            if let Some(next) = graph.nodes.get_mut(next as usize).filter(|_| !is_adjacent) {
                next.is_jumped_to = true;
            }
        }
        graph
    }

    pub fn find(&self, address: u32) -> Option<usize> {
        if address == NOWHERE { None } else { self.nodes.binary_search_by_key(&address, |node| node.address).ok() }
    }

    /// What is needed from the node that follows `node`.
    pub fn live_after(&self, node: &Node) -> Set {
        node.next().map_or(0, |next| self.nodes[next].live)
    }
}

fn explore(text: &Text, entries: &Entries) -> Vec<Node> {
    let (mut reader, mut factory) = (Reader::new(text), InstructionInfoFactory::new());
    let (mut nodes, mut seen, mut pending) = (Vec::new(), vec![false; text.bytes.len()], Vec::new());
    for entry in entries.all() {
        pending.push(entry);
        while let Some(address) = pending.pop() {
            if std::mem::replace(&mut seen[(address - text.start) as usize], true) {
                continue;
            }
            let instruction = reader.at(address);
            let flow = decode::flow(&instruction);
            let next = text.find(instruction.next_ip()).filter(|_| flow.continues());
            let target = text.find(instruction.near_branch_target()).filter(|_| flow.has_target());
            pending.extend(target.into_iter().chain(next));
            let (reads, kills, writes) = effects(&instruction, flow, &mut factory);
            nodes.push(Node {
                address,
                next: next.unwrap_or(NOWHERE),
                target: target.unwrap_or(NOWHERE),
                flow,
                reads,
                kills,
                writes,
                is_entry: entries.has(address, entries::ENTRY),
                is_taken: entries.has(address, entries::TAKEN),
                starts_function: entries.has(address, entries::FUNCTION),
                ..Node::NONE
            });
        }
    }
    nodes
}

pub fn set_of(register: Register) -> Set {
    match register.full_register() {
        Register::R10 => R10,
        Register::R11 => R11,
        _ => 0,
    }
}

/// What the instruction reads, kills and writes.
fn effects(instruction: &Instruction, flow: Flow, factory: &mut InstructionInfoFactory) -> (Set, Set, Set) {
    match flow {
        Flow::Stop | Flow::Unavailable => return (0, 0, 0),
        Flow::SystemCall => return (R10, 0, 0),
        _ if decode::does_nothing(instruction) => return (0, 0, 0),
        _ => {}
    }
    let mut reads = instruction.rflags_read() as Set & FLAGS;
    let mut kills = if may_keep_flags(instruction) { 0 } else { instruction.rflags_modified() as Set & FLAGS };
    let mut writes = 0;
    // These leave their destination alone if the source is zero.
    let may_keep = matches!(instruction.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr);
    for used in factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers() {
        let set = set_of(used.register());
        match used.access() {
            OpAccess::Write if used.register().size() >= 4 && !may_keep => {
                (kills, writes) = (kills | set, writes | set)
            }
            OpAccess::Read | OpAccess::CondRead => reads |= set,
            _ => (reads, writes) = (reads | set, writes | set),
        }
    }
    (reads, kills, writes)
}

/// With a count of zero these change no flag.
fn may_keep_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let shifts = matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
    (shifts && instruction.op_kind(instruction.op_count() - 1) == OpKind::Register)
        || (instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix()))
}
