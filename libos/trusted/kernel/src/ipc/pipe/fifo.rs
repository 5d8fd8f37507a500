//! Opening a FIFO: its pipe lasts while any description of it does, and each side waits for the other.

use super::{End, Pipe, Side, State};
use crate::prelude::*;
use crate::vfs::{File, Inode, OpenFlags};

#[derive(Default)]
struct Fifo {
    /// Locked while a description joins the pipe.
    pipe: Mutex<Weak<Pipe>>,
    joined: WaitQueue,
}

pub fn open_fifo(task: &Task, inode: &Arc<Inode>, flags: OpenFlags) -> Result<Box<dyn File>> {
    let (reads, writes) = (flags.is_readable(), flags.is_writable());
    if !reads && !writes {
        return Err(EINVAL.because("a FIFO must be opened for reading or writing"));
    }
    let nonblocking = flags.contains(OpenFlags::O_NONBLOCK);
    let partners = |pipe: &Pipe| {
        let State { readers, writers, .. } = &*pipe.lock();
        let Side { open, opened } = *if reads { writers } else { readers };
        (open > 0, opened)
    };

    let fifo = inode.attachment::<Fifo>();
    let mut slot = fifo.pipe.lock();
    let pipe = slot.upgrade().map_or_else(|| Pipe::new(task), Ok)?;
    *slot = Arc::downgrade(&pipe);
    let (has_partner, partners_before) = partners(&pipe);
    if nonblocking && !reads && !has_partner {
        return Err(ENXIO.because("the FIFO has no reader"));
    }
    let end = End::new(pipe, flags);
    drop(slot);
    fifo.joined.notify();

    if reads != writes && !nonblocking && !has_partner {
        fifo.joined.wait_until(task, Deadline::NEVER, || (partners(&end.pipe).1 != partners_before).then_some(()))?;
    }
    Ok(Box::new(end))
}
