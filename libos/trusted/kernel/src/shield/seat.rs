//! A seat is a thread of a shield that waits in `serve`. Whoever holds its lock runs it, on the holder's own strand.
//!
//! The thread's first strand stays behind as its *keeper*. It passes interruptions on to the strand that has borrowed
//! the thread, and ends the thread when its time has come.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use occlum_platform::lock::{BareLock, BareLockGuard, MappedBareLockGuard};
use occlum_platform::{FpuControls, cpu};

use super::server::{HAS_ENDED, Server};
use crate::prelude::*;
use crate::process::hidden;
use crate::sched::{self, Strand};

/// The LibOS's request for another seat.
const ADD_SEAT: u32 = 0xFFFF_FF00;
const SEATS_PER_CPU: usize = 2;
const MAX_ERRNO: u16 = 4095;

/// Why a shield's thread has stopped running.
#[derive(PartialEq, Eq)]
pub enum Stopped {
    InServe,
    MustExit,
}

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub function: u32,
    pub has_block: bool,
    pub words: [u64; 3],
    pub connection: u64,
    pub process: Pid,
    pub user: u32,
}

impl Request {
    pub fn of_libos(function: u32, connection: u64) -> Self {
        Self { function, connection, ..Self::default() }
    }
}

struct Occupant {
    task: Task,
    /// Those that it had at its first `serve`, with which each call starts.
    controls: FpuControls,
}

#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// `None` once the thread has gone.
    occupant: BareLock<Option<Box<Occupant>>>,
    /// The strand that runs it, or ran it last.
    borrower: SpinLock<Option<Arc<Strand>>>,
}

pub struct Seats {
    places: Box<[Seat]>,
    /// So many have been filled. None is filled twice, since the shield ends with any of them.
    count: AtomicUsize,
    filling: SpinLock<()>,
    /// So many have been filled or asked for.
    promised: AtomicUsize,
    /// One fork must not take another for a call.
    forking: Mutex<()>,
}

impl Seats {
    pub fn new() -> Self {
        let places = (0..SEATS_PER_CPU * sched::cpu_count() as usize).map(|_| Seat::default()).collect();
        let (count, filling, promised, forking) = Default::default();
        Self { places, count, filling, promised, forking }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count.load(Acquire)
    }

    #[inline]
    fn filled(&self) -> &[Seat] {
        &self.places[..self.count()]
    }

    /// Returns the seat's index, or the thread if there is no place for it.
    fn fill(&self, task: Task, controls: FpuControls) -> core::result::Result<usize, Box<Occupant>> {
        let occupant = Box::new(Occupant { task, controls });
        let _filling = self.filling.lock();
        let index = self.count();
        let Some(seat) = self.places.get(index) else { return Err(occupant) };
        *seat.occupant.lock() = Some(occupant);
        self.count.store(index + 1, Release);
        Ok(index)
    }
}

/// For a thread that has called `serve` for the first time. Returns once it has exited, or gives it back at once.
pub fn take_seat(task: Task) -> Option<Task> {
    let (server, own) = (Server::of(&task), task.thread.strand.clone());
    let index = match server.seats.fill(task, FpuControls::current()) {
        Ok(index) => index,
        Err(occupant) => return Some(occupant.task),
    };
    server.changed.notify();
    server.keep(index, &own);
    None
}

/// A seat, for one call.
pub struct Taken<'a> {
    server: &'a Server,
    seat: &'a Seat,
    occupant: MappedBareLockGuard<'a, Occupant>,
    /// Dropped after `occupant`, and so once the seat is free.
    _left: NotifyOnDrop<'a>,
}

struct NotifyOnDrop<'a>(&'a WaitQueue);

impl Drop for NotifyOnDrop<'_> {
    /// This looks without a fence, for which [`Server::wait`] makes up.
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.has_observers() {
            self.0.notify();
        }
    }
}

impl Server {
    fn keep(&self, index: usize, own: &Arc<Strand>) {
        let seat = &self.seats.places[index];
        let pass_on = || seat.borrower.lock().clone().inspect(Strand::interrupt);
        while !own.is_doomed() {
            sched::park(own);
            pass_on();
        }
        // A thread that exits in the middle of a call may leave anything locked.
        self.kill();
        pass_on();
        let vacate = || seat.occupant.try_lock()?.take();
        let Occupant { mut task, .. } = *self.wait(None, vacate).expect("it is not gone before its threads are");
        seat.borrower.lock().take();
        task.move_to(own.clone(), false);
        task.exit();
    }

    #[inline(always)]
    fn try_seat<'a>(&'a self, seat: &'a Seat) -> Option<Taken<'a>> {
        let occupant = (!seat.occupant.is_locked()).then(|| seat.occupant.try_lock()).flatten()?;
        let occupant = BareLockGuard::try_map(occupant, Option::as_deref_mut).ok()?;
        Some(Taken { server: self, seat, occupant, _left: NotifyOnDrop(&self.changed) })
    }

    /// Waits for a seat, and gives it to `work` ready to run on the strand of `caller`, or else on the current one.
    #[inline(always)]
    pub fn with_seat<T>(&self, caller: Option<&Task>, work: impl FnOnce(&mut Taken) -> Result<T>) -> Result<T> {
        // Each virtual CPU has a seat that it tries first, whose memory then stays in its cache.
        let filled = self.seats.filled();
        let usual = filled.get(cpu::index() as usize).or(filled.first());
        let mut taken = match usual.and_then(|seat| self.try_seat(seat)) {
            Some(taken) => taken,
            None => self.wait_for_seat(caller)?,
        };
        if caller.is_none_or(|caller| !Arc::ptr_eq(caller.strand(), taken.task().strand())) {
            taken.lend_to(caller.map_or_else(sched::current, |caller| caller.strand().clone()));
        }
        // The last free seat is the only thread that could be asked to make another.
        let filled = self.seats.filled();
        let may_be_wanted = || !self.shield.is_private() || caller.is_some_and(|it| it.memory().has_had_threads());
        let is_last = || filled.iter().all(|seat| seat.occupant.is_locked());
        if filled.len() < self.seats.places.len() && may_be_wanted() && is_last() {
            taken.add_seat(filled.len(), caller)?;
        }
        work(&mut taken)
    }

    #[cold]
    fn wait_for_seat(&self, caller: Option<&Task>) -> Result<Taken<'_>> {
        self.wait(caller, || self.seats.filled().iter().find_map(|seat| self.try_seat(seat)))
    }

    /// A copy for the child of `parent`. If a call is under way, its memory may be in any state, so the copy is dead.
    pub fn fork(&self, parent: &Task) -> Result<Arc<Self>> {
        let _forking = self.seats.forking.lock();
        let taken: Option<Vec<_>> = self.seats.filled().iter().map(|seat| self.try_seat(seat)).collect();
        let is_alive = |taken: &Vec<Taken>| taken.first().is_some_and(|first| !first.task().thread.must_exit());
        let Some(taken) = taken.filter(is_alive) else { return Ok(Self::dead(self.shield)) };
        let copies = hidden::fork(&taken.iter().map(Taken::task).collect::<Vec<_>>(), parent)?;
        let server = Self::adopt(self.shield, &copies[0].task().process);
        for (copy, original) in copies.into_iter().zip(&taken) {
            let ((task, fiber), server) = (copy.hand_over(), server.clone());
            let own = task.thread.strand.clone();
            let index = server.seats.fill(task, original.occupant.controls).ok().expect("it has as many places");
            own.clone().start(fiber, move || server.keep(index, &own));
        }
        Ok(server)
    }
}

impl Taken<'_> {
    #[inline]
    pub fn task(&self) -> &Task {
        &self.occupant.task
    }

    #[inline(never)]
    fn lend_to(&mut self, strand: Arc<Strand>) {
        // The keeper takes this lock too. So either it finds this strand, or the thread finds what it was woken for.
        let _last = self.seat.borrower.lock().replace(strand.clone());
        self.occupant.task.move_to(strand, self.server.shield.is_private());
    }

    /// Asks for one more than `count`, unless another caller has.
    #[cold]
    fn add_seat(&mut self, count: usize, caller: Option<&Task>) -> Result<()> {
        let (server, seats) = (self.server, &self.server.seats);
        if seats.promised.fetch_max(count + 1, Relaxed) > count {
            return Ok(());
        }
        if self.run(Request::of_libos(ADD_SEAT, 0)) != Ok(0) {
            // A later call asks again. If the shield is ending, this one finds that out.
            seats.promised.store(count, Relaxed);
            return Ok(());
        }
        // A fork must not find the new thread half made.
        server.wait(caller, || (seats.count() > count || self.task().thread.must_exit()).then_some(()))
    }

    /// Where the thread wants a call's block, and the address and the size of its inbox.
    #[inline]
    pub fn inbox(&self) -> (u64, u64, u64) {
        let registers = &self.task().context.borrow().registers;
        (registers.rdx, registers.r10, registers.r8)
    }

    /// Returns from the thread's `serve` with `request`, runs it to the next, and gives its answer.
    #[inline(never)]
    pub fn run(&mut self, request: Request) -> Result<u64> {
        self.run_with(request, self.server.shield.loops.serve)
    }

    #[inline(always)]
    pub fn run_with(&mut self, request: Request, serve: impl Fn(&Task) -> Stopped) -> Result<u64> {
        let Occupant { task, controls } = &mut *self.occupant;
        let registers = &mut task.context.get_mut().registers;
        registers.rax = u64::from(request.function) | u64::from(request.has_block) << 32;
        [registers.rdi, registers.rsi, registers.rdx] = request.words;
        registers.r8 = request.connection;
        registers.r9 = u64::from(request.process as u32) | u64::from(request.user) << 32;

        // What others share must not be left half changed because this caller is being killed.
        task.strand().postpone_doom(!self.server.shield.is_private());
        let callers = FpuControls::current();
        controls.load_and_wipe();
        let stopped = serve(task);
        callers.load_and_wipe();
        task.strand().postpone_doom(false);

        if stopped == Stopped::MustExit {
            self.server.kill();
            return Err(HAS_ENDED);
        }
        let registers = &task.context.get_mut().registers;
        match u16::try_from(registers.rsi as i32) {
            Ok(0) => Ok(registers.rdi),
            Ok(errno @ ..=MAX_ERRNO) => Err(Errno(errno).because("the shield has refused the call")),
            _ => Err(EPROTO.because("the shield has answered with what is no error number")),
        }
    }
}
