//! A block device in memory that counts its calls, can fail or fill up, and can replay a power cut.
//!
//! Each block of a transfer moves at a random moment between its start and its finish, and a sync does not hurry it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use occlum_cryptfs::{
    BLOCK_SIZE, BUFFERS, BlockDevice, BlockFile, Direction, Errno, LogFile, MAX_TRANSFER, OUTGOING_BUFFERS, Result,
    RootWait, Run, Syncs,
};

const SECTOR: usize = 512;
pub type Block = Arc<[u8]>;

#[derive(Clone)]
pub enum Event {
    Write(usize, Block),
    Reserve(usize),
    Truncate(usize),
    Sync,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    pub blocks_read: u64,
    pub blocks_written: u64,
    pub syncs: u64,
    /// Transfers that were waited for as soon as they were started.
    pub stalls: u64,
    /// Transfers that had blocks left to move when the device itself was asked to finish them.
    pub waits: u64,
    /// Transfers that the device itself was asked to finish, and that nobody had waited for without it.
    pub unwatched: u64,
}

#[derive(Default)]
pub struct State {
    pub blocks: Vec<Block>,
    pub counts: Counts,
    /// Everything that changed the device, if wanted.
    pub log: Option<Vec<Event>>,
    /// The size of the host's disk, in blocks.
    pub capacity: Option<u64>,
    /// Writes, syncs and reservations fail after this many more, as when the process is killed.
    pub calls_left: Option<u64>,
    /// Writes fail for lack of space even in reserved blocks, as on a copy-on-write host.
    pub refuse_writes: bool,
    pub fail_syncs: bool,
    pub has_readers: bool,
    /// Without it, the device has no log.
    pub intent_log: Option<IntentLog>,
}

impl State {
    pub fn apply(&mut self, event: Event) {
        let len = match &event {
            Event::Write(address, _) => address + 1,
            Event::Reserve(end) => *end,
            Event::Truncate(len) => {
                self.blocks.truncate(*len);
                0
            }
            Event::Sync => 0,
        };
        if len > self.blocks.len() {
            self.blocks.resize(len, vec![0; BLOCK_SIZE].into());
        }
        if let Event::Write(address, block) = &event {
            self.blocks[*address] = block.clone();
        }
        if let Some(log) = &mut self.log {
            log.push(event);
        }
    }

    fn admit(&mut self, is_change: bool) -> Result<()> {
        self.counts.calls += 1;
        if is_change && let Some(left) = &mut self.calls_left {
            *left = left.checked_sub(1).ok_or(KILLED)?;
        }
        Ok(())
    }
}

/// Its clones are the same file, opened again. What one has not yet transferred is lost when it is dropped.
pub struct Device {
    state: Arc<Mutex<State>>,
    /// Locked after `state`.
    buffers: Arc<Mutex<[Buffer; BUFFERS]>>,
    /// The buffer whose transfer was started by the last call.
    just_started: Option<usize>,
    rng: Rng,
    has_mapped_log: bool,
}

#[derive(Default)]
struct Buffer {
    blocks: BTreeMap<usize, Block>,
    transfer: Option<Transfer>,
}

struct Transfer {
    direction: Direction,
    /// The position in the buffer and the address of each block that has not moved yet.
    waiting: Vec<(usize, usize)>,
    result: Result<()>,
    is_watched: bool,
}

impl Buffer {
    fn move_blocks(&mut self, state: &mut State, count: usize) {
        let Some(Transfer { direction, waiting, result, .. }) = &mut self.transfer else { return };
        for (position, address) in waiting.drain(waiting.len().saturating_sub(count)..) {
            match (*direction, state.blocks.get(address)) {
                (Direction::Read, None) => *result = Err(Errno::EIO.because("past the end")),
                (Direction::Read, Some(block)) => {
                    self.blocks.insert(position, block.clone());
                    state.counts.blocks_read += 1;
                }
                (Direction::Write, _) if state.refuse_writes => *result = Err(FULL),
                (Direction::Write, _) => {
                    assert!(address < state.blocks.len().max(2), "block {address} was not reserved");
                    state.apply(Event::Write(address, self.blocks[&position].clone()));
                    state.counts.blocks_written += 1;
                }
            }
        }
    }
}

impl Default for Device {
    fn default() -> Self {
        Self::holding(Vec::new())
    }
}

impl Clone for Device {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), ..Self::default() }
    }
}

impl Device {
    pub fn holding(blocks: Vec<Block>) -> Self {
        let state = Arc::new(Mutex::new(State { blocks, ..State::default() }));
        Self { state, buffers: Default::default(), just_started: None, rng: Rng::with_seed(0), has_mapped_log: false }
    }

    pub fn with_log(self, log: IntentLog) -> Self {
        self.state().intent_log = Some(log);
        self
    }

    pub fn intent_log(&self) -> IntentLog {
        self.state().intent_log.clone().unwrap()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn buffers(&self) -> MutexGuard<'_, [Buffer; BUFFERS]> {
        self.buffers.lock().unwrap()
    }

    pub fn contents(&self) -> Vec<Block> {
        self.state().blocks.clone()
    }

    pub fn len(&self) -> usize {
        self.state().blocks.len()
    }

    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.state().counts)
    }

    /// What a power cut leaves of a device with these events. Those after the last sync happen in any order, and each
    /// is whole, dropped, or torn at sector boundaries.
    pub fn after_power_cut(events: &[Event], rng: &mut Rng) -> Self {
        let durable = events.iter().rposition(|event| matches!(event, Event::Sync)).unwrap_or(0);
        let device = Self::default();
        let mut state = device.state();
        events[..durable].iter().for_each(|event| state.apply(event.clone()));
        let mut pending = events[durable..].to_vec();
        rng.shuffle(&mut pending);
        for event in pending {
            match (rng.u8(0..3), event) {
                (0, _) => {}
                (1, Event::Write(address, new)) => {
                    state.apply(Event::Reserve(address + 1));
                    let sectors = state.blocks[address].chunks(SECTOR).zip(new.chunks(SECTOR));
                    let torn: Vec<_> = sectors.map(|(old, new)| if rng.bool() { old } else { new }).collect();
                    state.blocks[address] = torn.concat().into();
                }
                (_, event) => state.apply(event),
            }
        }
        drop(state);
        device
    }
}

const KILLED: occlum_cryptfs::Error = Errno::EIO.because("killed");
const FULL: occlum_cryptfs::Error = Errno::ENOSPC.because("the disk is full");

impl BlockDevice for Device {
    fn put(&mut self, buffer: usize, index: usize, block: &[u8; BLOCK_SIZE]) {
        let mut state = self.state();
        let Buffer { blocks, transfer } = &mut self.buffers()[buffer];
        assert!(transfer.is_none() && index < MAX_TRANSFER);
        blocks.insert(index, block[..].into());
        if self.has_mapped_log && OUTGOING_BUFFERS.contains(&buffer) {
            let page = (buffer - OUTGOING_BUFFERS.start) * MAX_TRANSFER + index;
            state.intent_log.as_mut().unwrap().pages.insert(page, block.to_vec());
        }
    }

    fn get(&mut self, buffer: usize, index: usize, block: &mut [u8; BLOCK_SIZE]) {
        self.just_started = None;
        let Buffer { blocks, transfer } = &self.buffers()[buffer];
        assert!(transfer.as_ref().is_none_or(|transfer| transfer.direction == Direction::Write));
        block.copy_from_slice(&blocks[&index]);
    }

    fn start(&mut self, buffer: usize, direction: Direction, runs: &[Run]) {
        let mut state = self.state.lock().unwrap();
        let mut waiting: Vec<_> =
            runs.iter().flat_map(|run| run.first as usize..run.end() as usize).enumerate().collect();
        assert!((1..=MAX_TRANSFER).contains(&waiting.len()));
        self.rng.shuffle(&mut waiting);
        let result = state.admit(direction == Direction::Write).inspect_err(|_| waiting.clear());
        let mut buffers = self.buffers.lock().unwrap();
        assert!(buffers[buffer].transfer.replace(Transfer { direction, waiting, result, is_watched: false }).is_none());
        self.just_started = Some(buffer);
        for buffer in &mut *buffers {
            buffer.move_blocks(&mut state, (1 << self.rng.u32(..=MAX_TRANSFER.ilog2())) - 1);
        }
    }

    fn finish(&mut self, buffer: usize) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        state.counts.stalls += u64::from(self.just_started.take() == Some(buffer));
        let buffer = &mut self.buffers()[buffer];
        state.counts.waits += u64::from(buffer.transfer.as_ref().is_some_and(|transfer| !transfer.waiting.is_empty()));
        buffer.move_blocks(&mut state, MAX_TRANSFER);
        let transfer = buffer.transfer.take().expect("a transfer was started");
        state.counts.unwatched += u64::from(!transfer.is_watched);
        transfer.result
    }

    fn watch(&mut self, buffer: usize) -> Option<Box<dyn occlum_cryptfs::Transfer>> {
        Some(Box::new(Watch { device: Self { buffers: self.buffers.clone(), ..self.clone() }, buffer }))
    }

    fn start_root(&mut self, first: u64, root: &[u8; BLOCK_SIZE], syncs: Syncs) -> RootWait {
        let (mut device, root) = (self.clone(), *root);
        Box::new(move || device.store_root(first, &root, syncs))
    }
}

struct Watch {
    device: Device,
    buffer: usize,
}

impl occlum_cryptfs::Transfer for Watch {
    fn wait(&mut self) -> Result<()> {
        let mut state = self.device.state();
        let buffer = &mut self.device.buffers()[self.buffer];
        buffer.move_blocks(&mut state, MAX_TRANSFER);
        let Some(transfer) = &mut buffer.transfer else { return Ok(()) };
        transfer.is_watched = true;
        transfer.result
    }

    fn get(&mut self, index: usize, block: &mut [u8; BLOCK_SIZE]) {
        let Buffer { blocks, transfer } = &self.device.buffers()[self.buffer];
        assert!(transfer.as_ref().is_none_or(|transfer| transfer.waiting.is_empty()), "a lent buffer was reused");
        block.copy_from_slice(blocks.get(&index).map_or(&[0; BLOCK_SIZE], |block| block));
    }
}

impl BlockFile for Device {
    fn sync(&mut self) -> Result<()> {
        let mut state = self.state();
        state.admit(true)?;
        if state.fail_syncs {
            return Err(Errno::EIO.because("the disk failed"));
        }
        state.counts.syncs += 1;
        state.apply(Event::Sync);
        Ok(())
    }

    fn reserve(&mut self, run: Run) -> Result<()> {
        let mut state = self.state();
        state.admit(true)?;
        let end = run.end();
        if state.capacity.is_some_and(|capacity| end > capacity) {
            return Err(FULL);
        }
        state.apply(Event::Reserve(end as usize));
        Ok(())
    }

    fn blocks(&mut self) -> Result<u64> {
        Ok(self.len() as u64)
    }

    fn available(&mut self) -> Result<u64> {
        let state = self.state();
        Ok(state.capacity.unwrap_or(1 << 24).saturating_sub(state.blocks.len() as u64))
    }

    fn truncate(&mut self, blocks: u64) -> Result<()> {
        let mut state = self.state();
        state.admit(true)?;
        state.apply(Event::Truncate(blocks as usize));
        Ok(())
    }

    fn has_readers(&mut self) -> bool {
        self.state().has_readers
    }

    fn log(&mut self) -> Option<&mut dyn LogFile> {
        let has_log = self.state().intent_log.is_some();
        has_log.then_some(self)
    }
}

/// The file of a volume's log.
#[derive(Clone, Default)]
pub struct IntentLog {
    /// By their numbers. The others are zeros.
    pub pages: BTreeMap<usize, Vec<u8>>,
    pub reserved: u64,
    /// Whether it is mapped over the outgoing buffers, as in an enclave.
    pub is_mapped: bool,
    /// It cannot grow beyond this many bytes.
    pub limit: Option<u64>,
}

impl IntentLog {
    /// Visits the pages that hold `len` bytes at `offset`, with each one's part and its place among those bytes.
    fn each_page(&mut self, offset: u64, len: usize, mut visit: impl FnMut(&mut [u8], std::ops::Range<usize>)) {
        let mut done = 0;
        while done < len {
            let (number, start) = ((offset as usize + done) / BLOCK_SIZE, (offset as usize + done) % BLOCK_SIZE);
            let count = (BLOCK_SIZE - start).min(len - done);
            visit(
                &mut self.pages.entry(number).or_insert_with(|| vec![0; BLOCK_SIZE])[start..][..count],
                done..done + count,
            );
            done += count;
        }
    }
}

impl LogFile for Device {
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let mut state = self.state();
        let log = state.intent_log.as_mut().unwrap();
        log.each_page(offset, bytes.len(), |part, place| bytes[place].copy_from_slice(part));
        Ok(())
    }

    fn reserve(&mut self, len: u64) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        let log = state.intent_log.as_mut().unwrap();
        if log.limit.is_some_and(|limit| len > limit) {
            return Err(FULL);
        }
        if log.is_mapped && !self.has_mapped_log {
            // The new file takes the place of whatever the buffers held.
            self.buffers()[OUTGOING_BUFFERS].iter_mut().for_each(|buffer| buffer.blocks.clear());
            self.has_mapped_log = true;
        }
        log.reserved = len;
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut state = self.state();
        if state.calls_left == Some(0) {
            return Err(KILLED);
        }
        let log = state.intent_log.as_mut().unwrap();
        assert!(offset + bytes.len() as u64 <= log.reserved, "this part of the log was not reserved");
        log.each_page(offset, bytes.len(), |part, place| part.copy_from_slice(&bytes[place]));
        Ok(())
    }

    fn holds_buffers(&self) -> bool {
        self.state().intent_log.as_ref().unwrap().is_mapped
    }

    fn remove(&mut self) {
        self.has_mapped_log = false;
        let mut state = self.state();
        if state.calls_left != Some(0) {
            let log = state.intent_log.as_mut().unwrap();
            (log.pages, log.reserved) = Default::default();
        }
    }
}
