//! Writes the translated code: each node in order, then the labels that are out of line, then the shared routines.

/// Emits an instruction, given the decoder's name for its form and its operands.
macro_rules! op {
    ($out:expr, $code:ident) => {
        $out.asm.emit(Ok(iced_x86::Instruction::with(iced_x86::Code::$code)))
    };
    ($out:expr, $code:ident, $a:expr) => {
        $out.asm.emit(iced_x86::Instruction::with1(iced_x86::Code::$code, $a))
    };
    ($out:expr, $code:ident, $a:expr, $b:expr) => {
        $out.asm.emit(iced_x86::Instruction::with2(iced_x86::Code::$code, $a, $b))
    };
    ($out:expr, $code:ident, $a:expr, $b:expr, $c:expr) => {
        $out.asm.emit(iced_x86::Instruction::with3(iced_x86::Code::$code, $a, $b, $c))
    };
    ($out:expr, $code:ident, $a:expr, $b:expr, $c:expr, $d:expr) => {
        $out.asm.emit(iced_x86::Instruction::with4(iced_x86::Code::$code, $a, $b, $c, $d))
    };
}

mod control;
mod expansions;
mod memory;
mod operands;
mod scratch;
mod stack;
mod vectors;

use std::collections::HashMap;

use iced_x86::{Instruction, Mnemonic, Register};

use self::control::Routines;
use crate::abi::LABEL;
use crate::assembler::{Assembler, Label, Place};
use crate::decode::{self, Flow, Reader};
use crate::graph::{FLAGS, Graph, Node};
use crate::input::Input;

/// Its addresses are those in the file.
pub struct Code {
    /// It starts with a label, which is the object's entry point.
    pub bytes: Vec<u8>,
    /// The guest's address and that of the label, for each entry, in order.
    pub labels: Vec<(u32, u32)>,
    /// The same for each return site.
    pub return_labels: Vec<(u32, u32)>,
    pub places: Vec<Place>,
    /// Where the code ends that the places describe.
    pub places_end: u32,
}

struct Emitter<'a> {
    asm: Assembler,
    graph: &'a Graph,
    reader: Reader<'a>,
    own_slots: &'a HashMap<u64, u64>,
    routines: Routines,
    /// The node that is being translated, and its instruction.
    node: &'a Node,
    guest: Instruction,
    /// The registers that an expansion is using.
    borrowed: Vec<Register>,
    /// How many of the two scratch words hold something.
    words_in_use: usize,
    labels: Vec<(u32, Label)>,
    return_labels: Vec<(u32, Label)>,
}

/// Where direct jumps to a node go.
fn body(index: usize) -> Label {
    Label::numbered(2 * index)
}

/// Where direct calls go.
fn callee(index: usize) -> Label {
    Label::numbered(2 * index + 1)
}

pub fn emit(input: &Input, graph: &Graph) -> Code {
    let mut asm = Assembler::new(2 * graph.nodes.len());
    let routines = Routines::new(&mut asm);
    let mut out = Emitter {
        asm,
        graph,
        reader: Reader::new(&input.text),
        own_slots: &input.own_slots,
        routines,
        node: &Node::NONE,
        guest: Instruction::default(),
        borrowed: Vec::new(),
        words_in_use: 0,
        labels: Vec::new(),
        return_labels: Vec::new(),
    };
    out.asm.raw(LABEL);
    op!(out, Ud2);
    let out_of_line: Vec<_> = (0..graph.nodes.len()).filter(|&index| out.translate(index)).collect();
    let places_end = out.asm.label();
    out.asm.bind(places_end);
    out.write_routines();
    for index in out_of_line {
        out.write_label(&graph.nodes[index]);
        out.arrive(graph.nodes[index].live);
        out.asm.jump(body(index));
    }

    let code = out.asm.finish(input.end());
    let [labels, return_labels] = [out.labels, out.return_labels].map(|labels| {
        let mut pairs: Vec<_> = labels.into_iter().map(|(guest, label)| (guest, code.address_of(label))).collect();
        pairs.sort();
        pairs
    });
    Code { labels, return_labels, places_end: code.address_of(places_end), bytes: code.bytes, places: code.places }
}

impl Emitter<'_> {
    /// Returns whether the node still needs a label, out of line.
    fn translate(&mut self, index: usize) -> bool {
        let follows_no_op = self.guest.mnemonic() == Mnemonic::Nop;
        let is_fallen_into = self.node.next() == Some(index);
        self.node = &self.graph.nodes[index];
        self.guest = self.reader.at(self.node.address);
        let node = self.node;

        self.asm.place(node.address, node.dirty);
        // Direct calls need not step over the label of a function whose address nothing holds.
        let is_likely = match node.is_called {
            true => node.is_taken,
            false => node.starts_function || (node.is_taken && !is_fallen_into),
        };
        let has_label_in_line = node.is_entry && is_likely && node.live & FLAGS == 0;
        if node.is_called || has_label_in_line {
            if is_fallen_into {
                self.asm.jump(body(index));
            }
            if node.is_called || node.starts_function {
                self.asm.align();
            }
            if node.is_called {
                self.write_callee(callee(index));
            }
            if has_label_in_line {
                self.write_label(node);
            }
            self.reload(node.live);
        } else if follows_no_op && node.is_jumped_to {
            self.asm.align();
        }
        if node.is_jumped_to || node.is_entry || node.is_called {
            self.asm.bind(body(index));
        }

        let checkpoint = self.asm.checkpoint();
        let return_labels = self.return_labels.len();
        self.write_instruction();
        if self.asm.undo_failure(checkpoint) {
            self.return_labels.truncate(return_labels);
            op!(self, Ud2);
        }
        match node.next() {
            Some(next) if next != index + 1 => self.asm.jump(body(next)),
            None if node.flow.continues() => op!(self, Ud2),
            _ => {}
        }
        node.is_entry && !has_label_in_line
    }

    fn write_label(&mut self, node: &Node) {
        let label = self.asm.label();
        self.asm.bind(label);
        self.asm.raw(LABEL);
        self.labels.push((node.address, label));
    }

    fn write_instruction(&mut self) {
        let guest = operands::without_idle_prefixes(self.guest);
        match self.node.flow {
            Flow::Next if decode::does_nothing(&guest) => {}
            Flow::Next => self.compute(guest),
            Flow::Branch | Flow::Jump => self.branch(&guest),
            Flow::Call => self.call(&guest),
            Flow::IndirectCall => self.call_through(&guest),
            Flow::IndirectJump => self.jump_through(&guest),
            Flow::Return => self.return_(&guest),
            Flow::SystemCall => self.system_call(),
            Flow::Stop if guest.mnemonic() == Mnemonic::Hlt => op!(self, Hlt),
            Flow::Stop | Flow::Unavailable => op!(self, Ud2),
        }
    }

    /// Translates an instruction that is no branch.
    fn compute(&mut self, instruction: Instruction) {
        match expansions::find(&instruction) {
            Some(expand) => expand(self, instruction),
            None => self.guard(instruction),
        }
    }

    /// Emits an instruction that needs no more than guards for its operands.
    fn guard(&mut self, instruction: Instruction) {
        if operands::registers(&instruction).any(|register| register.full_register() == Register::RSP) {
            self.guard_stack_operand(instruction)
        } else {
            self.guard_address(instruction)
        }
    }
}
