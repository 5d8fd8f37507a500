use linux_raw_sys::general::AT_FDCWD;
use occlum_fs::{Kind, NewNode, RenameMode};

use super::walk::{Resolve, Walk};
use super::*;
use crate::prelude::*;
use crate::testing::in_process;

const HERE: DirFd = DirFd(AT_FDCWD);

fn walk<'a>(task: &'a Task, path: &'a str) -> Walk<'a> {
    Walk::new(task, HERE, path.as_bytes()).unwrap()
}

fn open_as(task: &Task, path: &str, flags: OpenFlags) -> core::result::Result<Arc<OpenFile>, Errno> {
    open::open(task, HERE, path.as_bytes(), flags, 0o600, Resolve::empty()).map_err(|error| error.errno)
}

fn put(task: &Task, path: &str, text: &str) -> Arc<OpenFile> {
    let file = open_as(task, path, OpenFlags::O_CREAT | OpenFlags::O_RDWR).unwrap();
    assert_eq!(file.write(&file.io(task), &mut text.as_bytes()), Ok(text.len()));
    file
}

fn contents(task: &Task, file: &OpenFile) -> Vec<u8> {
    let mut bytes = [0; 16];
    let length = file.read(&Io { offset: Some(0), ..file.io(task) }, &mut &mut bytes[..]).unwrap();
    bytes[..length].to_vec()
}

fn get(task: &Task, path: &str) -> core::result::Result<Vec<u8>, Errno> {
    open_as(task, path, OpenFlags::O_RDONLY).map(|file| contents(task, &file))
}

#[test]
fn a_walk_follows_links_and_crosses_mounts() {
    in_process(|task| {
        put(task, "/tmp/walked", "found");
        for (name, target) in [("/to-tmp", "dev/../tmp"), ("/loop", "/loop")] {
            walk(task, name).create(NewNode::symlink(target.as_bytes())).unwrap();
        }
        assert_eq!(get(task, "/../to-tmp/./walked").unwrap(), b"found");
        assert_eq!(
            ["/loop", "/tmp/walked/", "/tmp/absent"].map(|path| get(task, path).unwrap_err()),
            [ELOOP, ENOTDIR, ENOENT]
        );
    });
}

#[test]
fn an_open_file_outlives_its_name() {
    in_process(|task| {
        let (replaced, removed) = (put(task, "/tmp/old", "old"), put(task, "/tmp/new", "new"));
        rename::rename(&walk(task, "/tmp/new"), &walk(task, "/tmp/old"), RenameMode::Replace).unwrap();
        assert_eq!((get(task, "/tmp/old").unwrap(), get(task, "/tmp/new")), (b"new".to_vec(), Err(ENOENT)));
        walk(task, "/tmp/old").unlink().unwrap();
        assert_eq!([contents(task, &replaced), contents(task, &removed)], [b"old", b"new"]);
    });
}

#[test]
fn a_name_moves_neither_to_another_mount_nor_beneath_itself() {
    in_process(|task| {
        walk(task, "/tmp/dir").create(NewNode::new(Kind::Directory, 0o755)).unwrap();
        let to =
            |path| rename::rename(&walk(task, "/tmp/dir"), &walk(task, path), RenameMode::Replace).unwrap_err().errno;
        assert_eq!(["/dev/shm/dir", "/tmp/dir/inner"].map(to), [EXDEV, EINVAL]);
    });
}

#[test]
fn another_user_can_neither_read_nor_remove_a_private_file() {
    in_process(|task| {
        put(task, "/tmp/private", "secret");
        task.process.set_credentials(1000, 1000, Vec::new());
        assert_eq!(get(task, "/tmp/private"), Err(EACCES));
        assert_eq!(walk(task, "/tmp/private").unlink().unwrap_err().errno, EPERM);
    });
}

#[test]
fn a_device_is_found_by_its_number_among_the_drivers() {
    in_process(|task| {
        assert_eq!(get(task, "/dev/zero").unwrap(), [0; 16]);
        for (path, major, minor) in [("/null", 1, 3), ("/no-minor", 1, 99), ("/no-major", 99, 0)] {
            let node = NewNode { rdev: device_number(major, minor), ..NewNode::new(Kind::CharDevice, 0o600) };
            walk(task, path).create(node).unwrap();
        }
        assert_eq!(
            ["/null", "/no-minor", "/no-major"].map(|path| get(task, path)),
            [Ok(Vec::new()), Err(ENXIO), Err(ENXIO)]
        );
    });
}
