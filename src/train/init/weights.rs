//! Creates the initial input and output matrices.

use rand::SeedableRng;

use super::Initializer;
use super::random::{OrthonormalBasis, add_uniform, fill_orthonormal};
use super::tree_distillation::distill_tree;
use super::tree_extension::contains_tree;
use super::warm_start::{WarmStart, convert_row_index};
use crate::dict::Dictionary;
use crate::error::Result;
use crate::format::bias::{BIAS_COLUMN_COUNT, DecodedModel, count_weight_columns};
use crate::kernel::matrix::Matrix;
use crate::kernel::rowset::{BitSet, RowSet};
use crate::kernel::{Element, FixedPoint16, add_scaled, squared_norm};
use crate::model::Model;
use crate::model::weights::MAX_BASIS_SIZE;
use crate::options::Options;
use crate::sys::Random;
use crate::text::token::Token;
use crate::train::calibrate::inherited::get_logit_scale;
use crate::train::loss::Loss;
use crate::train::rule::RuleSetup;

/// Everything that determines the initial weights of a run.
#[derive(Clone, Copy)]
pub struct WeightInitializer<'a> {
    pub source: &'a Initializer,
    pub options: &'a Options,
    pub setup: RuleSetup,
    pub dict: &'a Dictionary,
}

impl WeightInitializer<'_> {
    /// Whether the model gets a bias. That needs columns in which no initial model has weights.
    pub fn has_bias(&self) -> bool {
        let used_columns = self.source.model().map_or(1, count_weight_columns);
        self.setup.has_bias && used_columns + BIAS_COLUMN_COUNT <= self.options.dim
    }

    /// Returns the number of trailing columns that stay zero in training, to encode the bias in.
    fn count_reserved_columns(&self) -> usize {
        if self.has_bias() { BIAS_COLUMN_COUNT } else { 0 }
    }

    /// Whether the input matrix may use fixed point. Inherited rows would lose precision, and the rows
    /// of the weighted rule and of unnormalized tokens exceed its range.
    pub fn allows_fixed_point(&self) -> bool {
        matches!(self.source, Initializer::Random)
            && self.setup.has_random_input
            && !self.options.normalize
    }

    /// Returns the norm of the inherited part of each input row of the initial model, if any.
    pub fn compute_inherited_norms(&self) -> Result<Vec<f32>> {
        match self.source.model() {
            None => Ok(Vec::new()),
            Some(model) if self.count_inherited_columns(model) < model.options.dim => {
                DecodedModel::new(model).compute_input_norms(self.options.thread)
            }
            Some(model) => model.input.compute_norms(self.options.thread),
        }
    }

    /// Returns the initial model's nonzero rows, as indices into the new model's input matrix.
    pub fn find_inherited_rows(&self, norms: &[f32]) -> BitSet {
        let mut rows = BitSet::default();
        if let Some(model) = self.source.model() {
            for (row, _) in norms.iter().enumerate().filter(|&(_, &norm)| norm != 0.0) {
                rows.insert(convert_row_index(row, &model.dict, self.dict));
            }
        }
        rows
    }

    /// Returns an orthonormal basis of a random subspace, if a classifier has so few labels that
    /// training in it at least halves the row size.
    ///
    /// A step only adds output rows to input rows and vice versa, so rows that start in a subspace
    /// stay in it, and two dimensions per label are as accurate as more. Training then runs on the
    /// rows' coordinates.
    pub fn generate_basis(&self) -> Result<Option<Matrix>> {
        let (dim, rank) = (self.options.dim, f32::compute_stride(2 * self.dict.label_count()));
        let is_random = matches!(self.source, Initializer::Random | Initializer::Pretrained(_));
        if !(is_random && self.options.is_supervised())
            || rank > MAX_BASIS_SIZE.min(f32::compute_stride(dim) / 2)
        {
            return Ok(None);
        }
        let mut basis = Matrix::zeros(rank, dim)?;
        let mut rng = Random::seed_from_u64(self.options.seed.rotate_left(32) ^ 1);
        let reserved_columns = self.count_reserved_columns();
        fill_orthonormal(&mut basis, rank - reserved_columns, dim - reserved_columns, &mut rng);
        basis.padded_row_mut(rank - 1)[dim - 1] += reserved_columns as f32;
        Ok(Some(basis))
    }

    /// Creates a fixed-point input matrix whose first `stored_rows.size()` rows are random.
    pub fn create_fixed_point_input(
        &self,
        (height, width): (usize, usize),
        stored_rows: &RowSet,
    ) -> Result<Matrix<FixedPoint16>> {
        let (mut input, bound) = (Matrix::zeros(height, width)?, self.compute_uniform_bound(width));
        let create_rng = |first_row| self.create_rng(first_row);
        input.fill(stored_rows.size(), self.options.thread, create_rng, |rng, _, row| {
            add_uniform(row, bound, rng)
        })?;
        Ok(input)
    }

    /// Creates an input matrix that starts with the initial values of `stored_rows`.
    pub fn create_float_input(
        &self,
        (height, width): (usize, usize),
        stored_rows: &RowSet,
    ) -> Result<Matrix> {
        let Self { source, options, setup, dict } = *self;
        let (mut input, bound) = (Matrix::zeros(height, width)?, self.compute_uniform_bound(width));
        // An initial model may lie in a subspace that is too small for additional labels.
        let adds_noise = setup.has_random_input
            && source.model().is_none_or(|model| dict.label_count() > model.dict.label_count());
        let inherited = source.model().map(|model| (model, Vec::from_iter(stored_rows.members())));
        let create_rng = |first_row| self.create_rng(first_row);
        input.fill(stored_rows.size(), options.thread, create_rng, |rng, feature_id, row| {
            let word =
                (feature_id < dict.word_count).then(|| dict.vocabulary.token_bytes(feature_id));
            if let Some((model, row_indices)) = &inherited {
                let model_row = match word {
                    Some(word) => model.dict.word_id(word).map(|id| id as usize),
                    None => Some(
                        row_indices[feature_id] as usize - dict.word_count + model.dict.word_count,
                    ),
                };
                if let Some(index) = model_row {
                    model.input.copy_row(index, &mut row[..model.options.dim]);
                }
                row[self.count_inherited_columns(model)..].fill(0.0);
            }
            if let (Initializer::Vectors(vectors), Some(word)) = (source, word)
                && let Some(vector) = vectors.get(word)
            {
                row[..width].copy_from_slice(vector);
            } else if adds_noise {
                add_uniform(row, bound, rng);
            }
        })?;
        Ok(input)
    }

    /// Creates an output matrix that starts with the initial row of each target.
    pub fn create_output(
        &self,
        (height, width): (usize, usize),
        loss: &dyn Loss,
        warm_start: Option<&WarmStart>,
    ) -> Result<Matrix> {
        let supervised = self.options.is_supervised();
        let target_count = self.dict.target_ids(supervised).len();
        let mut output = Matrix::zeros(height, width)?;
        let mut rng = Random::seed_from_u64(!self.options.seed);
        let trained_columns = width - self.count_reserved_columns();
        match self.source.model() {
            None if self.setup.has_random_input => {}
            None => fill_orthonormal(&mut output, target_count, trained_columns, &mut rng),
            Some(model) => {
                let old_count = model.dict.target_ids(supervised).len();
                let has_new_nodes = loss.get_tree_paths().is_some() && old_count != target_count;
                if has_new_nodes && !(supervised && contains_tree(self.dict, &model.dict)) {
                    let columns = self.count_inherited_columns(model);
                    distill_tree(&mut output, model, columns, self.dict, loss, rng)?;
                } else {
                    let old_output = self.decode_output(model)?;
                    self.inherit_output(&mut output, &old_output, &model.dict, has_new_nodes, rng);
                }
                let divisor = warm_start.map_or(1.0, |warm_start| warm_start.logit_divisor);
                for index in 0..target_count {
                    output.padded_row_mut(index).iter_mut().for_each(|x| *x /= divisor);
                }
            }
        }
        Ok(output)
    }

    /// Returns the inherited columns of the output matrix of `model`, at the scale of its logits.
    fn decode_output(&self, model: &Model) -> Result<Matrix> {
        let inherited_columns = self.count_inherited_columns(model);
        let logit_scale = model.appendix.calibration.as_ref().map_or(1.0, get_logit_scale);
        let shape = (model.output.shape().0, self.options.dim);
        Matrix::from_rows(shape, self.options.thread, |index, row| {
            model.output.copy_row(index, &mut row[..model.options.dim]);
            row.iter_mut().for_each(|x| *x *= logit_scale);
            row[inherited_columns..].fill(0.0);
        })
    }

    /// Copies the rows of `old_output`, and initializes those of new targets. With `has_new_nodes`,
    /// the rows belong to the inner nodes of a tree that contains the old tree.
    fn inherit_output(
        &self,
        output: &mut Matrix,
        old_output: &Matrix,
        old_dict: &Dictionary,
        has_new_nodes: bool,
        mut rng: Random,
    ) {
        let Self { options, setup, dict, .. } = *self;
        let old_targets = old_dict.target_ids(options.is_supervised());
        let old_rows = (0..old_targets.len()).map(|index| old_output.row(index));
        let rms_norm =
            (old_rows.clone().map(squared_norm).sum::<f32>() / old_targets.len() as f32).sqrt();
        // A new target starts from the mean row, since a zero row would predict 0.5 for every text.
        let mut mean_row = vec![0.0; options.dim];
        for row in old_rows.clone().filter(|_| !has_new_nodes) {
            add_scaled(&mut mean_row, 1.0 / old_targets.len() as f32, row);
        }
        // Along a direction that no old row has, a new row is independent of the old input rows.
        let trained_columns = options.dim - self.count_reserved_columns();
        let mut basis = OrthonormalBasis::default();
        for row in old_rows.filter(|_| old_targets.len() < trained_columns) {
            basis.push(row[..trained_columns].to_vec());
        }
        for (index, id) in dict.target_ids(options.is_supervised()).enumerate() {
            let old_index = if has_new_nodes {
                // A tree has one inner node less than it has leaves.
                Some(index).filter(|index| index + 1 < old_targets.len())
            } else {
                let old_id = old_dict.vocabulary.find(Token::new(dict.vocabulary.token_bytes(id)));
                old_targets
                    .contains(&(old_id as usize))
                    .then(|| old_id as usize - old_targets.start)
            };
            let row = &mut output.padded_row_mut(index)[..options.dim];
            add_scaled(row, 1.0, old_index.map_or(&mean_row, |index| old_output.row(index)));
            if old_index.is_none() && !setup.has_random_input {
                add_scaled(row, rms_norm, basis.push_random(trained_columns, &mut rng));
            }
        }
    }

    /// Returns the number of columns of `model` to copy. A run without a bias of its own inherits
    /// the encoded one as ordinary weights.
    fn count_inherited_columns(&self, model: &Model) -> usize {
        if self.has_bias() { count_weight_columns(model) } else { model.options.dim }
    }

    /// Returns the bound of the uniform distribution that gives a row of `width` columns the same
    /// expected norm as fastText's `dim` columns in `±1 / dim`.
    fn compute_uniform_bound(&self, width: usize) -> f32 {
        // In a subspace the norms vary more, which delays learning. A larger norm compensates.
        let gain = if width < self.options.dim { 1.0 + 2.0 / width as f32 } else { 1.0 };
        gain / ((self.options.dim * width) as f32).sqrt()
    }

    /// Seeds each chunk of rows separately, so that the values do not depend on the thread count.
    fn create_rng(&self, first_row: usize) -> Random {
        Random::seed_from_u64(self.options.seed ^ (first_row as u64 + 1) << 32)
    }
}
