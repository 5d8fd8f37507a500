//! Hosts that lie when they start a virtual CPU. Each reports the enclave's first answer, and ends the run there.

use std::io;
use std::ops::Range;

use occlum_abi::call::Call;
use occlum_abi::{PAGE, layout, shared};
use occlum_host::backend::{Entry, Exit};

use super::{Host, Tactic, is_last_word};

pub enum FirstEntry {
    /// Gives this address for the shared memory, from the true one and the enclave's.
    SharedMemory(fn(u64, &Range<u64>) -> u64),
    Cpus {
        entered: u32,
        claimed: u64,
    },
    /// Says that there is one, lets that start, and then enters another.
    LateCpu,
}

impl FirstEntry {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "shared-inside" => Self::SharedMemory(|_, enclave| enclave.start + layout::HEAP),
            "shared-across-start" => Self::SharedMemory(|_, enclave| enclave.start - shared::SIZE + PAGE),
            "shared-just-below" => Self::SharedMemory(|_, enclave| enclave.start - shared::SIZE),
            "shared-across-end" => Self::SharedMemory(|_, enclave| enclave.end - PAGE),
            "shared-just-above" => Self::SharedMemory(|_, enclave| enclave.end),
            "shared-wrapping" => Self::SharedMemory(|_, _| PAGE.wrapping_neg()),
            "shared-tagged" => Self::SharedMemory(|_, enclave| 1 << 57 | (enclave.start + layout::HEAP)),
            "shared-null" => Self::SharedMemory(|_, _| 0),
            "shared-unaligned" => Self::SharedMemory(|address, _| address + 4),
            "no-cpus" => Self::Cpus { entered: 0, claimed: 0 },
            "too-many-cpus" => Self::Cpus { entered: 0, claimed: 3 },
            "uncounted-cpu" => Self::Cpus { entered: 1, claimed: 1 },
            "counted-cpu" => Self::Cpus { entered: 1, claimed: 2 },
            "late-cpu" => Self::LateCpu,
            _ => return None,
        })
    }
}

impl Tactic for FirstEntry {
    fn enter(&mut self, host: &mut Host, entry: Entry) -> io::Result<Exit> {
        let Entry::Enter([_, mut address, ..]) = entry else { unreachable!("the run ends before any resumption") };
        match *self {
            Self::SharedMemory(choose) => address = choose(address, &host.enclave),
            Self::Cpus { entered, claimed } => (host.cpu, host.cpu_count) = (entered, claimed),
            Self::LateCpu => {
                host.prepare(entry);
                host.enter_undisturbed(Entry::Enter([0, address, 0, 0, 0]))?;
                host.cpu = 1;
            }
        }
        host.prepare(entry);
        let exit = host.enter_undisturbed(Entry::Enter([0, address, 0, 0, 0]))?;
        if is_last_word(exit) {
            host.check_that_it_stays_finished()?;
        }
        match exit {
            Exit::Left([call, ..]) => eprintln!("host: answer: {:?}", Call::try_from(call).expect("it is a host call")),
            _ => eprintln!("host: answer: a fault"),
        }
        Err(io::Error::other("the host has seen enough"))
    }
}
