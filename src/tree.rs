//! The Huffman tree of hierarchical softmax, stored in one array.
//!
//! Each leaf is a target, and each inner node is a binary classifier with one row of the output
//! matrix. A target's probability is the product of the branch probabilities on its path.
//!
//! Model files do not store the tree, so it must be built from the counts exactly as in fastText.

use crate::kernel::append_prefix;
use crate::kernel::top_k::TopK;

/// Nodes `0..leaf_count` are the leaves. Inner node `leaf_count + i` owns output row `i`.
pub struct Tree {
    leaf_count: usize,
    /// The left and right child of each inner node. The last inner node is the root.
    children: Vec<[u32; 2]>,
}

/// The path from each leaf to the root.
pub struct Paths {
    /// The path of leaf `i` is at `offsets[i]..offsets[i + 1]` in `rows` and `codes`.
    offsets: Vec<usize>,
    rows: Vec<u32>,
    codes: Vec<f32>,
}

impl Tree {
    /// Builds the tree from `counts`, which must be in descending order.
    ///
    /// Inner nodes are created in ascending order of count, so the node with the smallest count is
    /// always the last unmerged leaf or the first unmerged inner node. No heap is needed.
    pub fn new(counts: &[i64]) -> Self {
        let leaf_count = counts.len();
        let (mut children, mut inner_counts) = (Vec::new(), Vec::<i64>::new());
        let (mut unmerged_leaves, mut next_inner) = (leaf_count, 0);
        for _ in 1..leaf_count {
            let mut pop_smallest = || {
                // On equal counts, fastText takes the inner node.
                let inner_count = inner_counts.get(next_inner);
                if unmerged_leaves > 0
                    && inner_count.is_none_or(|&count| counts[unmerged_leaves - 1] < count)
                {
                    unmerged_leaves -= 1;
                    (unmerged_leaves as u32, counts[unmerged_leaves])
                } else {
                    next_inner += 1;
                    ((leaf_count + next_inner - 1) as u32, inner_counts[next_inner - 1])
                }
            };
            let ((left, left_count), (right, right_count)) = (pop_smallest(), pop_smallest());
            children.push([left, right]);
            inner_counts.push(left_count.saturating_add(right_count));
        }
        Self { leaf_count, children }
    }

    /// Returns the left and right child of each inner node.
    pub fn children(&self) -> &[[u32; 2]] {
        &self.children
    }

    /// Computes the path of every leaf.
    pub fn compute_paths(&self) -> Paths {
        let mut parents = vec![None; self.leaf_count + self.children.len()];
        for (row, &[left, right]) in self.children.iter().enumerate() {
            parents[left as usize] = Some((row, 0.0));
            parents[right as usize] = Some((row, 1.0));
        }
        let mut paths = Paths { offsets: vec![0], rows: Vec::new(), codes: Vec::new() };
        for leaf in 0..self.leaf_count {
            let mut node = leaf;
            while let Some((row, code)) = parents[node] {
                paths.rows.push(row as u32);
                paths.codes.push(code);
                node = self.leaf_count + row;
            }
            paths.offsets.push(paths.rows.len());
        }
        paths
    }

    /// Inserts the most probable leaves into `top_k`, by depth-first search.
    ///
    /// `score_node` maps an output row to its logit and the probability of its less probable branch.
    /// `epsilon` is added to every branch probability. The more probable child is visited first, and
    /// a subtree is pruned if its probability is below `min_probability` or the k-th best so far.
    #[inline]
    pub fn search(
        &self,
        mut score_node: impl FnMut(u32) -> (f32, f32),
        epsilon: f32,
        min_probability: f32,
        stack: &mut Vec<(u32, f32)>,
        top_k: &mut TopK,
    ) {
        stack.clear();
        stack.push(((self.leaf_count + self.children.len() - 1) as u32, 1.0));
        while let Some((node, probability)) = stack.pop() {
            if probability < min_probability || probability < top_k.threshold() {
                continue;
            }
            let Some(row) = node.checked_sub(self.leaf_count as u32) else {
                top_k.push(probability, node);
                continue;
            };
            let (logit, minor_probability) = score_node(row);
            let (children, major) = (self.children[row as usize], usize::from(logit > 0.0));
            stack.push((children[1 - major], probability * (minor_probability + epsilon)));
            stack.push((children[major], probability * (1.0 - minor_probability + epsilon)));
        }
    }
}

impl Paths {
    /// Returns the output rows on the path of `leaf`, and its Huffman code: for each row, 1 if the
    /// leaf is in the right subtree and 0 if it is in the left one.
    #[inline]
    pub fn get_path(&self, leaf: u32) -> (&[u32], &[f32]) {
        let range = self.offsets[leaf as usize]..self.offsets[leaf as usize + 1];
        (&self.rows[range.clone()], &self.codes[range])
    }

    /// Appends the result of [`get_path`](Self::get_path) to `rows` and `codes`.
    #[inline]
    pub fn append_path(&self, leaf: u32, rows: &mut Vec<u32>, codes: &mut Vec<f32>) {
        let (start, end) = (self.offsets[leaf as usize], self.offsets[leaf as usize + 1]);
        append_prefix(rows, &self.rows[start..], end - start);
        append_prefix(codes, &self.codes[start..], end - start);
    }
}
