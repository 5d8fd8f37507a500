//! Serves the enclave's `hostfs` mounts.
//!
//! The enclave cannot leave a mount's directory: it names one component at a time, never `..`, and no symbolic link is
//! followed here. Nor can it open anything but regular files and directories, or make a device or a set-user-ID file.
//! Whatever the directory is, it lacks the instance's [private] files.

mod directory;
mod node;
mod private;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use occlum_abi::hostfs::{DATA, Request};
use occlum_abi::{Mount, MountKind, encode};
use rustix::fs::{FallocateFlags, RenameFlags, SeekFrom};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

use self::directory::Directory;
pub use self::node::{change_status, path_of};
use self::private::Private;
use crate::shared::Span;

pub struct HostMounts {
    mounts: Vec<Option<HostMount>>,
    private: Arc<Private>,
}

struct HostMount {
    source: PathBuf,
    read_only: bool,
    /// Opened by the first request, so that the enclave reports a failure along with the mount's other ones.
    directory: Mutex<Option<Directory>>,
}

impl HostMounts {
    /// A relative source starts at `instance`.
    pub fn open(mounts: &[Mount], instance: &Path, state: &Path, key_files: &[PathBuf]) -> io::Result<Self> {
        let instance = std::path::absolute(instance)?;
        let mut private = None;
        let serve = |mount: &Mount| {
            let MountKind::Hostfs { source } = &mount.kind else { return Ok(None) };
            allow_many_descriptors();
            let (path, private) =
                (instance.join(source), private.get_or_insert_with(|| Private::new(&instance, state, key_files)));
            if private.covers(&path) {
                return Err(io::Error::other(format!(
                    "Occlum.json mounts {source} at {}, but programs are never shown the instance's own files; move \
                     that directory out of keys/, run/, build/, image/ and the state directory",
                    mount.target
                )));
            }
            // A program could otherwise put a link there, and have the next run mount any directory.
            private.pin(&path);
            Ok(Some(HostMount { source: path, read_only: mount.read_only, directory: Mutex::new(None) }))
        };
        let mounts = mounts.iter().map(serve).collect::<io::Result<_>>()?;
        Ok(Self { mounts, private: Arc::new(private.unwrap_or_default()) })
    }

    /// Answers the request of `length` bytes in `buffer`, and returns the length of the reply.
    pub fn serve(&self, index: u64, length: u64, buffer: Span) -> io::Result<u64> {
        let mount = self.mounts.get(index as usize).and_then(Option::as_ref).ok_or(Errno::INVAL)?;
        let message = buffer.part(0, DATA as u64)?;
        let copy = message.read(length)?;
        let request = Request::decode(&copy).ok_or(Errno::INVAL)?;
        if mount.read_only && request.changes_anything() {
            return Err(Errno::ROFS.into());
        }
        let mut directory = mount.directory.lock().expect("a panic ends the process");
        let directory = match &mut *directory {
            Some(directory) => directory,
            unopened => unopened.insert(Directory::open(&mount.source, self.private.clone())?),
        };
        match answer(directory, request, buffer) {
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => Err(Errno::NFILE.into()),
            reply => message.write(&reply?).map_err(|_| Errno::OVERFLOW.into()),
        }
    }

    /// Each mount's directory, and whether it is read-only.
    pub fn sources(&self) -> impl Iterator<Item = (&Path, bool)> {
        self.mounts.iter().flatten().map(|mount| (mount.source.as_path(), mount.read_only))
    }

    /// The directories whose files are hidden, and which are listed to find those.
    pub fn private_roots(&self) -> &[PathBuf] {
        &self.private.roots
    }
}

/// Each file that any SIP has open is a descriptor here.
fn allow_many_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // The old limit still serves.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Half of the descriptors are left for sockets and the rest.
fn capacity() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2 / node::DESCRIPTORS
}

fn answer(directory: &mut Directory, request: Request, buffer: Span) -> io::Result<Vec<u8>> {
    Ok(match request {
        Request::Lookup(name) => encode(&directory.lookup(name)?),
        Request::Forget { file } => encode(&directory.forget(file)?),
        Request::Status { file } => encode(&directory.status(file)?),
        Request::Change { file, changes } => encode(&directory.node(file)?.change(&changes)?),
        Request::CheckWritable { file } => encode(&directory.node(file)?.check_writable()?),
        Request::Read { file, offset, length } => {
            encode(&buffer.part(DATA, length)?.read_file(directory.node(file)?.reader()?, offset)?)
        }
        Request::Write { file, offset, length } => {
            encode(&buffer.part(DATA, length)?.write_file(directory.node(file)?.writer()?, offset)?)
        }
        Request::Allocate { file, offset, length, mode } => {
            let mode = FallocateFlags::from_bits_retain(mode);
            encode(&rustix::fs::fallocate(directory.node(file)?.writer()?, mode, offset, length)?)
        }
        Request::Seek { file, offset, hole } => {
            let target = if hole { SeekFrom::Hole(offset) } else { SeekFrom::Data(offset) };
            encode(&rustix::fs::seek(directory.node(file)?.reader()?, target)?)
        }
        Request::Create { name, mode, uid, gid, target } => {
            encode(&directory.create(name, mode, (uid, gid), target)?)
        }
        Request::Link { file, name } => encode(&directory.link(file, name)?),
        Request::Remove { name, directory: is_directory } => encode(&directory.remove(name, is_directory)?),
        Request::Rename { old, new, flags } => {
            encode(&directory.rename(old, new, RenameFlags::from_bits_retain(flags))?)
        }
        Request::ReadLink { file } => encode(&directory.node(file)?.read_link()?),
        Request::List { dir, cookie } => encode(&directory.list(dir, cookie)?),
        Request::Space => encode(&directory.space()?),
        Request::Capacity => encode(&capacity()),
        Request::Sync { file: Some(file) } => encode(&directory.node(file)?.sync()?),
        Request::Sync { file: None } => encode(&directory.sync()?),
    })
}
