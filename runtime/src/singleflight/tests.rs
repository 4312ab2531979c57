//! The state machine alone, with no runtime: the tests supply the time, and count wakeups.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::*;
use crate::support::load_signal::LoadSignal;
use crate::time::Timestamp;
use crate::types::ErasedKey;

const STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct WakeCounter(AtomicUsize);

impl Wake for WakeCounter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

enum Role {
    Leader(LoadId, Arc<LoadSignal>),
    Follower(WaiterId, OutcomeSlot<&'static str>),
}

impl Role {
    fn into_leader(self) -> (LoadId, Arc<LoadSignal>) {
        let Role::Leader(id, signal) = self else { panic!("the caller is a follower") };
        (id, signal)
    }

    fn into_follower(self) -> (WaiterId, OutcomeSlot<&'static str>) {
        let Role::Follower(id, slot) = self else { panic!("the caller is a leader") };
        (id, slot)
    }
}

#[derive(Default)]
struct Fixture {
    table: FlightTable<Arc<LoadSignal>, &'static str>,
    wake_counter: Arc<WakeCounter>,
}

impl Fixture {
    fn update<R>(
        &self,
        key: u64,
        update: impl FnOnce(&mut Flight<Arc<LoadSignal>, &'static str>, &mut DeferredWork) -> R,
    ) -> R {
        self.table.with_key_lock(&ErasedKey::new(key, key), update)
    }

    fn arrive(&self, key: u64, seconds: u64) -> Role {
        let id = self
            .update(key, |flight, _| flight.create_waiter_id(self.table.allocate_id(), |_| true));
        self.poll_waiter(key, id, seconds)
    }

    fn poll_waiter(&self, key: u64, waiter: WaiterId, seconds: u64) -> Role {
        let now = Timestamp::ZERO + Duration::from_secs(seconds);
        let mut waker = Some(Waker::from(self.wake_counter.clone()));
        self.update(key, |flight, deferred| {
            let Admission::Start(min_stall_timeout) = flight.admit_load(waiter, now, deferred)
            else {
                return Role::Follower(waiter, flight.register_follower(waiter, &mut waker));
            };
            let (id, signal) = (self.table.allocate_id(), Arc::<LoadSignal>::default());
            let load = NewLoad {
                id,
                data: signal.clone(),
                stall_timeout: STALL_TIMEOUT.max(min_stall_timeout),
                started_at: now,
                runtime: None,
                is_queued: false,
                is_batch_member: false,
                is_refresh: false,
                is_required_by_leader: false,
            };
            flight.add_load(load, waiter, &mut waker, deferred);
            Role::Leader(id, signal)
        })
    }

    fn complete_load(&self, key: u64, id: LoadId, outcome: &'static str) {
        self.update(key, |flight, deferred| {
            flight.remove_load(id);
            flight.publish_success(id, &outcome, deferred);
        });
    }

    fn take_wake_count(&self) -> usize {
        self.wake_counter.0.swap(0, Relaxed)
    }

    fn has_loads(&self) -> bool {
        self.table.has_load_before(u64::MAX)
    }
}

#[test]
fn one_load_serves_every_follower_of_its_key() {
    let fixture = Fixture::default();
    let (id, _) = fixture.arrive(1, 0).into_leader();
    let slots = [(); 3].map(|()| fixture.arrive(1, 0).into_follower().1);
    let (other_id, _) = fixture.arrive(2, 0).into_leader();
    fixture.complete_load(2, other_id, "other");
    assert_eq!(fixture.take_wake_count(), 0);

    fixture.complete_load(1, id, "value");
    assert_eq!(slots.map(|slot| slot.get().copied()), [Some("value"); 3]);
    assert_eq!((fixture.take_wake_count(), fixture.has_loads()), (3, false));
}

#[test]
fn superseded_load_serves_only_earlier_followers() {
    let fixture = Fixture::default();
    let (old_id, _) = fixture.arrive(1, 0).into_leader();
    let (_, earlier_slot) = fixture.arrive(1, 0).into_follower();
    fixture.update(1, |flight, _| flight.supersede_loads(Supersession::Invalidated));
    let (new_id, _) = fixture.arrive(1, 0).into_leader();
    let (_, later_slot) = fixture.arrive(1, 0).into_follower();
    assert!(fixture.update(1, |flight, _| flight.get_load(old_id).unwrap().is_invalidated()));

    fixture.complete_load(1, old_id, "old");
    assert_eq!((earlier_slot.get(), later_slot.get()), (Some(&"old"), None));
    fixture.complete_load(1, new_id, "new");
    assert_eq!(later_slot.get(), Some(&"new"));
}

#[test]
fn repeated_invalidation_admits_at_most_two_loads() {
    let fixture = Fixture::default();
    let roles = [(); 4].map(|()| {
        fixture.update(1, |flight, _| flight.supersede_loads(Supersession::Invalidated));
        matches!(fixture.arrive(1, 0), Role::Leader(..))
    });
    assert_eq!(roles, [true, true, false, false]);
}

#[test]
fn cancelled_load_elects_one_follower() {
    let fixture = Fixture::default();
    let (id, signal) = fixture.arrive(1, 0).into_leader();
    let followers = [(); 3].map(|()| fixture.arrive(1, 0).into_follower().0);
    fixture.update(1, |flight, deferred| {
        flight.remove_leader(id, deferred);
        flight.cancel_load(id, deferred);
    });
    assert!(signal.is_cancelled());
    assert_eq!(fixture.take_wake_count(), 1);

    // An elected follower that is dropped passes the vacancy to the next.
    fixture.update(1, |flight, deferred| flight.remove_follower(followers[0], deferred));
    assert_eq!(fixture.take_wake_count(), 1);
    fixture.poll_waiter(1, followers[1], 0).into_leader();
}

#[test]
fn hedged_load_is_cancelled_before_oldest_stalled_load() {
    let fixture = Fixture::default();
    let (_, oldest) = fixture.arrive(1, 0).into_leader();
    fixture.arrive(1, 29).into_follower();
    let (_, hedged) = fixture.arrive(1, 30).into_leader();
    fixture.arrive(1, 89).into_follower();
    fixture.arrive(1, 90).into_leader();
    assert_eq!((oldest.is_cancelled(), hedged.is_cancelled()), (false, true));
}

#[test]
fn unshared_failures_multiply_concurrency_by_eight() {
    let fixture = Fixture::default();
    let mut running = vec![fixture.arrive(1, 0).into_leader().0];
    let mut followers: Vec<_> = (0..100).map(|_| fixture.arrive(1, 0).into_follower().0).collect();
    let round_sizes = [(); 4].map(|()| {
        for id in running.drain(..) {
            fixture.update(1, |flight, _| {
                flight.remove_load(id);
                flight.record_unshared_failure(id, fixture.table.allocate_id());
            });
        }
        followers.retain(|follower| match fixture.poll_waiter(1, *follower, 0) {
            Role::Leader(id, _) => {
                running.push(id);
                false
            }
            Role::Follower(..) => true,
        });
        running.len()
    });
    assert_eq!(round_sizes, [1, 8, 64, 27]);
}

#[test]
fn loads_without_callers_are_detached_up_to_limit() {
    let fixture = Fixture::default();
    let abandon_load = |key| {
        let (id, signal) = fixture.arrive(key, 0).into_leader();
        fixture.update(key, |flight, deferred| flight.remove_leader(id, deferred));
        signal
    };
    let signals: Vec<_> = (0..MAX_DETACHED_LOADS as u64).map(abandon_load).collect();
    assert!(signals.iter().all(|signal| signal.is_detached() && !signal.is_cancelled()));
    assert!(abandon_load(1_000).is_cancelled());

    // A new follower makes the load a foreground one again, which frees its permit.
    fixture.arrive(0, 0).into_follower();
    assert!(!signals[0].is_detached());
    assert!(abandon_load(1_001).is_detached());
}
