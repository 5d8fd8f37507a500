//! What a descriptor of /dev/shields refers to.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::Shield;
use super::server::Server;
use crate::account::Charge;
use crate::prelude::*;
use crate::process::Process;
use crate::vfs::{File, OpenFile};

/// About what one takes in the LibOS until its shield has heard that it is closed.
const SIZE: usize = 128;

pub struct Connection {
    pub server: Arc<Server>,
    /// A copy that `fork` makes keeps it, since the copy of the shield knows it by that.
    pub id: u64,
    charge: Option<Charge>,
}

impl Connection {
    pub fn open(task: &Task, shield: &'static Shield) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);

        let charge = Some(task.charge(SIZE)?);
        let connection = Self { server: Server::for_caller(shield, task)?, id: NEXT_ID.fetch_add(1, Relaxed), charge };
        let server = &connection.server;
        server.wait(Some(task), || (server.seats.count() > 0).then_some(()))?;
        Ok(connection)
    }
}

impl File for Connection {
    fn closes_on_exec(&self) -> bool {
        true
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        match self.charge.take().filter(|_| !self.server.shield.is_private()) {
            Some(charge) => self.server.note_closed(self.id, charge),
            None => self.server.kill(),
        }
    }
}

/// Gives a new `child` its own copy of each shield that is its parent's alone.
pub fn copy_for_child(parent: &Task, child: &Process) -> Result<()> {
    // Descriptors that share a connection share its copy.
    let mut copies: Vec<(Arc<OpenFile>, Arc<OpenFile>)> = Vec::new();
    let first = child.files.next_open(0);
    for fd in core::iter::successors(first, |&fd| child.files.next_open(usize::from(fd) + 1)) {
        let file = child.files.get_any(fd)?;
        let Some(connection) = file.downcast::<Connection>().filter(|it| it.server.shield.is_private()) else {
            continue;
        };
        let copy = match copies.iter().find(|(original, _)| Arc::ptr_eq(original, &file)) {
            Some((_, copy)) => copy.clone(),
            None => {
                let server = connection.server.fork(parent)?;
                let copy = file.with_file(Connection { server, id: connection.id, charge: None });
                copies.push((file.clone(), copy.clone()));
                copy
            }
        };
        child.files.substitute(fd, copy);
    }
    Ok(())
}
