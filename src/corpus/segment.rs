//! The storage format of tokenized examples: token ids, with a token list for each segment.

use bytemuck::cast_slice;

use super::spill::Block;

/// Set in an encoded label count if one probability per label follows the label ids.
const SOFT_LABELS_FLAG: u32 = 1 << 31;

/// A group of examples whose token ids index the group's own token lists.
pub struct Segment {
    /// The words in id order, each followed by a space.
    pub words: Block<u8>,
    /// The labels in id order, each followed by a space.
    pub labels: Block<u8>,
    /// The examples, encoded for [`decode_examples`].
    pub examples: Block<u32>,
}

/// One example of a segment.
pub struct TokenizedExample<'a> {
    /// The hash of the example's words, which decides its hold-out split; see `sample.rs`.
    pub hash: u32,
    pub weight: f32,
    pub labels: &'a [u32],
    /// The probability of each label, or empty for hard labels.
    pub probabilities: &'a [f32],
    pub words: &'a [u32],
}

impl TokenizedExample<'_> {
    pub(super) fn encode_into(&self, buffer: &mut Vec<u32>) {
        buffer.extend([
            self.hash,
            self.weight.to_bits(),
            self.labels.len() as u32
                | if self.probabilities.is_empty() { 0 } else { SOFT_LABELS_FLAG },
            self.words.len() as u32,
        ]);
        buffer.extend_from_slice(self.labels);
        if !self.probabilities.is_empty() {
            buffer.extend_from_slice(cast_slice(self.probabilities));
        }
        buffer.extend_from_slice(self.words);
    }
}

/// Iterates over the examples that [`TokenizedExample::encode_into`] wrote to `buffer`.
pub fn decode_examples(mut buffer: &[u32]) -> impl Iterator<Item = TokenizedExample<'_>> {
    std::iter::from_fn(move || {
        let mut take = |len: u32| buffer.split_off(..len as usize);
        let &[hash, weight, label_count, word_count] = take(4)?.first_chunk()?;
        Some(TokenizedExample {
            hash,
            weight: f32::from_bits(weight),
            labels: take(label_count & !SOFT_LABELS_FLAG)?,
            probabilities: cast_slice(take(label_count.saturating_sub(SOFT_LABELS_FLAG))?),
            words: take(word_count)?,
        })
    })
}
