//! Keeps a virtual CPU that computes off the core that takes a stream of the disk's interrupts. On hardware each would
//! be an exit. Many virtual disks have a single queue, and then one core takes them all.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{major, minor};
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// So many syncs within a tick are a stream.
const STREAM: u32 = 8;
/// The ticks to wait after a move, in case Linux has a reason to undo it.
const PAUSE: u32 = 8;

pub struct DiskInterrupts {
    core: Option<usize>,
    /// Since that core's last tick.
    syncs: AtomicU32,
    ticks_to_wait: AtomicU32,
}

impl DiskInterrupts {
    /// The sandbox hides sysfs, so this must come first.
    pub fn of(file: &File) -> Self {
        let device = file.metadata().ok().map(|it| format!("{}:{}", major(it.dev()), minor(it.dev())));
        let (syncs, ticks_to_wait) = Default::default();
        Self { core: device.and_then(|device| find_core(Path::new("/sys"), &device)), syncs, ticks_to_wait }
    }

    pub fn note_sync(&self) {
        self.syncs.fetch_add(1, Relaxed);
    }

    /// For a busy virtual CPU's thread, at a tick. It is moved, and not pinned.
    pub fn avoid(&self, has_free_core: impl FnOnce() -> bool) {
        let Some(core) = self.core.filter(|&core| core == sched_getcpu()) else { return };
        let is_paused = self.ticks_to_wait.try_update(Relaxed, Relaxed, |ticks| ticks.checked_sub(1)).is_ok();
        if self.syncs.swap(0, Relaxed) >= STREAM
            && !is_paused
            && has_free_core()
            && let Ok(allowed) = sched_getaffinity(None)
        {
            self.ticks_to_wait.store(PAUSE, Relaxed);
            let mut others = allowed;
            others.unset(core);
            // A failure only costs speed.
            let _ = sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed));
        }
    }
}

fn find_core(sysfs: &Path, device: &str) -> Option<usize> {
    let links = sysfs.join("dev/block");
    let device = links.join(fs::read_link(links.join(device)).ok()?);
    // A partition's directory lies in its disk's.
    let queues = device.ancestors().take(2).find_map(|directory| fs::read_dir(directory.join("mq")).ok())?;
    if queues.count() > 1 {
        return None;
    }
    let lines = device.ancestors().find_map(|directory| fs::read_dir(directory.join("msi_irqs")).ok())?;
    let busiest_core = |line: fs::DirEntry| {
        let counts = fs::read_to_string(sysfs.join("kernel/irq").join(line.file_name()).join("per_cpu_count")).ok()?;
        counts.trim().split(',').map(|count| count.parse::<u64>().ok()).zip(0..).max()
    };
    lines.flatten().filter_map(busiest_core).max().map(|(_, core)| core)
}

#[cfg(test)]
mod tests {
    use rustix::thread::CpuSet;

    use super::*;

    #[test]
    fn only_a_disk_with_one_queue_has_a_core() {
        let sysfs = tempfile::tempdir().unwrap();
        let make = |path: &str| Some(sysfs.path().join(path)).inspect(|it| fs::create_dir_all(it).unwrap()).unwrap();
        for (line, counts) in [("35", "7,0,0\n"), ("36", "90,5887049,100\n")] {
            make(&format!("devices/pci/msi_irqs/{line}"));
            fs::write(make(&format!("kernel/irq/{line}")).join("per_cpu_count"), counts).unwrap();
        }
        for (number, name) in [("254:0", "vda"), ("254:1", "vda/vda1")] {
            let device = format!("devices/pci/virtio1/block/{name}");
            make(&device);
            std::os::unix::fs::symlink(format!("../../{device}"), make("dev/block").join(number)).unwrap();
        }
        let answers = || ["254:0", "254:1", "0:30"].map(|device| find_core(sysfs.path(), device));
        make("devices/pci/virtio1/block/vda/mq/0");
        assert_eq!(answers(), [Some(1), Some(1), None]);
        make("devices/pci/virtio1/block/vda/mq/1");
        assert_eq!(answers(), [None; 3]);
    }

    #[test]
    fn a_thread_keeps_the_cores_that_it_was_allowed() {
        let (core, mut only) = (sched_getcpu(), CpuSet::new());
        only.set(core);
        for allowed in [sched_getaffinity(None).unwrap(), only] {
            sched_setaffinity(None, &allowed).unwrap();
            let interrupts =
                DiskInterrupts { core: Some(sched_getcpu()), syncs: STREAM.into(), ticks_to_wait: 0.into() };
            interrupts.avoid(|| true);
            assert!(sched_getaffinity(None).unwrap() == allowed);
        }
    }
}
