//! The alternate stack for handlers.

use linux_raw_sys::general::{MINSIGSTKSZ, SS_DISABLE, SS_ONSTACK};

use crate::prelude::*;

const SS_AUTODISARM: u32 = 1 << 31;

/// `stack_t`. As the thread keeps it, its size is zero if there is none, and its only flag is `SS_AUTODISARM`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AlternateStack {
    start: u64,
    flags: u32,
    padding: u32,
    size: u64,
}

impl AlternateStack {
    pub(super) fn holds(self, stack_pointer: u64) -> bool {
        stack_pointer > self.start && stack_pointer - self.start <= self.size
    }

    pub(super) fn is_in_use(self, stack_pointer: u64) -> bool {
        !self.disarms() && self.holds(stack_pointer)
    }

    /// Whether a handler's start takes it away until that returns.
    pub(super) fn disarms(self) -> bool {
        self.flags & SS_AUTODISARM != 0
    }

    pub(super) fn top(self) -> Option<u64> {
        (self.size != 0).then_some(self.start.wrapping_add(self.size))
    }

    /// As a thread with this stack pointer is told of it.
    pub(super) fn shown(self, stack_pointer: u64) -> Self {
        let mode = if self.size == 0 { SS_DISABLE } else { u32::from(self.is_in_use(stack_pointer)) * SS_ONSTACK };
        Self { flags: self.flags | mode, ..self }
    }
}

impl Task {
    pub(super) fn set_alternate_stack(&self, new: AlternateStack) -> Result<()> {
        if self.signals.stack.get().is_in_use(self.context.borrow().stack_pointer) {
            return Err(EPERM.because("the thread is running on its alternate stack"));
        }
        self.signals.stack.set(match new.flags & !SS_AUTODISARM {
            SS_DISABLE => AlternateStack::default(),
            0 | SS_ONSTACK if new.size < MINSIGSTKSZ.into() => return Err(ENOMEM.because("the stack is too small")),
            0 | SS_ONSTACK => AlternateStack { flags: new.flags & SS_AUTODISARM, padding: 0, ..new },
            _ => return Err(EINVAL.because("unknown flags")),
        });
        Ok(())
    }
}

pub fn sys_sigaltstack(task: &Task, new: UserPtr<AlternateStack>, old: UserPtr<AlternateStack>) -> Result<usize> {
    let shown = task.signals.stack.get().shown(task.context.borrow().stack_pointer);
    new.read_optional(task)?.map_or(Ok(()), |new| task.set_alternate_stack(new))?;
    old.write_optional(task, &shown).map(|()| 0)
}
