//! Serves the enclave's [host calls](Call).

use std::io::{self, Write};

use occlum_abi::call::{Call, Disk};
use occlum_abi::sgx::Rights;

use crate::disk;
use crate::vcpu::Running;

fn invalid() -> io::Error {
    io::Error::from_raw_os_error(libc::EINVAL)
}

pub fn serve(running: &Running, call: Call, [a, b, c, d]: [u64; 4]) -> io::Result<u64> {
    let machine = running.machine;
    let buffer = machine.shared.buffer(running.index);
    let pages = a..a.wrapping_add(b);
    let cpu = || machine.cpus.get(a as usize).ok_or_else(invalid);
    match call {
        Call::Launch => {
            // The enclave asks once, and the owner's key is then wiped from this copy.
            let launch = std::mem::take(&mut *machine.launch.lock().expect("a panic ends the process"));
            return buffer.write(&launch);
        }
        Call::Finish => {
            let report = occlum_abi::decode(&buffer.read(a)?);
            machine.finish(report.ok_or_else(|| io::Error::other("the LibOS stopped"))?);
        }
        Call::Clock => return Ok(crate::clock::monotonic()),
        Call::Log => io::stderr().write_all(&buffer.read(a)?)?,

        Call::OpenRings => return buffer.write(&occlum_abi::encode(&machine.broker.memory.layout)),
        Call::Submit => crate::idle::submit(machine, running.index, a != 0),
        Call::Idle => running.idle(a, b != 0),
        Call::Wake => cpu()?.wake(),
        Call::Interrupt => cpu()?.interrupt(),

        Call::RestrictPages => machine.pages.restrict(pages, Rights::from_bits(c))?,
        Call::TrimPages => machine.pages.trim(pages)?,
        Call::RemovePages => machine.pages.remove(pages)?,
        Call::ProtectPages => machine.pages.protect(pages, Rights::from_bits(c))?,
        Call::SealCode => machine.pages.seal(pages)?,

        // One read at a time is slow unless the kernel reads ahead, which it does only into its cache.
        Call::OpenUncached if !machine.broker.has_io_uring() => return Err(invalid()),
        Call::OpenBlocks
        | Call::OpenUncached
        | Call::IsBlockCached
        | Call::CountBlocks
        | Call::ReserveBlocks
        | Call::AvailableBlocks
        | Call::TruncateBlocks
        | Call::HasReaders => return disk::serve(machine, call, Disk::try_from(a).map_err(|_| invalid())?, [b, c]),
        Call::ReadLog | Call::ReserveLog | Call::RemoveLog => {
            return disk::log::serve(call, machine.volume_log.as_deref(), [a, b], &machine.shared, buffer);
        }
        Call::Attest => return buffer.write(&machine.attestation.serve(a, &buffer.read(b)?)?),
        Call::Service => return machine.server.as_ref().ok_or_else(invalid)?.serve(machine, [a, b, c], buffer),
        Call::DebugSend => crate::debug::send(&buffer.read(a)?)?,
        Call::DebugReceive => return buffer.write(&crate::debug::receive(a != 0)?),
        Call::HostFs => return machine.mounts.serve(a, b, buffer),
        Call::Socket => return crate::socket::serve(machine, [a, b, c, d], buffer),
        Call::Xdp => return machine.xdp.as_ref().ok_or_else(invalid)?.serve(&machine.grants, [a, b], buffer),

        Call::Describe
        | Call::Read
        | Call::Write
        | Call::Seek
        | Call::Poll
        | Call::Control
        | Call::Close
        | Call::Suspend => return machine.io.serve(machine, call, [a, b, c], buffer),
    }
    Ok(0)
}
