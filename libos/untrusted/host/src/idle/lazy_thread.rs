//! A helper thread that a run pays for only if it needs it.

use std::sync::OnceLock;
use std::thread::{Builder, Thread};

#[derive(Default)]
pub struct LazyThread(OnceLock<Option<Thread>>);

impl LazyThread {
    /// Unparks the thread, which the first call starts. Returns false if Linux gave none.
    pub fn wake(&self, name: &str, run: impl FnOnce() + Send + 'static) -> bool {
        let run = || {
            super::ask_for_short_slices();
            run();
        };
        let start = || Builder::new().name(name.into()).spawn(run).ok().map(|it| it.thread().clone());
        self.0.get_or_init(start).as_ref().map(Thread::unpark).is_some()
    }
}
