//! The host calls on the volume's log. Its file is mapped into the shared memory, so what the enclave stores there is
//! in the kernel's cache at once, and outlives this process.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use occlum_abi::call::Call;
use occlum_abi::sgx::Rights;
use occlum_abi::{PAGE, shared};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap};

use super::{invalid, reserve};
use crate::confine::keys;
use crate::shared::{Shared, Span};

/// The file, and how many of its bytes are mapped.
static MAPPED: Mutex<Option<(File, u64)>> = Mutex::new(None);

fn read(path: &Path, offset: u64, room: Span) -> io::Result<u64> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        opened => room.read_file(opened?.as_fd(), offset),
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn extend((file, mapped): &mut (File, u64), length: u64, shared: &Shared) -> io::Result<()> {
    if !(*mapped..=shared::LOG_SIZE).contains(&length) || !length.is_multiple_of(PAGE) {
        return Err(invalid());
    }
    reserve(file, *mapped, length - *mapped)?;
    let (address, size) =
        ((shared.address() + shared::LOG + *mapped) as *mut libc::c_void, (length - *mapped) as usize);
    let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: the range lies in the log's part of the shared memory, to which nothing in this process refers.
    unsafe { mmap(address, size, rights, flags, &*file, *mapped) }?;
    keys::share(address as u64, size as u64, Rights::READ_WRITE)?;
    // A log that grows will fill this too, and a fault on each page would be an exit. Most runs use little of the
    // first.
    if *mapped > 0 {
        // SAFETY: this changes nothing that the memory holds, and a failure only costs speed.
        let _ = unsafe { madvise(address, size, Advice::LinuxPopulateWrite) };
    }
    *mapped = length;
    Ok(())
}

pub fn serve(call: Call, path: Option<&Path>, [a, b]: [u64; 2], shared: &Shared, buffer: Span) -> io::Result<u64> {
    let mut mapped = MAPPED.lock().expect("no holder panics");
    match (call, path) {
        (Call::ReadLog, None) => {}
        (Call::ReadLog, Some(path)) => return read(path, a, buffer.part(0, b)?),
        (Call::ReserveLog, Some(path)) => match &mut *mapped {
            Some(log) => extend(log, a, shared)?,
            None => {
                let mut log = (create(path)?, 0);
                extend(&mut log, a, shared).inspect_err(|_| drop(fs::remove_file(path)))?;
                *mapped = Some(log);
            }
        },
        (Call::RemoveLog, Some(path)) => {
            *mapped = None;
            fs::remove_file(path)?;
        }
        _ => return Err(invalid()),
    }
    Ok(0)
}
