//! The files of /dev/attestation, which have Gramine's names and sizes.
//!
//! The two that can be written stand for the caller's own [`Request`], whoever opened them, so no SIP can read or
//! change another's. The others are made when they are opened, from the opener's request.

use occlum_abi::Config;
use occlum_platform::keys;
use sgx_isa::Targetinfo;

use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::vfs::{self, Driver, Entry, File, Io, OpenFlags, Whence};

/// A process's inputs to its reports. A new process has zeros, and `exec` keeps them.
#[derive(Default)]
struct Request([SpinLock<Vec<u8>>; 2]);

#[derive(Clone, Copy)]
enum Input {
    ReportData,
    TargetInfo,
}

impl Input {
    fn size(self) -> usize {
        match self {
            Self::ReportData => 64,
            Self::TargetInfo => Targetinfo::UNPADDED_SIZE,
        }
    }

    fn get(self, task: &Task) -> Vec<u8> {
        let mut value = task.process.attachment::<Request>().0[self as usize].lock().clone();
        value.resize(self.size(), 0);
        value
    }

    /// Writing at the start begins a new value, whose rest is zeros.
    fn set(self, task: &Task, at: usize, bytes: &[u8]) {
        let request = task.process.attachment::<Request>();
        let mut value = request.0[self as usize].lock();
        if at == 0 {
            value.clear();
        }
        value.resize(self.size(), 0);
        value[at..][..bytes.len()].copy_from_slice(bytes);
    }
}

#[derive(Clone, Copy)]
enum Device {
    Input(Input),
    Output(fn(&Task) -> Result<Vec<u8>>),
}

/// A file's index is its minor number.
const DEVICES: [(&str, Device); 6] = [
    ("attestation_type", Device::Output(attestation_type)),
    ("user_report_data", Device::Input(Input::ReportData)),
    ("target_info", Device::Input(Input::TargetInfo)),
    ("my_target_info", Device::Output(|_| Ok(Targetinfo::from(super::own_report()).as_ref().to_vec()))),
    ("report", Device::Output(report)),
    ("quote", Device::Output(|task| super::quote::over(&report_data(task)?))),
];

static IS_FOR_SHIELDS: spin::Once = spin::Once::new();

/// Keeps the files from all but the shields that are allowed them. A program that has been broken into could otherwise
/// get a quote over a key of its own.
pub fn keep_for_shields() {
    IS_FOR_SHIELDS.call_once(|| ());
}

pub fn register_driver() {
    /// From the range that Linux leaves to local use.
    const MAJOR: u32 = 240;

    fn open(task: &Task, _node: &Entry, minor: u32, flags: OpenFlags) -> Result<Box<dyn File>> {
        if !task.process.shield.map_or(!IS_FOR_SHIELDS.is_completed(), |allowed| allowed.attestation) {
            return Err(EACCES.because("in this instance only the shields that are allowed attestation have it"));
        }
        DEVICES.get(minor as usize).ok_or(vfs::NO_SUCH_DEVICE)?.1.open(task, flags)
    }
    let node =
        |(minor, (name, device)): (u32, (&str, Device))| (["attestation/", name].concat(), minor, device.permissions());
    vfs::register_driver(Driver { major: MAJOR, nodes: (0..).zip(DEVICES).map(node).collect(), open });
}

fn attestation_type(_: &Task) -> Result<Vec<u8>> {
    let config: Config = occlum_abi::decode(occlum_platform::config()).expect("it was decoded at the start");
    Ok(if config.simulated { "simulated" } else { "dcap" }.into())
}

fn report_data(task: &Task) -> Result<[u8; 64]> {
    match Input::ReportData.get(task).try_into() {
        Ok(data) if !occlum_handover::is_request(&data) => Ok(data),
        _ => Err(EPERM.because("only the LibOS may ask for the owner's key")),
    }
}

fn report(task: &Task) -> Result<Vec<u8>> {
    let target = Targetinfo::try_copy_from(&Input::TargetInfo.get(task)).expect("the size is right");
    Ok(keys::report(&target, &report_data(task)?).as_ref().to_vec())
}

impl Device {
    fn permissions(self) -> u16 {
        if matches!(self, Self::Input(_)) { 0o666 } else { 0o444 }
    }

    fn open(self, task: &Task, flags: OpenFlags) -> Result<Box<dyn File>> {
        let contents = match self {
            Self::Input(input) => Contents::Input(input),
            Self::Output(_) if flags.is_writable() => return Err(EACCES.because("this file is read-only")),
            Self::Output(make) => Contents::Output(make(task)?),
        };
        Ok(Box::new(Opened { contents, position: Mutex::new(0) }))
    }
}

enum Contents {
    Input(Input),
    Output(Vec<u8>),
}

struct Opened {
    contents: Contents,
    position: Mutex<u64>,
}

impl Opened {
    /// Transfers at the call's own offset, or else at the file's, which then moves.
    fn at_offset(&self, io: &Io, transfer: impl FnOnce(usize) -> Result<usize>) -> Result<usize> {
        let mut position = self.position.lock();
        let count = transfer(io.offset.unwrap_or(*position) as usize)?;
        if io.offset.is_none() {
            *position += count as u64;
        }
        Ok(count)
    }
}

impl File for Opened {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        let bytes = match &self.contents {
            Contents::Input(input) => &input.get(io.task),
            Contents::Output(bytes) => bytes,
        };
        self.at_offset(io, |at| sink.put(bytes.get(at..).unwrap_or_default()))
    }

    /// Data that does not fit is refused whole, since a report over part of it would mislead.
    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        let Contents::Input(input) = self.contents else { return Err(EBADF.because("this file is read-only")) };
        self.at_offset(io, |at| {
            if at.saturating_add(source.remaining()) > input.size() {
                return Err(EFBIG.because("the data is longer than its field"));
            }
            let mut bytes = vec![0; source.remaining()];
            let count = source.take(&mut bytes)?;
            if count > 0 {
                input.set(io.task, at, &bytes[..count]);
            }
            Ok(count)
        })
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        whence.move_without_end(&mut self.position.lock(), offset)
    }
}
