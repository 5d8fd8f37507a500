//! The volume's log: a host file that is mapped into the shared memory, so that writing to it takes no exit.

use occlum_abi::call::Call;
use occlum_abi::shared;
use occlum_cryptfs::{self as cryptfs, LOG_SIZE, LogFile, OUTGOING_BUFFERS};
use occlum_platform::area::Area;
use occlum_platform::host;

use super::{BUFFER_BYTES, host_error};
use crate::hostio::Buffer;

const _: () = assert!(LOG_SIZE == shared::LOG_SIZE);

pub struct MappedLog;

impl MappedLog {
    /// The device's buffer with this number, if it is one of those in the log.
    pub fn buffer(number: usize) -> Option<Buffer> {
        let offset = OUTGOING_BUFFERS.contains(&number).then(|| (number - OUTGOING_BUFFERS.start) * BUFFER_BYTES)?;
        Some(Buffer::over(Area::shared(shared::LOG + offset as u64, BUFFER_BYTES as u64)))
    }
}

impl LogFile for MappedLog {
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> cryptfs::Result<()> {
        let wanted = bytes.len() as u64;
        let count = host::call(Call::ReadLog, [offset, wanted, 0, 0], wanted).map_err(host_error)?;
        let (stored, missing) = bytes.split_at_mut(count as usize);
        host::get(0, stored);
        missing.fill(0);
        Ok(())
    }

    fn reserve(&mut self, len: u64) -> cryptfs::Result<()> {
        host::call(Call::ReserveLog, [len, 0, 0, 0], 0).map(drop).map_err(host_error)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> cryptfs::Result<()> {
        Area::shared(shared::LOG, LOG_SIZE).put(offset, bytes);
        Ok(())
    }

    fn holds_buffers(&self) -> bool {
        true
    }

    fn remove(&mut self) {
        let _ = host::call(Call::RemoveLog, [0; 4], 0);
    }
}
