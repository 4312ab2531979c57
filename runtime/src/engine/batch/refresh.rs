//! Refreshing the keys of a call together.
//!
//! XFetch and jitter make keys due at different times, which would turn one query into one for each
//! key. So a refresh also takes the call's other keys that are past half of their ttl.

use super::{BatchCall, WindowOptions};
use crate::engine::load::LoadSpan;
use crate::engine::load::batch::Member;
use crate::engine::maintenance::RefreshClaim;
use crate::engine::request::LoadRequest;
use crate::engine::{Engine, Miss};
use crate::policy::EntryTiming;
use crate::singleflight::DetachedPermit;
use crate::stats::LoadCause;
use crate::support::task::RuntimeId;
use crate::time::clock;
use crate::types::{ErasedKey, ErasedValue, KeyRef};

impl Miss {
    /// Converts another key of this miss's cache to its owned form.
    pub(crate) fn erase_key(&self, key: &impl KeyRef) -> ErasedKey {
        ErasedKey::new(self.get_engine().hasher.hash_borrowed_key(key), key.to_key())
    }

    /// Whether a refresh of this miss's key would also take `key`.
    pub(crate) fn is_refresh_candidate(&self, key: &ErasedKey) -> bool {
        self.get_engine().get_candidate_timing(key).is_some()
    }
}

impl Engine {
    /// The timing of the key's entry, if it is in the second half of its ttl and can be refreshed.
    fn get_candidate_timing(&self, key: &ErasedKey) -> Option<EntryTiming> {
        let (guard, now) = (self.store.pin(), clock::now());
        let (_, timing) = self.get_valid_entry(key, &guard)?;
        let second_half = timing.stored_at + timing.get_ttl() / 2..timing.fresh_until;
        (second_half.contains(&now) && !timing.refresh_delay.is_active(now)).then_some(timing)
    }
}

impl BatchCall {
    /// Starts one background load, or queues it at the position of its most urgent key. `claims` is not
    /// empty.
    pub(super) fn submit_refresh(
        &mut self,
        mut claims: Vec<(RefreshClaim, ErasedValue)>,
        window: Option<WindowOptions>,
    ) {
        let index =
            (0..claims.len()).min_by_key(|index| claims[*index].0.get_deadline()).unwrap_or(0);
        let (urgent_claim, urgent_id) = claims.remove(index);
        let request = self.first_request.to_background_request();
        let span = LoadSpan::for_background(&request.engine.name, urgent_claim.get_cause());
        let task = self.create_task(span, None);
        let candidates = std::mem::take(&mut self.refresh_candidates);
        urgent_claim.submit_batch(move |urgent_claim, permit| {
            claims.insert(index, (urgent_claim, urgent_id));
            let runtime = RuntimeId::get_current();
            let mut members: Vec<_> = claims
                .into_iter()
                .filter_map(|(claim, id)| create_member(claim, id, runtime))
                .collect();
            if members.is_empty() {
                return;
            }
            members.extend(claim_candidates(&request, candidates, runtime));
            task.with_permit(permit).start_load(&request.engine, members, window);
        });
    }

    /// Fills the last chunk of an inline refresh. A chunk of candidates alone would have no waiter, so
    /// the call's return would cancel it.
    pub(super) fn add_inline_candidates(&mut self, members: &mut Vec<Member>) {
        let spare_count = members.len().next_multiple_of(self.max_size) - members.len();
        let candidates = std::mem::take(&mut self.refresh_candidates);
        members.extend(claim_candidates(&self.first_request, candidates, None).take(spare_count));
    }
}

/// Claims each key when the iterator reaches it. `runtime` is `None` if the load runs in the caller.
fn claim_candidates(
    request: &LoadRequest,
    candidates: Vec<(ErasedKey, ErasedValue)>,
    runtime: Option<RuntimeId>,
) -> impl Iterator<Item = Member> {
    candidates.into_iter().filter_map(move |(key, id)| {
        let timing = request.engine.get_candidate_timing(&key)?;
        let request = LoadRequest { key, ..request.to_background_request() };
        create_member(RefreshClaim::new(request, LoadCause::EarlyRefresh, &timing), id, runtime)
    })
}

fn create_member(
    claim: RefreshClaim,
    id: ErasedValue,
    runtime: Option<RuntimeId>,
) -> Option<Member> {
    let guard = claim.register_load(DetachedPermit::UNCOUNTED, runtime)?;
    Some(Member { guard, id, reply: None })
}
