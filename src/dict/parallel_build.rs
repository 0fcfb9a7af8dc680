//! Builds a large vocabulary on several threads.

use super::{Slot, TokenCount, Vocabulary, insert_in_first_empty, insert_slot, map_to_range};
use crate::error::Result;
use crate::kernel::prefetch;
use crate::sys::parallel;

/// The part of a vocabulary's storage that one partition of its tokens fills.
struct PartitionStorage<'a> {
    first_id: usize,
    first_byte: usize,
    text: &'a mut [u8],
    ends: &'a mut [usize],
    counts: &'a mut [i64],
}

impl PartitionStorage<'_> {
    /// Writes the tokens of `partition`, and returns their slots, grouped by table region.
    fn fill(self, partition: &[TokenCount], region_count: usize) -> Vec<Vec<Slot>> {
        let (mut slots_by_region, mut offset) = (vec![Vec::new(); region_count], 0);
        for (i, &(token, count)) in partition.iter().enumerate() {
            partition.get(i + 16).inspect(|upcoming| prefetch(upcoming.0.bytes.as_ptr()));
            self.text[offset..][..token.bytes.len()].copy_from_slice(token.bytes);
            offset += token.bytes.len() + 1;
            (self.text[offset - 1], self.ends[i], self.counts[i]) =
                (b' ', self.first_byte + offset, count);
            slots_by_region[map_to_range(token.lookup_hash, region_count)]
                .push(Slot::new(token, self.first_id + i));
        }
        slots_by_region
    }
}

impl Vocabulary {
    /// Builds a vocabulary from `partitions` of distinct tokens, followed by `appended`, which
    /// shadow equal tokens.
    pub fn from_partitions(
        partitions: &[Vec<TokenCount>],
        appended: &[TokenCount],
        threads: usize,
    ) -> Result<Self> {
        let count_bytes = |partition: &Vec<TokenCount>| {
            partition.iter().map(|entry| entry.0.bytes.len() + 1).sum()
        };
        let sizes: Vec<usize> =
            parallel::map(threads, partitions.iter(), |(), partition| Ok(count_bytes(partition)))?;
        let len = partitions.iter().map(Vec::len).sum();
        let (mut text, mut offsets, mut counts) =
            (vec![0; sizes.iter().sum()], vec![0; len + 1], vec![0; len]);
        let mut slots = Self::with_capacity(len + appended.len()).slots;
        // One thread fills each region of the table. Slots that probe past its end are inserted
        // afterwards.
        let (slot_count, region_count) =
            (slots.len(), partitions.len().next_power_of_two().min(slots.len()));
        let (mut free_text, mut free_ends, mut free_counts) =
            (&mut text[..], &mut offsets[1..], &mut counts[..]);
        let (mut first_id, mut first_byte) = (0, 0);
        let jobs = partitions.iter().zip(sizes).map(|(partition, size)| {
            let text = free_text.split_off_mut(..size).expect("text has the total size");
            let ends = free_ends.split_off_mut(..partition.len()).expect("each token has an end");
            let counts = free_counts.split_off_mut(..partition.len()).expect("each has a count");
            let storage = PartitionStorage { first_id, first_byte, text, ends, counts };
            (first_id, first_byte) = (first_id + partition.len(), first_byte + size);
            (partition, storage)
        });
        let slots_by_region = parallel::map(threads, jobs, |(), (partition, storage)| {
            Ok(storage.fill(partition, region_count))
        })?;
        let jobs = slots.chunks_mut(slot_count / region_count).enumerate();
        let overflow = parallel::map(threads, jobs, |(), (region_index, region)| {
            let first = region_index * region.len();
            let region_slots =
                slots_by_region.iter().flat_map(|partition| &partition[region_index]).copied();
            Ok(Vec::from_iter(region_slots.filter(|&x| {
                !insert_in_first_empty(
                    &mut region[map_to_range(x.lookup_hash, slot_count) - first..],
                    x,
                )
            })))
        })?;
        overflow.concat().into_iter().for_each(|slot| insert_slot(&mut slots, slot));
        let mut vocabulary = Self { slots, text, offsets, counts };
        vocabulary.insert_with_prefetch(appended.iter().copied(), Self::push);
        Ok(vocabulary)
    }
}
