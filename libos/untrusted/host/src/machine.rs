//! What the threads of one run share: the enclave, its virtual CPUs and its files.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use occlum_abi::{Outcome, Report, shared};
use zeroize::Zeroizing;

use crate::attestation::Attestation;
use crate::backend::Backend;
use crate::clock::Clock;
use crate::confine::grants::Grants;
use crate::confine::pages::Warden;
use crate::hostfs::HostMounts;
use crate::idle::Idling;
use crate::io::HostIo;
use crate::ring::Broker;
use crate::service::Server;
use crate::shared::Shared;
use crate::vcpu::VirtualCpu;
use crate::xdp::Xdp;

pub struct Machine {
    pub backend: &'static dyn Backend,
    pub pages: Warden,
    pub shared: Shared,
    pub clock: Clock,
    pub cpus: Vec<VirtualCpu>,
    /// Encoded, until the enclave has asked for it.
    pub launch: Mutex<Zeroizing<Vec<u8>>>,
    pub image: File,
    pub volume: File,
    /// Where the volume's intent log is, or is to be made.
    pub volume_log: Option<std::path::PathBuf>,
    pub attestation: Attestation,
    pub mounts: HostMounts,
    pub io: HostIo,
    /// If the enclave takes commands.
    pub server: Option<Server>,
    pub grants: Arc<Grants>,
    pub broker: Broker,
    pub idling: Idling,
    pub xdp: Option<Xdp>,
    pub finished: Sender<Report>,
}

impl Machine {
    /// Posts [event](shared::event) bits, and gets some virtual CPU to look at them.
    pub fn post_event(&self, bits: u64) {
        self.shared.word(shared::EVENTS).fetch_or(bits, SeqCst);
        self.call_a_cpu();
    }

    pub fn call_a_cpu(&self) {
        match self.cpus.iter().find(|cpu| cpu.is_idle()) {
            Some(idle) => idle.wake(),
            None => self.cpus[0].interrupt(),
        }
    }

    /// Whether the enclave has left the host anything to do.
    pub fn has_submissions(&self) -> bool {
        self.broker.memory.untaken() > 0 || self.has_unsent_frames()
    }

    pub fn has_unsent_frames(&self) -> bool {
        self.xdp.as_ref().is_some_and(Xdp::needs_kick)
    }

    /// How many frames wait for the enclave.
    pub fn frames(&self) -> u32 {
        self.xdp.as_ref().map_or(0, |xdp| xdp.incoming().1)
    }

    /// Whether the host has left the enclave anything to take.
    pub fn has_news(&self) -> bool {
        self.broker.memory.unreaped() > 0 || self.frames() > 0
    }

    /// A number that changes whenever the enclave takes news.
    pub fn progress(&self) -> u32 {
        self.broker.memory.reaped().wrapping_add(self.xdp.as_ref().map_or(0, |xdp| xdp.incoming().0))
    }

    /// One of these is readable while frames wait.
    pub fn frame_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.xdp.iter().flat_map(Xdp::fds)
    }

    /// Ends the run. The first report stands.
    pub fn finish(&self, report: Report) {
        let _ = self.finished.send(report);
    }

    /// Ends the run without the enclave's own report.
    pub fn abandon(&self, outcome: Outcome) {
        self.finish(Report { outcome, system_calls: 0, peak_memory: 0 });
    }

    pub fn exits(&self) -> Vec<(String, u64)> {
        let mut totals = BTreeMap::from([("PageAdded".to_string(), self.backend.pages_added())]);
        for (cause, count) in self.cpus.iter().flat_map(VirtualCpu::exits) {
            *totals.entry(cause.to_string()).or_default() += count;
        }
        totals.into_iter().filter(|(_, count)| *count > 0).collect()
    }
}
