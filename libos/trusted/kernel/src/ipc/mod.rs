//! How SIPs pass bytes and events to each other: pipes, message queues, semaphores, and the descriptors of counters,
//! timers and signals. None of it leaves the enclave.

pub mod eventfd;
pub mod mqueue;
pub mod pipe;
pub mod signalfd;
pub mod sysv;
pub mod timerfd;
