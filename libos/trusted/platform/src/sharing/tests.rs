//! Every form of instruction that can get a stub, against a decoder that knows them all.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::access::Access;
use super::stub;
use super::table::WRITES;

const SITE: u64 = 0x2_0000;
const STUB: u64 = 0x6000_1000;
const TABLES: u64 = 0x7000_0000_0000;
const DELTA: u64 = 0x1234_5678_9000;

/// All that comes before ModRM.
fn heads() -> impl Iterator<Item = Vec<u8>> {
    let mut starts = Vec::new();
    for prefixes in [&[][..], &[0x66], &[0xF2], &[0xF3], &[0xF0], &[0x66, 0xF2], &[0x66, 0xF3]] {
        for rex in [&[][..], &[0x40], &[0x48], &[0x43], &[0x4F]] {
            starts.extend([&[][..], &[0x0F], &[0x0F, 0x38], &[0x0F, 0x3A]].map(|map| [prefixes, rex, map].concat()));
        }
    }
    // With no register, RSI and R8 in `vvvv`.
    for last in (0..8).flat_map(|low| [0x78, 0xF8, 0x48, 0xB8].map(|high| high | low)) {
        starts.push([0xC5, last].into());
        starts.extend([0xE1, 0xE2, 0xE3, 0x01, 0x02, 0x03].map(|first| Vec::from([0xC4, first, last])));
    }
    starts.into_iter().flat_map(|start| (0..=255).map(move |opcode| [&[0x65, 0x67], &start[..], &[opcode]].concat()))
}

/// Each digit with an operand that uses the stub's own registers, and the other forms of address for one digit.
fn tails() -> impl Iterator<Item = Vec<u8>> {
    let each_digit = (0..8).map(|digit| Vec::from([0x44 | digit << 3, 0xBE, 0xF8]));
    let forms = [
        &[0x40, 0][..],
        &[0x05, 1, 2, 3, 4],
        &[0x04, 0x25, 1, 2, 3, 4],
        &[0x84, 0x2C, 1, 2, 3, 0x84],
        &[0x04, 0xE5, 0, 0, 0, 0],
    ];
    each_digit.chain(forms.map(Vec::from))
}

fn decode(code: &[u8], at: u64) -> Instruction {
    Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode()
}

fn number(register: Register) -> usize {
    register.full_register().number()
}

/// Its address with these registers, without a segment's base.
fn address(instruction: &Instruction, registers: &[u64; 16]) -> u64 {
    let operand = (0..instruction.op_count()).find(|&index| instruction.op_kind(index) == OpKind::Memory).unwrap();
    let value = |register: Register, _, _| Some(if register.is_gpr() { registers[number(register)] } else { 0 });
    instruction.virtual_address(operand, 0, value).unwrap()
}

/// Runs the stub's own instructions on `registers` up to `end`, and returns the distance of the entry that it loads.
fn run(stub: &[u8], start: usize, end: usize, registers: &mut [u64; 16], block: &mut [u64; 32]) -> Option<u64> {
    let mut loaded = None;
    for step in Decoder::with_ip(64, &stub[start..end], STUB + start as u64, DecoderOptions::NONE) {
        let in_block = step.memory_segment() == Register::FS;
        let value = match (step.mnemonic(), step.op0_kind()) {
            (Mnemonic::Mov, OpKind::Memory) if in_block => {
                block[address(&step, registers) as usize / 8] = registers[number(step.op1_register())];
                continue;
            }
            (Mnemonic::Mov, OpKind::Register) if in_block => block[address(&step, registers) as usize / 8],
            (Mnemonic::Mov, OpKind::Register) => {
                loaded = Some(address(&step, registers) - TABLES);
                DELTA
            }
            (Mnemonic::Lea, _) => address(&step, registers),
            (Mnemonic::Rorx, _) => registers[number(step.op1_register())].rotate_right(step.immediate8().into()),
            _ => panic!("a stub has {step:?}"),
        };
        registers[number(step.op0_register())] =
            if step.op0_register().is_gpr32() { value as u32 as u64 } else { value };
    }
    loaded
}

fn check(
    code: &[u8],
    original: &Instruction,
    access: &Access,
    info: &mut InstructionInfoFactory,
    random: &mut fastrand::Rng,
) {
    let (bytes, shape) = stub::for_access(code, access, SITE, STUB);
    assert!(bytes.len() < stub::SIZE && access.tail.length == original.len());
    assert!(usize::from(access.size) >= original.memory_size().size());
    let used = info.info(original);
    let operand = used.used_memory().iter().find(|memory| memory.segment() == Register::GS);
    assert!(
        !access.is_load
            || operand
                .is_none_or(|it| matches!(it.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess))
    );

    let (at, lone) = (usize::from(shape.access), usize::from(shape.lone_access));
    let copy = decode(&bytes[at..], SITE);
    assert!(bytes[lone..].starts_with(&bytes[at..at + copy.len()]));
    let mut expected = *original;
    expected.set_memory_base(copy.memory_base());
    expected.set_memory_index(Register::None);
    expected.set_memory_index_scale(1);
    expected.set_memory_displacement64(0);
    expected.set_memory_displ_size(copy.memory_displ_size());
    assert!(copy == expected && copy.memory_base().is_gpr64() && copy.memory_segment() == Register::GS);
    let uses = |register: u8| {
        let is_it =
            |used: &&iced_x86::UsedRegister| used.register().is_gpr() && number(used.register()) == register.into();
        InstructionInfoFactory::new().info(&copy).used_registers().iter().filter(is_it).count()
    };
    assert!(shape.scratch.map(uses) <= [1, 0] && uses(shape.scratch[1]) == 0);

    // Half of the time the offset is near the end of the window, or of a page.
    let mut registers = [(); 16].map(|()| random.u64(..));
    if let (Some(base), true) = (access.address.base.filter(|&base| access.address.index != Some(base)), random.bool())
    {
        let wanted = (random.choice([0, 0x5000]).unwrap() - random.i64(0..40)) as u64;
        registers[usize::from(base)] =
            wanted.wrapping_sub(address(original, &registers)).wrapping_add(registers[usize::from(base)]);
    }
    let (before, offset, mut block) = (registers, address(original, &registers) as u32 as u64, [TABLES; 32]);
    let index = (offset >> 12) + ((offset + u64::from(access.size) - 1) >> 12);
    assert_eq!(
        run(&bytes, 0, at, &mut registers, &mut block),
        Some(8 * index + if access.is_load { 0 } else { WRITES })
    );
    assert!(8 * index < WRITES && address(&copy, &registers) == offset + DELTA);
    run(&bytes, at + copy.len(), lone - stub::JUMP_SIZE, &mut registers, &mut block);
    let back = decode(&bytes[lone - stub::JUMP_SIZE..], STUB + (lone - stub::JUMP_SIZE) as u64);
    assert!(registers == before && back.mnemonic() == Mnemonic::Jmp && back.near_branch_target() == original.next_ip());
}

/// Whether the verifier accepts its extension, and it touches its operand.
fn needs_a_stub(instruction: &Instruction) -> bool {
    use CpuidFeature::*;
    use Mnemonic::*;

    let extensions = [
        INTEL8086, INTEL186, INTEL386, INTEL486, X64, CMOV, CX8, CMPXCHG16B, FPU, FPU287, FPU387, SSE, SSE2, SSE3,
        SSSE3, SSE4_1, SSE4_2, POPCNT, AVX, AVX2, FMA, F16C, BMI1, BMI2, LZCNT, MOVBE, AES, PCLMULQDQ, SHA, ADX,
    ];
    let is_refused = matches!(instruction.mnemonic(), Call | Jmp | Lea | Lss | Lfs | Lgs)
        || matches!(instruction.mnemonic(), Sldt | Str | Verr | Verw | Sgdt | Sidt | Smsw | Lar | Lsl | Ud0 | Ud1)
        || instruction.is_privileged()
        || (matches!(instruction.mnemonic(), Bt | Btc | Btr | Bts) && instruction.op1_kind() == OpKind::Register)
        || (instruction.mnemonic() == Pop && instruction.memory_base() == Register::ESP)
        || (0..2).any(|index| instruction.op_register(index).is_segment_register())
        || instruction.is_vsib();
    let is_prefetch = matches!(instruction.mnemonic(), Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2);
    instruction.cpuid_features().iter().all(|feature| extensions.contains(feature)) && !is_refused && !is_prefetch
}

#[test]
fn every_stub_makes_its_instructions_access_at_the_tables_address_and_changes_nothing_else() {
    let (mut info, mut random, mut count) = (InstructionInfoFactory::new(), fastrand::Rng::with_seed(1), 0);
    let (tails, mut missing) = (tails().collect::<Vec<_>>(), BTreeSet::new());
    for head in heads() {
        for tail in &tails {
            let code = [&head[..], tail, &[0x11, 0x22, 0x33, 0x44, 0, 0, 0, 0]].concat();
            let original = decode(&code, SITE);
            let has_operand = (0..original.op_count()).any(|index| original.op_kind(index) == OpKind::Memory);
            if original.is_invalid() || !has_operand || original.memory_segment() != Register::GS {
                continue;
            }
            match Access::decode(&code, SITE) {
                Some(access) => {
                    let _context = Context(&code);
                    check(&code, &original, &access, &mut info, &mut random);
                    count += 1;
                }
                None if needs_a_stub(&original) && !is_odd(&head) => drop(missing.insert(original.code())),
                None => {}
            }
        }
    }
    assert!(missing.is_empty(), "these have no stub: {missing:?}");
    assert!(count > 100_000, "only {count} were tried");
}

/// Whether its opcode is itself a prefix or an escape, or it has an absolute address and no ModRM.
fn is_odd(head: &[u8]) -> bool {
    let start = head.iter().take_while(|byte| matches!(byte, 0x65..=0x67 | 0xF0 | 0xF2 | 0xF3 | 0x40..=0x4F)).count();
    matches!(head[start..], [] | [0x26 | 0x2E | 0x36 | 0x3E | 0xA0..=0xA3 | 0xD7])
}

/// Names the instruction if a check fails.
struct Context<'a>(&'a [u8]);

impl Drop for Context<'_> {
    fn drop(&mut self) {
        extern crate std;
        if std::thread::panicking() {
            std::eprintln!("{:?}: {:02x?}", decode(self.0, SITE).code(), self.0);
        }
    }
}
