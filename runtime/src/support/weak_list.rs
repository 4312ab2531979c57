//! A list of weak references.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Shared by all lists, so that an id identifies an element within the process.
static NEXT_ELEMENT_ID: AtomicU64 = AtomicU64::new(0);

/// Lists elements without keeping them alive. Its mutex is a leaf lock.
pub(crate) struct WeakList<T>(Mutex<Vec<(u64, Weak<T>)>>);

impl<T> Default for WeakList<T> {
    fn default() -> Self {
        WeakList(Mutex::default())
    }
}

impl<T> WeakList<T> {
    /// Appends `element`. References to dropped elements are pruned whenever the vector is full.
    pub(crate) fn push(&self, element: Weak<T>) {
        let mut elements = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if elements.len() == elements.capacity() {
            elements.retain(|(_, element)| element.strong_count() > 0);
            // Spare capacity equal to the length keeps pruning at amortized constant time.
            let live_count = elements.len();
            elements.reserve(live_count);
        }
        elements.push((NEXT_ELEMENT_ID.fetch_add(1, Ordering::Relaxed), element));
    }

    /// Returns the elements that have not been dropped, in insertion order, each with an id that
    /// is never reused.
    pub(crate) fn upgrade_all(&self) -> Vec<(u64, Arc<T>)> {
        let elements = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        elements.iter().filter_map(|(id, element)| Some((*id, element.upgrade()?))).collect()
    }
}
