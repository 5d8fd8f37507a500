//! What a shield says, and what is said of it. Only a debug enclave tells the host, and none tells a caller.

use core::fmt;

use occlum_platform::host;

use crate::arg::{Sink, Source};
use crate::instance;
use crate::prelude::*;
use crate::vfs::{File, Io, OpenFile, OpenFlags};

struct Console;

impl File for Console {
    fn read(&self, _io: &Io, _sink: &mut dyn Sink) -> Result<usize> {
        Ok(0)
    }

    fn write(&self, _io: &Io, source: &mut dyn Source) -> Result<usize> {
        if !instance::is_debuggable() {
            return Ok(source.remaining());
        }
        let mut text = vec![0; source.remaining().min(16 << 10)];
        let count = source.take(&mut text)?;
        host::log(&text[..count]);
        Ok(count)
    }
}

/// Gives a new shield its first three descriptors.
pub fn attach(task: &Task) -> Result<()> {
    let console = OpenFile::new(Console, OpenFlags::O_RDWR);
    (0..3).try_for_each(|_| task.files().insert(task, console.clone(), false).map(drop))
}

pub fn report(name: &str, what: fmt::Arguments) {
    if instance::is_debuggable() {
        host::log(alloc::format!("occlum: the shield {name} {what}\n").as_bytes());
    }
}
