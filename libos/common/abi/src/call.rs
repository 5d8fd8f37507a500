//! Host calls. The enclave exits with a call's number in RDI and its arguments in RSI, RDX, R8 and R9, and is entered
//! again with the result in RSI: a count, or a negated errno. RDX then says whether a tick fell due meanwhile.
//! Data travels in the virtual CPU's shared buffer.
//! Addresses are offsets from the enclave's base.

use num_enum::TryFromPrimitive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, TryFromPrimitive)]
#[repr(u64)]
pub enum Call {
    /// `()`: puts the encoded `Launch` in the buffer, and returns its length.
    Launch,
    /// `(length)`: ends the run with the encoded `Report` in the buffer. Does not return.
    Finish,
    /// `(length)`: prints the buffer to standard error.
    Log,
    /// `()`: returns the monotonic time, for an enclave that cannot read the time-stamp counter.
    Clock,

    /// `()`: puts the encoded `Layout` of the [rings](crate::ring) in the buffer, and returns its length.
    OpenRings,
    /// `(is_busy)`: starts the operations in the rings, and posts the completions that need no waiting. A virtual CPU
    /// that goes on to compute says so, and the host then sees to it that the next arrival is noticed.
    Submit,
    /// `(deadline, lets_frames_gather)`: does as `Submit`, then sleeps until that monotonic time, a `Wake`, an event,
    /// a completion or, unless they are to gather, a frame of AF_XDP.
    Idle,
    /// `(cpu)`: ends that virtual CPU's `Idle`, or its next one.
    Wake,
    /// `(cpu)`: makes that virtual CPU leave the enclave and enter its handler.
    Interrupt,

    /// `(address, length, rights)`: takes rights away from pages, which the enclave then accepts.
    RestrictPages,
    /// `(address, length)`: marks pages as trimmed, which the enclave then accepts.
    TrimPages,
    /// `(address, length)`: removes pages whose trimming is accepted.
    RemovePages,
    /// `(address, length, rights)`: sets the rights in the host's own page tables, which the enclave cannot trust.
    ProtectPages,
    /// `(address, length)`: lets new pages of a code space be executed, on a host that
    /// [asks for this](crate::shared::SEALS_CODE).
    SealCode,

    /// `(disk)`: returns the descriptor by which operations in the rings name the file.
    OpenBlocks,
    /// `(disk, address, length)`: returns another, whose reads bypass the host's cache, if that is faster for long
    /// reads into this part of the shared memory.
    OpenUncached,
    /// `(disk, block)`: returns 1 if the host has the block in its cache, and otherwise 0.
    IsBlockCached,
    /// `(disk)`: returns the number of blocks in the file.
    CountBlocks,
    /// `(disk, first, count)`: claims disk space for these blocks, and grows the file to hold them.
    ReserveBlocks,
    /// `(disk)`: returns the number of blocks by which the file could still grow.
    AvailableBlocks,
    /// `(disk, count)`: cuts the file to this many blocks.
    TruncateBlocks,
    /// `(disk)`: returns 1 if a backup is reading the file, and otherwise 0.
    HasReaders,

    /// `(offset, length)`: reads from the volume's log into the buffer. A log that does not exist is empty.
    ReadLog,
    /// `(length)`: starts a new log or grows it, and maps it at [`LOG`](crate::shared::LOG).
    ReserveLog,
    /// `()`: removes the log's file.
    RemoveLog,

    /// `(mount, length)`: answers the [request](crate::hostfs) in the buffer for that one of the configuration's
    /// mounts, and returns the length of the reply.
    HostFs,
    /// `(request, ...)`: serves a [request](crate::socket::Request) on a TCP or UDP socket.
    Socket,
    /// `(request, ...)`: serves a [request](crate::xdp::Request) about AF_XDP.
    Xdp,

    /// `(step, length)`: takes a [step](crate::attestation::Step) towards a quote or the owner's key.
    Attest,
    /// `(step, ...)`: takes a [step](crate::service::Step) for an enclave that takes commands.
    Service,

    /// `(length)`: gives the [debugger](crate::debug) the message in the buffer.
    DebugSend,
    /// `(is_expected)`: puts its next request in the buffer and returns the length, or zero if there is none yet.
    DebugReceive,

    /// `(descriptor)`: puts the encoded `Description` of a [descriptor](crate::descriptor) in the buffer, and returns
    /// its length.
    Describe,
    /// `(descriptor, length, offset)`: reads into the buffer. Instead of blocking it gives `EAGAIN`.
    Read,
    /// `(descriptor, length, offset)`: writes from the buffer, and never blocks either.
    Write,
    /// `(descriptor, offset, whence)`: returns the new offset.
    Seek,
    /// `(descriptor, events)`: returns the `poll` events that hold now.
    Poll,
    /// `(descriptor, request, value)`: an `ioctl`. One that takes a pointer is given the buffer instead of `value`.
    Control,
    /// `(descriptor)`: the enclave will not use it again.
    Close,
    /// `(signal)`: stops the host's process as that signal does, and returns when it is continued.
    Suspend,
}

/// A host file of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromPrimitive)]
#[repr(u64)]
pub enum Disk {
    Image,
    Volume,
}

/// What the enclave's handler, entered after an asynchronous exit, leaves in RDI.
///
/// It is entered with what the host knows of an exception, for CPUs that do not tell the enclave: RDI is zero, or the
/// vector with the error code in its upper half, and RSI is the address of a page fault's page.
pub mod handler {
    pub const HANDLED: u64 = 0;
    /// The LibOS itself was running, and had an exception.
    pub const LIBOS_FAULT: u64 = 1;
}
