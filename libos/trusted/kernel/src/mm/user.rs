//! Pointers into a SIP's memory. They can only be copied from and to, and a bad one gives `EFAULT`.
//!
//! A copy may have to add a page or read a mapped file, so it can sleep. Its caller must hold no [`SpinLock`] and no
//! file system's lock.

use core::marker::PhantomData;

use occlum_abi::PAGE;

use crate::prelude::*;

/// The longest path, with its terminator.
const PATH_MAX: usize = 4096;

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

    pub fn read(self, task: &Task) -> Result<T> {
        let mut value = T::zeroed();
        self.read_slice(task, core::slice::from_mut(&mut value))?;
        Ok(value)
    }

    pub fn read_optional(self, task: &Task) -> Result<Option<T>> {
        if self.is_null() { Ok(None) } else { self.read(task).map(Some) }
    }

    pub fn read_slice(self, task: &Task, values: &mut [T]) -> Result<()> {
        Ok(task.memory().read(self.address, bytemuck::cast_slice_mut(values))?)
    }

    /// The caller must have bounded `count`.
    pub fn read_vec(self, task: &Task, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read_slice(task, &mut values)?;
        Ok(values)
    }

    pub fn write(self, task: &Task, value: &T) -> Result<()> {
        self.write_slice(task, core::slice::from_ref(value))
    }

    /// Does nothing for a null pointer.
    pub fn write_optional(self, task: &Task, value: &T) -> Result<()> {
        if self.is_null() { Ok(()) } else { self.write(task, value) }
    }

    pub fn write_slice(self, task: &Task, values: &[T]) -> Result<()> {
        Ok(task.memory().write(self.address, bytemuck::cast_slice(values))?)
    }
}

/// A string that ends with a zero byte.
#[derive(Clone, Copy, Debug)]
pub struct UserStr(pub u64);

impl UserStr {
    /// Appends the string to `bytes`, without its terminator, if it is shorter than `limit`. Otherwise appends `limit`
    /// bytes of it and returns false.
    pub fn append_to(self, task: &Task, bytes: &mut Vec<u8>, limit: usize) -> Result<bool> {
        let mut chunk = [0; 128];
        let mut done = 0;
        while done < limit {
            // The string may end just before a page that cannot be read.
            let address = self.0.saturating_add(done as u64);
            let length = chunk.len().min(limit - done).min((PAGE - address % PAGE) as usize);
            task.memory().read(address, &mut chunk[..length])?;
            let end = chunk[..length].iter().position(|&byte| byte == 0);
            bytes.extend_from_slice(&chunk[..end.unwrap_or(length)]);
            if end.is_some() {
                return Ok(true);
            }
            done += length;
        }
        Ok(false)
    }

    pub fn read_path(self, task: &Task) -> Result<Vec<u8>> {
        let mut path = Vec::new();
        match self.append_to(task, &mut path, PATH_MAX)? {
            true => Ok(path),
            false => Err(ENAMETOOLONG.because("the path has 4,096 bytes or more")),
        }
    }
}
