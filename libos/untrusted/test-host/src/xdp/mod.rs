//! A host that plays the kernel's part in AF_XDP, and lies, on the simulator with one virtual CPU.
//!
//! It talks to the tests' echo server at port 7000: some honest requests, then the lie, more requests, and one to quit.
//! At the end it reports on standard error how often it lied, and how many echoes came through the rings.

mod device;
mod lies;

use std::io;
use std::ops::Range;
use std::sync::Mutex;

use device::{Device, produce};
use occlum_abi::call::Call;
use occlum_abi::shared;
use occlum_abi::xdp::{Layout, Request, Route};
use occlum_host::backend::{Backend, Entry, Exit};
use occlum_host::sim::Simulator;
use occlum_host::{Finished, Run};
use occlum_packet::Datagram;

const LIE_AT: u32 = 20;
const QUIT_AT: u32 = 40;
const REQUEST: &[u8] = b"echo this, and nothing else";

pub fn run(run: Run, lie: &str) -> io::Result<Finished> {
    occlum_host::run_on(run, |run, blueprint| {
        let simulator = Simulator::start(blueprint, &run.signature, run.simulated_cpu)?;
        let enclave = simulator.base()..simulator.base() + blueprint.size;
        let liar = Mutex::new(Liar { lie: lie.into(), enclave, device: Device::new(), tally: Tally::default() });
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

#[derive(Default)]
struct Tally {
    shared: u64,
    /// What the call that is being made is to return instead.
    answer: Option<u64>,
    is_in_handler: bool,
    is_steered: bool,
    requests: u32,
    last_sent: u64,
    echoes: u32,
    lies: usize,
}

struct Liar {
    lie: String,
    enclave: Range<u64>,
    device: Device,
    tally: Tally,
}

fn packet(is_v4: bool, payload: &[u8]) -> Vec<u8> {
    let ends = if is_v4 { ["192.0.2.2:9", "192.0.2.1:7000"] } else { ["[2001:db8::2]:9", "[2001:db8::1]:7000"] };
    let [source, destination] = ends.map(|text| text.parse().expect("it is an address"));
    let mut room = [0; 256];
    let length = Datagram { source, destination, hop_limit: 64, class: 0, payload }.build([2; 6], [4; 6], &mut room);
    room[..length.expect("it fits")].to_vec()
}

impl Liar {
    fn before(&mut self, entry: &mut Entry) {
        match entry {
            Entry::Enter([_, address, ..]) if self.tally.shared == 0 => self.tally.shared = *address,
            Entry::Enter([_, result, ..]) => *result = self.tally.answer.take().unwrap_or(*result),
            Entry::Resume => {}
        }
    }

    fn after(&mut self, exit: &mut Exit) {
        let Exit::Left([number, request, ..]) = exit else {
            self.tally.is_in_handler = true;
            return;
        };
        match Call::try_from(*number).ok().filter(|_| !std::mem::take(&mut self.tally.is_in_handler)) {
            Some(Call::Xdp) => self.tally.answer = Some(self.answer(*request)),
            Some(Call::Idle) if self.tally.is_steered && self.tally.requests <= QUIT_AT => {
                self.take_echoes();
                self.send_request();
                *number = Call::Submit as u64;
                *request = 0;
            }
            Some(Call::Finish) => eprintln!("host: lies: {}\nhost: echoes: {}", self.tally.lies, self.tally.echoes),
            _ => {}
        }
    }

    fn answer(&mut self, request: u64) -> u64 {
        let reply = match Request::try_from(request).expect("the enclave is honest") {
            Request::Open => {
                let mut layout = Layout { interface: 2, queues: vec![self.device.0] };
                self.tally.lies += lies::about_layout(&self.lie, &mut layout, &self.enclave).iter().count();
                occlum_abi::encode(&layout)
            }
            Request::Steer => {
                self.tally.is_steered = true;
                return 1;
            }
            Request::Route => {
                let mut route = Route { source: [192, 0, 2, 1].into(), interface: [4; 6], next_hop: [2; 6], mtu: 1500 };
                self.tally.lies += lies::about_route(&self.lie, &mut route).iter().count();
                occlum_abi::encode(&route)
            }
        };
        // SAFETY: the first virtual CPU's buffer is mapped, and that CPU is outside.
        unsafe { ((self.tally.shared + shared::buffer(0)) as *mut u8).copy_from(reply.as_ptr(), reply.len()) };
        reply.len() as u64
    }

    fn take_echoes(&mut self) {
        while let Some((offset, frame)) = self.device.take_sent() {
            assert_eq!(occlum_packet::parse(&frame).map(|echo| echo.payload), Ok(REQUEST));
            produce(&self.device.0.completion, [offset]);
            (self.tally.last_sent, self.tally.echoes) = (offset, self.tally.echoes + 1);
        }
    }

    fn send_request(&mut self) {
        let (device, number) = (&self.device, self.tally.requests);
        let send = |packet: &[u8]| produce(&device.0.receive, device.place(packet));
        let honest = if number == QUIT_AT { packet(false, b"quit") } else { packet(true, REQUEST) };
        let descriptor = device.place(&honest);
        produce(&device.0.receive, descriptor);
        self.tally.requests += 1;
        let mut false_packet = packet(!self.lie.starts_with("v6:"), REQUEST);
        let is_told = match self.lie.split_once(':') {
            _ if self.lie == "changing-source" && (LIE_AT..LIE_AT + 2).contains(&number) => {
                lies::keep_changing_source(device.0.frames + descriptor[0]);
                true
            }
            _ if number != LIE_AT => false,
            Some((_, change)) => lies::about_packet(change, &mut false_packet).map(|()| send(&false_packet)).is_some(),
            None => lies::about_rings(&self.lie, device, &honest, self.tally.last_sent).is_some(),
        };
        self.tally.lies += usize::from(is_told);
    }
}
