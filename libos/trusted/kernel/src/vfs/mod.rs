//! Descriptors, paths and mounts. `docs/files.md` says how they behave.
//!
//! A descriptor ([`FileTable`]) refers to a description ([`OpenFile`]) of some kind of [`File`]. A path leads to an
//! [`Entry`], which is one name of an [`Inode`] in a mounted file system.

mod attributes;
mod bounce;
mod cache;
mod commit;
mod contents;
mod devices;
mod directories;
mod directory;
mod disk;
mod entry;
mod executable;
mod file;
mod host_disk;
mod hostfs;
mod inode;
mod inotify;
mod locks;
mod mapping;
mod memfd;
mod metadata;
mod mount;
mod names;
mod open;
mod owner;
mod permission;
mod proc;
mod regular;
mod rename;
mod syncing;
pub mod syscalls;
mod table;
mod tmpfs;
mod tree;
mod walk;

pub use commit::shutdown;
pub use devices::{add_terminal, remove_terminal};
pub use directories::Directories;
pub use entry::Entry;
pub use executable::Executable;
pub use file::{CloseObserver, Events, File, Io, OpenFile, OpenFlags, Whence};
pub use inode::Inode;
pub use mapping::backing_for_mmap;
pub use metadata::{Metadata, device_number};
pub use names::{create_socket_node, find_socket_node};
pub use table::{DirFd, Fd, FileTable, MAX_DESCRIPTORS, descriptor_limit};
pub use tree::mount_all;

/// The longest path, with its terminator.
const PATH_MAX: usize = 4096;
