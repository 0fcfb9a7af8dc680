//! Adds labels to a hierarchical-softmax classifier without changing its Huffman tree.
//!
//! Every reader builds the tree from the dictionary's counts. If the old labels keep their counts,
//! and each new label's count exceeds their sum, the old tree is completed before any new label is
//! merged. It becomes a subtree whose nodes keep their output rows. The appendix has the true counts.

use crate::dict::{Dictionary, TokenCount};

/// fastText builds a wrong tree from counts this large.
const MAX_TOTAL_COUNT: i64 = 1_000_000_000_000_000;

fn sum_counts(counts: &[i64]) -> i64 {
    counts.iter().fold(0, |sum, &count| count.max(0).saturating_add(sum))
}

/// Returns `labels`, which are sorted by count, with counts and an order that preserve the tree of
/// `old_dict`. Returns `None` if repeated extensions have made the counts too large.
pub fn extend_tree<'a>(
    old_dict: &'a Dictionary,
    labels: &[TokenCount<'a>],
) -> Option<Vec<TokenCount<'a>>> {
    let old_total = sum_counts(old_dict.target_counts(true));
    let new_labels = labels.iter().filter(|(label, _)| old_dict.label_id(label.bytes).is_none());
    let extended: Vec<_> = new_labels
        .map(|&(label, count)| (label, old_total.saturating_add(count)))
        .chain(old_dict.vocabulary.select_entries(old_dict.target_ids(true)))
        .collect();
    let total = sum_counts(&Vec::from_iter(extended.iter().map(|entry| entry.1)));
    (total < MAX_TOTAL_COUNT).then_some(extended)
}

/// Whether the first inner nodes of the label tree of `dict` are those of `old_dict`.
pub fn contains_tree(dict: &Dictionary, old_dict: &Dictionary) -> bool {
    let old_counts = old_dict.target_counts(true);
    dict.target_counts(true).strip_suffix(old_counts).is_some_and(|new_counts| {
        new_counts.last().is_some_and(|&count| count > sum_counts(old_counts))
            && (0..old_counts.len())
                .all(|id| dict.label(new_counts.len() + id) == old_dict.label(id))
    })
}
