//! Lets other commands wait for a mount's last commit, which comes only after `fusermount3 -u` has returned.
//!
//! A mount locks a file, and writes into it the name that it has in Linux's table of mounts. A locked file whose name
//! is missing from that table belongs to a mount that is ending.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SILENT_WAIT: Duration = Duration::from_secs(1);

pub struct Marker {
    file: File,
    path: PathBuf,
}

impl Marker {
    /// Gives `None` if another mount has the file.
    pub fn lock(path: &Path) -> io::Result<Option<Self>> {
        fs::create_dir_all(path.with_file_name(""))?;
        let file = File::options().append(true).create(true).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        file.set_len(0)?;
        Ok(Some(Self { file, path: path.to_owned() }))
    }

    pub(super) fn announce(&mut self, name: &str) -> io::Result<()> {
        self.file.write_all(format!(" {name} ").as_bytes())
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Returns at once, unless the mount that has this marker has been unmounted and is still at work.
pub fn wait_for_unmount(marker: &Path) {
    let is_ending = || -> io::Result<bool> {
        let (mut file, mut name) = (File::open(marker)?, String::new());
        if file.try_lock_shared().is_ok() {
            return Ok(false);
        }
        file.read_to_string(&mut name)?;
        Ok(!String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).contains(&name))
    };
    let mut speak_at = Some(Instant::now() + SILENT_WAIT);
    while marker.is_file() && is_ending().unwrap_or(false) {
        if speak_at.take_if(|time| *time <= Instant::now()).is_some() {
            eprintln!("occlum: waiting for `occlum mount` to save its last changes");
        }
        thread::sleep(POLL_INTERVAL);
    }
}
