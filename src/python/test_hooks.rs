//! Exposes internals that the tests compare with the Python reference implementation.

use pyo3::prelude::*;
use rand::{Rng, SeedableRng};

use super::column::Utf8;
use super::model::Model;
use crate::error::Result;
use crate::features::FeatureScratch;
use crate::kernel::sigmoid;
use crate::kernel::top_k::TopK;
use crate::sys::Random;
use crate::train::NegativeTable;
use crate::tree::Tree;

/// Returns the output rows and the Huffman code of each leaf, ordered from the leaf to the root.
#[pyfunction]
pub fn compute_huffman_paths(counts: Vec<i64>) -> Vec<(Vec<u32>, Vec<f32>)> {
    let paths = Tree::new(&counts).compute_paths();
    (0..counts.len() as u32)
        .map(|leaf| paths.get_path(leaf))
        .map(|(rows, code)| (rows.to_vec(), code.to_vec()))
        .collect()
}

/// Returns how often each target occurs in `sample_count` negative samples.
#[pyfunction]
pub fn count_negative_samples(counts: Vec<i64>, sample_count: usize) -> Vec<usize> {
    let (table, mut rng) = (NegativeTable::new(&counts), Random::seed_from_u64(0));
    let mut histogram = vec![0; counts.len()];
    (0..sample_count).for_each(|_| histogram[table.sample(rng.next_u64()) as usize] += 1);
    histogram
}

#[pymethods]
impl Model {
    /// Returns the feature ids of `text`, in unspecified order.
    fn get_feature_ids(&self, text: Utf8) -> Result<Vec<u32>> {
        let (mut feature_ids, mut scratch) = (Vec::new(), FeatureScratch::default());
        self.model.features().extract_from_text(
            &text,
            true,
            &mut scratch,
            |_| (),
            |ids| feature_ids.append(ids),
        )?;
        Ok(feature_ids)
    }

    /// Returns how many inner nodes the search for the top label visits, if they have these `logits`.
    fn count_visited_nodes(&self, logits: Vec<f32>) -> usize {
        let (mut top_k, mut visited_count) = (TopK::default(), 0);
        let score_node = |row: u32| {
            visited_count += 1;
            (logits[row as usize], sigmoid(-logits[row as usize].abs()))
        };
        top_k.reset(1);
        let tree = Tree::new(self.model.dict.target_counts(true));
        tree.search(score_node, 0.0, 0.0, &mut Vec::new(), &mut top_k);
        visited_count
    }
}
