//! One encoded training example, and its layout in a block of `u32` values.
//!
//! An example is stored as its label count and feature count, its labels, its feature ids, and then
//! the optional fields. Flags in the high bits of the label count mark which of those are present.

use bytemuck::{cast_slice, cast_slice_mut};
use rand::RngExt;

use crate::sys::Random;

/// The number of values before an example's labels.
pub(crate) const HEADER_LEN: usize = 2;
/// The example has a weight other than 1.
const HAS_WEIGHT: u32 = 1 << 31;
/// The example has `word_ids` or `oov_text`: the two lengths, followed by the two arrays.
const HAS_WORDS: u32 = 1 << 30;
/// The example has a probability for each label.
const HAS_PROBABILITIES: u32 = 1 << 29;

/// An encoded example. Character n-grams are too numerous to store, so they are expanded on use
/// from `word_ids` and `oov_text`.
#[derive(Clone, Copy)]
pub struct Example<'a> {
    /// The sample weight times the class weight.
    pub weight: f32,
    pub labels: &'a [u32],
    /// The probability of each label. Empty unless the labels are soft.
    pub probabilities: &'a [f32],
    /// Indices of rows in the input matrix.
    pub feature_ids: &'a [u32],
    /// Dictionary words, which `WordFeatures` expands to feature ids.
    pub word_ids: &'a [u32],
    /// Out-of-vocabulary words, each followed by a space.
    pub oov_text: &'a [u8],
}

impl<'a> Example<'a> {
    /// Decodes the example at the start of `data`.
    #[inline]
    pub(crate) fn decode(mut data: &'a [u32]) -> Self {
        let mut take = |len: u32| data.split_off(..len as usize).expect("examples are complete");
        let header = take(HEADER_LEN as u32);
        let has_flag = |flag: u32| header[0] & flag != 0;
        let labels = take(header[0] & !(HAS_WEIGHT | HAS_WORDS | HAS_PROBABILITIES));
        let feature_ids = take(header[1]);
        let weight = if has_flag(HAS_WEIGHT) { f32::from_bits(take(1)[0]) } else { 1.0 };
        let probabilities =
            if has_flag(HAS_PROBABILITIES) { cast_slice(take(labels.len() as u32)) } else { &[] };
        let lengths = if has_flag(HAS_WORDS) { take(2) } else { &[0, 0] };
        let (word_ids, oov_text) = (take(lengths[0]), cast_slice(take(lengths[1])));
        Self { weight, labels, probabilities, feature_ids, word_ids, oov_text }
    }
}

/// Buffers for data augmentation by subsampling an example's words.
#[derive(Default)]
pub struct WordSubsample {
    word_ids: Vec<u32>,
    oov_text: Vec<u8>,
    oov_offsets: Vec<usize>,
}

impl WordSubsample {
    /// Returns `example` reduced to 1 to 3 of its words, sampled with replacement.
    /// The model must have character n-grams, since otherwise `word_ids` is empty.
    pub fn sample_words<'a>(&'a mut self, example: Example<'a>, rng: &mut Random) -> Example<'a> {
        let Self { word_ids, oov_text, oov_offsets } = self;
        word_ids.clear();
        oov_text.clear();
        oov_offsets.clear();
        oov_offsets.push(0);
        oov_offsets.extend(memchr::memchr_iter(b' ', example.oov_text).map(|space| space + 1));
        let word_count = example.word_ids.len() + oov_offsets.len() - 1;
        for _ in 0..rng.random_range(1..=3).min(word_count) {
            let index = rng.random_range(0..word_count);
            match index.checked_sub(example.word_ids.len()) {
                None => word_ids.push(example.word_ids[index]),
                Some(i) => oov_text.extend(&example.oov_text[oov_offsets[i]..oov_offsets[i + 1]]),
            }
        }
        Example { feature_ids: &[], word_ids, oov_text, ..example }
    }
}

/// Serializes examples into a block: the examples, the offset of each, and their count.
#[derive(Clone, Default)]
pub(crate) struct BlockBuilder {
    pub data: Vec<u32>,
    pub offsets: Vec<u32>,
}

impl BlockBuilder {
    /// Appends `example` in the layout that [`Example::decode`] reads.
    pub fn push(&mut self, example: Example) {
        let Example { weight, labels, probabilities, feature_ids, word_ids, oov_text } = example;
        let (data, oov_len) = (&mut self.data, oov_text.len().div_ceil(size_of::<u32>()));
        self.offsets.push(data.len() as u32);
        let (has_weight, has_words) = (weight != 1.0, word_ids.len() + oov_len > 0);
        let flags = (u32::from(has_weight) * HAS_WEIGHT)
            | (u32::from(has_words) * HAS_WORDS)
            | (u32::from(!probabilities.is_empty()) * HAS_PROBABILITIES);
        data.extend([labels.len() as u32 | flags, feature_ids.len() as u32]);
        data.extend_from_slice(labels);
        data.extend_from_slice(feature_ids);
        data.extend(has_weight.then_some(weight.to_bits()));
        // A zero-length `memcpy` is slow from the dangling pointer of an empty `Vec`.
        if !probabilities.is_empty() {
            data.extend_from_slice(cast_slice(probabilities));
        }
        if has_words {
            data.extend([word_ids.len() as u32, oov_len as u32]);
            data.extend_from_slice(word_ids);
            let oov_start = data.len();
            data.resize(oov_start + oov_len, 0);
            cast_slice_mut(&mut data[oov_start..])[..oov_text.len()].copy_from_slice(oov_text);
        }
    }

    /// Appends the examples of `other`.
    pub fn append(&mut self, other: Self) {
        self.offsets.extend(other.offsets.iter().map(|offset| offset + self.data.len() as u32));
        self.data.extend(other.data);
    }

    /// Returns the finished block.
    pub fn into_block(mut self) -> Vec<u32> {
        self.data.extend_from_slice(&self.offsets);
        self.data.push(self.offsets.len() as u32);
        self.data
    }
}

/// Returns the offset of each example in a finished block.
pub(crate) fn get_example_offsets(block: &[u32]) -> &[u32] {
    let (&count, rest) = block.split_last().expect("a block ends with its example count");
    &rest[rest.len() - count as usize..]
}
