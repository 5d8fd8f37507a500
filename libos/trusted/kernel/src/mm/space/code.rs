//! An address space's code: loading a program and its shared objects, and running a thread in them.

use occlum_platform::code::Missing;
use occlum_platform::{Context, ResumePoint, Stop, Trap};

use super::{AddressSpace, Limits};
use crate::account::Account;
use crate::base::*;
use crate::loader::Opened;
use crate::mm::mappings::{Cause, Fault, Mappings};
use crate::mm::{LoadedObject, retry};

/// The shared object that links a dynamic program.
#[derive(Clone)]
pub struct Interpreter {
    pub opened: Opened,
    pub is_public: bool,
}

/// Where things are in a program that has just been loaded.
pub struct Start {
    /// Where its first thread starts: in the interpreter, if there is one.
    pub point: ResumePoint,
    pub program_entry: u64,
    pub program_bias: u64,
    /// Zero if there is none.
    pub interpreter_bias: u64,
}

impl AddressSpace {
    /// The memory that `program` starts with.
    pub fn load(
        program: Opened,
        interpreter: Option<Interpreter>,
        stack_size: u64,
        account: &Arc<Account>,
    ) -> Result<(Arc<Self>, Start)> {
        const NO_ENTRY: Error = ENOEXEC.because("the file is a shared object with no entry point");

        program.object.entry.ok_or(NO_ENTRY)?;
        let (mut mappings, program) = Mappings::load(program, stack_size)?;
        let interpreter = interpreter.map(|it| mappings.map_object(it.opened, it.is_public, account)).transpose()?;
        let entry = interpreter.as_ref().unwrap_or(&program).entry().ok_or(NO_ENTRY)?;
        let start = Start {
            point: mappings.label(entry)?.expect("the loader has checked the entry point"),
            program_entry: program.entry().ok_or(NO_ENTRY)?,
            program_bias: program.bias,
            interpreter_bias: interpreter.map_or(0, |interpreter| interpreter.bias),
        };
        Ok((Self::around(mappings), start))
    }

    /// Maps a shared object, and returns its bias. It is *public* if every SIP may read it.
    pub fn map_object(&self, opened: &Opened, is_public: bool, limits: &Limits) -> Result<u64> {
        retry(|| {
            let mut mappings = self.mappings.lock();
            limits.check_object(&mut mappings, &opened.object)?;
            mappings.map_object(opened.clone(), is_public, limits.account).map(|loaded| loaded.bias)
        })
    }

    /// The program, and then its shared objects.
    pub fn objects(&self) -> Vec<Arc<LoadedObject>> {
        self.mappings.lock().objects()
    }

    /// Loads every page of code, and returns the address of the code space. It is zero with MPX guards.
    pub fn load_all_code(&self) -> Result<u64> {
        let mappings = self.mappings.lock();
        mappings.load_all_code().map(|()| mappings.code_space().map_or(0, |(base, _)| base))
    }

    /// The label at `address`, if the SIP has one there and it can be loaded.
    pub fn label(&self, address: u64) -> Option<ResumePoint> {
        loop {
            match self.domain.label(address) {
                Ok(label) => return label,
                Err(missing) => self.load_code(missing).ok()?,
            }
        }
    }

    fn load_code(&self, Missing(address): Missing) -> core::result::Result<(), Fault> {
        self.with_room(address, |space| space.load_code(address))
    }

    /// Runs a thread in the SIP until it stops.
    #[inline(always)]
    pub fn run(&self, context: &mut Context) -> Trap {
        self.threads.run(&self.domain, context)
    }

    /// Goes on after [`Trap::Unsettled`]. If the page cannot be loaded, the thread has nowhere to go.
    #[cold]
    pub fn settle(&self, context: &mut Context, stop: Stop, missing: Missing) -> core::result::Result<Trap, Cause> {
        self.load_code(missing).map(|()| context.settle(&self.domain, stop)).map_err(|fault| fault.cause)
    }
}
