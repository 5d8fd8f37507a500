//! `occlum gdb`: starts gdb on a program that is about to run, and is its remote stub.

mod breakpoints;
mod session;
mod stub;
mod view;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use gdbstub::stub::{DisconnectReason, GdbStub};
use occlum_abi::Outcome;
use occlum_abi::debug::Held;
use occlum_fs_tools::atomic::Scratch;

use self::breakpoints::Breakpoints;
use self::session::Session;
use crate::enclave::Enclave;
use crate::program::Program;

const SETTINGS: &str = include_str!("settings.gdb");

/// Follows the program at `path`, or the first one if that is empty. Returns gdb's status.
pub fn debug(
    enclave: Enclave,
    memory: File,
    path: &OsStr,
    options: impl Iterator<Item = OsString>,
) -> Result<ExitCode> {
    let first = match await_program(&enclave, path) {
        Ok(first) => first,
        Err(Outcome::Exited(_) | Outcome::Killed(_)) => {
            eprintln!("occlum: {} never ran; give --program its full path, with no link in it", path.display());
            return Ok(ExitCode::SUCCESS);
        }
        // `occlum` says why.
        Err(_) => return Ok(ExitCode::SUCCESS),
    };
    let mut program = Program::new(name_the_compiler);
    program.follow(&enclave, first.thread)?;
    let mut session = Session::new(enclave, program, Breakpoints::new(memory), first);
    session.halt();

    // Nobody else can reach a socket in this directory.
    let directory = Scratch::inside(&env::temp_dir()).context("cannot make a temporary directory")?;
    let socket = directory.path().join("socket");
    let listener = UnixListener::bind(&socket)
        .with_context(|| format!("cannot listen on {}; set TMPDIR to a short path", socket.display()))?;
    let mut gdb = start_gdb(&session.program.objects[0].path(), &socket, options)?;

    let served =
        accept(listener, &mut gdb).and_then(|connection| connection.map_or(Ok(()), |gdb| serve(&mut session, gdb)));
    session.enclave.hang_up();
    let status = gdb.wait()?;
    served.map(|()| status.code().map_or(ExitCode::FAILURE, |code| (code as u8).into()))
}

fn await_program(enclave: &Enclave, path: &OsStr) -> Result<Held, Outcome> {
    loop {
        let held = enclave.next_held()?;
        if path.is_empty() || held.path == path.as_bytes() {
            return Ok(*held);
        }
        enclave.resume(held.thread, None, true);
    }
}

/// gdb finds the end of a prologue by its instructions, which fails at a label, unless the name of the compiler starts
/// with "clang". Debian's does not, so `step` would stop before a function has stored its arguments.
fn name_the_compiler(mut file: Vec<u8>) -> Vec<u8> {
    const DEBIANS: &[u8; 20] = b"Debian clang version";
    const PLAIN: &[u8; 20] = b"clang Debian version";
    for at in 0..file.len() {
        if file[at] == DEBIANS[0] && file[at..].starts_with(DEBIANS) {
            file[at..][..PLAIN.len()].copy_from_slice(PLAIN);
        }
    }
    file
}

fn start_gdb(program: &Path, socket: &Path, options: impl Iterator<Item = OsString>) -> Result<Child> {
    let settings = socket.with_file_name("settings.gdb");
    fs::write(&settings, SETTINGS).with_context(|| format!("cannot write {}", settings.display()))?;
    let mut connect = OsString::from("target remote ");
    connect.push(socket);
    let mut gdb = Command::new("gdb");
    gdb.arg("-quiet").arg("-se").arg(program).arg("-x").arg(settings).arg("-ex").arg(connect).args(options);
    gdb.spawn().map_err(|error| anyhow!("cannot start gdb: {error}; install it (`apt-get install gdb`)"))
}

/// Gives nothing if gdb ends first, as it does with a bad option.
fn accept(listener: UnixListener, gdb: &mut Child) -> Result<Option<UnixStream>> {
    listener.set_nonblocking(true)?;
    while gdb.try_wait()?.is_none() {
        match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(Duration::from_millis(5)),
            accepted => return Ok(Some(accepted?.0)),
        }
    }
    Ok(None)
}

fn serve(session: &mut Session, gdb: UnixStream) -> Result<()> {
    match GdbStub::new(gdb).run_blocking::<Session>(session) {
        Ok(DisconnectReason::Disconnect) => session.detach(),
        Ok(_) => Ok(()),
        Err(error) if error.is_connection_error() => Ok(()),
        Err(error) => Err(anyhow!("gdb's session has failed: {error:#}")),
    }
}
