//! What nearly every module uses, from the task core on.

pub use crate::arg::{UserPtr, UserStr};
pub use crate::base::*;
pub use crate::process::{Capability, Pid, Task};
pub use crate::sched::{Interruptible, Mutex, WaitQueue};
pub use crate::time::Deadline;
