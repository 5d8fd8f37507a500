//! Having an idle virtual CPU add pages while the program goes on. Each page costs an exit, which is most of the time
//! of a program that fills new memory.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use occlum_abi::sgx::Rights;
use occlum_platform::fiber::{self, StackCounts};
use occlum_platform::{Promise, Window, pages};

use super::growth::{self, MAX_BATCH};
use super::{Mappings, has_demand_paging, reclaim};
use crate::base::*;
use crate::mm::region::Region;
use crate::sched::{self, Strand};

/// Fewer pages are not worth the exit that wakes another virtual CPU.
const LEAST: u64 = 64 << 10;
pub(in crate::mm) const MOST: u64 = 4 << 20;
/// What a thread helps to add when it has caught up, so that it does not fault again at once.
pub(super) const CATCH_UP: u64 = MAX_BATCH / 2;
const SPARE_STACKS: usize = 16;

/// Promises `range`, if that has no pages and is worth it. Returns whether it has.
pub(in crate::mm) fn start(window: &mut Window, range: Range<u64>, is_downwards: bool) -> bool {
    let size = range.end.saturating_sub(range.start);
    let is_free = |window: &Window| !window.pages().overlaps(&range) && !window.parked().overlaps(&range);
    if size < LEAST || !is_possible() || !is_free(window) || window.links().overlaps(&range) {
        return false;
    }
    window.promise(range, is_downwards).map(recruit).is_ok()
}

fn is_possible() -> bool {
    has_demand_paging() && sched::has_idle_cpu() && reclaim::may_keep(MOST) && !pages::host_is_short()
}

/// Without a helper, each page is added by whoever needs it.
fn recruit(promise: Arc<Promise>) {
    let help = move || while !sched::has_waiting() && promise.add_next() && sched::give_way().is_ok() {};
    if Strand::spawn(help).is_ok() {
        sched::share_work();
    }
}

/// For one that has just taken a kernel stack. If that was the last, and threads are many, it has some more made.
pub fn add_stacks_ahead() {
    static HAS_HELPER: AtomicBool = AtomicBool::new(false);

    let StackCounts { all, unused } = fiber::stack_counts();
    if unused > 0 || all < 2 * SPARE_STACKS || !is_possible() || HAS_HELPER.swap(true, Relaxed) {
        return;
    }
    let help = || {
        let is_wanted = || fiber::stack_counts().unused < SPARE_STACKS && reclaim::may_keep(MOST);
        while is_wanted() && fiber::add_unused_stack().is_ok() {
            sched::yield_now(&sched::current());
        }
        HAS_HELPER.store(false, Relaxed);
    };
    match Strand::spawn(help) {
        Ok(()) => sched::share_work(),
        Err(_) => HAS_HELPER.store(false, Relaxed),
    }
}

impl Mappings {
    /// For a fault at `page`, which is missing. `room` is where pages like the `region`'s can go. Returns whether it has
    /// promised any.
    pub(super) fn add_ahead(&mut self, page: &Range<u64>, room: &Range<u64>, region: &Region) -> bool {
        if region.rights != Rights::READ_WRITE || region.shared_view().is_some() || !is_possible() {
            return false;
        }
        let (range, is_downwards) = growth::around(self.window.pages(), page, room, MOST);
        let has_promised = self.starts_as_zeros(&range, region) && start(&mut self.window, range.clone(), is_downwards);
        if has_promised {
            self.checked.remove(range);
            self.window.keep_promise(page.start, 1);
        }
        has_promised
    }
}
