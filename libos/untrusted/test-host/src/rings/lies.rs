//! The lies, by name.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, Once};
use std::thread;

use occlum_abi::PAGE;
use occlum_abi::ring::envelope::{ADDRESS_LENGTH, CONTROL_LENGTH};
use occlum_abi::ring::{COMPLETIONS, KernelView, Layout, RECEIVE_BUFFERS, RECEIVE_SIZE, Reply, SUBMISSIONS};
use occlum_abi::shared::{CLOCK_EPOCH, CLOCK_SCALE, CLOCK_TICKS, CLOCK_TIME};

use super::mirror::{Answer, Mirror};

#[derive(Clone, Copy)]
pub enum Lie {
    /// It is given the enclave's addresses.
    Layout(fn(&mut Layout, Range<u64>)),
    Answer(fn(&mut Mirror, &mut Answer)),
    /// Told at each entry. It is given the shared memory's address, and the number of earlier lies.
    Clock(fn(u64, u64)),
}

impl Lie {
    pub fn named(name: &str) -> Option<Self> {
        let layout = || Self::about_layout(name).map(Self::Layout);
        let clock = || (name == "time-runs-backwards").then_some(Self::Clock(turn_clock_back));
        Self::about_answers(name).map(Self::Answer).or_else(layout).or_else(clock)
    }

    fn about_layout(name: &str) -> Option<fn(&mut Layout, Range<u64>)> {
        Some(match name {
            "control-inside" => |layout, enclave| layout.control = enclave.start + PAGE,
            "control-overlaps-start" => |layout, enclave| layout.control = enclave.start - 8,
            "control-wraps" => |layout, _| layout.control = u64::MAX - 7,
            "control-unaligned" => |layout, _| layout.control += 4,
            "control-null" => |layout, _| layout.control = 0,
            "control-small" => |layout, _| layout.control_size = 64,
            "submissions-inside" => |layout, enclave| layout.submissions = enclave.start + PAGE,
            "submissions-overlap-end" => |layout, enclave| layout.submissions = enclave.end - 8,
            "index-outside" => |layout, _| layout.submission_tail = layout.control_size,
            "index-unaligned" => |layout, _| layout.completion_head += 2,
            "view-inside" => |layout, enclave| layout.kernel = Some(view(enclave.start + PAGE, 0)),
            "view-index-outside" => |layout, _| layout.kernel = Some(view(layout.control, PAGE as u32)),
            "completions-outside" => |layout, _| layout.completions = u32::MAX - 7,
            _ => return None,
        })
    }

    fn about_answers(name: &str) -> Option<fn(&mut Mirror, &mut Answer)> {
        Some(match name {
            "nothing" => |_, _| {},
            "head-ahead" => |mirror, _| mirror.head_error = SUBMISSIONS,
            "head-wraps" => |mirror, _| mirror.head_error = 1 << 31,
            "tail-ahead" => |mirror, _| mirror.tail_error = COMPLETIONS,
            "tail-behind" => |mirror, _| mirror.tail_error = COMPLETIONS.wrapping_neg(),
            "stale-entry" => |mirror, _| mirror.tail_error = 1,
            "duplicate" => |mirror, answer| mirror.post(answer),
            "invented" => |mirror, answer| _ = mirror.shown.post(&Reply { token: u64::MAX, ..answer.reply }),
            "next-token" => |_, answer| answer.reply.token += 1 << 32,
            "buffer-outside" => |_, answer| answer.reply.buffer = Some(RECEIVE_BUFFERS),
            "no-buffer" => |_, answer| answer.reply.buffer = None,
            "long" => |_, answer| answer.reply.result = answer.request.length.max(RECEIVE_SIZE) as i32 + 1,
            "one-too-long" => |_, answer| answer.reply.result = answer.request.length as i32 + 1,
            "zero" => |_, answer| answer.reply.result = 0,
            "put-off" => |_, answer| fail_every_other(answer, libc::EAGAIN),
            "interrupted" => |_, answer| fail_every_other(answer, libc::EINTR),
            // The LibOS's own ERESTARTSYS.
            "internal-error" => |_, answer| answer.reply.result = -512,
            "lowest-error" => |_, answer| answer.reply.result = i32::MIN,
            "long-address" => |_, answer| word(address_length(answer)).store(129, SeqCst),
            "long-control" => |_, answer| word(answer.request.offset + CONTROL_LENGTH as u64).store(1 << 20, SeqCst),
            "wrong-data" => |_, answer| _ = word(answer.data).fetch_xor(1, SeqCst),
            "changing-result" => |mirror, _| keep_flipping(mirror.next_result(), 1 << 24),
            "changing-address" => |_, answer| keep_flipping(address_length(answer), 1 << 24),
            "changing-data" => |_, answer| keep_flipping(answer.data, 1),
            _ => return None,
        })
    }
}

fn view(address: u64, flags: u32) -> KernelView {
    KernelView { address, completion_head: 0, completion_tail: 0, flags }
}

fn word(address: u64) -> &'static AtomicU64 {
    // SAFETY: every address that a lie uses is an aligned one in the rings or the shared memory, which stay mapped.
    unsafe { AtomicU64::from_ptr(address as *mut u64) }
}

fn fail_every_other(answer: &mut Answer, errno: i32) {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    if COUNT.fetch_add(1, SeqCst).is_multiple_of(2) {
        answer.reply.result = -errno;
    }
}

fn address_length(Answer { request, .. }: &Answer) -> u64 {
    request.offset + ADDRESS_LENGTH as u64
}

static FLIPPED: AtomicU64 = AtomicU64::new(0);
static FLIPPING: Mutex<()> = Mutex::new(());

/// Has another thread turn these bits of a word on and off, as fast as it can, until the enclave's next call.
fn keep_flipping(address: u64, bits: u64) {
    static STARTED: Once = Once::new();
    FLIPPED.store(address, SeqCst);
    STARTED.call_once(|| {
        thread::spawn(move || {
            loop {
                while FLIPPED.load(SeqCst) == 0 {
                    std::hint::spin_loop();
                }
                let _flipping = FLIPPING.lock();
                if let address @ 1.. = FLIPPED.load(SeqCst) {
                    word(address).fetch_xor(bits, SeqCst);
                    word(address).fetch_xor(bits, SeqCst);
                }
            }
        });
    });
}

/// The word may be used again, and the real host would then take the flips for the enclave's doing.
pub fn stop_flipping() {
    FLIPPED.store(0, SeqCst);
    drop(FLIPPING.lock());
}

/// Every fifth entry finds the clock stopped at zero, and the rest find it as it was.
fn turn_clock_back(shared: u64, told: u64) {
    static TRUTH: [AtomicU64; 4] = [const { AtomicU64::new(0) }; _];
    for (offset, truth) in [CLOCK_TICKS, CLOCK_TIME, CLOCK_SCALE, CLOCK_EPOCH].into_iter().zip(&TRUTH) {
        match told % 5 {
            0 => truth.store(word(shared + offset).swap(0, SeqCst), SeqCst),
            1 => word(shared + offset).store(truth.load(SeqCst), SeqCst),
            _ => {}
        }
    }
}
