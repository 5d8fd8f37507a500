//! Pointers into a SIP's memory. They can only be copied from and to, and a bad one gives `EFAULT`.
//!
//! A copy may have to add a page or read a mapped file, so it can sleep. Its caller must hold no [`SpinLock`] and no
//! file system's lock.

use core::marker::PhantomData;

use occlum_abi::PAGE;

use crate::base::*;

/// The longest path, with its terminator.
const PATH_MAX: usize = 4096;

/// The memory that a SIP's pointers lead into. Each copy is whole, or else an error.
pub trait UserMemory {
    fn read_user(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    fn write_user(&self, address: u64, bytes: &[u8]) -> Result<()>;
}

/// `T` is `Pod`, so any bytes are a valid one and it has no padding that could leak the LibOS's stack.
#[derive(Clone, Copy, Debug)]
pub struct UserPtr<T> {
    pub address: u64,
    target: PhantomData<T>,
}

impl<T: Pod> UserPtr<T> {
    pub const fn new(address: u64) -> Self {
        Self { address, target: PhantomData }
    }

    pub fn is_null(self) -> bool {
        self.address == 0
    }

    /// For passing a required pointer to code that takes null to mean none.
    pub fn non_null(self) -> Result<Self> {
        if self.is_null() { Err(EFAULT.because("the pointer is null")) } else { Ok(self) }
    }

    /// The element at `index` of an array that starts here.
    pub fn at(self, index: usize) -> Self {
        Self::new(self.address.saturating_add((index as u64).saturating_mul(size_of::<T>() as u64)))
    }

    pub fn cast<U: Pod>(self) -> UserPtr<U> {
        UserPtr::new(self.address)
    }

    pub fn read(self, memory: &(impl UserMemory + ?Sized)) -> Result<T> {
        let mut value = T::zeroed();
        self.read_slice(memory, core::slice::from_mut(&mut value))?;
        Ok(value)
    }

    pub fn read_optional(self, memory: &(impl UserMemory + ?Sized)) -> Result<Option<T>> {
        if self.is_null() { Ok(None) } else { self.read(memory).map(Some) }
    }

    /// Reads a structure that has grown since it had `first_size` bytes, and of which the caller knows `size`. What it
    /// does not know is zero, and so must be what the LibOS does not know.
    pub fn read_extensible(self, memory: &(impl UserMemory + ?Sized), size: usize, first_size: usize) -> Result<T> {
        const TOO_NEW: Error = E2BIG.because("the structure has fields that are not known here");
        if size < first_size || size > PAGE as usize {
            return Err(if size < first_size { EINVAL.because("the structure is too small") } else { TOO_NEW });
        }
        let mut bytes = self.cast::<u8>().read_vec(memory, size)?;
        if bytes.iter().skip(size_of::<T>()).any(|&byte| byte != 0) {
            return Err(TOO_NEW);
        }
        bytes.resize(size_of::<T>(), 0);
        Ok(bytemuck::pod_read_unaligned(&bytes))
    }

    pub fn read_slice(self, memory: &(impl UserMemory + ?Sized), values: &mut [T]) -> Result<()> {
        memory.read_user(self.address, bytemuck::cast_slice_mut(values))
    }

    /// The caller must have bounded `count`.
    pub fn read_vec(self, memory: &(impl UserMemory + ?Sized), count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read_slice(memory, &mut values)?;
        Ok(values)
    }

    pub fn write(self, memory: &(impl UserMemory + ?Sized), value: &T) -> Result<()> {
        self.write_slice(memory, core::slice::from_ref(value))
    }

    /// Does nothing for a null pointer.
    pub fn write_optional(self, memory: &(impl UserMemory + ?Sized), value: &T) -> Result<()> {
        if self.is_null() { Ok(()) } else { self.write(memory, value) }
    }

    pub fn write_slice(self, memory: &(impl UserMemory + ?Sized), values: &[T]) -> Result<()> {
        memory.write_user(self.address, bytemuck::cast_slice(values))
    }
}

/// A string that ends with a zero byte.
#[derive(Clone, Copy, Debug)]
pub struct UserStr(pub u64);

impl UserStr {
    /// Appends the string to `bytes`, without its terminator, if it is shorter than `limit`. Otherwise appends `limit`
    /// bytes of it and returns false.
    pub fn append_to(self, memory: &(impl UserMemory + ?Sized), bytes: &mut Vec<u8>, limit: usize) -> Result<bool> {
        let mut chunk = [0; 128];
        let mut done = 0;
        while done < limit {
            // The string may end just before a page that cannot be read.
            let address = self.0.saturating_add(done as u64);
            let length = chunk.len().min(limit - done).min((PAGE - address % PAGE) as usize);
            memory.read_user(address, &mut chunk[..length])?;
            let end = chunk[..length].iter().position(|&byte| byte == 0);
            bytes.extend_from_slice(&chunk[..end.unwrap_or(length)]);
            if end.is_some() {
                return Ok(true);
            }
            done += length;
        }
        Ok(false)
    }

    pub fn read_path(self, memory: &(impl UserMemory + ?Sized)) -> Result<Vec<u8>> {
        let mut path = Vec::new();
        match self.append_to(memory, &mut path, PATH_MAX)? {
            true => Ok(path),
            false => Err(ENAMETOOLONG.because("the path has 4,096 bytes or more")),
        }
    }
}
