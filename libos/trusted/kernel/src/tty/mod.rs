//! Terminals, and what else ties the instance to the user's shell: standard input and output.
//!
//! A [`Terminal`] does job control and the timing of reads. Its [`Device`] edits lines and echoes: a pseudo-terminal
//! does that in the enclave, and for the host's terminal the host does.

mod descriptor;
mod host;
mod jobs;
mod pty;
mod stdio;
mod streams;
mod terminal;
mod termios;

use alloc::collections::BTreeMap;

pub use host::HostJob;
pub use streams::Streams;
use terminal::{Device, Terminal};

use crate::prelude::*;
use crate::vfs::{self, Driver, Entry, File, OpenFlags, PTS_MAJOR};

/// Linux's default for `kernel.pty.max`.
const MAX_TERMINALS: u32 = 4096;
/// Linux's default for `kernel.pty.reserve`. The last terminals are for users who have fewer than this, and for the
/// host's.
const RESERVE: usize = 1024;
const TTY_MAJOR: u32 = 5;
const TTY: u32 = 0;
const PTMX: u32 = 2;

/// The terminals in /dev/pts, by number.
static TERMINALS: Mutex<BTreeMap<u32, Arc<Terminal>>> = Mutex::new(BTreeMap::new());

/// Makes a terminal with the lowest free number, which belongs to the caller.
fn register(task: &Task, device: Arc<dyn Device>) -> Result<Arc<Terminal>> {
    let mut terminals = TERMINALS.lock();
    let index = (0..MAX_TERMINALS).find(|index| !terminals.contains_key(index));
    let index = index.ok_or(ENOSPC.because("the instance has 4,096 terminals"))?;
    let credentials = task.process.credentials();
    vfs::add_terminal(index, credentials.user.effective, credentials.group.effective)?;
    Ok(terminals.entry(index).or_insert(Terminal::new(index, credentials.user.real, device)).clone())
}

/// Checks that the caller's user may have another pseudo-terminal.
fn check_share(task: &Task) -> Result<()> {
    let (terminals, user) = (TERMINALS.lock(), task.process.credentials().user.real);
    let is_scarce = terminals.len() + RESERVE >= MAX_TERMINALS as usize;
    match is_scarce && terminals.values().filter(|terminal| terminal.maker == user).count() >= RESERVE {
        true => Err(ENOSPC.because("the terminals that are left are kept for users who have fewer")),
        false => Ok(()),
    }
}

fn unregister(index: u32) {
    let mut terminals = TERMINALS.lock();
    vfs::remove_terminal(index);
    terminals.remove(&index);
}

/// Registers /dev/tty, /dev/ptmx and the devices of /dev/pts.
pub fn register_drivers() {
    let nodes = vec![("tty".into(), TTY, 0o666), ("ptmx".into(), PTMX, 0o666)];
    vfs::register_driver(Driver { major: TTY_MAJOR, nodes, open: open_device });
    vfs::register_driver(Driver { major: PTS_MAJOR, nodes: Vec::new(), open: open_numbered });
}

fn open_device(task: &Task, _node: &Entry, minor: u32, flags: OpenFlags) -> Result<Box<dyn File>> {
    match minor {
        PTMX => check_share(task).and_then(|()| pty::open_master(task)),
        TTY => jobs::controlling_terminal(&task.process)
            .ok_or(ENXIO.because("the process has no terminal"))?
            .open(task, flags),
        _ => Err(ENXIO.because("there is no such terminal")),
    }
}

fn open_numbered(task: &Task, node: &Entry, index: u32, flags: OpenFlags) -> Result<Box<dyn File>> {
    // A node's owner and mode are those of one terminal, and not of each later one with its number.
    let terminal = TERMINALS.lock().get(&index).filter(|_| node.is_current_terminal()).cloned();
    terminal.ok_or(EIO.because("the terminal is gone"))?.open(task, flags)
}

/// The foreground group of that session's terminal, if it has one, or zero if that group is gone. The session must have
/// a group of the same id.
pub fn foreground_of_session(id: Pid) -> Option<Pid> {
    let terminal = jobs::terminal_of(&*crate::process::session_of_group(id)?)?;
    Some(terminal.foreground().if_in_session(id).unwrap_or(0))
}
