//! Descriptors, paths and mounts. `docs/reference/files.md` says how they behave.
//!
//! A descriptor ([`FileTable`]) refers to a description ([`OpenFile`]) of some kind of [`File`]. A path leads to an
//! [`Entry`], which is one name of an [`Inode`] in a mounted file system.

mod attributes;
mod blocking;
mod bounce;
mod cache;
pub mod commit;
mod contents;
mod create;
pub mod devices;
mod directories;
mod directory;
mod entry;
mod executable;
mod file;
mod host_links;
pub mod host_quota;
mod inode;
pub mod inotify;
pub mod lease;
mod locks;
mod mapping;
mod memfd;
pub mod metadata;
pub mod mount;
mod names;
mod open;
mod owner;
mod permission;
mod private;
mod regular;
mod rename;
mod special;
mod syncing;
pub mod syscalls;
mod table;
#[cfg(test)]
mod tests;
pub mod translation;
pub mod tree;
pub mod walk;
mod xattr;

pub use blocking::{Blocking, Queues, events_if, expect_whole, progress_or, report_count, signal_broken_pipe};
pub use commit::shutdown;
pub use create::CreateFlags;
pub use devices::{
    Driver, NO_SUCH_DEVICE, PTS_MAJOR, add_terminal, fill_with_random, register_driver, remove_terminal,
};
pub use directories::Directories;
pub use entry::Entry;
pub use executable::Executable;
pub use file::{CloseObserver, Events, File, Io, OpenFile, OpenFlags, Whence};
pub use inode::Inode;
pub use mapping::backing_for_mmap;
pub use metadata::{Metadata, device_number};
pub use names::{create_socket_node, find_socket_node};
pub use special::{Proc, file_system_types, register_fifos, register_proc};
pub use table::{DirFd, Fd, FileTable, MAX_DESCRIPTORS, descriptor_limit};

/// The longest path, with its terminator.
const PATH_MAX: usize = 4096;
