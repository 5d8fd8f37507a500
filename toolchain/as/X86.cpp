#include "X86.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace occlum {

static constexpr unsigned AddressOperands = 5;

Address Address::read(const MCInst &Inst, unsigned First) {
  return {Inst.getOperand(First).getReg(), Inst.getOperand(First + 1).getImm(), Inst.getOperand(First + 2).getReg(),
          Inst.getOperand(First + 3), Inst.getOperand(First + 4).getReg()};
}

void Address::write(MCInst &Inst, unsigned First) const {
  Inst.getOperand(First) = MCOperand::createReg(Base);
  Inst.getOperand(First + 1) = MCOperand::createImm(Scale);
  Inst.getOperand(First + 2) = MCOperand::createReg(Index);
  Inst.getOperand(First + 3) = Displacement;
  Inst.getOperand(First + 4) = MCOperand::createReg(Segment);
}

X86::X86(const MCInstrInfo &Instructions, const MCRegisterInfo &Registers)
    : Instructions(Instructions), Registers(Registers), Opcodes(Instructions.getNumOpcodes()) {
  for (unsigned Opcode = 0; Opcode < Instructions.getNumOpcodes(); ++Opcode)
    Opcodes[Instructions.getName(Opcode)] = Opcode;
  for (unsigned Number = 1; Number < Registers.getNumRegs(); ++Number)
    RegistersByName[Registers.getName(Number)] = Number;
  for (StringRef Name : {"GR8", "GR16", "GR32", "GR64"})
    General.push_back(find_if(Registers.regclasses(),
                              [&](const MCRegisterClass &Class) { return Name == Registers.getRegClassName(&Class); }));
  for (StringRef Name : split("RAX RCX RDX RBX RSP RBP RSI RDI R8 R9 R10 R11 R12 R13 R14 R15", ' '))
    Numbered.push_back(reg(Name));
  RAX = reg("RAX");
  RSP = reg("RSP");
  RIP = reg("RIP");
  R10 = reg("R10");
  R11 = reg("R11");
  FS = reg("FS");
  GS = reg("GS");
  EFLAGS = reg("EFLAGS");
}

unsigned X86::opcode(StringRef Name) const {
  auto Found = Opcodes.find(Name);
  if (Found == Opcodes.end())
    report_fatal_error("this LLVM has no instruction " + Name);
  return Found->second;
}

MCRegister X86::reg(StringRef Name) const {
  MCRegister Found = RegistersByName.lookup(Name);
  if (!Found)
    report_fatal_error("this LLVM has no register " + Name);
  return Found;
}

void X86::append(MCInst &Inst, const Address &Memory) {
  unsigned First = Inst.getNumOperands();
  for (unsigned I = 0; I < AddressOperands; ++I)
    Inst.addOperand({});
  Memory.write(Inst, First);
}

bool X86::is(const MCInst &Inst, StringRef Patterns) const {
  StringRef Name = name(Inst);
  return any_of(split(Patterns, ' '), [&](StringRef Pattern) {
    if (Pattern.consume_back("*"))
      return Name.starts_with(Pattern);
    if (Pattern.consume_back("#"))
      return Name.size() > Pattern.size() && Name.starts_with(Pattern) && isDigit(Name[Pattern.size()]);
    return Name == Pattern;
  });
}

Flow X86::flow(const MCInst &Inst) const {
  const MCInstrDesc &Description = describe(Inst);
  if (Description.getNumOperands() > 0 && Description.operands()[0].OperandType == MCOI::OPERAND_PCREL)
    return Description.isCall() ? Flow::Call : is(Inst, "JMP_*") ? Flow::Jump : Flow::Branch;
  if (Description.isCall())
    return Flow::IndirectCall;
  if (Description.isIndirectBranch())
    return Flow::IndirectJump;
  if (is(Inst, "RET64"))
    return Flow::Return;
  if (is(Inst, "SYSCALL CPUID RDTSC RDTSCP"))
    return Flow::Gate;
  return is(Inst, "TRAP HLT UD1*") ? Flow::Stop : Flow::Next;
}

bool X86::isString(const MCInst &Inst) const {
  return is(Inst, "MOVSB MOVSW MOVSL MOVSQ CMPSB CMPSW CMPSL CMPSQ STOS* LODS* SCAS*");
}

SmallVector<MCRegister, 2> X86::stringPointers(const MCInst &Inst) const {
  SmallVector<MCRegister, 2> Pointers;
  if (!is(Inst, "STOS* SCAS*"))
    Pointers.push_back(reg("RSI"));
  if (!is(Inst, "LODS*"))
    Pointers.push_back(reg("RDI"));
  return Pointers;
}

bool X86::isBitString(const MCInst &Inst) const { return name(Inst).ends_with("mr") && is(Inst, "BT# BTS# BTR# BTC#"); }

std::optional<unsigned> X86::findAddress(const MCInst &Inst) const {
  if (is(Inst, "LEA#"))
    return 1;
  ArrayRef<MCOperandInfo> Operands = describe(Inst).operands();
  auto IsMemory = [](const MCOperandInfo &Operand) { return Operand.OperandType == MCOI::OPERAND_MEMORY; };
  if (count_if(Operands, IsMemory) != AddressOperands)
    return std::nullopt;
  return find_if(Operands, IsMemory) - Operands.begin();
}

unsigned X86::bits(MCRegister Reg) const {
  for (auto [Index, Class] : enumerate(General))
    if (Class->contains(Reg))
      return 8 << Index;
  return 0;
}

MCRegister X86::resize(MCRegister Reg, unsigned Bits) const {
  for (MCRegister Candidate : *General[Log2_32(Bits / 8)])
    if (overlap(Candidate, Reg))
      return Candidate;
  return {};
}

std::optional<unsigned> X86::number(MCRegister Reg) const {
  for (auto [Number, Whole] : enumerate(Numbered))
    if (overlap(Whole, Reg))
      return Number;
  return std::nullopt;
}

bool X86::mentions(const MCInst &Inst, MCRegister Reg) const {
  return any_of(Inst, [&](const MCOperand &Operand) { return Operand.isReg() && overlap(Operand.getReg(), Reg); });
}

bool X86::hasOperand(const MCInst &Inst, MCRegister Reg) const {
  MCInst Rest = Inst;
  if (std::optional<unsigned> First = findAddress(Inst))
    Address().write(Rest, *First);
  return mentions(Rest, Reg);
}

bool X86::writesOperand(const MCInst &Inst, MCRegister Reg) const {
  for (unsigned I = 0; I < describe(Inst).getNumDefs(); ++I)
    if (Inst.getOperand(I).isReg() && overlap(Inst.getOperand(I).getReg(), Reg))
      return true;
  return false;
}

} // namespace occlum
