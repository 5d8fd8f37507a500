//! The master of a pseudo-terminal: what /dev/ptmx opens.

use linux_raw_sys::general::TIOCPKT_DATA;
use linux_raw_sys::ioctl;

use super::{Discipline, Pty, State, flush_directions};
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::signal::Signal;
use crate::tty::{self, Terminal};
use crate::vfs::{Blocking, Events, File, Io, OpenFile, OpenFlags, events_if, expect_whole, report_count};

struct Master {
    pty: Arc<Pty>,
    terminal: Arc<Terminal>,
}

pub fn open_master(task: &Task) -> Result<Box<dyn File>> {
    let pty = Arc::new(Pty::new(task)?);
    let terminal = tty::register(task, pty.clone())?;
    pty.terminal.call_once(|| Arc::downgrade(&terminal));
    Ok(Box::new(Master { pty, terminal }))
}

impl State {
    fn read_output(&mut self, sink: &mut dyn Sink) -> Result<usize> {
        if self.has_status() {
            return sink.put(&[self.discipline.status]).inspect(|_| self.discipline.status = 0);
        }
        let output = &mut self.discipline.output;
        match output.visible() {
            0 if self.slaves == Some(0) => Err(EIO.because("no one has the terminal open")),
            0 => Err(EAGAIN.because("there is no output")),
            visible => {
                let header = if self.is_in_packet_mode { sink.put(&[TIOCPKT_DATA as u8])? } else { 0 };
                let count = visible.min(sink.remaining());
                expect_whole(sink.put(&output.bytes.make_contiguous()[..count]), count)?;
                output.discard(count);
                Ok(header + count)
            }
        }
    }
}

impl Master {
    /// `TIOCGPTPEER`.
    fn open_slave(&self, task: &Task, flags: OpenFlags) -> Result<usize> {
        let kept = flags & (OpenFlags::O_WRONLY | OpenFlags::O_RDWR | OpenFlags::O_NONBLOCK);
        let file = OpenFile::at_terminal(self.terminal.index, self.terminal.open(task, flags)?, kept)?;
        Ok(task.files().insert(task, file, flags.contains(OpenFlags::O_CLOEXEC))?.into())
    }

    /// `TCFLSH`. The master's input is the terminal's output.
    fn flush(&self, value: u32) -> Result<()> {
        let (input, output) = flush_directions(value)?;
        self.pty.change(|State { discipline, .. }| {
            if input {
                discipline.output.discard(discipline.output.visible());
            }
            if output {
                discipline.backlog.clear();
            }
        });
        Ok(())
    }
}

impl File for Master {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        if sink.remaining() == 0 {
            return Ok(0);
        }
        let attempt = || self.pty.change(|state| state.read_output(sink));
        Blocking::of(io).retry(io.task, &self.pty.master_queues.readable, attempt)
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        let store = |discipline: &mut Discipline, bytes: &[u8]| discipline.backlog.extend(bytes);
        self.pty.write_through(io, source, &self.pty.master_queues.writable, Discipline::backlog_room, store)
    }

    fn poll(&self, _task: &Task) -> Events {
        let state = self.pty.state.lock();
        events_if(state.discipline.output.visible() > 0, Events::READABLE)
            | events_if(state.has_status(), Events::READABLE | Events::PRI)
            | events_if(state.discipline.backlog_room() > 0, Events::WRITABLE)
            | events_if(state.slaves == Some(0), Events::HUP)
    }

    fn memory(&self) -> usize {
        Discipline::SIZE
    }

    fn wait_queues(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        self.pty.master_queues.select(interest)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        let read_switch = || UserPtr::<i32>::new(argument).read(task).map(|value| value != 0);
        let report = |count: fn(&State) -> usize| report_count(task, argument, count(&self.pty.state.lock()));
        match request {
            ioctl::TIOCGPTN => return report_count(task, argument, self.terminal.index as usize),
            ioctl::TIOCGPTLCK => return report(|state| (!state.is_unlocked).into()),
            ioctl::TIOCGPKT => return report(|state| state.is_in_packet_mode.into()),
            ioctl::FIONREAD => return report(|state| state.discipline.output.visible()),
            ioctl::TIOCOUTQ => return report(|_| 0),
            ioctl::TIOCGPTPEER => return self.open_slave(task, OpenFlags::from_bits_retain(argument as u32)),
            ioctl::TIOCSPTLCK => self.pty.state.lock().is_unlocked = !read_switch()?,
            ioctl::TIOCPKT => {
                let is_on = read_switch()?;
                let mut state = self.pty.state.lock();
                if !core::mem::replace(&mut state.is_in_packet_mode, is_on) {
                    state.discipline.status = 0;
                }
            }
            ioctl::TIOCSIG => match Signal::new(argument as i32)? {
                signal @ (Signal::INT | Signal::QUIT | Signal::TSTP) => self.terminal.signal_foreground(signal),
                _ => return Err(EINVAL.because("no key sends that signal")),
            },
            ioctl::TCFLSH => self.flush(argument as u32)?,
            // What the master writes is with the terminal at once, so there is nothing to drain.
            ioctl::TCSBRK => {}
            _ => return self.terminal.ioctl(task, request, argument),
        }
        Ok(0)
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        tty::unregister(self.terminal.index);
        self.terminal.hang_up();
        self.pty.state.lock().is_master_closed = true;
        self.pty.slave_queues.notify_both();
    }
}
