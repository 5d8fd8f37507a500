//! Stands in for the `cpufeatures` crate, whose probes execute `cpuid`. That instruction is illegal in an enclave, and
//! the host's answer could not be trusted, so a feature is present exactly when the build enables it. The exception is
//! SHA-NI, which only some CPUs with SGX have.

#![no_std]
#![forbid(unsafe_code)]

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_SHA: AtomicBool = AtomicBool::new(false);

/// Says whether the CPU has SHA-NI. If it is wrongly said to, hashing traps.
pub fn set_sha(is_present: bool) {
    HAS_SHA.store(is_present, Relaxed);
}

pub fn has_sha() -> bool {
    HAS_SHA.load(Relaxed)
}

/// Defines a module that says whether all the named target features can be used.
#[macro_export]
macro_rules! new {
    ($name:ident, "sha", "sse4.1" $(,)?) => {
        $crate::new!($name = $crate::has_sha());
    };
    ($name:ident, $($feature:tt),+ $(,)?) => {
        $crate::new!($name = cfg!(all($(target_feature = $feature),+)));
    };
    ($name:ident = $answer:expr) => {
        #[allow(dead_code)]
        mod $name {
            #[derive(Clone, Copy, Debug)]
            pub struct InitToken(());

            impl InitToken {
                #[inline(always)]
                pub fn init() -> Self {
                    init()
                }

                #[inline(always)]
                pub fn init_get() -> (Self, bool) {
                    init_get()
                }

                #[inline(always)]
                pub fn get(&self) -> bool {
                    get()
                }
            }

            #[inline(always)]
            pub fn get() -> bool {
                $answer
            }

            #[inline(always)]
            pub fn init() -> InitToken {
                InitToken(())
            }

            #[inline(always)]
            pub fn init_get() -> (InitToken, bool) {
                (init(), get())
            }
        }
    };
}
