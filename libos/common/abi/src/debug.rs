//! What a debug enclave and its debugger say to each other, through `DebugSend` and `DebugReceive`.
//!
//! The LibOS *holds* a thread, says so, and answers requests about it until it is told to resume it. Addresses are the
//! SIP's own pointers. The LibOS knows nothing of breakpoints, steps, symbols or stack frames.

use alloc::boxed::Box;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Outcome;

/// The most bytes that one request reads.
pub const MAX_READ: u32 = 256 << 10;
/// The most objects that one request lists.
pub const MAX_OBJECTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Debugger {
    /// Is shown a thread whose signal would have dumped core on Linux. Its process is ending by then.
    CrashReporter,
    /// Is shown each thread before it starts, and before it gets a fault or such a signal. The run ends with it.
    Interactive,
}

/// The mount, inode and version of a program or a shared object, which no other has.
pub type ProgramId = (u64, u64, u64);

/// From the LibOS.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Held(Box<Held>),
    /// The answer to a read, which is short where the rest cannot be read.
    Bytes(Vec<u8>),
    /// The answer to a write: whether all of it was written.
    Written(bool),
    Threads(Vec<i32>),
    /// At most [`MAX_OBJECTS`] of them.
    Objects(Vec<Object>),
    /// The last message, which the host adds.
    Finished(Outcome),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub process: i32,
    pub thread: i32,
    pub program: ProgramId,
    pub path: Vec<u8>,
    /// For an interactive debugger, the address of the code space, which no other process has and is loaded in full.
    pub code_base: u64,
    /// Where the thread goes on. For a fault inside a window guard that is the guard's start.
    pub pc: u64,
    pub registers: Registers,
    /// `None` for a thread that is starting, or that was asked to pause.
    pub signal: Option<SignalInfo>,
}

/// The program, or one of its shared objects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub id: ProgramId,
    pub path: Vec<u8>,
    /// How far it lies above its own addresses.
    pub bias: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    /// In the order of Linux's `sigcontext`: R8 to R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX and RSP.
    pub general: [u64; 16],
    pub flags: u64,
    /// In `XSAVE`'s standard format.
    pub extended: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SignalInfo {
    pub number: i32,
    pub code: i32,
    /// The first word of `siginfo_t`'s union: a fault's address, or the sender's id in the lower half.
    pub detail: u64,
    /// Of the thread's last exception.
    pub vector: u8,
    pub error_code: u32,
}

/// From the debugger. Each but `Pause` and `Resume` has an answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    ReadMemory {
        thread: i32,
        address: u64,
        length: u32,
    },
    /// Writes only what the SIP itself could.
    WriteMemory {
        thread: i32,
        address: u64,
        bytes: Vec<u8>,
    },
    /// Lists the thread's objects in the order of their addresses, from the one with this index on. The program has 0.
    ListObjects {
        thread: i32,
        first: u32,
    },
    /// Reads the file of the object with this index.
    ReadObject {
        thread: i32,
        index: u32,
        offset: u64,
        length: u32,
    },
    /// Lists the threads, held or not, that are running the program.
    ListThreads(ProgramId),
    /// Has the thread held as soon as it would notice a signal.
    Pause {
        thread: i32,
    },
    /// Lets the thread go on, with its signal or without.
    Resume {
        thread: i32,
        registers: Option<Registers>,
        deliver: bool,
    },
}
