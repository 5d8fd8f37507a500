//! The XDP program. It redirects a whole UDP datagram with a plain header, if its address and port are set in a map,
//! and passes every other frame on to the kernel.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::fd::{AsRawFd, RawFd};

/// `struct bpf_insn`: the opcode, the source and destination registers, an offset and a constant.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction(u8, u8, i16, i32);

/// One bit for each in a port's word.
pub const MAX_ADDRESSES: usize = 64;

const LOAD_8: u8 = 0x71;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_64: u8 = 0x79;
const STORE_32: u8 = 0x63;
const COPY: u8 = 0xBF;
const SET: u8 = 0xB7;
const ADD: u8 = 0x07;
const SHIFT_RIGHT: u8 = 0x7F;
const AND: u8 = 0x57;
/// It takes two slots, and with source 1 its constant is a map's descriptor.
const SET_WIDE: u8 = 0x18;
const JUMP: u8 = 0x05;
const IF_ZERO: u8 = 0x15;
const IF_ABOVE_REGISTER: u8 = 0x2D;
const IF_NOT_ABOVE_REGISTER: u8 = 0xBD;
/// These two look at 32 bits.
const IF_DIFFERENT: u8 = 0x56;
const IF_ANY_BITS: u8 = 0x46;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const MAP_LOOKUP: i32 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;

// The registers. The first four are also a call's result and arguments.
const RESULT: u8 = 0;
const START: u8 = 2;
const END: u8 = 3;
const SCRATCH: u8 = 4;
const CONTEXT: u8 = 6;
const ADDRESS_NUMBER: u8 = 7;
const STACK: u8 = 10;

/// Forward jumps that do not know their target yet.
type Label = Vec<usize>;

#[derive(Default)]
struct Assembler {
    code: Vec<Instruction>,
    pass: Label,
    matched: Label,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, destination: u8, source: u8, offset: i16, constant: i32) -> usize {
        self.code.push(Instruction(opcode, source << 4 | destination, offset, constant));
        self.code.len() - 1
    }

    fn place(&mut self, label: Label) {
        for jump in label {
            self.code[jump].2 = (self.code.len() - jump - 1) as i16;
        }
    }

    fn set_map(&mut self, register: u8, map: RawFd) {
        self.emit(SET_WIDE, register, 1, 0, map);
        self.emit(0, 0, 0, 0, 0);
    }

    /// Loads a field of the frame, and gives the jump that tests it against `bytes`.
    fn test(&mut self, offset: i16, jump: u8, bytes: &[u8]) -> usize {
        let mut constant = [0; 4];
        constant[..bytes.len()].copy_from_slice(bytes);
        self.emit([LOAD_8, LOAD_16, LOAD_32][bytes.len() / 2], SCRATCH, START, offset, 0);
        self.emit(jump, SCRATCH, 0, 0, i32::from_le_bytes(constant))
    }

    fn pass(&mut self, offset: i16, jump: u8, bytes: &[u8]) {
        let jump = self.test(offset, jump, bytes);
        self.pass.push(jump);
    }

    /// Compares the address `length` bytes into the frame with its end.
    fn pass_by_length(&mut self, length: i32, jump: u8) {
        self.emit(COPY, SCRATCH, START, 0, 0);
        self.emit(ADD, SCRATCH, 0, 0, length);
        let jump = self.emit(jump, SCRATCH, END, 0, 0);
        self.pass.push(jump);
    }

    /// Leaves the port on the stack, and the number of the address that matches in its register.
    fn match_destination(&mut self, at: i16, port_at: i16, addresses: impl Iterator<Item = (i32, Vec<u8>)>) {
        self.emit(LOAD_16, SCRATCH, START, port_at, 0);
        self.emit(STORE_32, STACK, SCRATCH, -4, 0);
        for (number, octets) in addresses {
            let parts = (at..).step_by(4).zip(octets.chunks(4));
            let other = parts.map(|(offset, part)| self.test(offset, IF_DIFFERENT, part)).collect();
            self.emit(SET, ADDRESS_NUMBER, 0, 0, number);
            let jump = self.emit(JUMP, 0, 0, 0, 0);
            self.matched.push(jump);
            self.place(other);
        }
        let jump = self.emit(JUMP, 0, 0, 0, 0);
        self.pass.push(jump);
    }
}

/// `ports` has a word for each port, as that lies in a packet. There must be an address.
pub fn assemble(addresses: &[IpAddr], longest_frame: u32, ports: &OwnedFd, sockets: &OwnedFd) -> Vec<Instruction> {
    const UDP: u8 = libc::IPPROTO_UDP as u8;
    let of_family = |is_v4: bool| {
        (0..).zip(addresses).filter(move |(_, ip)| ip.is_ipv4() == is_v4).map(|(number, ip)| match ip {
            IpAddr::V4(ip) => (number, ip.octets().to_vec()),
            IpAddr::V6(ip) => (number, ip.octets().to_vec()),
        })
    };
    let mut it = Assembler::default();
    it.emit(COPY, CONTEXT, 1, 0, 0);
    it.emit(LOAD_32, START, CONTEXT, 0, 0);
    it.emit(LOAD_32, END, CONTEXT, 4, 0);
    it.pass_by_length(longest_frame as i32 + 1, IF_NOT_ABOVE_REGISTER);
    it.pass_by_length(14 + 20 + 8, IF_ABOVE_REGISTER);

    let not_v4 = it.test(12, IF_DIFFERENT, &(libc::ETH_P_IP as u16).to_be_bytes());
    // The version and the header's length, the marks of a fragment, and the protocol.
    it.pass(14, IF_DIFFERENT, &[0x45]);
    it.pass(20, IF_ANY_BITS, &[0x3F, 0xFF]);
    it.pass(23, IF_DIFFERENT, &[UDP]);
    it.match_destination(30, 36, of_family(true));

    it.place(vec![not_v4]);
    it.pass(12, IF_DIFFERENT, &(libc::ETH_P_IPV6 as u16).to_be_bytes());
    it.pass_by_length(14 + 40 + 8, IF_ABOVE_REGISTER);
    it.pass(20, IF_DIFFERENT, &[UDP]);
    // A source on the link has a scope, which only the kernel can give it. This takes in all from fe00:: on.
    it.emit(LOAD_8, SCRATCH, START, 22, 0);
    it.emit(ADD, SCRATCH, 0, 0, 2);
    let on_link = it.emit(IF_ANY_BITS, SCRATCH, 0, 0, 0x100);
    it.pass.push(on_link);
    it.match_destination(38, 56, of_family(false));

    let matched = std::mem::take(&mut it.matched);
    it.place(matched);
    it.set_map(1, ports.as_raw_fd());
    it.emit(COPY, 2, STACK, 0, 0);
    it.emit(ADD, 2, 0, 0, -4);
    it.emit(CALL, 0, 0, 0, MAP_LOOKUP);
    let no_entry = it.emit(IF_ZERO, RESULT, 0, 0, 0);
    it.emit(LOAD_64, RESULT, RESULT, 0, 0);
    it.emit(SHIFT_RIGHT, RESULT, ADDRESS_NUMBER, 0, 0);
    it.emit(AND, RESULT, 0, 0, 1);
    let not_set = it.emit(IF_ZERO, RESULT, 0, 0, 0);
    // To the socket of the frame's queue, or else to the kernel.
    it.set_map(1, sockets.as_raw_fd());
    it.emit(LOAD_32, 2, CONTEXT, 16, 0);
    it.emit(SET, 3, 0, 0, XDP_PASS);
    it.emit(CALL, 0, 0, 0, REDIRECT_MAP);
    it.emit(EXIT, 0, 0, 0, 0);

    let pass = [std::mem::take(&mut it.pass), vec![no_entry, not_set]].concat();
    it.place(pass);
    it.emit(SET, RESULT, 0, 0, XDP_PASS);
    it.emit(EXIT, 0, 0, 0, 0);
    it.code
}
