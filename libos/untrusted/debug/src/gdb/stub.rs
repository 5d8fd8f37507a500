//! gdb's remote protocol, over a [`Session`].

use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use gdbstub::common::{Signal, Tid};
use gdbstub::stub::MultiThreadStopReason;
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::breakpoints::{Breakpoints, BreakpointsOps, SwBreakpoint, SwBreakpointOps};
use gdbstub::target::ext::libraries::{LibrariesSvr4, LibrariesSvr4Ops};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};
use gdbstub_arch::x86::X86_64_SSE;
use gdbstub_arch::x86::reg::X86_64CoreRegs;
use occlum_abi::Outcome;

use super::session::{Plan, Session, Stop};

/// gdb's number for each of Linux's standard signals, from 1 on. It has none for `SIGSTKFLT`.
const SIGNALS: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28, 23, 32, 12,
];

fn signal(number: i32) -> Signal {
    SIGNALS.get(number as usize - 1).map_or(Signal::UNKNOWN, |&number| Signal(number))
}

fn tid(thread: i32) -> Tid {
    Tid::new(thread as usize).expect("no thread has the id 0")
}

fn id(tid: Tid) -> i32 {
    tid.get() as i32
}

impl From<Stop> for MultiThreadStopReason<u64> {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Breakpoint(thread) => Self::SwBreak(tid(thread)),
            Stop::Stepped(thread) => Self::SignalWithThread { tid: tid(thread), signal: Signal::SIGTRAP },
            Stop::Interrupted(thread) => Self::SignalWithThread { tid: tid(thread), signal: Signal::SIGINT },
            Stop::Loaded(thread) => Self::Library(tid(thread)),
            Stop::Signal { thread, number } => Self::SignalWithThread { tid: tid(thread), signal: signal(number) },
            Stop::Finished(Outcome::Exited(status)) => Self::Exited(status),
            Stop::Finished(Outcome::Killed(number)) => Self::Terminated(signal(number.into())),
            Stop::Finished(_) => Self::Terminated(Signal::SIGKILL),
        }
    }
}

fn read_if_ready(gdb: &mut UnixStream) -> io::Result<Option<u8>> {
    let mut byte = [0];
    gdb.set_nonblocking(true)?;
    let result = gdb.read_exact(&mut byte);
    gdb.set_nonblocking(false)?;
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(|()| Some(byte[0])),
    }
}

impl BlockingEventLoop for Session {
    type Target = Self;
    type Connection = UnixStream;
    type StopReason = MultiThreadStopReason<u64>;

    fn wait_for_stop_reason(
        session: &mut Self,
        gdb: &mut UnixStream,
    ) -> Result<Event<Self::StopReason>, WaitForStopReasonError<anyhow::Error, io::Error>> {
        let mut stop = session.next_stop.take();
        loop {
            if let Some(stop) = stop {
                return Ok(Event::TargetStopped(stop.into()));
            }
            if let Some(byte) = read_if_ready(gdb).map_err(WaitForStopReasonError::Connection)? {
                return Ok(Event::IncomingData(byte));
            }
            stop = session.poll().map_err(WaitForStopReasonError::Target)?;
        }
    }

    fn on_interrupt(session: &mut Self) -> anyhow::Result<Option<Self::StopReason>> {
        let stop = session.halt().or_else(|| session.threads.keys().next().map(|&thread| Stop::Interrupted(thread)));
        if stop.is_none() {
            eprintln!("occlum: the program has no thread that can be stopped now");
        }
        Ok(stop.map(Into::into))
    }
}

impl Target for Session {
    type Arch = X86_64_SSE;
    type Error = anyhow::Error;

    fn base_ops(&mut self) -> BaseOps<'_, Self::Arch, Self::Error> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_libraries_svr4(&mut self) -> Option<LibrariesSvr4Ops<'_, Self>> {
        Some(self)
    }
}

impl LibrariesSvr4 for Session {
    fn get_libraries_svr4(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        let mut list = String::from(r#"<library-list-svr4 version="1.0">"#);
        for object in &self.program.objects[1..] {
            let name: String = object.path().to_string_lossy().chars().map(|c| format!("&#{};", c as u32)).collect();
            let (bias, dynamic) = (object.bias, object.dynamic);
            let places = format!(r#"lm="{bias:#x}" l_addr="{bias:#x}" l_ld="{dynamic:#x}""#);
            list += &format!(r#"<library name="{name}" {places} lmid="0x0"/>"#);
        }
        list += "</library-list-svr4>";
        let length = length.min(buffer.len());
        Ok(list.as_bytes().get(offset as usize..).unwrap_or_default().read(&mut buffer[..length])?)
    }
}

fn succeed_if(holds: bool) -> TargetResult<(), Session> {
    if holds { Ok(()) } else { Err(TargetError::NonFatal) }
}

impl MultiThreadBase for Session {
    fn read_registers(&mut self, registers: &mut X86_64CoreRegs, tid: Tid) -> TargetResult<(), Self> {
        *registers = self.threads.get(&id(tid)).ok_or(TargetError::NonFatal)?.registers();
        Ok(())
    }

    fn write_registers(&mut self, registers: &X86_64CoreRegs, tid: Tid) -> TargetResult<(), Self> {
        succeed_if(self.threads.get_mut(&id(tid)).is_some_and(|thread| thread.set_registers(registers)))
    }

    fn read_addrs(&mut self, address: u64, buffer: &mut [u8], tid: Tid) -> TargetResult<usize, Self> {
        let bytes = self.read_memory(id(tid), address, buffer.len());
        buffer[..bytes.len()].copy_from_slice(&bytes);
        succeed_if(!bytes.is_empty()).map(|()| bytes.len())
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], tid: Tid) -> TargetResult<(), Self> {
        succeed_if(self.enclave.write(id(tid), address, bytes))
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> anyhow::Result<()> {
        self.threads.keys().copied().map(tid).for_each(list);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }

    fn support_thread_extra_info(&mut self) -> Option<ThreadExtraInfoOps<'_, Self>> {
        Some(self)
    }
}

impl ThreadExtraInfo for Session {
    fn thread_extra_info(&self, tid: Tid, buffer: &mut [u8]) -> anyhow::Result<usize> {
        let text =
            self.threads.get(&id(tid)).map_or(String::new(), |thread| format!("process {}", thread.held.process));
        Ok(text.as_bytes().read(buffer)?)
    }
}

impl MultiThreadResume for Session {
    fn resume(&mut self) -> anyhow::Result<()> {
        self.next_stop = Session::resume(self)?;
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> anyhow::Result<()> {
        self.plan = Plan::default();
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, wanted: Option<Signal>) -> anyhow::Result<()> {
        self.plan.named.insert(id(tid));
        if let Some((thread, wanted)) = self.threads.get_mut(&id(tid)).zip(wanted) {
            thread.delivers_signal = thread.held.signal.is_some_and(|own| signal(own.number) == wanted);
            if !thread.delivers_signal {
                eprintln!("occlum: a thread can be given only the signal that has stopped it; it goes on with none");
            }
        }
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Session {
    fn set_resume_action_step(&mut self, tid: Tid, signal: Option<Signal>) -> anyhow::Result<()> {
        self.plan.stepping = Some(id(tid));
        self.set_resume_action_continue(tid, signal)
    }
}

impl MultiThreadSchedulerLocking for Session {
    fn set_resume_action_scheduler_lock(&mut self) -> anyhow::Result<()> {
        self.plan.is_locked = true;
        Ok(())
    }
}

impl Breakpoints for Session {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Session {
    fn add_sw_breakpoint(&mut self, address: u64, _kind: usize) -> TargetResult<bool, Self> {
        Ok(self.breakpoints.add(&self.program.code, address))
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _kind: usize) -> TargetResult<bool, Self> {
        Ok(self.breakpoints.remove(address))
    }
}
