//! A host that lies in the I/O rings, on the simulator, with one virtual CPU. It stands between the enclave and the
//! real rings, of either path, and gives the enclave a copy of the indices and completions.
//!
//! Its name is `LIE/OPCODE`. It lies about operations with that opcode, from one `FIONREAD` on standard input until the
//! next. At the end it reports on standard error how often it lied, and what it found in the shared memory.

mod leaks;
mod lies;
mod mirror;

use std::io;
use std::ops::Range;
use std::sync::Mutex;

use lies::Lie;
use mirror::Mirror;
use occlum_abi::call::Call;
use occlum_abi::ring::{MAX_LAYOUT, Opcode};
use occlum_abi::shared;
use occlum_host::backend::{Backend, Entry, Exit};
use occlum_host::sim::Simulator;
use occlum_host::{Finished, Run};

pub fn run(run: Run, name: &str) -> io::Result<Finished> {
    let (lie, opcode) = name.split_once('/').unwrap_or((name, ""));
    let lie = Lie::named(lie).ok_or_else(|| crate::unknown(name))?;
    let target = (0..=u8::MAX).filter_map(|code| Opcode::try_from(code).ok()).find(|it| format!("{it:?}") == opcode);
    occlum_host::run_on(run, |run, blueprint| {
        let simulator = Simulator::start(blueprint, &run.signature, run.simulated_cpu)?;
        let enclave = simulator.base()..simulator.base() + blueprint.size;
        let liar = Mutex::new(Liar {
            lie,
            target,
            enclave,
            shared: 0,
            mirror: None,
            last_call: None,
            is_in_handler: false,
            is_armed: false,
            told: 0,
        });
        Ok(crate::meddler::around(simulator, move |cpu, mut entry| {
            assert_eq!(cpu, 0, "the instance must have one virtual CPU");
            let mut liar = liar.lock().expect("a panic ends the process");
            liar.before(&mut entry);
            let mut exit = simulator.enter(cpu, entry)?;
            liar.after(&mut exit);
            Ok(exit)
        }))
    })
}

struct Liar {
    lie: Lie,
    target: Option<Opcode>,
    enclave: Range<u64>,
    shared: u64,
    mirror: Option<Mirror>,
    last_call: Option<Call>,
    is_in_handler: bool,
    is_armed: bool,
    told: u64,
}

impl Liar {
    fn before(&mut self, entry: &mut Entry) {
        match (entry, self.last_call.take()) {
            (Entry::Enter([_, address, ..]), _) if self.shared == 0 => self.shared = *address,
            (Entry::Enter([_, length, ..]), Some(Call::OpenRings)) => *length = self.replace_layout(),
            _ => {}
        }
        if let (Lie::Clock(tell), true) = (self.lie, self.is_armed) {
            tell(self.shared, self.told);
            self.told += 1;
        }
        let Some(mirror) = &mut self.mirror else { return };
        while let Some(mut answer) = mirror.next_answer(self.shared) {
            let is_target = self.is_armed && self.target.is_none_or(|opcode| opcode == answer.request.opcode);
            match self.lie {
                Lie::Answer(tell) if is_target => {
                    self.told += 1;
                    tell(mirror, &mut answer);
                }
                _ => {}
            }
            mirror.post(&answer);
        }
    }

    /// Returns the new layout's length.
    fn replace_layout(&mut self) -> u64 {
        // SAFETY: the first virtual CPU's buffer is mapped, and that CPU is outside.
        let buffer = unsafe { &mut *((self.shared + shared::buffer(0)) as *mut [u8; MAX_LAYOUT]) };
        let mirror = self.mirror.insert(Mirror::new(occlum_abi::decode(buffer).expect("the real host is honest")));
        let mut layout = mirror.shown.layout;
        if let Lie::Layout(tell) = self.lie {
            self.told += 1;
            tell(&mut layout, self.enclave.clone());
        }
        let encoded = occlum_abi::encode(&layout);
        buffer[..encoded.len()].copy_from_slice(&encoded);
        encoded.len() as u64
    }

    fn after(&mut self, exit: &mut Exit) {
        let Exit::Left([number, descriptor, ..]) = exit else {
            self.is_in_handler = true;
            return;
        };
        if std::mem::take(&mut self.is_in_handler) {
            return;
        }
        self.last_call = Call::try_from(*number).ok();
        if let Some(mirror) = &mut self.mirror {
            lies::stop_flipping();
            mirror.pass_on_submissions(&self.enclave);
            if self.last_call == Some(Call::Idle) && mirror.shown.unreaped() > 0 {
                *number = Call::Submit as u64;
            }
        }
        match self.last_call {
            Some(Call::Control) if *descriptor == 0 => self.is_armed = !self.is_armed,
            Some(Call::Finish) => {
                eprintln!("host: lies: {}", self.told);
                leaks::report(self.shared, &self.enclave);
            }
            _ => {}
        }
    }
}
