//! The options that sockets of every family have.

use linux_raw_sys::net as linux;

use super::socket_of;
use super::syscalls::read_room;
use crate::prelude::*;
use crate::time::Timeval;
use crate::vfs::Fd;

/// Linux's default and limits for the sizes of buffers, which count its bookkeeping too.
pub(super) const DEFAULT_BUFFER: usize = 212_992;
const MAX_BUFFER: usize = 8 << 20;
const MIN_SEND_BUFFER: usize = 4608;
const MIN_RECEIVE_BUFFER: usize = 2304;

/// No option that can be set has a larger value.
const MAX_VALUE: usize = 32;

/// The options that are on or off. Each number is below 64.
const SWITCHES: [u32; 6] = [
    linux::SO_REUSEADDR,
    linux::SO_DONTROUTE,
    linux::SO_BROADCAST,
    linux::SO_KEEPALIVE,
    linux::SO_OOBINLINE,
    linux::SO_PASSCRED,
];

pub(super) const UNKNOWN: Error = ENOPROTOOPT.because("the socket has no such option");
pub(super) const UNKNOWN_LEVEL: Error = EOPNOTSUPP.because("the socket has no options at that level");

#[derive(Clone, Copy)]
pub(super) struct Values {
    switches: u64,
    pub send_buffer: usize,
    pub receive_buffer: usize,
    /// The fewest bytes for which a receive on a stream waits.
    pub low_water: usize,
    /// In nanoseconds.
    pub send_timeout: Option<u64>,
    pub receive_timeout: Option<u64>,
    linger: [i32; 2],
}

impl Values {
    pub fn is_on(&self, switch: u32) -> bool {
        self.switches >> switch & 1 != 0
    }

    /// Whether closing resets the connection, as a linger time of zero asks.
    pub fn resets_on_close(&self) -> bool {
        self.linger == [1, 0]
    }

    fn encode(&self, name: u32) -> Option<Vec<u8>> {
        let timeout = |time: Option<u64>| bytes_of(Timeval::from_nanoseconds(time.unwrap_or(0)));
        Some(match name {
            _ if SWITCHES.contains(&name) => bytes_of(u32::from(self.is_on(name))),
            linux::SO_SNDBUF => bytes_of(self.send_buffer as u32),
            linux::SO_RCVBUF => bytes_of(self.receive_buffer as u32),
            linux::SO_RCVLOWAT => bytes_of(self.low_water as u32),
            linux::SO_SNDLOWAT => bytes_of(1u32),
            linux::SO_SNDTIMEO_OLD | linux::SO_SNDTIMEO_NEW => timeout(self.send_timeout),
            linux::SO_RCVTIMEO_OLD | linux::SO_RCVTIMEO_NEW => timeout(self.receive_timeout),
            linux::SO_LINGER => bytes_of(self.linger),
            _ => return None,
        })
    }

    fn decode(&mut self, name: u32, bytes: &[u8]) -> Result<()> {
        let number: u32 = parse(bytes)?;
        let buffer_size = (2 * number as usize).min(MAX_BUFFER);
        match name {
            _ if SWITCHES.contains(&name) => {
                self.switches = self.switches & !(1 << name) | u64::from(number != 0) << name
            }
            linux::SO_SNDBUF => self.send_buffer = buffer_size.max(MIN_SEND_BUFFER),
            linux::SO_RCVBUF => self.receive_buffer = buffer_size.max(MIN_RECEIVE_BUFFER),
            linux::SO_RCVLOWAT => self.low_water = number.clamp(1, i32::MAX as u32) as usize,
            linux::SO_SNDTIMEO_OLD | linux::SO_SNDTIMEO_NEW => self.send_timeout = parse_timeout(bytes)?,
            linux::SO_RCVTIMEO_OLD | linux::SO_RCVTIMEO_NEW => self.receive_timeout = parse_timeout(bytes)?,
            linux::SO_LINGER => {
                let [is_on, seconds]: [i32; 2] = parse(bytes)?;
                self.linger = if is_on != 0 { [1, seconds] } else { [0, self.linger[1]] };
            }
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }
}

pub(super) fn bytes_of<T: Pod>(value: T) -> Vec<u8> {
    bytemuck::bytes_of(&value).to_vec()
}

/// The value of `SO_ERROR`.
pub(super) fn error_number(pending: Result<()>) -> u32 {
    pending.err().map_or(0, |error| error.errno.0.into())
}

pub(super) fn parse<T: Pod>(bytes: &[u8]) -> Result<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned).ok_or(EINVAL.because("the value is too short"))
}

fn parse_timeout(bytes: &[u8]) -> Result<Option<u64>> {
    let time: Timeval = parse(bytes)?;
    let nanoseconds = Timeval { seconds: time.seconds.max(0), ..time }.to_nanoseconds();
    let nanoseconds = nanoseconds.map_err(|error| EDOM.because(error.reason))?;
    Ok(if time.seconds < 0 { Some(0) } else { Some(nanoseconds).filter(|&time| time != 0) })
}

pub(super) struct Options(SpinLock<Values>);

impl Default for Options {
    fn default() -> Self {
        Self(SpinLock::new(Values {
            switches: 0,
            send_buffer: DEFAULT_BUFFER,
            receive_buffer: DEFAULT_BUFFER,
            low_water: 1,
            send_timeout: None,
            receive_timeout: None,
            linger: [0; 2],
        }))
    }
}

impl Options {
    pub fn get(&self) -> Values {
        *self.0.lock()
    }

    pub fn copy_of(other: &Self) -> Self {
        Self(SpinLock::new(other.get()))
    }

    pub fn set(&self, name: u32, value: &[u8]) -> Result<()> {
        self.0.lock().decode(name, value)
    }

    pub fn turn_on(&self, switch: u32) {
        self.0.lock().switches |= 1 << switch;
    }
}

pub fn sys_setsockopt(task: &Task, fd: Fd, level: u32, name: u32, value: UserPtr<u8>, length: i32) -> Result<usize> {
    let file = task.files().get(fd)?;
    let socket = socket_of(&file)?;
    let length = usize::try_from(length).map_err(|_| EINVAL.because("the length is negative"))?;
    socket.set_option(level, name, &value.read_vec(task, length.min(MAX_VALUE))?).map(|()| 0)
}

pub fn sys_getsockopt(
    task: &Task,
    fd: Fd,
    level: u32,
    name: u32,
    value: UserPtr<u8>,
    length: UserPtr<i32>,
) -> Result<usize> {
    let file = task.files().get(fd)?;
    let socket = socket_of(&file)?;
    let room = read_room(task, length)?;
    let common = socket.options().get().encode(name).filter(|_| level == linux::SOL_SOCKET);
    let mut bytes = common.map_or_else(|| socket.get_option(level, name), Ok)?;
    bytes.truncate(room);
    value.write_slice(task, &bytes)?;
    length.write(task, &(bytes.len() as i32)).map(|()| 0)
}
