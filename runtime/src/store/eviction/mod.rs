//! The eviction policy: S3-FIFO, with queue sizes that adapt to ghost hits as in ARC.
//!
//! A new entry enters the *probation* queue (S3-FIFO's small queue) and is evicted from its head
//! unless it was accessed meanwhile, so a scan does not displace the *protected* queue (the main
//! queue), which is a CLOCK over the accessed entries. Negative entries have a third queue.
//!
//! An evicted key leaves a *ghost*. Unlike in S3-FIFO, a key that returns as a ghost hit enters
//! probation again, and is promoted only in exchange for a protected entry of frequency zero, so a
//! loop longer than the cache keeps a fixed subset of its keys cached. As in ARC, a ghost hit
//! raises the target weight of the queue that evicted the key, so a recency-biased workload gets
//! about LRU's hit ratio. A repeated eviction from probation lowers that queue's target.
//!
//! # Invariants
//! - Every entry is in exactly one queue, and its `EntryId` is constant until it is removed.
//! - When `evict_entry` returns `None`, the total weight is at most `max_weight` or one entry is left.
//! - The entry last admitted or updated is never the victim.
//! - One eviction reads the access bits of at most `MAX_SECOND_CHANCES + 1` entries.

mod access_bits;
mod ghost_table;
mod queues;
mod slab;
#[cfg(test)]
mod tests;

pub(crate) use access_bits::AccessBits;
use ghost_table::GhostTable;
use queues::{Queue, Queues};

/// The most entries that one eviction requeues. It bounds the time spent under the store lock.
const MAX_SECOND_CHANCES: u32 = 128;

/// The probation and protected targets are each at least the capacity divided by this.
const MIN_QUEUE_DIVISOR: u64 = 100;

/// A ghost whose age is the entry count divided by this moves the probation target half as far as a
/// ghost of age zero.
const GHOST_AGE_DIVISOR: f64 = 3.0;

/// The fraction of its weight by which a key that probation evicted repeatedly lowers that queue's
/// target. Such keys indicate a loop longer than the cache, which no probation size can contain.
const REPEAT_EVICTION_PENALTY: f64 = 0.25;

/// In a full cache, negative entries are limited to the capacity divided by this.
const NEGATIVE_QUEUE_DIVISOR: u64 = 16;

/// Identifies an entry until it is removed: `hash` locates it in the table, and `slab_index` in the
/// eviction queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntryId {
    pub(crate) hash: u32,
    pub(crate) slab_index: u32,
}

/// The eviction state of every entry of one cache.
pub(crate) struct EvictionPolicy {
    capacity: u64,
    /// The weight above which victims come from the probation queue.
    probation_target: f64,
    queues: Queues,
    probation_ghosts: GhostTable,
    protected_ghosts: GhostTable,
    /// The node last admitted or updated, which is never the victim.
    newest_index: Option<u32>,
}

impl EvictionPolicy {
    /// `capacity` is the most total weight. Nothing is allocated yet.
    pub(crate) fn new(capacity: u64) -> Self {
        Self {
            capacity,
            probation_target: (capacity / MIN_QUEUE_DIVISOR) as f64,
            queues: Queues::default(),
            probation_ghosts: GhostTable::default(),
            protected_ghosts: GhostTable::default(),
            newest_index: None,
        }
    }

    pub(crate) fn get_capacity(&self) -> u64 {
        self.capacity
    }

    /// Scales the probation target to `capacity`, and makes every entry eligible for eviction.
    pub(crate) fn set_capacity(&mut self, capacity: u64) {
        let min_target = capacity / MIN_QUEUE_DIVISOR;
        let target = self.probation_target * capacity as f64 / self.capacity.max(1) as f64;
        self.probation_target = target.clamp(min_target as f64, (capacity - min_target) as f64);
        self.capacity = capacity;
        self.newest_index = None;
    }

    /// Adds an entry whose weight is at least 1.
    pub(crate) fn admit_entry(&mut self, hash: u32, weight: u64, is_negative: bool) -> EntryId {
        let evicted_from = if is_negative { None } else { self.check_ghost_hit(hash, weight) };
        let queue = if is_negative { Queue::Negative } else { self.select_value_queue(weight) };
        let slab_index = self.queues.insert(queue, hash, weight, evicted_from);
        self.newest_index = Some(slab_index);
        EntryId { hash, slab_index }
    }

    /// Records a replacement. The entry keeps its queue position unless `is_negative` changed.
    pub(crate) fn update_entry(&mut self, id: EntryId, weight: u64, is_negative: bool) {
        self.newest_index = Some(id.slab_index);
        self.queues.set_weight(id.slab_index, weight);
        match (self.queues.get_queue(id.slab_index), is_negative) {
            (Queue::Negative, false) => self.queues.requeue(id.slab_index, Queue::Probation),
            (Queue::Probation | Queue::Protected, true) => {
                self.queues.requeue(id.slab_index, Queue::Negative);
            }
            _ => {}
        }
    }

    /// Removes an entry without recording a ghost, and returns its weight.
    pub(crate) fn remove_entry(&mut self, id: EntryId) -> u64 {
        let weight = self.queues.remove(id.slab_index);
        let (probation_count, protected_count) = self.get_ghost_counts();
        self.probation_ghosts.release_if_oversized(probation_count);
        self.protected_ghosts.release_if_oversized(protected_count);
        weight
    }

    /// Selects and removes one victim, if the total weight exceeds `max_weight`. Returns its id
    /// and its weight.
    #[inline]
    pub(crate) fn evict_entry<'a>(
        &mut self,
        max_weight: u64,
        get_access_bits: &impl Fn(EntryId) -> &'a AccessBits,
    ) -> Option<(EntryId, u64)> {
        if self.queues.get_total_weight() <= u128::from(max_weight) {
            return None;
        }
        let victim = self.select_victim(get_access_bits)?;
        let (probation_count, protected_count) = self.get_ghost_counts();
        let is_repeat_eviction = self.queues.get_evicted_from(victim.slab_index).is_some();
        match self.queues.get_queue(victim.slab_index) {
            Queue::Probation => {
                self.probation_ghosts.record(victim.hash, is_repeat_eviction, probation_count)
            }
            Queue::Protected => self.protected_ghosts.record(victim.hash, false, protected_count),
            Queue::Negative => {}
        }
        Some((victim, self.remove_entry(victim)))
    }

    /// One more than the highest slab index in use.
    pub(crate) fn get_slot_count(&self) -> u32 {
        self.queues.get_slot_count()
    }

    /// The id of the entry at `slab_index`, if that slot is occupied.
    pub(crate) fn get_id_at(&self, slab_index: u32) -> Option<EntryId> {
        self.queues.get_id(slab_index)
    }

    pub(crate) fn len(&self) -> usize {
        self.queues.len()
    }

    pub(crate) fn get_weight(&self) -> u64 {
        u64::try_from(self.queues.get_total_weight()).unwrap_or(u64::MAX)
    }

    /// The target sizes of the probation and protected ghost tables.
    fn get_ghost_counts(&self) -> (usize, usize) {
        // With twice as many probation ghosts as entries, no loop attempts enough promotions to
        // rotate the protected queue once per iteration. Of protected ghosts only recent ones matter.
        (self.queues.len() * 2, self.queues.len() / 2)
    }

    /// Returns the queue that recently evicted `hash`, if any, and adapts `probation_target`.
    fn check_ghost_hit(&mut self, hash: u32, weight: u64) -> Option<Queue> {
        let half_step_age = (self.queues.len() + 1) as f64 / GHOST_AGE_DIVISOR;
        let compute_step = |age: u64| 1.0 / (1.0 + (age as f64 / half_step_age).powi(2));
        let (queue, growth) = match self.probation_ghosts.take(hash) {
            Some(ghost) if ghost.is_repeat_eviction => (Queue::Probation, -REPEAT_EVICTION_PENALTY),
            Some(ghost) => (Queue::Probation, compute_step(ghost.age)),
            None => (Queue::Protected, -compute_step(self.protected_ghosts.take(hash)?.age)),
        };
        let min_target = self.capacity / MIN_QUEUE_DIVISOR;
        let target = self.probation_target + growth * weight as f64;
        self.probation_target =
            target.clamp(min_target as f64, (self.capacity - min_target) as f64);
        Some(queue)
    }

    /// New values fill the protected queue while it is below its target weight.
    fn select_value_queue(&self, weight: u64) -> Queue {
        let used_weight =
            self.queues.get_weight(Queue::Protected) + self.queues.get_weight(Queue::Negative);
        if used_weight + u128::from(weight)
            < u128::from(self.capacity.saturating_sub(self.probation_target as u64))
        {
            Queue::Protected
        } else {
            Queue::Probation
        }
    }

    /// Requeues candidates with a nonzero frequency, decrementing it, until one has frequency zero.
    fn select_victim<'a>(
        &mut self,
        get_access_bits: &impl Fn(EntryId) -> &'a AccessBits,
    ) -> Option<EntryId> {
        let mut second_chance_count = 0;
        loop {
            let (queue, oldest) = self.get_eviction_candidate()?;
            if second_chance_count == MAX_SECOND_CHANCES || !get_access_bits(oldest).try_decrement()
            {
                return self.try_promote_ghost_hit(oldest, get_access_bits).or(Some(oldest));
            }
            second_chance_count += 1;
            let next = match queue {
                Queue::Probation | Queue::Protected => Queue::Protected,
                Queue::Negative => Queue::Negative,
            };
            self.queues.requeue(oldest.slab_index, next);
        }
    }

    /// The oldest entry of the first queue that exceeds its target weight.
    fn get_eviction_candidate(&self) -> Option<(Queue, EntryId)> {
        let get_oldest = |queue| Some((queue, self.queues.get_oldest(queue, self.newest_index)?));
        let get_oldest_if_over = |queue, target_weight: u64| {
            (self.queues.get_weight(queue) > u128::from(target_weight))
                .then(|| get_oldest(queue))
                .flatten()
        };
        get_oldest_if_over(Queue::Negative, (self.capacity / NEGATIVE_QUEUE_DIVISOR).max(1))
            .or_else(|| get_oldest_if_over(Queue::Probation, self.probation_target as u64))
            .or_else(|| get_oldest(Queue::Protected))
            .or_else(|| get_oldest(Queue::Probation))
            .or_else(|| get_oldest(Queue::Negative))
    }

    /// If `candidate` is a probation ghost hit and the oldest protected entry has frequency zero,
    /// promotes `candidate` and returns that entry as the victim.
    fn try_promote_ghost_hit<'a>(
        &mut self,
        candidate: EntryId,
        get_access_bits: &impl Fn(EntryId) -> &'a AccessBits,
    ) -> Option<EntryId> {
        // If protected ghost hits were promoted too, each key of a loop would displace the next.
        if self.queues.get_evicted_from(candidate.slab_index) != Some(Queue::Probation) {
            return None;
        }
        let protected_candidate = self.queues.get_oldest(Queue::Protected, self.newest_index)?;
        if get_access_bits(protected_candidate).try_decrement() {
            self.queues.requeue(protected_candidate.slab_index, Queue::Protected);
            return None;
        }
        self.queues.requeue(candidate.slab_index, Queue::Protected);
        Some(protected_candidate)
    }
}
