//! Shields: libraries that have a window, files and rights of their own, and run on their callers' strands.
//! `docs/internals/shields.md` has the design.
//!
//! A [`Shield`] is what the settings describe, and a [server](server::Server) is a running copy of it. Its threads wait
//! for calls in [seats](seat). Opening its device gives a [connection], over which a [call] takes a seat.

mod buffers;
mod call;
mod connection;
mod output;
mod root;
mod seat;
mod server;

use alloc::format;
use alloc::string::String;

pub use call::Caller;
use occlum_abi::Config;
use occlum_abi::shield::{self as settings, Scope};
pub use seat::{Stopped, take_seat};
use spin::Once;

use crate::identity::Secrets;
use crate::loader::ObjectFile;
use crate::prelude::*;
use crate::process;
use crate::vfs::{self, Driver, Entry, File, OpenFlags};

/// From the range that Linux leaves to local use.
const MAJOR: u32 = 241;

/// What the layer of system calls does for a shield's threads.
#[derive(Clone, Copy)]
pub struct Loops {
    /// Runs a new thread to its end.
    pub main: fn(Task),
    /// Runs a seat until it has served a call.
    pub serve: fn(&Task) -> Stopped,
}

struct Shield {
    settings: &'static settings::Shield,
    stack_size: u64,
    loops: Loops,
    files: Once<root::Files>,
    /// With the scope of the instance, the copy that was started last.
    shared: Mutex<Option<Arc<server::Server>>>,
}

/// A shield's index is its device's minor number.
static SHIELDS: Once<Vec<Shield>> = Once::new();

/// Must come before /dev is mounted.
pub fn register(config: &'static Config, loops: Loops) {
    let new = |settings| Shield {
        settings,
        stack_size: config.stack_size,
        loops,
        files: Once::new(),
        shared: Mutex::new(None),
    };
    SHIELDS.call_once(|| config.shields.iter().map(new).collect());
    let nodes = (0..).zip(&config.shields).map(|(minor, it)| (format!("shields/{}", it.name), minor, 0o666)).collect();
    vfs::register_driver(Driver { major: MAJOR, nodes, open });
    if config.shields.iter().any(|shield| shield.scope == Scope::Process) {
        process::clone::register_fork_hook(connection::copy_for_child);
    }
}

/// Must come before any program runs. The error is for the user.
pub fn make_roots(secrets: &Secrets) -> core::result::Result<(), String> {
    SHIELDS.get().into_iter().flatten().try_for_each(|shield| {
        let name = &shield.settings.name;
        let files = root::Files::make(shield.settings, secrets);
        let files =
            files.map_err(|error| format!("the files of the shield {name} cannot be set up: {}", error.reason))?;
        shield.files.call_once(|| files);
        Ok(())
    })
}

fn open(task: &Task, _node: &Entry, minor: u32, _flags: OpenFlags) -> Result<Box<dyn File>> {
    let shield = SHIELDS.get().and_then(|shields| shields.get(minor as usize)).ok_or(vfs::NO_SUCH_DEVICE)?;
    shield.check_caller(task)?;
    Ok(Box::new(connection::Connection::open(task, shield)?))
}

impl Shield {
    fn check_caller(&self, task: &Task) -> Result<()> {
        let settings::Shield { users, programs, .. } = self.settings;
        if task.process.shield.is_some() {
            return Err(EACCES.because("a shield cannot call a shield"));
        }
        if users.as_ref().is_some_and(|users| !users.contains(&task.process.effective_user())) {
            return Err(EACCES.because("the user is not among the shield's callers.users in Occlum.json"));
        }
        let path = || task.process.executable().map(|program| program.path()).unwrap_or_default();
        match programs.as_ref().map(|programs| (programs, path())) {
            Some((programs, path)) if programs.iter().all(|program| program.as_bytes() != path) => {
                Err(EACCES.because("the program is not among the shield's callers.programs in Occlum.json"))
            }
            _ => Ok(()),
        }
    }

    /// Whether each connection has a copy of its own.
    #[inline]
    fn is_private(&self) -> bool {
        self.settings.scope == Scope::Process
    }
}
