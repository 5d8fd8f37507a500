//! A program's arguments and environment, and the stack on which it finds them.

use core::ops::Range;

use linux_raw_sys::auxvec::{
    AT_BASE, AT_CLKTCK, AT_EGID, AT_ENTRY, AT_EUID, AT_EXECFN, AT_GID, AT_NULL, AT_PAGESZ, AT_PHDR, AT_PHENT, AT_PHNUM,
    AT_RANDOM, AT_SECURE, AT_UID,
};
use occlum_abi::PAGE;

use crate::account::Charge;
use crate::loader::Object;
use crate::mm::{AddressSpace, Start};
use crate::prelude::*;
use crate::process::Credentials;
use crate::{random, sched};

/// Linux's limit on one string, with its terminator.
const MAX_STRING: usize = 128 << 10;
/// Up to this many bytes of strings count among the costs of a thread.
const UNCHARGED: usize = 16 << 10;

/// Strings one after the other, each with its terminator.
#[derive(Default)]
pub struct Strings {
    bytes: Vec<u8>,
    count: usize,
    charge: Option<Charge>,
}

impl Strings {
    /// Reads a list that ends with a null pointer, unless it would take more than `room` bytes of the stack.
    pub fn read(task: &Task, list: UserPtr<u64>, room: usize) -> Result<Self> {
        let mut strings = Self::default();
        while let Some(string @ 1..) = (!list.is_null()).then(|| list.at(strings.count).read(task)).transpose()? {
            if !UserStr(string).append_to(task, &mut strings.bytes, MAX_STRING)? || strings.size() > room {
                return Err(TOO_BIG);
            }
            strings.bytes.push(0);
            strings.count += 1;
            if strings.bytes.len() > UNCHARGED {
                // The stack is built from a second copy.
                let charge = strings.charge.get_or_insert_with(|| Charge::none(&task.process.account));
                charge.resize(2 * strings.bytes.capacity())?;
                sched::give_way()?;
            }
        }
        Ok(strings)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split(|&byte| byte == 0).take(self.count)
    }

    /// How many bytes of the stack they take, with their pointers.
    pub fn size(&self) -> usize {
        self.bytes.len() + 8 * self.count
    }

    /// Their addresses when they lie at `start`, and then a null pointer.
    fn pointers(&self, start: u64) -> impl Iterator<Item = u64> {
        let advance = |next: &mut u64, string: &[u8]| Some(core::mem::replace(next, *next + string.len() as u64 + 1));
        self.iter().scan(start, advance).chain([0])
    }
}

impl<'a> FromIterator<&'a [u8]> for Strings {
    /// A string ends at its first zero byte.
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(strings: I) -> Self {
        let mut all = Self::default();
        for string in strings {
            all.bytes.extend(string.iter().take_while(|&&byte| byte != 0).chain([&0]));
            all.count += 1;
        }
        all
    }
}

pub const TOO_BIG: Error = E2BIG.because("the arguments and environment are too long");

/// How many bytes the arguments and environment may take on a stack of this size, by Linux's rule.
pub fn room(stack_size: u64) -> usize {
    (stack_size / 4).clamp(128 << 10, 6 << 20) as usize
}

/// Where things are on a new program's stack.
#[derive(Clone, Default)]
pub struct Layout {
    pub pointer: u64,
    pub args: Range<u64>,
    pub env: Range<u64>,
    pub auxiliary: Range<u64>,
}

/// Writes the stack that Linux would give `program`, which was started as `path`.
pub fn build(
    memory: &AddressSpace,
    (program, start): (&Object, &Start),
    path: &[u8],
    args: &Strings,
    env: &Strings,
    credentials: &Credentials,
) -> Result<Layout> {
    let mut random = [0; 16];
    random::fill(&mut random);
    let headers = &program.headers;
    let top = [&random[..], &args.bytes, &env.bytes, path, &[0; 9]];
    let random_at = memory.stack_top() - top.iter().map(|part| part.len() as u64).sum::<u64>();
    let copy_at = (random_at - headers.copy.len() as u64) & !7;
    let args_at = random_at + random.len() as u64;
    let env_at = args_at + args.bytes.len() as u64;
    let path_at = env_at + env.bytes.len() as u64;

    let (user, group) = (credentials.user, credentials.group);
    let in_program = headers.address.map_or(0, |address| address + start.program_bias);
    let auxiliary = [
        (AT_PHDR, if headers.copy.is_empty() { in_program } else { copy_at }),
        (AT_PHENT, 56),
        (AT_PHNUM, headers.count),
        (AT_PAGESZ, PAGE),
        (AT_BASE, start.interpreter_bias),
        (AT_ENTRY, start.program_entry),
        (AT_UID, user.real.into()),
        (AT_EUID, user.effective.into()),
        (AT_GID, group.real.into()),
        (AT_EGID, group.effective.into()),
        (AT_SECURE, (user.real != user.effective || group.real != group.effective).into()),
        (AT_CLKTCK, 100),
        (AT_RANDOM, random_at),
        (AT_EXECFN, path_at),
        (AT_NULL, 0),
    ];
    let mut words = Vec::with_capacity(3 + args.count + env.count + 2 * auxiliary.len());
    words.push(args.count as u64);
    words.extend(args.pointers(args_at).chain(env.pointers(env_at)));
    words.extend(auxiliary.iter().flat_map(|&(key, value)| [key.into(), value]));

    let pointer = (copy_at - size_of_val(&words[..]) as u64) & !15;
    let overflow = |fault| if Error::from(fault).errno == EFAULT { TOO_BIG } else { Error::from(fault) };
    memory.write(random_at, &top.concat()).map_err(overflow)?;
    memory.write(copy_at, &headers.copy).map_err(overflow)?;
    memory.write(pointer, bytemuck::cast_slice(&words)).map_err(overflow)?;
    let end = pointer + size_of_val(&words[..]) as u64;
    Ok(Layout {
        pointer,
        args: args_at..env_at,
        env: env_at..path_at,
        auxiliary: end - 16 * auxiliary.len() as u64..end,
    })
}
