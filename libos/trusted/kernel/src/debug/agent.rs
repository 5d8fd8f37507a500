//! The strand that answers the debugger. It asks the host for requests, and sleeps in between so that the SIPs that are
//! not held, and their I/O, go on.

use occlum_abi::call::Call;
use occlum_abi::debug::{Debugger, MAX_OBJECTS, MAX_READ, Message, Object, ProgramId, Request};
use occlum_platform::host;

use super::{CHANGED, GONE, HOLDS, Verdict};
use crate::loader::ObjectFile;
use crate::mm::LoadedObject;
use crate::prelude::*;
use crate::process::{self, Loaded, Process, Recipients};
use crate::sched;
use crate::signal::{Info, Signal};

/// Nanoseconds between looks for a request.
const PERIOD: u64 = 5_000_000;
const MAX_REQUEST: u64 = 64 << 10;

/// If this fails, so does the next look for a request.
pub(super) fn send(message: &Message) {
    let bytes = occlum_abi::encode(message);
    host::put(0, &bytes);
    let _ = host::call(Call::DebugSend, [bytes.len() as u64, 0, 0, 0], 0);
}

/// Fails once the debugger has gone, or talks nonsense.
fn receive(is_expected: bool) -> Result<Option<Request>> {
    const GONE: Error = EIO.because("the debugger has gone");
    let length = host::call(Call::DebugReceive, [is_expected.into(), 0, 0, 0], MAX_REQUEST).map_err(|_| GONE)?;
    let mut bytes = vec![0; length as usize];
    host::get(0, &mut bytes);
    if bytes.is_empty() { Ok(None) } else { occlum_abi::decode(&bytes).map(Some).ok_or(GONE) }
}

pub(super) fn serve(debugger: Debugger) {
    let strand = sched::current();
    let held = || HOLDS.lock().len();
    loop {
        let before = held();
        match receive(before > 0) {
            Ok(Some(request)) => {
                if let Some(message) = answer(request) {
                    send(&message);
                }
                sched::yield_now(&strand);
            }
            Ok(None) => {
                let is_idle = debugger == Debugger::CrashReporter && before == 0;
                let deadline = if is_idle { Deadline::NEVER } else { Deadline::after(PERIOD) };
                CHANGED.wait_uninterruptibly(deadline, || (held() > before).then_some(()));
            }
            Err(_) => break,
        }
    }
    if debugger == Debugger::Interactive {
        // This fails only if there are none.
        let _ = process::signal_all(
            Recipients::AllBut(process::INIT),
            Some(Info::from_kernel(Signal::KILL)),
            |_, _| Ok(()),
        );
    }
    GONE.call_once(|| ());
    CHANGED.notify();
}

fn answer(request: Request) -> Option<Message> {
    let hold = |thread: Pid| HOLDS.lock().get(&thread).cloned();
    let read = |thread: Pid, length: u32, fill: &dyn Fn(&Loaded, &mut [u8]) -> usize| {
        let mut bytes = vec![0; length.min(MAX_READ) as usize];
        let filled = hold(thread).map_or(0, |hold| fill(&hold.loaded, &mut bytes));
        bytes.truncate(filled);
        Message::Bytes(bytes)
    };
    match request {
        Request::ReadMemory { thread, address, length } => Some(read(thread, length, &|loaded, bytes| {
            loaded.memory.read(address, bytes).map_or_else(|fault| (fault.address - address) as usize, |()| bytes.len())
        })),
        Request::ListObjects { thread, first } => {
            let objects = hold(thread).map(|hold| hold.loaded.memory.objects()).unwrap_or_default();
            let listed = objects.iter().skip(first as usize).take(MAX_OBJECTS);
            let describe =
                |it: &Arc<LoadedObject>| Object { id: it.file.version(), path: it.file.path(), bias: it.bias };
            Some(Message::Objects(listed.map(describe).collect()))
        }
        Request::ReadObject { thread, index, offset, length } => Some(read(thread, length, &|loaded, bytes| {
            let objects = loaded.memory.objects();
            objects.get(index as usize).and_then(|object| object.file.read_at(offset, bytes).ok()).unwrap_or(0)
        })),
        Request::WriteMemory { thread, address, bytes } => {
            Some(Message::Written(hold(thread).is_some_and(|hold| hold.loaded.memory.write(address, &bytes).is_ok())))
        }
        Request::ListThreads(program) => Some(Message::Threads(threads_running(program))),
        Request::Pause { thread } => {
            if let Ok((_, thread)) = process::find_thread(thread) {
                super::pause(&thread);
            }
            None
        }
        Request::Resume { thread, registers, deliver } => {
            *hold(thread)?.verdict.lock() = Some(Verdict { registers, deliver });
            CHANGED.notify();
            None
        }
    }
}

fn threads_running(program: ProgramId) -> Vec<Pid> {
    let runs_it = |process: &Arc<Process>| process.executable().is_some_and(|file| file.version() == program);
    process::all().into_iter().filter(runs_it).flat_map(|process| process.threads()).map(|thread| thread.id()).collect()
}
