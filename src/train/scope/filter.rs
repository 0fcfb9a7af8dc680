//! Fills one filter, and measures the leave-one-out coverage of examples in it.

use std::collections::{BTreeMap, HashSet};

use super::examples::{Entry, ExampleNgrams};
use crate::dict::hash;
use crate::model::scope::filter::{BloomFilter, count_hits, locate_bit};
use crate::model::scope::reference::compute_confidence;
use crate::model::scope::{LabelGroup, SHARED_GROUP_KEY, ScopeModel};
use crate::train::calibrate::logits::HeldOutText;

/// A filter takes up to this many n-grams per byte. Many are repeats, so the false positive rate is
/// then 5% to 15%.
pub const NGRAMS_PER_BYTE: usize = 2;
/// A label needs this many examples in a filter to have its own group. With fewer, the hit rate of
/// in-scope text is close to the false positive rate.
const MIN_GROUP_SIZE: usize = 16;

/// The measurements of one held-out text.
pub struct Measurement {
    pub coverage: f32,
    pub confidence: f32,
    pub ngram_count: usize,
    pub is_crop: bool,
}

/// A scope model without its reference distribution.
pub struct FilterBuilder {
    /// The reference and the shrinkage threshold are those of the initial model, if there is one.
    pub model: ScopeModel,
    /// The fraction of `model.example_count` that the initial model contributes.
    pub inherited_fraction: f32,
    /// The bits that two or more examples set.
    repeated_bits: Vec<u8>,
    /// The hash and the group key of each inserted example, in ascending order.
    members: Vec<(u32, u32)>,
    /// The hashes of the examples that the initial model was evidently trained on.
    known_examples: HashSet<u32>,
}

impl FilterBuilder {
    /// Inserts as many of `examples` as fit into a filter that starts as a copy of `parent`'s.
    /// They represent a corpus of `example_count` examples.
    pub fn new(
        byte_count: usize,
        parent: Option<&ScopeModel>,
        examples: &ExampleNgrams,
        example_count: f32,
        may_have_group: impl Fn(&[u8]) -> bool,
    ) -> Self {
        let mut model = parent.cloned().unwrap_or_default();
        let label_keys = Vec::from_iter(examples.labels.entries().map(|(label, _)| hash(label)));
        let mut group_keys = Vec::from_iter(label_keys.iter().map(|&x| model.find_group(x).key));
        group_keys.push(SHARED_GROUP_KEY);

        // An example that is in the parent would make in-scope text seem more typical than it is.
        let (known, mut entries): (Vec<_>, Vec<_>) = examples.entries.iter().partition(|entry| {
            let (ngrams, key) = (examples.get_ngrams(entry), group_keys[entry.label_id]);
            parent.is_some_and(|x| count_hits(&x.filter.bytes, key, ngrams) == ngrams.len())
        });
        let new_count = example_count * entries.len() as f32 / examples.entries.len().max(1) as f32;
        let inherited_fraction = model.example_count / (model.example_count + new_count).max(1.0);
        model.example_count = (model.example_count + new_count).max(1.0);

        // In proportion to its size, each update may fill the filter beyond its capacity.
        let capacity = (NGRAMS_PER_BYTE * byte_count) as f32;
        let set_count = model.filter.false_positive_rate * (8 * byte_count) as f32;
        let mut budget = (capacity - set_count).max((1.0 - inherited_fraction) * capacity) as isize;
        entries.retain(|entry| {
            budget -= entry.ngram_range.len() as isize;
            budget >= 0
        });
        let mut label_sizes = vec![0; group_keys.len()];
        entries.iter().for_each(|entry| label_sizes[entry.label_id] += 1);
        for (label_id, (label, _)) in examples.labels.entries().enumerate() {
            if label_sizes[label_id] >= MIN_GROUP_SIZE && may_have_group(label) {
                group_keys[label_id] = label_keys[label_id];
            }
        }
        let get_member = |entry: &&Entry| (entry.example_hash, group_keys[entry.label_id]);
        entries.sort_unstable_by_key(get_member);
        entries.dedup_by_key(|entry| get_member(entry));
        let members = Vec::from_iter(entries.iter().map(get_member));
        let ngram_lists =
            || members.iter().zip(&entries).map(|(x, entry)| (x.1, examples.get_ngrams(entry)));

        let mut bits = parent.map_or_else(
            || vec![0; byte_count],
            |parent| parent.filter.bytes.repeat(byte_count / parent.filter.byte_count),
        );
        let mut repeated_bits = vec![0; byte_count];
        for (key, ngrams) in ngram_lists() {
            let locations = ngrams.iter().map(|&ngram| locate_bit(key, ngram, byte_count));
            // Two loops, so that an n-gram that repeats within one example is not marked.
            locations.clone().for_each(|(index, mask)| repeated_bits[index] |= bits[index] & mask);
            locations.for_each(|(index, mask)| bits[index] |= mask);
        }
        model.filter = BloomFilter::new(bits);

        let mut totals = BTreeMap::<u32, (usize, usize)>::new();
        for (key, ngrams) in ngram_lists() {
            let (hit_count, ngram_count) = totals.entry(key).or_default();
            *hit_count += count_hits(&repeated_bits, key, ngrams);
            *ngram_count += ngrams.len();
        }
        let mut hit_rates = BTreeMap::from_iter(model.groups.iter().map(|x| (x.key, x.hit_rate)));
        for (key, (hit_count, ngram_count)) in totals {
            let member_count = model.filter.subtract_false_positives(hit_count, ngram_count);
            let new_rate = (member_count / ngram_count.max(1) as f32).clamp(0.0, 1.0);
            let rate = hit_rates.entry(key).or_insert(new_rate);
            *rate = (new_rate + inherited_fraction * (*rate - new_rate)).clamp(0.0, 1.0);
        }
        model.groups =
            hit_rates.into_iter().map(|(key, hit_rate)| LabelGroup { key, hit_rate }).collect();
        let known_examples = known.iter().map(|entry| entry.example_hash).collect();
        Self { model, inherited_fraction, repeated_bits, members, known_examples }
    }

    /// Measures `text` as if it were not in the filter, unless it is empty or the initial model has it.
    pub fn measure_held_out(
        &self,
        text: &HeldOutText,
        ngrams: &[u32],
        top_probability: f32,
    ) -> Option<Measurement> {
        if ngrams.is_empty() || self.known_examples.contains(&text.example_hash) {
            return None;
        }
        let group = self.model.find_group(text.top_label_hash);
        let is_member = self.members.binary_search(&(text.example_hash, group.key)).is_ok();
        let bits = if is_member { &self.repeated_bits } else { &*self.model.filter.bytes };
        let hit_count = count_hits(bits, group.key, ngrams);
        Some(Measurement {
            coverage: self.model.compute_coverage(group, hit_count, ngrams.len()),
            confidence: compute_confidence(top_probability),
            ngram_count: ngrams.len(),
            is_crop: text.is_crop,
        })
    }
}
