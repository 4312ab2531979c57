//! A slab with stable `u32` indices that returns its memory as it empties.
//!
//! It is a list of chunks, so growing never copies more than one chunk. An insertion uses the lowest
//! chunk that has a free slot, so the higher chunks of a shrinking slab empty and are freed.

use std::ops::{Index, IndexMut};

const SLOTS_PER_CHUNK: usize = 4_096;

/// An empty chunk keeps an allocation of this many slots, so a nearly empty slab does not allocate.
const RETAINED_SLOT_COUNT: usize = 16;

enum Slot<T> {
    Occupied(T),
    Free { next_free_offset: Option<u16> },
}

struct Chunk<T> {
    slots: Vec<Slot<T>>,
    first_free_offset: Option<u16>,
    occupied_count: u16,
}

pub(super) struct Slab<T> {
    /// The last chunk is not empty, unless it is the only one.
    chunks: Vec<Chunk<T>>,
    /// A bit set of the indices of the full chunks.
    full_chunks: Vec<u64>,
    len: usize,
}

impl<T> Slab<T> {
    pub(super) fn new() -> Self {
        Slab { chunks: Vec::new(), full_chunks: Vec::new(), len: 0 }
    }

    /// Returns the index of `value`, which is below `u32::MAX`.
    pub(super) fn insert(&mut self, value: T) -> u32 {
        let chunk_index = self.find_open_chunk();
        let chunk = &mut self.chunks[chunk_index];
        let offset = chunk.first_free_offset.map_or(chunk.slots.len(), usize::from);
        let index = chunk_index * SLOTS_PER_CHUNK + offset;
        assert!(index < u32::MAX as usize, "a cache holds fewer than 2^32 entries");
        if let Some(&Slot::Free { next_free_offset }) = chunk.slots.get(offset) {
            chunk.first_free_offset = next_free_offset;
            chunk.slots[offset] = Slot::Occupied(value);
        } else {
            chunk.slots.push(Slot::Occupied(value));
        }
        chunk.occupied_count += 1;
        if usize::from(chunk.occupied_count) == SLOTS_PER_CHUNK {
            self.full_chunks[chunk_index / 64] |= 1 << (chunk_index % 64);
        }
        self.len += 1;
        index as u32
    }

    /// `index` must be occupied.
    pub(super) fn remove(&mut self, index: u32) {
        let (chunk_index, offset) = split_index(index);
        let chunk = &mut self.chunks[chunk_index];
        let next_free_offset = chunk.first_free_offset.replace(offset as u16);
        chunk.slots[offset] = Slot::Free { next_free_offset };
        chunk.occupied_count -= 1;
        if chunk.occupied_count == 0 {
            self.release_chunk(chunk_index);
        }
        self.full_chunks[chunk_index / 64] &= !(1 << (chunk_index % 64));
        self.len -= 1;
    }

    pub(super) fn get(&self, index: u32) -> Option<&T> {
        let (chunk_index, offset) = split_index(index);
        match self.chunks.get(chunk_index)?.slots.get(offset)? {
            Slot::Occupied(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The exclusive upper bound of the occupied indices.
    pub(super) fn get_slot_count(&self) -> u32 {
        let Some(last) = self.chunks.last() else { return 0 };
        ((self.chunks.len() - 1) * SLOTS_PER_CHUNK + last.slots.len()) as u32
    }

    /// The index of the lowest chunk that is not full, which is appended if necessary.
    fn find_open_chunk(&mut self) -> usize {
        let word_index = self.full_chunks.iter().take_while(|&&word| word == u64::MAX).count();
        if word_index == self.full_chunks.len() {
            self.full_chunks.push(0);
        }
        let chunk_index = word_index * 64 + self.full_chunks[word_index].trailing_ones() as usize;
        if chunk_index == self.chunks.len() {
            let chunk = Chunk { slots: Vec::new(), first_free_offset: None, occupied_count: 0 };
            self.chunks.push(chunk);
        }
        chunk_index
    }

    #[cold]
    fn release_chunk(&mut self, chunk_index: usize) {
        let chunk = &mut self.chunks[chunk_index];
        chunk.first_free_offset = None;
        chunk.slots.clear();
        chunk.slots.shrink_to(RETAINED_SLOT_COUNT);
        let last_used_index = self.chunks.iter().rposition(|chunk| chunk.occupied_count > 0);
        self.chunks.truncate(last_used_index.unwrap_or(0) + 1);
        self.chunks.shrink_to(self.chunks.len() * 4);
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    fn index(&self, index: u32) -> &T {
        self.get(index).expect("the slab index is occupied")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    fn index_mut(&mut self, index: u32) -> &mut T {
        let (chunk_index, offset) = split_index(index);
        match &mut self.chunks[chunk_index].slots[offset] {
            Slot::Occupied(value) => value,
            Slot::Free { .. } => panic!("the slab index is occupied"),
        }
    }
}

/// The chunk index, and the offset in that chunk.
fn split_index(index: u32) -> (usize, usize) {
    (index as usize / SLOTS_PER_CHUNK, index as usize % SLOTS_PER_CHUNK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn insert_reuses_lowest_chunk_and_remove_frees_empty_chunks() {
        const COUNT: u32 = 70 * SLOTS_PER_CHUNK as u32;
        let mut slab = Slab::new();
        for value in 0..COUNT {
            assert_eq!(slab.insert(value), value);
        }
        for index in [COUNT - 1, 5, 5_000] {
            slab.remove(index);
        }
        assert_eq!([0; 3].map(|value| slab.insert(value)), [5, 5_000, COUNT - 1]);

        for index in 1..COUNT - 1 {
            slab.remove(index);
        }
        let allocated_count: usize = slab.chunks.iter().map(|chunk| chunk.slots.capacity()).sum();
        assert!(allocated_count < 3 * SLOTS_PER_CHUNK, "allocated_count = {allocated_count}");
        assert_eq!((slab.len(), slab.get(9_000), slab.get_slot_count()), (2, None, COUNT));
        slab.remove(COUNT - 1);
        slab.remove(0);
        assert_eq!((slab.get_slot_count(), slab.insert(7), slab[0]), (0, 0, 7));
    }
}
