//! Private directories that do not outlive the command.
//!
//! No process can tidy up after its own `SIGKILL`, so each directory has a watcher: a shell in a process group of its
//! own, which acts when its input ends. If a power cut takes the watcher too, the next scratch directory in the same
//! place sweeps the old one away. A directory that is in use is locked. A container may have no shell, and then has
//! only the sweep; a watcher would die with its first process anyway.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::random_name;

/// No `hostfs` mount shows a name that starts like this.
const PREFIX: &str = ".occlum-scratch-";

/// A rename that was made already fails harmlessly, since its source is gone.
const WATCHER: &str = r#"
trap '' HUP INT TERM
read -r _
[ -e "$1" ] || exit 0
[ -e "$1/renames" ] && xargs -0 -n 2 mv -fT <"$1/renames" 2>/dev/null
rm -rf "$1"
"#;

/// Each directory's watcher. Whoever changes a scratch directory passes this lock first, so an interruption stops them.
static WATCHERS: Mutex<BTreeMap<PathBuf, Child>> = Mutex::new(BTreeMap::new());

pub(super) fn watchers() -> MutexGuard<'static, BTreeMap<PathBuf, Child>> {
    WATCHERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes `SIGINT` and `SIGTERM` end the process only once its scratch directories are gone, instead of just before.
pub fn clean_up_on_signals() -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::spawn(move || {
        for signal in signals.forever() {
            let mut watchers = watchers();
            watchers.values_mut().for_each(|watcher| drop(watcher.wait()));
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

/// Whether a name is that of a scratch directory.
pub fn is_scratch(name: &OsStr) -> bool {
    let suffix = name.as_bytes().strip_prefix(PREFIX.as_bytes());
    suffix.is_some_and(|suffix| suffix.len() == 16 && suffix.iter().all(u8::is_ascii_hexdigit))
}

pub struct Scratch {
    path: PathBuf,
    /// The watcher has the other end and never reads it, so a file that is sent here stays open until it exits.
    held: UnixStream,
    /// That other end, where there is no watcher.
    _holder: Option<UnixStream>,
}

impl Scratch {
    pub fn inside(directory: &Path) -> io::Result<Self> {
        sweep(directory);
        let path = std::path::absolute(directory)?.join(random_name(PREFIX));
        let (held, holder) = UnixStream::pair()?;
        let watcher = Command::new("/bin/sh")
            .args(["-c", WATCHER, "occlum"])
            .arg(&path)
            .env("PATH", "/usr/bin:/bin")
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(holder.try_clone()?))
            .process_group(0)
            .spawn();
        let watcher = match watcher {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => Some(other.map_err(|error| io::Error::other(format!("cannot start /bin/sh: {error}")))?),
        };
        let scratch = Self { path, held, _holder: watcher.is_none().then_some(holder) };
        let mut watchers = watchers();
        watchers.extend(watcher.map(|watcher| (scratch.path.clone(), watcher)));
        DirBuilder::new().mode(0o700).create(&scratch.path)?;
        drop(watchers);
        let lock = File::open(&scratch.path)?;
        lock.lock_shared()?;
        scratch.hold(&lock)?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps a file open, and so locked, until the directory is gone.
    pub(super) fn hold(&self, file: &File) -> io::Result<()> {
        let (files, mut space) = ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        rustix::net::sendmsg(&self.held, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Has the watcher make these renames of absolute paths, should this process be killed.
    pub(super) fn promise(&self, renames: &[(PathBuf, PathBuf)]) -> io::Result<()> {
        let paths = renames.iter().flat_map(|(from, to)| [from, to]);
        let list: Vec<u8> = paths.flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect();
        let draft = self.path.join("renames.new");
        fs::write(&draft, list)?;
        fs::rename(draft, self.path.join("renames"))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut watchers = watchers();
        let _ = fs::remove_file(self.path.join("renames"));
        let _ = fs::remove_dir_all(&self.path);
        watchers.remove(&self.path).map(|mut watcher| watcher.wait());
    }
}

/// Anyone may have made what is found here, so its renames are never carried out.
fn sweep(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if is_scratch(&entry.file_name())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
