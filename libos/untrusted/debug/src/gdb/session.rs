//! Running and stopping the program. Every thread of every SIP that runs it is one of gdb's threads, and all of them
//! stop when one does. Other programs run on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use occlum_abi::Outcome;
use occlum_abi::debug::{Held, ProgramId};

use super::breakpoints::{Breakpoints, site_for};
use crate::code::LABEL_SIZE;
use crate::enclave::{Enclave, Event, Memory};
use crate::instruction::Machine;
use crate::program::Program;
use crate::reason::{self, SIGILL};
use crate::unwind::Unwinder;

const POLL: Duration = Duration::from_millis(20);
/// A thread that is stopped by job control, or waits in `vfork`, does not pause.
const TIME_TO_PAUSE: Duration = Duration::from_secs(2);

pub enum Stop {
    Breakpoint(i32),
    Stepped(i32),
    Signal {
        thread: i32,
        number: i32,
    },
    Interrupted(i32),
    /// It has a shared object that gdb has yet to hear of.
    Loaded(i32),
    Finished(Outcome),
}

/// A thread that is held.
pub struct Thread {
    /// With a signal only if that is the program's own, and not a breakpoint's.
    pub held: Held,
    /// Where gdb believes it to be. That is before `held.pc` while it has yet to pass a label.
    pub pc: u64,
    pub is_edited: bool,
    pub delivers_signal: bool,
    is_signal_reported: bool,
    base: u64,
}

/// What gdb has asked for.
#[derive(Default)]
pub struct Plan {
    pub stepping: Option<i32>,
    pub named: BTreeSet<i32>,
    /// Only the named threads run.
    pub is_locked: bool,
}

struct Step {
    thread: i32,
    base: u64,
    from: u64,
    /// Where it may end, by site.
    ends: BTreeMap<u64, u64>,
    /// It only gets the thread off a breakpoint's site, while no other runs.
    is_silent: bool,
}

pub struct Session {
    pub enclave: Enclave,
    pub program: Program,
    id: ProgramId,
    pub threads: BTreeMap<i32, Thread>,
    /// Whether the program has got a shared object since gdb last heard.
    has_new_objects: bool,
    /// Of each code space that the program has run in.
    pub bases: BTreeSet<u64>,
    pub breakpoints: Breakpoints,
    pub plan: Plan,
    step: Option<Step>,
    /// Found without running anything.
    pub next_stop: Option<Stop>,
}

impl Session {
    pub fn new(enclave: Enclave, program: Program, breakpoints: Breakpoints, first: Held) -> Self {
        let (threads, has_new_objects, bases, plan) = Default::default();
        let id = first.program;
        let mut session = Self {
            enclave,
            program,
            id,
            threads,
            has_new_objects,
            bases,
            breakpoints,
            plan,
            step: None,
            next_stop: None,
        };
        session.admit(first);
        session
    }

    /// Takes note of a thread of the program, and returns whether it has reached a site. Any other is let go.
    fn admit(&mut self, mut held: Held) -> Option<bool> {
        let memory = Memory::new(&self.enclave, held.thread);
        let base = held.code_base;
        let is_followed = held.program == self.id && base != 0;
        let Some(Ok((_, has_changed))) = is_followed.then(|| self.program.follow(&self.enclave, held.thread)) else {
            self.enclave.resume(held.thread, None, true);
            return None;
        };
        self.has_new_objects |= has_changed;
        let code = &self.program.code;
        let is_ours = self.breakpoints.explains_fault(code, base, held.pc);
        let is_at_site = held.signal.take_if(|signal| is_ours && signal.number == SIGILL && signal.code > 0).is_some();
        let pc = match held.signal {
            Some(_) => code.past_touch(Unwinder::new(&self.program, &held, &memory).innermost().pc),
            None => self.breakpoints.first_with_site(code, held.pc, 0).unwrap_or(held.pc),
        };
        self.bases.insert(base);
        let thread = Thread { held, pc, base, is_edited: false, delivers_signal: false, is_signal_reported: false };
        self.threads.insert(thread.held.thread, thread);
        Some(is_at_site)
    }

    fn may_run(&self, id: i32) -> bool {
        match &self.step {
            Some(step) if step.is_silent => step.thread == id,
            _ => !self.plan.is_locked || self.plan.named.contains(&id),
        }
    }

    /// Carries out the plan, unless a thread has something to report as it is.
    pub fn resume(&mut self) -> Result<Option<Stop>> {
        self.step = None;
        let ids: Vec<i32> = self.threads.keys().copied().filter(|&id| self.may_run(id)).collect();
        if let Some(&id) = ids.first().filter(|_| std::mem::take(&mut self.has_new_objects)) {
            return Ok(Some(Stop::Loaded(id)));
        }
        if let Some(stop) = ids.iter().find_map(|&id| self.stop_in_place(id)) {
            return Ok(Some(stop));
        }
        let sites = self.breakpoints.sites(&self.program.code);
        let is_stuck = |id: &i32| {
            let thread = &self.threads[id];
            self.plan.stepping != Some(*id) && thread.held.signal.is_none() && sites.contains(&thread.held.pc)
        };
        self.step = match ids.iter().copied().find(is_stuck) {
            Some(id) => self.prepare_step(id, true),
            None => self.plan.stepping.and_then(|id| self.prepare_step(id, false)),
        };
        ids.into_iter().try_for_each(|id| self.release(id)).map(|()| None)
    }

    fn stop_in_place(&mut self, id: i32) -> Option<Stop> {
        let (thread, code) = (self.threads.get_mut(&id)?, &self.program.code);
        if let Some(signal) = thread.held.signal {
            if std::mem::replace(&mut thread.is_signal_reported, true) {
                return None;
            }
            let memory = Memory::new(&self.enclave, id);
            eprintln!("occlum: {}", reason::explain(&Unwinder::new(&self.program, &thread.held, &memory), &signal));
            return Some(Stop::Signal { thread: id, number: signal.number });
        }
        if self.plan.stepping != Some(id) {
            thread.pc = self.breakpoints.first_with_site(code, thread.held.pc, thread.pc)?;
            return Some(Stop::Breakpoint(id));
        }
        (thread.pc < thread.held.pc).then(|| {
            thread.pc += LABEL_SIZE;
            Stop::Stepped(id)
        })
    }

    fn prepare_step(&self, id: i32, is_silent: bool) -> Option<Step> {
        let (thread, code) = (self.threads.get(&id)?, &self.program.code);
        let machine =
            Machine { code, memory: &Memory::new(&self.enclave, id), registers: &thread.held.registers.general };
        let ends = machine.successors(thread.held.pc).into_iter().filter_map(|end| Some((site_for(code, end)?, end)));
        Some(Step { thread: id, base: thread.base, from: thread.held.pc, ends: ends.collect(), is_silent })
    }

    /// Lets a held thread go, if it may run.
    fn release(&mut self, id: i32) -> Result<()> {
        let Some(thread) = self.may_run(id).then(|| self.threads.remove(&id)).flatten() else { return Ok(()) };
        let mut sites = self.breakpoints.sites(&self.program.code);
        if let Some(step) = self.step.as_ref().filter(|step| step.base == thread.base) {
            sites.remove(&step.from);
            sites.extend(step.ends.keys());
        }
        // Another process may have another object at the same place.
        let (ranges, _) = self.program.follow(&self.enclave, id).unwrap_or_default();
        self.breakpoints
            .plant(&self.program.code, thread.base, &ranges, sites)
            .context("cannot set a breakpoint: this kernel does not let /proc/self/mem write to the enclave's code")?;
        self.enclave.resume(id, thread.is_edited.then_some(thread.held.registers), thread.delivers_signal);
        Ok(())
    }

    /// Waits a moment for the running program to stop.
    pub fn poll(&mut self) -> Result<Option<Stop>> {
        let stop = match self.enclave.next_event(POLL) {
            Some(Event::Held(held)) => self.on_held(*held)?,
            Some(Event::Finished(outcome)) => return Ok(Some(Stop::Finished(outcome))),
            None => self.go_on_if_awaited_threads_ended()?,
        };
        Ok(stop.map(|stop| self.halt().unwrap_or(stop)))
    }

    fn on_held(&mut self, held: Held) -> Result<Option<Stop>> {
        let (id, site) = (held.thread, held.pc);
        let Some(is_at_site) = self.admit(held) else { return Ok(None) };
        let step = self.step.as_ref().filter(|step| is_at_site && step.base == self.threads[&id].base);
        let end = step.and_then(|step| step.ends.get(&site).copied());
        if let Some((step, end)) = step.filter(|step| step.thread == id).zip(end) {
            self.threads.entry(id).and_modify(|thread| thread.pc = end);
            return if step.is_silent { self.resume() } else { Ok(Some(Stop::Stepped(id))) };
        }
        if self.threads[&id].held.signal.is_some() {
            return Ok(self.stop_in_place(id));
        }
        if is_at_site && self.breakpoints.first_with_site(&self.program.code, site, 0).is_some() {
            return Ok(Some(Stop::Breakpoint(id)));
        }
        if std::mem::take(&mut self.has_new_objects) {
            return Ok(Some(Stop::Loaded(id)));
        }
        // A thread that has run into the end of another's step waits there.
        if end.is_none() {
            self.release(id)?;
        }
        Ok(None)
    }

    /// The held threads must not wait for ever on a thread that has exited, or that runs another program now.
    fn go_on_if_awaited_threads_ended(&mut self) -> Result<Option<Stop>> {
        if self.step.is_none() && !self.plan.is_locked {
            return Ok(None);
        }
        let is_awaited = |id: &i32| self.step.as_ref().map_or(self.plan.named.contains(id), |step| step.thread == *id);
        if self.enclave.threads_running(self.id).iter().any(is_awaited) {
            return Ok(None);
        }
        self.plan = Plan::default();
        self.resume()
    }

    /// Has every thread of the program held. Returns a stop only if the run ends meanwhile.
    pub fn halt(&mut self) -> Option<Stop> {
        let (deadline, mut asked) = (Instant::now() + TIME_TO_PAUSE, BTreeSet::new());
        loop {
            let mut running = self.enclave.threads_running(self.id);
            running.retain(|id| !self.threads.contains_key(id));
            if running.is_empty() || Instant::now() > deadline {
                return None;
            }
            running.into_iter().filter(|&id| asked.insert(id)).for_each(|id| self.enclave.pause(id));
            match self.enclave.next_event(POLL) {
                Some(Event::Held(held)) => drop(self.admit(*held)),
                Some(Event::Finished(outcome)) => return Some(Stop::Finished(outcome)),
                None => {}
            }
        }
    }

    /// Lets the program run to the end of the run, without breakpoints and with all its signals.
    pub fn detach(&mut self) -> Result<()> {
        self.breakpoints.clear();
        (self.plan, self.step) = Default::default();
        loop {
            while let Some((&id, thread)) = self.threads.iter_mut().next() {
                thread.delivers_signal = thread.held.signal.is_some();
                self.release(id)?;
            }
            let Ok(held) = self.enclave.next_held() else { return Ok(()) };
            self.admit(*held);
        }
    }
}
