//! Pseudo-terminals. The master plays the keyboard and the screen of a terminal in /dev/pts.

mod discipline;
mod editing;
mod master;
mod output;

use discipline::Discipline;
use linux_raw_sys::general::{TCIFLUSH, TCIOFF, TCIOFLUSH, TCION, TCOFLUSH, TCOOFF, TCOON, VSTART, VSTOP};
use linux_raw_sys::ioctl;
pub use master::open_master;

use super::termios::{Termios, WindowSize};
use super::{Device, Terminal};
use crate::account::Charge;
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::signal::{Signal, SignalSet};
use crate::vfs::{Blocking, Events, Io, Queues, events_if, progress_or};

/// The most bytes that a write takes in one step.
const CHUNK: usize = 2048;

const MASTER_CLOSED: Error = EIO.because("the master is closed");
const UNKNOWN_ACTION: Error = EINVAL.because("unknown action");

#[derive(Default)]
struct State {
    discipline: Discipline,
    window_size: WindowSize,
    is_unlocked: bool,
    is_master_closed: bool,
    /// Each of the master's reads starts with a status byte.
    is_in_packet_mode: bool,
    /// How many descriptions the terminal has, once it has had any.
    slaves: Option<usize>,
}

impl State {
    /// How much there is for the slave's readers and writers, and for the master's.
    fn levels(&self) -> [usize; 4] {
        let discipline = &self.discipline;
        let for_master = discipline.output.visible() + usize::from(self.has_status());
        [discipline.ready_length(), discipline.output.room().min(1), for_master, discipline.backlog_room().min(1)]
    }

    fn has_status(&self) -> bool {
        self.is_in_packet_mode && self.discipline.status != 0
    }
}

#[derive(Default)]
struct Pty {
    state: Mutex<State>,
    terminal: spin::Once<Weak<Terminal>>,
    master_queues: Queues,
    slave_queues: Queues,
    _charge: Option<Charge>,
}

impl Pty {
    fn new(task: &Task) -> Result<Self> {
        let mut pty = Self { _charge: Some(task.charge(Discipline::SIZE)?), ..Self::default() };
        pty.state.get_mut().discipline.allocate();
        Ok(pty)
    }

    /// Changes the state, and then sends the signals and wakes the waiters that the change calls for.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.levels();
        let result = change(&mut state);
        let undigested = state.levels();
        state.discipline.digest();
        let after = state.levels();
        let mut signals = core::mem::take(&mut state.discipline.signals);
        // Whoever sees the echo of Ctrl-C finds its signal already sent.
        while let Some((signal, terminal)) = signals.lowest().zip(self.terminal.get().and_then(Weak::upgrade)) {
            terminal.signal_foreground(signal);
            signals = signals & !SignalSet::from(signal);
        }
        drop(state);

        let (slave, master) = (&self.slave_queues, &self.master_queues);
        for (index, queue) in
            [&slave.readable, &slave.writable, &master.readable, &master.writable].into_iter().enumerate()
        {
            // Typing can lower a level and still bring news, as Ctrl-C and a new line do.
            if undigested[index] > before[index] || after[index] != undigested[index] {
                queue.notify();
            }
        }
        result
    }

    /// Writes all of `source` through `store`, which takes up to `room` bytes at a time.
    fn write_through(
        &self,
        io: &Io,
        source: &mut dyn Source,
        queue: &WaitQueue,
        room: fn(&Discipline) -> usize,
        store: fn(&mut Discipline, &[u8]),
    ) -> Result<usize> {
        let mut chunk = [0; CHUNK];
        let mut done = 0;
        let mut step = |state: &mut State, source: &mut dyn Source| match room(&state.discipline).min(CHUNK) {
            _ if state.is_master_closed => Err(MASTER_CLOSED),
            0 => Err(EAGAIN.because("the terminal has no room")),
            room => source.take(&mut chunk[..room]).inspect(|&count| store(&mut state.discipline, &chunk[..count])),
        };
        let result = Blocking::of(io).retry(io.task, queue, || {
            while source.remaining() > 0 {
                done += self.change(|state| step(state, source))?;
            }
            Ok(())
        });
        progress_or(done, result)
    }
}

/// Whether a `TCFLSH` is for input, and whether it is for output.
fn flush_directions(value: u32) -> Result<(bool, bool)> {
    match value {
        TCIFLUSH | TCOFLUSH | TCIOFLUSH => Ok((value != TCOFLUSH, value != TCIFLUSH)),
        _ => Err(UNKNOWN_ACTION),
    }
}

impl Device for Pty {
    fn open(&self) -> Result<()> {
        let mut state = self.state.lock();
        if !state.is_unlocked || state.is_master_closed {
            return Err(EIO.because("the terminal is locked, or its master is closed"));
        }
        *state.slaves.get_or_insert(0) += 1;
        Ok(())
    }

    fn close(&self) {
        let mut state = self.state.lock();
        state.slaves = state.slaves.map(|count| count - 1);
        if state.slaves == Some(0) {
            self.master_queues.notify_both();
        }
    }

    fn try_read(&self, sink: &mut dyn Sink) -> Result<usize> {
        self.change(|state| if state.is_master_closed { Err(MASTER_CLOSED) } else { state.discipline.read(sink) })
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        let store = |discipline: &mut Discipline, bytes: &[u8]| discipline.output.write(&discipline.settings, bytes);
        self.write_through(io, source, &self.slave_queues.writable, |discipline| discipline.output.room(), store)
    }

    fn poll(&self) -> Events {
        let discipline = &self.state.lock().discipline;
        events_if(discipline.is_readable(), Events::READABLE)
            | events_if(discipline.output.room() > 0, Events::WRITABLE)
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.slave_queues.select(interest)
    }

    fn settings(&self) -> Result<Termios> {
        Ok(self.state.lock().discipline.settings)
    }

    fn change_settings(&self, request: u32, settings: Termios) -> Result<()> {
        self.change(|state| {
            if request == ioctl::TCSETSF {
                state.discipline.flush_input();
            }
            state.discipline.change_settings(settings);
        });
        // A smaller `VMIN` can make the same input readable.
        self.slave_queues.readable.notify();
        Ok(())
    }

    fn window_size(&self) -> Result<WindowSize> {
        Ok(self.state.lock().window_size)
    }

    fn resize(&self, size: WindowSize) -> Result<()> {
        self.change(|state| {
            if core::mem::replace(&mut state.window_size, size) != size {
                state.discipline.signals = Signal::WINCH.into();
            }
        });
        Ok(())
    }

    fn command(&self, request: u32, value: u32) -> Result<()> {
        self.change(|State { discipline, .. }| {
            match (request, value) {
                (ioctl::TCFLSH, _) => {
                    let (input, output) = flush_directions(value)?;
                    if input {
                        discipline.flush_input();
                    }
                    if output {
                        discipline.flush_output();
                    }
                }
                (ioctl::TCXONC, TCOOFF | TCOON) => discipline.set_suspended(value == TCOOFF),
                (ioctl::TCXONC, TCIOFF | TCION) => {
                    let byte = discipline.settings.character(if value == TCIOFF { VSTOP } else { VSTART });
                    discipline.output.echo(&discipline.settings, Some(byte).filter(|&byte| byte != 0).as_slice());
                }
                // Output is with the master as soon as it is written, and there is no line to break.
                (ioctl::TCSBRK, _) => {}
                _ => return Err(UNKNOWN_ACTION),
            }
            Ok(())
        })
    }

    fn count(&self, request: u32) -> Result<usize> {
        Ok(if request == ioctl::FIONREAD { self.state.lock().discipline.readable_bytes() } else { 0 })
    }
}
