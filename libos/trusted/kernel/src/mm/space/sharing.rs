//! What a thread's page fault has to do with shared memory.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::sharing::{Redirection, Step};
use occlum_platform::{Context, Exception, Memory, Trap};

use super::AddressSpace;
use crate::mm::mappings::{Cause, Fault, may_patch_code};
use crate::sched::Mutex;

type Result<T> = core::result::Result<T, Fault>;

impl AddressSpace {
    /// Lets a thread go on after a page fault on an access that needed these rights, if it is entitled to that. It may
    /// have stopped again by then.
    pub fn handle_fault(&self, context: &mut Context, exception: &Exception, needed: Rights) -> Result<Trap> {
        let address = exception.address;
        match exception.memory {
            Memory::Tables => self.with_room(0, |space| space.add_table_page(address))?,
            Memory::Shared => self.resolve(address, needed)?,
            Memory::Code => self.resolve_own(address, needed)?,
            Memory::Window => {
                self.resolve_own(address, needed)?;
                if self.mappings.lock().window().links().overlaps(&(address..address + 1)) {
                    return self.redirect(context, exception, needed);
                }
            }
        }
        Ok(Trap::Interrupted)
    }

    /// For a fault in a hole.
    fn redirect(&self, context: &mut Context, exception: &Exception, needed: Rights) -> Result<Trap> {
        let address = exception.address;
        match self.with_room(address, |_| Ok(context.redirect(exception, may_patch_code())?))? {
            Redirection::Later => Ok(Trap::Interrupted),
            Redirection::Impossible => Err(Fault { address, cause: Cause::NotForSharing }),
            Redirection::String(instruction) => Ok(Trap::String(instruction)),
            Redirection::Access(step) => {
                let range = step.offset..step.offset + step.size;
                let (mappings, top) = (self.mappings.lock(), u64::from(context.stack_pointer as u32));
                let links = mappings.window().links();
                // It may have pushed or popped, even at the place of its operand.
                if !range.contains(&address) || links.overlaps(&(top.saturating_sub(8)..top + 8)) {
                    return Err(Fault { address, cause: Cause::NotForSharing });
                }
                let finds_its_way = step.is_patched && links.leads_on(&range, step.needed);
                drop(mappings);
                if finds_its_way { Ok(Trap::Interrupted) } else { self.step(context, &step, range, needed) }
            }
        }
    }

    /// Runs an access on a copy of its bytes, which need not be next to each other in the enclave, and writes back what
    /// it has changed. That is atomic only against other such steps.
    fn step(&self, context: &mut Context, step: &Step, range: Range<u64>, needed: Rights) -> Result<Trap> {
        static STEPPING: Mutex<()> = Mutex::new(());

        // The size is only a bound, so the CPU is left to say whether the instruction needs its second page.
        let boundary = (range.start + 1).next_multiple_of(PAGE).min(range.end);
        self.resolve(range.start, needed)?;
        let end = if boundary == range.end || self.resolve(boundary, needed).is_ok() { range.end } else { boundary };
        let (mut old, mut new) = ([0; 128], [0; 128]);
        let (old, new) = (&mut old[..(end - range.start) as usize], &mut new[..(end - range.start) as usize]);

        let _stepping = STEPPING.lock();
        self.read(range.start, old)?;
        new.copy_from_slice(old);
        // With the lock, a thread that pauses the others does not find this one running.
        let (trap, has_run) = self.with_room(range.start, |_| Ok(context.step(&self.domain, step, new)?))?;
        let differs = |index: &usize| has_run && old[*index] != new[*index];
        if let Some((first, last)) = (0..old.len()).find(differs).zip((0..old.len()).rfind(differs)) {
            self.write(range.start + first as u64, &new[first..=last])?;
        }
        Ok(trap)
    }
}
