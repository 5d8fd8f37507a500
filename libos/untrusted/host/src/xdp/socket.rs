//! The AF_XDP socket of one queue. The enclave reads and writes its rings, and the host only tells the kernel to look.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use memmap2::MmapOptions;
use occlum_abi::sgx::Rights;
use occlum_abi::xdp::{ENTRIES, FRAME_SIZE, FRAMES_SIZE, Queue, RingLayout};
use rustix::io::Errno;
use rustix::net::xdp::{
    SocketAddrXdp, SocketAddrXdpFlags, XDP_PGOFF_RX_RING, XDP_PGOFF_TX_RING, XDP_UMEM_PGOFF_COMPLETION_RING,
    XDP_UMEM_PGOFF_FILL_RING, XdpOptionsFlags, XdpRingOffset, XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use crate::confine::keys;
use crate::shared;

/// The kernel lets go of a queue a moment after the process that had it has ended.
const RELEASE_TIME: Duration = Duration::from_secs(2);

pub struct Socket {
    fd: OwnedFd,
    pub layout: Queue,
    /// The offset of a ring's flags.
    flags: u32,
    /// The transmit ring's producer, as far as the kernel has been told.
    kicked: AtomicU32,
}

pub fn open() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?)
}

fn word(ring: &RingLayout, offset: u32) -> &AtomicU32 {
    // SAFETY: the kernel gave the offset, and the mapping stays.
    unsafe { AtomicU32::from_ptr((ring.address + u64::from(offset)) as *mut u32) }
}

impl Socket {
    /// Gives the socket its frames and its rings, which are never unmapped.
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let frames = shared::map(FRAMES_SIZE)?;
        let (chunk_size, flags) = (FRAME_SIZE as u32, XdpUmemRegFlags::empty());
        let memory = XdpUmemReg { addr: frames, len: FRAMES_SIZE, chunk_size, headroom: 0, flags, tx_metadata_len: 0 };
        sockopt::set_xdp_umem_reg(&fd, memory)?;
        sockopt::set_xdp_umem_fill_ring_size(&fd, ENTRIES)?;
        sockopt::set_xdp_umem_completion_ring_size(&fd, ENTRIES)?;
        sockopt::set_xdp_rx_ring_size(&fd, ENTRIES)?;
        sockopt::set_xdp_tx_ring_size(&fd, ENTRIES)?;
        let offsets = sockopt::xdp_mmap_offsets(&fd)?;
        let map = |at, XdpRingOffset { producer, consumer, desc, .. }, entry_size: u32| -> io::Result<_> {
            let size = desc as u32 + ENTRIES * entry_size;
            let mapping = ManuallyDrop::new(MmapOptions::new().offset(at).len(size as usize).populate().map_raw(&fd)?);
            let [producer, consumer, entries] = [producer, consumer, desc].map(|offset| offset as u32);
            let address = keys::share(mapping.as_ptr() as u64, size.into(), Rights::READ_WRITE)?;
            Ok(RingLayout { address, size, producer, consumer, entries })
        };
        let layout = Queue {
            frames,
            fill: map(XDP_UMEM_PGOFF_FILL_RING, offsets.fr, 8)?,
            receive: map(XDP_PGOFF_RX_RING, offsets.rx, 16)?,
            transmit: map(XDP_PGOFF_TX_RING, offsets.tx, 16)?,
            completion: map(XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr, 8)?,
        };
        let flags = offsets.fr.flags.ok_or(Errno::NOTSUP)? as u32;
        Ok(Self { fd, layout, flags, kicked: AtomicU32::new(0) })
    }

    /// The kernel copies frames only if the driver cannot use them in place.
    pub fn bind(&self, interface: u32, queue: u32) -> io::Result<()> {
        let (address, start) =
            (SocketAddrXdp::new(SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP, interface, queue), Instant::now());
        loop {
            match net::bind(&self.fd, &address) {
                Err(Errno::BUSY) if start.elapsed() < RELEASE_TIME => thread::sleep(Duration::from_millis(5)),
                result => return Ok(result?),
            }
        }
    }

    pub fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(&self.fd).is_ok_and(|options| options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    fn indices(ring: &RingLayout) -> [u32; 2] {
        [ring.consumer, ring.producer].map(|offset| word(ring, offset).load(Acquire))
    }

    /// How many frames the enclave has taken, and how many more wait for it.
    pub fn incoming(&self) -> (u32, u32) {
        let [consumed, produced] = Self::indices(&self.layout.receive);
        (consumed, produced.wrapping_sub(consumed))
    }

    pub fn needs_kick(&self) -> bool {
        Self::indices(&self.layout.transmit)[1] != self.kicked.load(Relaxed)
    }

    /// Has the kernel send what the enclave has queued, and go on receiving if it had run out of frames.
    pub fn kick(&self) {
        if word(&self.layout.fill, self.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0 {
            let _ = net::recv(&self.fd, &mut [0; 0], RecvFlags::DONTWAIT);
        }
        while self.needs_kick() {
            let [before, produced] = Self::indices(&self.layout.transmit);
            let result = net::send(&self.fd, &[], SendFlags::DONTWAIT);
            let [after, _] = Self::indices(&self.layout.transmit);
            // One call copies 32 frames at most. If it has taken none, the device is busy.
            if !matches!(result, Err(Errno::AGAIN | Errno::BUSY | Errno::NOBUFS)) || before == produced {
                return self.kicked.store(produced, Relaxed);
            } else if after == before {
                return;
            }
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
