//! Files on their way through a socket. A socket in flight can keep itself open, directly or through others, so while
//! there is any, a strand looks for those that no SIP can ever receive and empties their queues.

use alloc::collections::{BTreeMap, BTreeSet};
use core::any::Any;

use super::{Endpoint, UnixSocket};
use crate::net::socket_of;
use crate::prelude::*;
use crate::process::Resource;
use crate::sched::{self, Strand};
use crate::vfs::OpenFile;

/// Nanoseconds between collections.
const INTERVAL: u64 = 50_000_000;

/// The address of a description.
type Id = usize;

struct InFlight {
    file: Weak<OpenFile>,
    endpoint: Arc<Endpoint>,
    /// How many of the description's references are in parcels.
    count: usize,
}

struct Collector {
    sockets: BTreeMap<Id, InFlight>,
    /// How many files of any kind each user has in flight, by real id.
    counts: BTreeMap<u32, usize>,
    has_collector: bool,
}

/// No file enters or leaves a parcel without this lock, so under it a socket that only parcels refer to stays so.
static COLLECTOR: Mutex<Collector> =
    Mutex::new(Collector { sockets: BTreeMap::new(), counts: BTreeMap::new(), has_collector: false });

fn id_of(file: &Arc<OpenFile>) -> Id {
    Arc::as_ptr(file).addr()
}

fn endpoint_of(file: &OpenFile) -> Option<&Arc<Endpoint>> {
    (socket_of(file).ok()? as &dyn Any).downcast_ref::<UnixSocket>().map(|socket| &socket.0)
}

/// The files of one message. It must not be dropped under an endpoint's lock.
pub struct Parcel {
    files: Vec<Arc<OpenFile>>,
    user: u32,
}

impl Parcel {
    pub fn pack(task: &Task, files: Vec<Arc<OpenFile>>) -> Result<Option<Arc<Self>>> {
        if files.is_empty() {
            return Ok(None);
        }
        let (credentials, limit) = (task.process.credentials(), task.process.limit(Resource::NOFILE));
        let (user, mut collector) = (credentials.user.real, COLLECTOR.lock());
        let is_exempt = credentials.can(Capability::SYS_RESOURCE) || credentials.can(Capability::SYS_ADMIN);
        if !is_exempt && collector.counts.get(&user).is_some_and(|&count| count as u64 > limit) {
            return Err(ETOOMANYREFS.because("the user has more descriptors in flight than RLIMIT_NOFILE allows"));
        }
        for (file, endpoint) in files.iter().filter_map(|file| Some((file, endpoint_of(file)?))) {
            if !collector.has_collector {
                Strand::spawn(collect_while_needed)?;
                collector.has_collector = true;
            }
            let flight = || InFlight { file: Arc::downgrade(file), endpoint: endpoint.clone(), count: 0 };
            collector.sockets.entry(id_of(file)).or_insert_with(flight).count += 1;
        }
        *collector.counts.entry(user).or_default() += files.len();
        Ok(Some(Arc::new(Self { files, user })))
    }

    pub fn unpack(&self) -> Vec<Arc<OpenFile>> {
        let _flights = COLLECTOR.lock();
        self.files.clone()
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        let mut collector = COLLECTOR.lock();
        if let Some(count @ 1..) = collector.counts.remove(&self.user).map(|count| count - self.files.len()) {
            collector.counts.insert(self.user, count);
        }
        for id in self.files.iter().map(id_of) {
            if let Some(flight) = collector.sockets.remove(&id).filter(|flight| flight.count > 1) {
                collector.sockets.insert(id, InFlight { count: flight.count - 1, ..flight });
            }
        }
        drop(collector);
        close_without_recursion(core::mem::take(&mut self.files));
    }
}

/// Closing a socket closes those in its queue, and a SIP can make that chain longer than any stack.
fn close_without_recursion(mut files: Vec<Arc<OpenFile>>) {
    /// The files that wait for the strand that is closing such files, if one is.
    static WAITING: SpinLock<Option<Vec<Arc<OpenFile>>>> = SpinLock::new(None);

    {
        let mut waiting = WAITING.lock();
        if let Some(waiting) = &mut *waiting {
            return waiting.append(&mut files);
        }
        *waiting = Some(files);
    }
    loop {
        let mut waiting = WAITING.lock();
        let Some(file) = waiting.as_mut().and_then(Vec::pop) else { break *waiting = None };
        drop(waiting);
        drop(file);
        let _ = sched::give_way();
    }
}

impl Endpoint {
    /// This endpoint and its unaccepted connections, whose queues a SIP can reach only through it.
    fn with_connections(self: &Arc<Self>) -> Vec<Arc<Self>> {
        self.state.lock().connections.iter().map(|socket| socket.0.clone()).chain([self.clone()]).collect()
    }

    fn queued_files(&self) -> Vec<Id> {
        let state = self.state.lock();
        let parcels = state.messages.iter().filter_map(|message| message.parcel.as_ref());
        parcels.flat_map(|parcel| &parcel.files).map(id_of).collect()
    }
}

impl Collector {
    /// The endpoints that only each other's queues keep open.
    fn find_garbage(&self) -> Vec<Arc<Endpoint>> {
        let holdings = |flight: &InFlight| -> Vec<Id> {
            let _ = sched::give_way();
            flight.endpoint.with_connections().iter().flat_map(|endpoint| endpoint.queued_files()).collect()
        };
        let only_in_flight = self.sockets.iter().filter(|(_, flight)| flight.file.strong_count() == flight.count);
        let candidates: BTreeMap<Id, Vec<Id>> = only_in_flight.map(|(&id, flight)| (id, holdings(flight))).collect();

        let mut held_by_candidates = BTreeMap::<Id, usize>::new();
        for &id in candidates.values().flatten() {
            *held_by_candidates.entry(id).or_default() += 1;
        }
        let mut garbage: BTreeSet<Id> = candidates.keys().copied().collect();
        let is_held_elsewhere = |id: &Id| held_by_candidates.get(id) != Some(&self.sockets[id].count);
        let mut reachable: Vec<Id> = garbage.iter().copied().filter(is_held_elsewhere).collect();
        while let Some(id) = reachable.pop() {
            if garbage.remove(&id) {
                reachable.extend(&candidates[&id]);
            }
        }
        garbage.iter().flat_map(|id| self.sockets[id].endpoint.with_connections()).collect()
    }
}

fn collect_while_needed() {
    loop {
        sched::sleep_until(Deadline::after(INTERVAL));
        let mut collector = COLLECTOR.lock();
        if collector.sockets.is_empty() {
            collector.has_collector = false;
            return;
        }
        let garbage = collector.find_garbage();
        drop(collector);
        for endpoint in garbage {
            let messages = core::mem::take(&mut endpoint.state.lock().messages);
            drop(messages);
        }
    }
}
