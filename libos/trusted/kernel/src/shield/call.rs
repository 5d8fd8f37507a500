//! The caller's side of the gate. `occlum/shield_gate.h` describes the registers.

use super::buffers::{Block, Transfer};
use super::connection::Connection;
use super::seat::{Request, Stopped};
use super::server::Server;
use crate::prelude::*;
use crate::vfs::Fd;

/// Functions from here up are the LibOS's own requests.
const FIRST_REQUEST: u64 = 0xFFFF_FF00;

/// What a thread remembers from one call to the next. If it is alone in its process, nobody can close its descriptor
/// during a call, and so it needs neither the table's lock nor a reference to the description.
#[derive(Default)]
pub struct Caller(Option<Known>);

struct Known {
    fd: Fd,
    generation: u64,
    server: Arc<Server>,
    connection: u64,
}

impl Caller {
    /// Returns the shield's word. `serve` is [`Loops::serve`](super::Loops::serve), which can so be inlined.
    #[inline(always)]
    pub fn call(&mut self, task: &Task, arguments: &[u64; 6], serve: impl Fn(&Task) -> Stopped) -> Result<u64> {
        let (fd, is_alone) = (Fd(arguments[0] as i32), !task.memory().has_had_threads());
        let _file;
        let (server, connection) = match &self.0 {
            Some(known) if is_alone && (known.fd, known.generation) == (fd, task.files().generation()) => {
                (&known.server, known.connection)
            }
            _ => {
                _file = task.files().get_any(fd)?;
                let connection: &Connection =
                    _file.downcast().ok_or(EBADF.because("the descriptor is no connection to a shield"))?;
                if is_alone {
                    let (server, generation) = (connection.server.clone(), task.files().generation());
                    self.0 = Some(Known { fd, generation, server, connection: connection.id });
                }
                (&connection.server, connection.id)
            }
        };

        let &[_, function, first, second, third, block] = arguments;
        if function >= FIRST_REQUEST {
            return Err(EINVAL.because("only the LibOS makes that request"));
        }
        let request = Request {
            function: function as u32,
            has_block: block != 0,
            words: [first, second, third],
            connection,
            process: task.process.id,
            user: task.process.effective_user(),
        };
        match block {
            0 => server.with_seat(Some(task), |seat| seat.run_with(request, serve)),
            _ => call_with_block(task, server, request, UserPtr::new(block)),
        }
    }
}

#[inline(never)]
fn call_with_block(task: &Task, server: &Server, request: Request, block: UserPtr<Block>) -> Result<u64> {
    let transfer = Transfer::read(task, block)?;
    server.with_seat(Some(task), |seat| {
        let delivery = transfer.deliver(seat.task(), seat.inbox())?;
        let word = seat.run(request)?;
        transfer.collect(seat.task(), delivery).and(Ok(word))
    })
}
