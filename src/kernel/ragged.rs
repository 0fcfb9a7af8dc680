//! A ragged array of ids.

use std::ops::Range;

use super::simd::append_prefix;

/// Lists of different lengths, stored contiguously.
#[derive(Default)]
pub struct RaggedArray {
    pub values: Vec<u32>,
    /// The end offset of each list.
    pub ends: Vec<usize>,
}

impl RaggedArray {
    /// Removes all lists.
    #[inline]
    pub fn clear(&mut self) {
        self.values.clear();
        self.ends.clear();
    }

    /// Ends the current list after the values appended so far.
    #[inline]
    pub fn finish_list(&mut self) {
        self.ends.push(self.values.len());
    }

    #[inline]
    fn get_span(&self, index: usize) -> Range<usize> {
        index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]
    }

    /// Returns the list at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> &[u32] {
        &self.values[self.get_span(index)]
    }

    /// Appends the list at `index` to `out`.
    #[inline]
    pub fn append_list_to(&self, index: usize, out: &mut Vec<u32>) {
        let span = self.get_span(index);
        append_prefix(out, &self.values[span.start..], span.len());
    }

    /// Returns the range of each list.
    #[inline]
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
    }
}
