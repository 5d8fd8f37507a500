//! System V's objects, and what all kinds have in common: keys, ids, owners and modes.
//!
//! An object lasts until it is removed, and is charged to its creator.

pub mod messages;
pub mod segments;
pub mod semaphores;

use alloc::collections::{BTreeMap, BTreeSet};

use crate::account::Charge;
use crate::prelude::*;
use crate::process::Credentials;
use crate::time::{self, SECOND};

/// The most objects of one kind.
pub const MAX_OBJECTS: usize = 32_000;
/// An id has its object's index in these bits, and above them a count that keeps it from standing for a later one.
const INDEX_BITS: u32 = 15;
/// About what an object takes with its place in the registry, apart from its body.
const OBJECT_SIZE: usize = 384;

const IPC_PRIVATE: i32 = 0;
const IPC_CREAT: u32 = 0o1000;
const IPC_EXCL: u32 = 0o2000;
pub const IPC_NOWAIT: u32 = 0o4000;

pub const IPC_RMID: u32 = 0;
pub const IPC_SET: u32 = 1;
pub const IPC_STAT: u32 = 2;
pub const IPC_INFO: u32 = 3;

/// Kinds of access, as the bits of a mode.
pub const READ: u32 = 4;
pub const WRITE: u32 = 2;

pub const REMOVED: Error = EIDRM.because("the object has been removed");
const NO_SUCH_ID: Error = EINVAL.because("no object has that id");

/// Seconds since 1970.
pub fn now() -> u64 {
    time::realtime() / SECOND
}

/// `struct ipc64_perm`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Permissions {
    pub key: i32,
    pub uid: u32,
    pub gid: u32,
    pub creator_uid: u32,
    pub creator_gid: u32,
    pub mode: u32,
    sequence: u32,
    unused: [u32; 5],
}

impl Permissions {
    fn is_owned_by(&self, who: &Credentials) -> bool {
        [self.uid, self.creator_uid].contains(&who.user.effective)
    }
}

pub struct Object<T> {
    pub id: i32,
    permissions: SpinLock<Permissions>,
    pub body: T,
    _charge: Charge,
}

impl<T> Object<T> {
    pub fn permissions(&self) -> Permissions {
        *self.permissions.lock()
    }

    /// Checks that its mode gives the caller `wanted`.
    pub fn check(&self, task: &Task, wanted: u32) -> Result<()> {
        let (who, permissions) = (task.process.credentials(), self.permissions());
        let is_in_group = |gid| who.group.effective == gid || who.supplementary.contains(&gid);
        let granted = match permissions.mode {
            mode if permissions.is_owned_by(&who) => mode >> 6,
            mode if is_in_group(permissions.gid) || is_in_group(permissions.creator_gid) => mode >> 3,
            mode => mode,
        };
        match wanted & !granted & 7 == 0 || who.can(Capability::IPC_OWNER) {
            true => Ok(()),
            false => Err(EACCES.because("the object's mode does not allow it")),
        }
    }

    pub fn check_owner(&self, task: &Task) -> Result<()> {
        let who = task.process.credentials();
        match self.permissions().is_owned_by(&who) || who.can(Capability::SYS_ADMIN) {
            true => Ok(()),
            false => Err(EPERM.because("the caller neither owns the object nor has made it")),
        }
    }

    /// What `IPC_SET` does for every kind. The caller has passed [`Self::check_owner`].
    pub fn set_permissions(&self, new: &Permissions) -> Result<()> {
        if [new.uid, new.gid].contains(&u32::MAX) {
            return Err(EINVAL.because("-1 is no user or group"));
        }
        let own = &mut *self.permissions.lock();
        *own = Permissions { uid: new.uid, gid: new.gid, mode: own.mode & !0o777 | new.mode & 0o777, ..*own };
        Ok(())
    }
}

struct Table<T> {
    objects: BTreeMap<usize, Arc<Object<T>>>,
    /// The indices that have been used and are free again.
    free: BTreeSet<usize>,
    keys: BTreeMap<i32, usize>,
    /// How many objects each user has made.
    counts: BTreeMap<u32, usize>,
    sequence: u16,
}

/// The objects of one kind. Its lock comes before an object's own.
pub struct Registry<T>(Mutex<Table<T>>);

fn index_of(id: i32) -> usize {
    id as usize % (1 << INDEX_BITS)
}

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Table {
            objects: BTreeMap::new(),
            free: BTreeSet::new(),
            keys: BTreeMap::new(),
            counts: BTreeMap::new(),
            sequence: 0,
        }))
    }

    /// `semget` and its like: the id of the object that has `key`, if it passes `suits`, or else of a new one.
    pub fn get(
        &self,
        task: &Task,
        key: i32,
        flags: u32,
        suits: impl FnOnce(&T) -> Result<()>,
        create: impl FnOnce() -> Result<T>,
    ) -> Result<usize> {
        let mut table = self.0.lock();
        if let Some(object) = table.keys.get(&key).map(|index| &table.objects[index]) {
            if flags & (IPC_CREAT | IPC_EXCL) == IPC_CREAT | IPC_EXCL {
                return Err(EEXIST.because("an object has that key"));
            }
            suits(&object.body)?;
            return object.check(task, flags >> 6 | flags >> 3 | flags).map(|()| object.id as usize);
        }
        if key != IPC_PRIVATE && flags & IPC_CREAT == 0 {
            return Err(ENOENT.because("no object has that key"));
        }
        let credentials = task.process.credentials();
        let (uid, gid) = (credentials.user.effective, credentials.group.effective);
        if table.counts.get(&uid).unwrap_or(&0) + table.objects.len() >= MAX_OBJECTS {
            return Err(ENOSPC.because("the ids that are left are kept for users who have fewer"));
        }
        let (body, _charge) = (create()?, task.charge(OBJECT_SIZE + size_of::<T>())?);
        let (index, sequence) = (table.free.pop_first().unwrap_or(table.objects.len()), u32::from(table.sequence));
        let (id, mode) = ((sequence << INDEX_BITS) as i32 | index as i32, flags & 0o777);
        let permissions =
            Permissions { key, uid, gid, creator_uid: uid, creator_gid: gid, mode, sequence, unused: [0; _] };
        table.objects.insert(index, Arc::new(Object { id, permissions: SpinLock::new(permissions), body, _charge }));
        table.keys.extend((key != IPC_PRIVATE).then_some((key, index)));
        *table.counts.entry(uid).or_default() += 1;
        table.sequence = table.sequence.wrapping_add(1);
        Ok(id as usize)
    }

    pub fn find(&self, id: i32) -> Result<Arc<Object<T>>> {
        self.at_index(id).ok().filter(|object| object.id == id).ok_or(NO_SUCH_ID)
    }

    /// For `SEM_STAT` and its like, with which `ipcs` goes through the objects.
    pub fn at_index(&self, index: i32) -> Result<Arc<Object<T>>> {
        self.0.lock().objects.get(&index_of(index)).filter(|_| index >= 0).cloned().ok_or(NO_SUCH_ID)
    }

    /// What `IPC_INFO` returns.
    pub fn highest_index(&self) -> usize {
        self.0.lock().objects.keys().next_back().copied().unwrap_or(0)
    }

    /// It holds no lock between two objects.
    pub fn all(&self) -> impl Iterator<Item = Arc<Object<T>>> {
        let first_from = |index| self.0.lock().objects.range(index..).next().map(|(_, object)| object.clone());
        core::iter::successors(first_from(0), move |object| first_from(index_of(object.id) + 1))
    }

    /// Frees an object's key, and leaves it its id.
    pub fn forget_key(&self, object: &Object<T>) {
        let mut table = self.0.lock();
        let key = core::mem::replace(&mut object.permissions.lock().key, IPC_PRIVATE);
        table.keys.remove(&key);
    }

    /// Frees an object's id and key. Those who have found it before still have it.
    pub fn remove(&self, object: &Object<T>) -> Result<()> {
        let (mut table, index) = (self.0.lock(), index_of(object.id));
        if !table.objects.get(&index).is_some_and(|listed| core::ptr::eq(&**listed, object)) {
            return Err(NO_SUCH_ID);
        }
        let Permissions { key, creator_uid, .. } = object.permissions();
        table.objects.remove(&index);
        table.free.insert(index);
        table.keys.remove(&key);
        if let Some(count @ 2..) = table.counts.remove(&creator_uid) {
            table.counts.insert(creator_uid, count - 1);
        }
        Ok(())
    }
}
