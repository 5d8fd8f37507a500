//! Shows a file system on the host, through FUSE.

mod convert;
mod marker;
mod requests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fuser::{Config, MountOption, Session};
use occlum_cryptfs::{FileSystem, Ino, OverlayFs, ROOT};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

pub use self::marker::{Marker, wait_for_unmount};
use crate::random_name;

const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// What can be mounted.
pub trait Mounted: Send + 'static {
    fn files(&mut self) -> &mut dyn FileSystem;
    /// Makes every change so far durable.
    fn commit(&mut self) -> Result<()>;
}

impl Mounted for OverlayFs {
    fn files(&mut self) -> &mut dyn FileSystem {
        self
    }

    fn commit(&mut self) -> Result<()> {
        self.sync_file(ROOT).context("cannot commit the volume")
    }
}

struct State {
    mounted: Box<dyn Mounted>,
    /// How many times Linux was given each inode and has not forgotten it. Each of these inodes is open once.
    lookups: HashMap<Ino, u64>,
}

impl State {
    fn maintain(&mut self) -> Result<()> {
        self.mounted.commit()?;
        self.mounted.files().maintain().map(drop).context("cannot shrink the volume")
    }
}

#[derive(Clone)]
struct Server(Arc<Mutex<State>>);

impl Server {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no request panics")
    }
}

pub struct Mount {
    server: Server,
    session: Session<Server>,
    signals: Signals,
    marker: Marker,
}

impl Mount {
    /// Mounts on an empty directory. Only this user can enter it.
    pub fn new(mounted: impl Mounted, directory: &Path, mut marker: Marker) -> Result<Self> {
        let cannot_mount = || format!("cannot mount on {}", directory.display());
        let mut entries = directory
            .read_dir()
            .map_err(|error| match error.kind() {
                std::io::ErrorKind::NotConnected => {
                    anyhow::anyhow!("a dead mount is there; remove it with `fusermount3 -u`")
                }
                _ => anyhow::anyhow!("{error}; it must be an empty directory"),
            })
            .with_context(cannot_mount)?;
        ensure!(entries.next().is_none(), "{}: it is not empty", cannot_mount());

        let signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let server = Server(Arc::new(Mutex::new(State { mounted: Box::new(mounted), lookups: HashMap::new() })));
        let name = random_name("occlum-");
        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::FSName(name.clone()),
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
            MountOption::NoDev,
            MountOption::NoSuid,
        ];
        let session = Session::new(server.clone(), directory, &config).with_context(|| {
            format!("{}: it needs /dev/fuse and the package fuse3, but `occlum fs` does not", cannot_mount())
        })?;
        marker.announce(&name).with_context(cannot_mount)?;
        Ok(Self { server, session, signals, marker })
    }

    /// Serves until it is unmounted, or a signal asks for that, and commits on a timer and at the end.
    pub fn serve(self) -> Result<()> {
        // The marker is dropped last, so whoever waits for it finds the volume free.
        let _marker = self.marker;
        let (server, mut session, mut signals) = (self.server, self.session, self.signals);
        let mut unmounter = session.unmount_callable();
        let (finished, events) = mpsc::channel();
        let interrupted = finished.clone();
        thread::spawn(move || finished.send(Some(session.run())));
        thread::spawn(move || signals.forever().try_for_each(|_| interrupted.send(None)));

        let mut detached = false;
        let served = loop {
            match events.recv_timeout(COMMIT_INTERVAL) {
                Ok(Some(result)) => break result,
                Ok(None) if detached => break Ok(()),
                Ok(None) => match unmounter.unmount() {
                    Ok(()) => detached = true,
                    Err(error) => eprintln!("occlum: cannot unmount: {error}"),
                },
                Err(RecvTimeoutError::Timeout) => {
                    if let Err(error) = server.state().maintain() {
                        eprintln!("occlum: {error:#}");
                    }
                    if detached {
                        eprintln!(
                            "occlum: waiting for programs that still use the mount; press Ctrl-C to cut them off"
                        );
                    }
                }
                Err(RecvTimeoutError::Disconnected) => break Ok(()),
            }
        };
        let state = &mut *server.state();
        let released = state.lookups.drain().try_for_each(|(ino, _)| state.mounted.files().release(ino));
        state.mounted.commit()?;
        state.mounted.files().close().context("cannot close the volume")?;
        released?;
        served.context("the FUSE session failed")
    }
}
