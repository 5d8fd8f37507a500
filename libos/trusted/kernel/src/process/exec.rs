//! Replacing a process's program. Everything that can fail is done first, in a new window, while the old one is intact.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use occlum_platform::Context;

use super::stack::{self, Strings};
use super::tree::TREE;
use super::{Loaded, Resource};
use crate::loader::{self, Object, ObjectFile, Opened};
use crate::mm::{AddressSpace, Interpreter};
use crate::prelude::*;
use crate::signal;
use crate::vfs::{Executable, translation};

/// Linux's limits on a `#!` line, and on scripts whose interpreters are scripts.
const MAX_LINE: usize = 256;
const MAX_SCRIPTS: usize = 5;
/// About the pages that a program needs before it runs.
const FIRST_PAGES: u64 = 256 << 10;

pub fn sys_execve(task: &Task, path: UserStr, args: UserPtr<u64>, env: UserPtr<u64>) -> Result<usize> {
    sys_execveat(task, AT_FDCWD, path, args, env, 0)
}

pub fn sys_execveat(
    task: &Task,
    dirfd: i32,
    path: UserStr,
    args: UserPtr<u64>,
    env: UserPtr<u64>,
    flags: u32,
) -> Result<usize> {
    if flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    let mut path = path.read_path(task)?;
    let file = Executable::open(task, dirfd, &path, flags)?;
    if dirfd != AT_FDCWD && !path.starts_with(b"/") {
        let separator = if path.is_empty() { "" } else { "/" };
        path = [alloc::format!("/dev/fd/{dirfd}{separator}").as_bytes(), &path].concat();
    }
    let room = stack::room(task.process.limit(Resource::STACK));
    let args = Strings::read(task, args, room)?;
    let env = Strings::read(task, env, room.saturating_sub(args.size()))?;
    task.exec(file, &path, args, &env).map(|()| 0)
}

/// The interpreter that a script's first bytes name, and its one argument.
fn interpreter(start: &[u8]) -> Result<(&[u8], Option<&[u8]>)> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &'_ [u8]| -> core::ops::Range<usize> {
        text.iter().position(|byte| !is_blank(byte)).unwrap_or(0)
            ..text.iter().rposition(|byte| !is_blank(byte)).map_or(0, |last| last + 1)
    };
    let end = start.iter().position(|byte| matches!(byte, b'\n' | 0));
    let line = &start[2..end.unwrap_or(start.len().min(MAX_LINE - 1))];
    let words = &line[trim(line)];
    let name_end = words.iter().position(is_blank);
    let is_cut = end.is_none() && start.len() == MAX_LINE && name_end.is_none() && !line.last().is_some_and(is_blank);
    if words.is_empty() || is_cut {
        return Err(ENOEXEC.because("the #! line names no interpreter, or too long a one"));
    }
    let (name, rest) = words.split_at(name_end.unwrap_or(words.len()));
    Ok((name, Some(&rest[trim(rest)]).filter(|argument| !argument.is_empty())))
}

/// What runs for an ELF file.
struct Program {
    file: Arc<Executable>,
    opened: Opened,
    is_translated: bool,
}

impl Program {
    fn of(file: Arc<Executable>) -> Result<Self> {
        let translated = |opened| Self { file: file.clone(), opened, is_translated: true };
        if let Some(opened) = translation::of_image_file(&file)? {
            return Ok(translated(opened));
        }
        match loader::load(&*file) {
            Ok(object) => Ok(Self::signed(file, object)),
            Err(error) if error.errno == EACCES => translation::of_copy(&file)?.map(translated).ok_or(error),
            Err(error) => Err(error),
        }
    }

    fn signed(file: Arc<Executable>, object: Arc<Object>) -> Self {
        Self { opened: Opened { object, file: file.clone() }, file, is_translated: false }
    }
}

impl Task {
    /// Follows `#!` lines to a program, and adds to `args` what its interpreters get.
    fn find_program(&self, mut file: Executable, path: &[u8], args: &mut Strings) -> Result<Program> {
        let mut script = path.to_vec();
        for _ in 0..=MAX_SCRIPTS {
            if let Some(object) = loader::cached(&file) {
                return Ok(Program::signed(Arc::new(file), object));
            }
            let mut start = [0; MAX_LINE];
            let length = file.read_at(0, &mut start)?;
            if start.starts_with(b"\x7fELF") {
                return Program::of(Arc::new(file));
            }
            if !start.starts_with(b"#!") {
                return Err(ENOEXEC.because("the file is neither an ELF program nor a #! script"));
            }
            let (name, argument) = interpreter(&start[..length])?;
            *args = [name].into_iter().chain(argument).chain([&script[..]]).chain(args.iter().skip(1)).collect();
            file = Executable::open(self, AT_FDCWD, name, 0)?;
            script = name.to_vec();
        }
        Err(ELOOP.because("too many scripts are each other's interpreters"))
    }

    fn open_interpreter(&self, path: &[u8]) -> Result<Interpreter> {
        let file = Executable::open(self, AT_FDCWD, path, 0).map_err(|error| match error.errno {
            ENOENT => ENOENT.because("the program's dynamic linker is not in the image; run occlum build"),
            _ => error,
        })?;
        let (object, is_public) = (loader::load(&file)?, file.is_public()?);
        Ok(Interpreter { opened: Opened { object, file: Arc::new(file) }, is_public })
    }

    /// Runs `file`, which was opened as `path`.
    pub fn exec(&self, file: Executable, path: &[u8], mut args: Strings, env: &Strings) -> Result<()> {
        if args.size() == 0 {
            args = [&b""[..]].into_iter().collect();
        }
        let Program { file: executable, opened, is_translated } = self.find_program(file, path, &mut args)?;
        let program = &opened.object;
        let interpreter = match is_translated {
            true => Some(Interpreter { opened: translation::runtime()?, is_public: true }),
            false => program.interpreter.as_ref().map(|path| self.open_interpreter(path)).transpose()?,
        };
        let stack_size = self.process.limit(Resource::STACK);
        if args.size() + env.size() > stack::room(stack_size) {
            return Err(stack::TOO_BIG);
        }
        // Building the stack takes copies of them.
        let _charge = self.charge(2 * (args.size() + env.size()))?;
        let size = || FIRST_PAGES + (args.size() + env.size()) as u64;
        let (memory, entry, stack) = super::oom::insist(self.process.memory().as_deref(), size, || {
            let (memory, start) =
                AddressSpace::load(opened.clone(), interpreter.clone(), stack_size, &self.process.account)?;
            let stack = stack::build(&memory, (program, &start), path, &args, env, &self.process.credentials())?;
            Ok((memory, start.point, stack))
        })?;
        let stack_pointer = stack.pointer;

        self.become_only_thread()?;
        self.release_futexes();
        let loaded = Loaded { memory: memory.clone(), executable, stack };
        self.replace_program(Some(loaded));
        *self.memory.borrow_mut() = Some(memory);
        *self.context.borrow_mut() = Context::fresh(entry, stack_pointer);
        self.thread.set_name(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path));

        self.signals.reset();
        self.process.state.lock().actions.reset_handlers();
        self.process.timers.delete_posix_timers();
        self.reset_privileges();
        if self.process.shield.is_none() {
            TREE.lock().own(self.process.id).has_execed = true;
        }
        self.files().close_on_exec(self);
        self.process.release_parent();
        signal::tracer().inspect(|tracer| tracer.announce(self));
        Ok(())
    }

    /// Ends the other threads, and takes the process's id.
    fn become_only_thread(&self) -> Result<()> {
        let doomed = EINTR.because("the thread is exiting");
        let state = self.process.state.lock();
        if self.thread.must_exit() {
            return Err(doomed);
        }
        let others = state.threads.iter().filter(|other| !Arc::ptr_eq(other, &self.thread));
        let has_others = others.map(|other| other.doom()).count() > 0;
        drop(state);
        if has_others {
            let is_alone = || (self.process.state.lock().threads.len() == 1).then_some(());
            self.process.changed.wait_uninterruptibly(Deadline::NEVER, is_alone);
        }
        let old_id = self.thread.id.swap(self.process.id, Relaxed);
        if old_id != self.process.id {
            TREE.lock().free_id(old_id);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_interpreter_lines_as_linux_does() {
        let parse = |text: &'static str| interpreter(text.as_bytes()).ok();
        assert_eq!(parse("#!/bin/sh\necho"), Some((&b"/bin/sh"[..], None)));
        assert_eq!(parse("#! \t/bin/sh \t\n"), Some((&b"/bin/sh"[..], None)));
        assert_eq!(parse("#!/bin/env  a  b \n"), Some((&b"/bin/env"[..], Some(&b"a  b"[..]))));
        assert_eq!(parse("#!/bin/sh"), Some((&b"/bin/sh"[..], None)));
        assert_eq!(parse("#!  \n/bin/sh"), None);
        assert_eq!(parse("#!"), None);

        let mut long = [b'a'; MAX_LINE];
        long[..2].copy_from_slice(b"#!");
        assert!(interpreter(&long).is_err());
        long[10] = b' ';
        assert_eq!(
            interpreter(&long).ok().map(|(name, argument)| (name.len(), argument.map(<[u8]>::len))),
            Some((8, Some(244)))
        );
    }
}
