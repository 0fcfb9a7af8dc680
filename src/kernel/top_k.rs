//! Top-k selection.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::math::find_max;

/// A label or a word, with its score, probability or cosine.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// Higher is better.
    pub score: f32,
    /// The id of the label or the word.
    pub id: u32,
}

/// The `k` highest scores pushed so far. Ties are won by the lower id.
#[derive(Default)]
pub struct TopK {
    k: usize,
    /// Candidates encoded by [`encode_key`], while there are fewer than `k`.
    unsorted: Vec<Reverse<u64>>,
    /// A min-heap of the candidates, once there are `k`.
    heap: BinaryHeap<Reverse<u64>>,
    threshold: f32,
}

/// Maps float bits to an integer with the same order. It is its own inverse.
fn flip_to_sortable(bits: u32) -> u32 {
    bits ^ ((bits as i32 >> 31) as u32 >> 1)
}

fn encode_key(score: f32, id: u32) -> Reverse<u64> {
    // Adding zero turns -0 into 0.
    Reverse(u64::from(flip_to_sortable((score + 0.0).to_bits()) ^ 1 << 31) << 32 | u64::from(!id))
}

fn decode_key(Reverse(key): Reverse<u64>) -> Candidate {
    Candidate {
        score: f32::from_bits(flip_to_sortable((key >> 32) as u32 ^ 1 << 31)),
        id: !(key as u32),
    }
}

impl TopK {
    /// Removes all candidates and sets `k`, which must be at least 1.
    #[inline]
    pub fn reset(&mut self, k: usize) {
        self.move_heap_to_unsorted();
        self.unsorted.clear();
        (self.k, self.threshold) = (k, f32::NEG_INFINITY);
    }

    fn move_heap_to_unsorted(&mut self) {
        if !self.heap.is_empty() {
            self.unsorted = std::mem::take(&mut self.heap).into_vec();
        }
    }

    /// The k-th highest score, or negative infinity if there are fewer than `k`.
    #[inline]
    pub fn threshold(&self) -> f32 {
        self.threshold
    }

    /// Adds a candidate, and evicts the lowest if there are more than `k`.
    #[inline]
    pub fn push(&mut self, score: f32, id: u32) {
        if self.heap.is_empty() {
            self.unsorted.push(encode_key(score, id));
            if self.unsorted.len() < self.k {
                return;
            }
            self.heap = std::mem::take(&mut self.unsorted).into();
        } else if let Some(mut worst) = self.heap.peek_mut() {
            *worst = encode_key(score, id).min(*worst);
        }
        self.threshold = self.heap.peek().map_or(self.threshold, |&worst| decode_key(worst).score);
    }

    /// Pushes `scores`, with consecutive ids starting at `first`.
    pub fn push_all(&mut self, scores: &[f32], first: u32) {
        const CHUNK_LENGTH: usize = 32;
        if self.k == 1 {
            let index = find_max(scores).0;
            if let Some(&score) = scores.get(index).filter(|&&score| score >= self.threshold) {
                self.push(score, first + index as u32);
            }
            return;
        }
        for (chunk, first) in scores.chunks(CHUNK_LENGTH).zip((first..).step_by(CHUNK_LENGTH)) {
            if chunk.iter().fold(false, |any, &score| any | (score >= self.threshold)) {
                for (&score, id) in chunk.iter().zip(first..) {
                    if score >= self.threshold {
                        self.push(score, id);
                    }
                }
            }
        }
    }

    /// Returns the candidates in descending order. Call [`Self::reset`] before pushing again.
    pub fn iter_sorted(&mut self) -> impl ExactSizeIterator<Item = Candidate> {
        self.move_heap_to_unsorted();
        self.unsorted.sort_unstable();
        self.iter_unsorted()
    }

    /// Returns the candidates in arbitrary order.
    pub fn iter_unsorted(&mut self) -> impl ExactSizeIterator<Item = Candidate> {
        self.move_heap_to_unsorted();
        self.unsorted.iter().copied().map(decode_key)
    }
}
