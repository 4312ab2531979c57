//! Deferred reclamation: hazard pointers that protect a whole table, with reference-counted garbage.
//!
//! A reader publishes the address of its table in a [`Reservation`] of its thread. A thread that has
//! unlinked garbage scans the reservations of the live threads, and gives an `Arc` of the garbage
//! to each one that has the table's address. A reader drops those when it unpins, so the garbage is
//! dropped as soon as the last of those readers ends, with no epoch to advance.
//!
//! Readers execute no atomic read-modify-write. Two store-load races are decided by `barrier`:
//!
//! | the reader | the reclaiming thread | so |
//! |---|---|---|
//! | pins, then loads pointers | unlinks, then scans | the scan sees the pin, or the reader sees the unlink |
//! | unpins, then loads `needs_cleanup` | sets it, then loads the pin | one of the two drops the reader's `Arc` |
//!
//! # Invariants
//! - A reservation is pinned by at most one [`Guard`], and only by the thread that has leased it.
//! - Garbage is never dropped under a lock of this module.
//! - The reservations are shared by all tables, so a table has no per-thread memory.
#![deny(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::EntryTable;
use super::barrier::{issue_heavy_barrier, issue_light_barrier};

/// The value of `Reservation::table_address` while no guard has the reservation.
const UNPINNED: usize = 0;

/// How often the reclaiming thread polls the readers before it issues a second heavy barrier.
const MAX_SPIN_COUNT: usize = 32;

type SharedGarbage = Arc<dyn Send + Sync>;

/// Aligned so that no two threads write one cache line, or one pair of prefetched lines.
#[derive(Default)]
#[repr(align(128))]
struct Reservation {
    table_address: AtomicUsize,
    /// Whether the next unpin calls `clean_up`. It is cleared only when `garbage` is emptied.
    needs_cleanup: AtomicBool,
    /// Whether the lease ends at the next unpin, because the thread's destructor has already run.
    is_temporary: AtomicBool,
    thread_index: usize,
    garbage: Mutex<Vec<SharedGarbage>>,
    /// The reservation for a guard that the thread creates while this one is pinned.
    nested: OnceLock<Box<Reservation>>,
}

/// The first reservation of each thread, by thread index. Reservations are reused and never freed.
struct ReservationPool {
    leased: BTreeMap<usize, &'static Reservation>,
    free: BTreeMap<usize, &'static Reservation>,
}

static POOL: Mutex<ReservationPool> =
    Mutex::new(ReservationPool { leased: BTreeMap::new(), free: BTreeMap::new() });

/// Ends the thread's lease when the thread exits.
struct LeaseDestructor;

thread_local! {
    /// It has no destructor, so it is accessible in the destructors of other thread-locals.
    static THREAD_RESERVATION: Cell<Option<&'static Reservation>> = const { Cell::new(None) };
    static LEASE_DESTRUCTOR: LeaseDestructor = const { LeaseDestructor };
}

/// Keeps alive every entry that is read from one table while it exists. Dropping it may drop the
/// entries that were removed meanwhile, so it is dropped outside every lock.
pub(crate) struct Guard<'a> {
    reservation: &'static Reservation,
    /// The raw pointer keeps the guard on the thread that has leased the reservation.
    table: PhantomData<(&'a EntryTable, *const ())>,
}

impl<'a> Guard<'a> {
    #[inline(always)]
    pub(super) fn new(table: &'a EntryTable) -> Self {
        let reservation = match THREAD_RESERVATION.get() {
            Some(reservation) if reservation.table_address.load(Relaxed) == UNPINNED => reservation,
            _ => find_unpinned_reservation(),
        };
        // `Release`, since a scan that reads this address concludes that the previous pin has ended.
        reservation.table_address.store(get_address(table), Release);
        issue_light_barrier();
        Guard { reservation, table: PhantomData }
    }

    /// A small index that no other thread has while this guard exists.
    #[inline]
    pub(crate) fn get_thread_index(&self) -> usize {
        self.reservation.thread_index
    }

    pub(super) fn protects_table(&self, table: &EntryTable) -> bool {
        self.reservation.is_pinned_to(table)
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.reservation.table_address.store(UNPINNED, Release);
        issue_light_barrier();
        if self.reservation.needs_cleanup.load(SeqCst) {
            self.reservation.clean_up();
        }
    }
}

/// Drops `garbage`, which is unlinked from `table`, once every existing guard of `table` is dropped.
/// It never waits for a reader.
pub(super) fn drop_after_readers(table: &EntryTable, garbage: impl Send + Sync + 'static) {
    issue_heavy_barrier();
    let mut readers = find_readers(table);
    if readers.is_empty() {
        return;
    }
    let garbage: SharedGarbage = Arc::new(garbage);
    for reader in &readers {
        reader.add_garbage(garbage.clone());
    }

    // This thread's own guards see `needs_cleanup` in program order.
    let thread_index = THREAD_RESERVATION.get().map(|reservation| reservation.thread_index);
    readers.retain(|reader| Some(reader.thread_index) != thread_index);
    for _ in 0..MAX_SPIN_COUNT {
        readers.retain(|reader| !reader.try_revoke_garbage(table, &garbage));
        if readers.is_empty() {
            return;
        }
        std::hint::spin_loop();
    }
    // A reader that is still pinned after this barrier sees `needs_cleanup` when it unpins.
    issue_heavy_barrier();
    for reader in readers {
        reader.try_revoke_garbage(table, &garbage);
    }
}

impl Reservation {
    fn is_pinned_to(&self, table: &EntryTable) -> bool {
        self.table_address.load(Acquire) == get_address(table)
    }

    /// This reservation and those nested in it.
    fn iter_chain(&self) -> impl Iterator<Item = &Reservation> {
        std::iter::successors(Some(self), |outer| outer.nested.get().map(Box::as_ref))
    }

    fn add_garbage(&self, garbage: SharedGarbage) {
        let mut list = lock_mutex(&self.garbage);
        list.push(garbage);
        self.needs_cleanup.store(true, SeqCst);
    }

    /// Removes `garbage` if the pin on `table` has ended. Returns whether the list is without it.
    fn try_revoke_garbage(&self, table: &EntryTable, garbage: &SharedGarbage) -> bool {
        if self.is_pinned_to(table) {
            return !self.needs_cleanup.load(Acquire);
        }
        lock_mutex(&self.garbage).retain(|listed| !Arc::ptr_eq(listed, garbage));
        true
    }

    #[cold]
    #[inline(never)]
    fn clean_up(&'static self) {
        let mut list = lock_mutex(&self.garbage);
        let garbage = std::mem::take(&mut *list);
        self.needs_cleanup.store(false, Release);
        drop(list);
        if self.is_temporary.swap(false, Relaxed) {
            lock_mutex(&POOL).end_lease(self);
        }
        drop(garbage);
    }
}

impl ReservationPool {
    /// Leases the lowest free index, which keeps the arrays that are indexed by thread short.
    fn start_lease(&mut self) -> &'static Reservation {
        let reservation = match self.free.pop_first() {
            Some((_, reservation)) => reservation,
            None => {
                let thread_index = self.leased.len();
                Box::leak(Box::new(Reservation { thread_index, ..Reservation::default() }))
            }
        };
        self.leased.insert(reservation.thread_index, reservation);
        reservation
    }

    fn end_lease(&mut self, reservation: &'static Reservation) {
        self.leased.remove(&reservation.thread_index);
        self.free.insert(reservation.thread_index, reservation);
    }
}

impl Drop for LeaseDestructor {
    fn drop(&mut self) {
        // The reservation of a leaked guard stays leased, since its references may still be in use.
        if let Some(first) = THREAD_RESERVATION.take()
            && first.iter_chain().all(|nested| nested.table_address.load(Relaxed) == UNPINNED)
        {
            lock_mutex(&POOL).end_lease(first);
        }
    }
}

/// The slow path of a pin: the thread's first pin, a nested pin, or a pin during thread exit.
#[cold]
#[inline(never)]
fn find_unpinned_reservation() -> &'static Reservation {
    let Some(mut reservation) = THREAD_RESERVATION.get() else {
        let reservation = lock_mutex(&POOL).start_lease();
        if LEASE_DESTRUCTOR.try_with(|_| ()).is_ok() {
            THREAD_RESERVATION.set(Some(reservation));
        } else {
            reservation.is_temporary.store(true, Relaxed);
            reservation.needs_cleanup.store(true, Relaxed);
        }
        return reservation;
    };
    let thread_index = reservation.thread_index;
    while reservation.table_address.load(Relaxed) != UNPINNED {
        let create_nested = || Box::new(Reservation { thread_index, ..Reservation::default() });
        reservation = reservation.nested.get_or_init(create_nested);
    }
    reservation
}

fn find_readers(table: &EntryTable) -> Vec<&'static Reservation> {
    let pool = lock_mutex(&POOL);
    let reservations = pool.leased.values().flat_map(|&first| first.iter_chain());
    reservations.filter(|reservation| reservation.is_pinned_to(table)).collect()
}

#[inline(always)]
fn get_address(table: &EntryTable) -> usize {
    std::ptr::from_ref(table).addr()
}

/// These locks outlive any one run of a model checker, so they are the standard library's.
fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::store::EntryVTable;

    #[test]
    fn scan_excludes_exited_threads() {
        const THREAD_COUNT: usize = 300;
        let table = EntryTable::new(EntryVTable::of::<u8, u8>());
        let barrier = Barrier::new(THREAD_COUNT);
        std::thread::scope(|scope| {
            let pin_and_wait = || {
                let _guard = table.pin();
                barrier.wait();
            };
            let threads: Vec<_> = (0..THREAD_COUNT).map(|_| scope.spawn(pin_and_wait)).collect();
            // Unlike the end of the scope, `join` waits for thread-local destructors.
            for thread in threads {
                thread.join().unwrap();
            }
        });
        // Other tests run on threads of this process.
        let leased_count = lock_mutex(&POOL).leased.len();
        assert!(leased_count < THREAD_COUNT / 2, "leased_count = {leased_count}");
    }
}
