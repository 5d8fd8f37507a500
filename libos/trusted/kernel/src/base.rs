//! What nearly every module uses, from the bottom layers. From the task core on, [`prelude`](crate::prelude) has more.

pub use alloc::boxed::Box;
pub use alloc::sync::{Arc, Weak};
pub use alloc::vec;
pub use alloc::vec::Vec;

pub use bytemuck::{Pod, Zeroable};
pub use occlum_platform::lock::SpinLock;

pub use crate::error::errno::*;
pub use crate::error::{Errno, Error, Result};
