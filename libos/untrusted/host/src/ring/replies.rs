//! The completions on their way to the enclave, and the receive buffers that they lend it.

use std::collections::VecDeque;
use std::io;

use occlum_abi::ring::{OVERFLOW, RECEIVE_BUFFERS, Reply};

use super::RingMemory;

pub struct Replies {
    /// Those for which the ring has had no room.
    overflow: VecDeque<Reply>,
    /// The last one freed is used first, so that few of their pages are ever touched.
    free: Vec<u16>,
    /// Each with the number of the completion that names it.
    lent: VecDeque<(u32, u16)>,
    posted: u32,
    /// Operations that have been taken, and whose completions are not in the ring yet.
    pub owed: usize,
}

impl Replies {
    pub fn new() -> Self {
        let (overflow, lent, posted, owed) = Default::default();
        Self { overflow, free: (0..RECEIVE_BUFFERS).rev().collect(), lent, posted, owed }
    }

    /// Takes back the buffers that the enclave has read, and counts the free ones.
    pub fn reclaim(&mut self, memory: &RingMemory) -> usize {
        let head = memory.reaped();
        while let Some((_, buffer)) = self.lent.pop_front_if(|(index, _)| head.wrapping_sub(*index) as i32 > 0) {
            self.free.push(buffer);
        }
        self.free.len()
    }

    pub fn free_buffers(&self) -> &[u16] {
        &self.free
    }

    pub fn take_buffer(&mut self) -> Option<u16> {
        self.free.pop()
    }

    pub fn return_buffer(&mut self, buffer: Option<u16>) {
        self.free.extend(buffer);
    }

    pub fn add(&mut self, token: u64, result: io::Result<u64>, buffer: Option<u16>) {
        let result = result.map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EIO), |count| count as i32);
        self.overflow.push_back(Reply { token, result, buffer });
    }

    /// Puts as many into the ring as fit.
    pub fn post(&mut self, memory: &RingMemory) {
        while let Some(reply) = self.overflow.pop_front_if(|reply| memory.post(reply)) {
            self.lent.extend(reply.buffer.map(|buffer| (self.posted, buffer)));
            self.posted = self.posted.wrapping_add(1);
            self.owed -= 1;
        }
        memory.set_flag(OVERFLOW, !self.overflow.is_empty());
        if self.overflow.is_empty() {
            self.overflow.shrink_to(1024);
        }
    }
}
