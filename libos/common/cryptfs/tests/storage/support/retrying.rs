//! Makes calls as the kernel does: one that would wait gives up, and is made again when its obstacle is gone.

use occlum_cryptfs::*;

use super::Device;

pub struct Retrying {
    pub fs: OverlayFs,
    pub volume: Device,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The obstacles of each kind.
    pub waits: u64,
    pub commits: u64,
    /// How often a call itself waited for the volume's device.
    pub waits_inside: u64,
}

impl Retrying {
    pub fn new(fs: OverlayFs, volume: &Device) -> Self {
        Self { fs, volume: volume.clone(), tally: Tally::default() }
    }

    pub fn attempt<T>(&mut self, mut call: impl FnMut(&mut OverlayFs) -> Result<T>) -> Result<T> {
        for _ in 0..1000 {
            self.volume.take_counts();
            self.fs.avoid_waits();
            let result = call(&mut self.fs);
            let counts = self.volume.take_counts();
            self.tally.waits_inside += counts.unwatched + counts.syncs;
            let Some(obstacle) = self.fs.take_obstacle() else { return result };
            match obstacle {
                Obstacle::Disk(wait) => wait().map(|()| self.tally.waits += 1)?,
                Obstacle::Commit => self.fs.sync().map(|()| self.tally.commits += 1)?,
            }
            if result.is_ok() {
                return result;
            }
        }
        panic!("a call makes no progress");
    }
}

macro_rules! retried {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$output> {
            self.attempt(|fs| fs.$name($($argument),*))
        }
    )*};
}

impl FileSystem for Retrying {
    retried! {
        lookup(dir: Ino, name: &[u8]) -> Attr;
        attr(ino: Ino) -> Attr;
        set_attr(ino: Ino, changes: &SetAttr) -> Attr;
        xattr(ino: Ino, name: &[u8]) -> Option<Vec<u8>>;
        set_xattr(ino: Ino, name: &[u8], value: Option<&[u8]>) -> ();
        write(ino: Ino, offset: u64, data: &[u8]) -> usize;
        fallocate(ino: Ino, offset: u64, len: u64, mode: Fallocate) -> ();
        seek(ino: Ino, offset: u64, target: Seek) -> u64;
        create(dir: Ino, name: &[u8], node: &NewNode) -> Attr;
        create_unnamed(node: &NewNode) -> Attr;
        link(ino: Ino, dir: Ino, name: &[u8]) -> Attr;
        unlink(dir: Ino, name: &[u8]) -> ();
        rmdir(dir: Ino, name: &[u8]) -> ();
        rename(dir: Ino, name: &[u8], new_dir: Ino, new_name: &[u8], mode: RenameMode) -> ();
        read_link(ino: Ino) -> Vec<u8>;
        release(ino: Ino) -> ();
        check_writable(ino: Ino) -> ();
        statfs() -> StatFs;
    }

    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let view = Default::default();
        let (count, remainder) =
            self.attempt(|fs| fs.start_read(ino, offset, buffer, &mut DirectSink::none(), Some(&view)))?;
        match remainder.is_none_or(|finish| finish(&mut buffer[..count], &mut DirectSink::none()).is_ok()) {
            true => Ok(count),
            false => self.fs.read(ino, offset, buffer).inspect(|_| self.tally.waits_inside += 1),
        }
    }

    fn read_dir(&mut self, dir: Ino, mut cookie: u64, emit: &mut dyn FnMut(DirEntry) -> bool) -> Result<()> {
        self.attempt(|fs| {
            fs.read_dir(dir, cookie, &mut |entry| {
                cookie = entry.next;
                emit(entry)
            })
        })
    }

    fn open(&mut self, ino: Ino) {
        self.fs.open(ino);
    }

    fn sync(&mut self) -> Result<()> {
        self.fs.sync()
    }
}
