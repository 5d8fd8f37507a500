//! The instance's network interfaces, of which programs see only `lo`: what the host says of its own proves nothing.

use core::net::Ipv4Addr;

use linux_raw_sys::ioctl as request;
use linux_raw_sys::net::AF_INET;

use super::NO_SUCH_REQUEST;
use super::inet::MTU;
use super::options::bytes_of;
use crate::prelude::*;

pub const INDEX: u32 = 1;
pub const NAME: &[u8] = b"lo\0";
/// `IFF_UP`, `IFF_LOOPBACK` and `IFF_RUNNING`.
pub const FLAGS: u16 = 0x49;
/// `ARPHRD_LOOPBACK`.
pub const HARDWARE: u16 = 772;
pub const QUEUE_LENGTH: u32 = 1000;
pub const PREFIX_LENGTH: u8 = 8;

/// An `ifreq`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Request {
    name: [u8; 16],
    value: [u8; 24],
}

/// An `ifconf`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct List {
    length: i32,
    _padding: u32,
    entries: u64,
}

impl Request {
    fn answer(value: &[u8]) -> Self {
        let mut answer = Self::default();
        answer.name[..NAME.len()].copy_from_slice(NAME);
        answer.value[..value.len()].copy_from_slice(value);
        answer
    }
}

fn address(ip: Ipv4Addr) -> Vec<u8> {
    [&(AF_INET as u16).to_ne_bytes()[..], &[0; 2], &ip.octets()].concat()
}

/// Answers the requests that every kind of socket takes.
pub fn ioctl(task: &Task, number: u32, argument: u64) -> Result<usize> {
    let value = match number {
        request::SIOCGIFCONF => return list(task, UserPtr::new(argument)),
        request::SIOCGIFNAME | request::SIOCGIFINDEX => bytes_of(INDEX),
        request::SIOCGIFFLAGS => bytes_of(FLAGS),
        request::SIOCGIFMTU => bytes_of(MTU),
        request::SIOCGIFMETRIC => bytes_of(0u32),
        request::SIOCGIFTXQLEN => bytes_of(QUEUE_LENGTH),
        request::SIOCGIFMAP => Vec::new(),
        request::SIOCGIFHWADDR => bytes_of(HARDWARE),
        request::SIOCGIFADDR | request::SIOCGIFDSTADDR => address(Ipv4Addr::LOCALHOST),
        request::SIOCGIFNETMASK => address(Ipv4Addr::from_bits(!(u32::MAX >> PREFIX_LENGTH))),
        request::SIOCGIFBRDADDR => address(Ipv4Addr::UNSPECIFIED),
        request::SIOCSIFFLAGS | request::SIOCSIFADDR | request::SIOCSIFNETMASK | request::SIOCSIFMTU => {
            return UserPtr::<Request>::new(argument).read(task).and(Err(EPERM.because("lo cannot be changed")));
        }
        _ => return Err(NO_SUCH_REQUEST),
    };
    let place = UserPtr::<Request>::new(argument);
    let asked = place.read(task)?;
    if !(if number == request::SIOCGIFNAME { asked.value.starts_with(&value) } else { asked.name.starts_with(NAME) }) {
        return Err(ENODEV.because("the only interface is lo"));
    }
    place.write(task, &Request::answer(&value)).map(|()| 0)
}

fn list(task: &Task, place: UserPtr<List>) -> Result<usize> {
    const SIZE: i32 = size_of::<Request>() as i32;
    let list = place.read(task)?;
    // Without a buffer, the caller asks how large one must be.
    let length = if list.entries == 0 || list.length >= SIZE { SIZE } else { 0 };
    if list.entries != 0 && length > 0 {
        UserPtr::new(list.entries).write(task, &Request::answer(&address(Ipv4Addr::LOCALHOST)))?;
    }
    place.write(task, &List { length, ..list }).map(|()| 0)
}
