//! A call's buffers, which are copied once each way, from window to window. No address crosses, and each length is read
//! once, so neither side can change what the other has checked.

use crate::mm::{self, Side};
use crate::prelude::*;
use crate::sched;

const MAX_BYTES: u64 = 16 << 20;
const ALIGNMENT: u64 = 64;
const BUFFERS: usize = 4;

const BAD_INBOX: Error = EPROTO.because("the shield's block or inbox is not its memory");
const BAD_BUFFER: Error = EFAULT.because("a buffer is not the caller's to read, or to write");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Buffer {
    address: u64,
    length: u64,
    room: u64,
    written: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    words: [u64; 8],
    buffers: [Buffer; BUFFERS],
}

/// A caller's block, checked.
pub struct Transfer<'a> {
    caller: &'a Task,
    place: UserPtr<Block>,
    block: Block,
    /// Of each buffer in an inbox.
    offsets: [u64; BUFFERS],
    size: u64,
}

/// Where a shield has been given a block, and its inbox.
pub struct Delivery(UserPtr<Block>, u64);

impl<'a> Transfer<'a> {
    pub fn read(caller: &'a Task, place: UserPtr<Block>) -> Result<Self> {
        let block = place.read(caller)?;
        let (mut offsets, mut size) = ([0; BUFFERS], 0u64);
        for (buffer, offset) in block.buffers.iter().zip(&mut offsets) {
            let bytes = buffer.length.max(buffer.room);
            if buffer.address == 0 && bytes > 0 {
                return Err(EINVAL.because("a null buffer has a length or room"));
            }
            *offset = size.next_multiple_of(ALIGNMENT);
            size = offset.saturating_add(bytes);
            if size > MAX_BYTES {
                return Err(E2BIG.because("a call's buffers can take 16 MiB together"));
            }
        }
        Ok(Self { caller, place, block, offsets, size })
    }

    pub fn deliver(&self, shield: &Task, (place, inbox, inbox_size): (u64, u64, u64)) -> Result<Delivery> {
        if self.size > inbox_size {
            return Err(E2BIG.because("the buffers do not fit in the shield's inbox"));
        }
        if !inbox.is_multiple_of(ALIGNMENT) || inbox.checked_add(MAX_BYTES).is_none() {
            return Err(BAD_INBOX);
        }
        let (from, to, mut block) = (self.caller.memory(), shield.memory(), self.block);
        for (buffer, offset) in block.buffers.iter_mut().zip(self.offsets).filter(|(buffer, _)| buffer.address != 0) {
            let address = inbox + offset;
            copy((&from, buffer.address), (&to, address), buffer.length, Side::Source)?;
            for part in mm::steps(address + buffer.length..address + buffer.room) {
                sched::give_way()?;
                to.zero(part).or(Err(BAD_INBOX))?;
            }
            buffer.address = address;
        }
        block.buffers.iter_mut().for_each(|buffer| buffer.written = buffer.room);
        let place = UserPtr::new(place);
        place.write(shield, &block).or(Err(BAD_INBOX)).and(Ok(Delivery(place, inbox)))
    }

    pub fn collect(&self, shield: &Task, Delivery(place, inbox): Delivery) -> Result<()> {
        let mut block = self.block;
        let answer = place.read(shield).or(Err(BAD_INBOX))?;
        for (buffer, answer) in block.buffers.iter_mut().zip(answer.buffers) {
            if answer.written > buffer.room {
                return Err(EPROTO.because("the shield claims to have written more than there is room for"));
            }
            buffer.written = answer.written;
        }
        let (from, to) = (shield.memory(), self.caller.memory());
        for (buffer, offset) in block.buffers.iter().zip(self.offsets) {
            copy((&from, inbox + offset), (&to, buffer.address), buffer.written, Side::Target)?;
        }
        self.place.write(self.caller, &block)
    }
}

type Place<'a> = (&'a mm::AddressSpace, u64);

fn copy((source, from): Place, (target, to): Place, length: u64, caller: Side) -> Result<()> {
    mm::steps(0..length).try_for_each(|part| {
        sched::give_way()?;
        let [from, to] = [from, to].map(|address| address.saturating_add(part.start));
        let copied = target.copy_from(to, source, from, (part.end - part.start) as usize);
        copied.map_err(|side| if side == caller { BAD_BUFFER } else { BAD_INBOX })
    })
}
