//! Collects instructions, and lays them out once all are known: each branch gets the shortest form that reaches.

use iced_x86::{ConditionCode, Encoder, IcedError, Instruction};

use crate::abi::MIN_ACCESS_LENGTH;
use crate::graph::Set;

const ALIGNMENT: u32 = 16;
/// After so many passes all the branches that are still short become long, which bounds the time.
const MAX_PASSES: usize = 24;
const NO_OPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0F, 0x1F, 0x00],
    &[0x0F, 0x1F, 0x40, 0x00],
    &[0x0F, 0x1F, 0x44, 0x00, 0x00],
    &[0x66, 0x0F, 0x1F, 0x44, 0x00, 0x00],
    &[0x0F, 0x1F, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0F, 0x1F, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(u32);

impl Label {
    /// One of those that the assembler was made with.
    pub fn numbered(number: usize) -> Self {
        Self(number as u32)
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    Label(Label),
    /// An address of the guest's, modulo 2^32.
    Guest(u32),
}

/// Where the translation of a guest's instruction starts.
#[derive(Clone, Copy)]
pub struct Place {
    pub translated: u32,
    pub guest: u32,
    pub dirty: Set,
}

/// Something at a position among the bytes.
#[derive(Clone, Copy)]
enum Mark {
    Bind(Label),
    Branch {
        condition: ConditionCode,
        target: Label,
        is_long: bool,
    },
    Align,
    /// The end of an instruction that has a distance from there, so many bytes back.
    Distance {
        target: Target,
        back: u8,
    },
    Place {
        guest: u32,
        dirty: Set,
    },
}

pub struct Assembler {
    /// Without branches and padding.
    bytes: Vec<u8>,
    marks: Vec<(u32, Mark)>,
    labels: u32,
    encoder: Encoder,
    has_failed: bool,
}

pub struct Checkpoint(usize, usize);

pub struct Assembled {
    pub bytes: Vec<u8>,
    pub places: Vec<Place>,
    addresses: Vec<u32>,
}

impl Assembled {
    pub fn address_of(&self, label: Label) -> u32 {
        self.addresses[label.0 as usize]
    }
}

impl Assembler {
    pub fn new(numbered_labels: usize) -> Self {
        let (labels, encoder) = (numbered_labels as u32, Encoder::new(64));
        Self { bytes: Vec::new(), marks: Vec::new(), labels, encoder, has_failed: false }
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    fn mark(&mut self, mark: Mark) {
        self.marks.push((self.bytes.len() as u32, mark));
    }

    pub fn bind(&mut self, label: Label) {
        self.mark(Mark::Bind(label));
    }

    pub fn align(&mut self) {
        self.mark(Mark::Align);
    }

    pub fn place(&mut self, guest: u32, dirty: Set) {
        self.mark(Mark::Place { guest, dirty });
    }

    pub fn jump(&mut self, target: Label) {
        self.jump_if(ConditionCode::None, target);
    }

    pub fn jump_if(&mut self, condition: ConditionCode, target: Label) {
        self.mark(Mark::Branch { condition, target, is_long: false });
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// An instruction that ends with its distance to `target`.
    pub fn relative(&mut self, start: &[u8], target: Target) {
        self.raw(start);
        self.raw(&[0; 4]);
        self.mark(Mark::Distance { target, back: 4 });
    }

    /// An operand that is relative to the instruction pointer holds the guest's address.
    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        self.has_failed |= instruction.and_then(|instruction| self.encode(instruction)).is_err();
    }

    fn encode(&mut self, mut instruction: Instruction) -> Result<(), IcedError> {
        let guest = instruction.is_ip_rel_memory_operand().then(|| instruction.memory_displacement32());
        if guest.is_some() {
            instruction.set_memory_displacement64(0);
        }
        let start = self.bytes.len();
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        let length = self.encoder.encode(&instruction, 0);
        self.bytes = self.encoder.take_buffer();
        let length = length?;
        if let Some(guest) = guest {
            let back = (length - self.encoder.get_constant_offsets().displacement_offset()) as u8;
            self.mark(Mark::Distance { target: Target::Guest(guest), back });
        } else if length < MIN_ACCESS_LENGTH && instruction.has_segment_prefix() {
            self.bytes.truncate(start);
            instruction.set_memory_displ_size(1);
            return self.encode(instruction);
        } else if let add @ [0x01, 0xEF] = &mut self.bytes[start..] {
            // After a rotation by 15, `add %ebp,%edi` would spell `wrpkru`. This is its other encoding.
            add.copy_from_slice(&[0x03, 0xFD]);
        }
        Ok(())
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        self.has_failed = false;
        Checkpoint(self.bytes.len(), self.marks.len())
    }

    /// Takes back all since `checkpoint` if any of it could not be encoded, and says so.
    pub fn undo_failure(&mut self, Checkpoint(bytes, marks): Checkpoint) -> bool {
        if self.has_failed {
            self.bytes.truncate(bytes);
            self.marks.truncate(marks);
        }
        self.has_failed
    }

    /// Lays the code out from the address `start`.
    pub fn finish(mut self, start: u32) -> Assembled {
        let mut addresses = vec![0; self.labels as usize];
        for pass in 0.. {
            self.visit(start, |address, mark| {
                if let Mark::Bind(Label(label)) = *mark {
                    addresses[label as usize] = address;
                }
            });
            let mut has_grown = false;
            self.visit(start, |address, mark| {
                if let Mark::Branch { target, is_long: is_long @ false, .. } = mark {
                    let distance = addresses[target.0 as usize].wrapping_sub(address + 2) as i32;
                    *is_long = i8::try_from(distance).is_err() || pass == MAX_PASSES;
                    has_grown |= *is_long;
                }
            });
            if !has_grown {
                break;
            }
        }
        let mut code = Assembled { bytes: Vec::with_capacity(self.bytes.len() * 5 / 4), places: Vec::new(), addresses };
        let mut copied = 0;
        for &(position, mark) in &self.marks {
            code.bytes.extend_from_slice(&self.bytes[copied..position as usize]);
            copied = position as usize;
            code.write(start + code.bytes.len() as u32, mark);
        }
        code.bytes.extend_from_slice(&self.bytes[copied..]);
        code
    }

    /// Gives each mark's address as the sizes were before this call.
    fn visit(&mut self, start: u32, mut visit: impl FnMut(u32, &mut Mark)) {
        let mut shift = start;
        for (position, mark) in &mut self.marks {
            let address = *position + shift;
            shift += mark.size(address);
            visit(address, mark);
        }
    }
}

impl Mark {
    fn size(self, address: u32) -> u32 {
        match self {
            Self::Branch { is_long: false, .. } => 2,
            Self::Branch { condition: ConditionCode::None, .. } => 5,
            Self::Branch { .. } => 6,
            Self::Align => address.wrapping_neg() % ALIGNMENT,
            _ => 0,
        }
    }
}

impl Assembled {
    fn write(&mut self, address: u32, mark: Mark) {
        let size = mark.size(address);
        match mark {
            Mark::Bind(_) => {}
            Mark::Place { guest, dirty } => self.places.push(Place { translated: address, guest, dirty }),
            Mark::Align => {
                let (whole, rest) = (size as usize / NO_OPS.len(), size as usize % NO_OPS.len());
                let lengths = std::iter::repeat_n(NO_OPS.len(), whole).chain((rest != 0).then_some(rest));
                self.bytes.extend(lengths.flat_map(|length| NO_OPS[length - 1]));
            }
            Mark::Distance { target, back } => {
                let target = match target {
                    Target::Label(label) => self.address_of(label),
                    Target::Guest(guest) => guest,
                };
                let at = self.bytes.len() - usize::from(back);
                self.bytes[at..at + 4].copy_from_slice(&target.wrapping_sub(address).to_le_bytes());
            }
            Mark::Branch { condition, target, is_long } => {
                let distance = self.address_of(target).wrapping_sub(address + size).to_le_bytes();
                // The decoder numbers the conditions as the CPU does, from 1.
                match ((condition as u8).checked_sub(1), is_long) {
                    (None, false) => self.bytes.push(0xEB),
                    (None, true) => self.bytes.push(0xE9),
                    (Some(condition), false) => self.bytes.push(0x70 + condition),
                    (Some(condition), true) => self.bytes.extend([0x0F, 0x80 + condition]),
                }
                self.bytes.extend(&distance[..if is_long { 4 } else { 1 }]);
            }
        }
    }
}
