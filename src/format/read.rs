//! Parses a model file. Files are untrusted: each size is checked against the remaining bytes
//! before anything is allocated for it.

use std::sync::Arc;

use bytemuck::{Pod, pod_collect_to_vec, pod_read_unaligned};
use memchr::memchr;

use super::appendix;
use super::header::{MAGIC, VERSION};
use super::int8::add_bias_offset;
use crate::dict::{Dictionary, PrunedBuckets, Vocabulary};
use crate::error::{Error, Result, ensure};
use crate::kernel::int8::Int8Matrix;
use crate::kernel::matrix::UnpaddedMatrix;
use crate::model::Model;
use crate::model::appendix::Appendix;
use crate::model::codebook::{CENTROID_COUNT, Codebook, PqMatrix, QuantizedMatrix};
use crate::model::weights::{Storage, Weights};
use crate::options::{LossKind, MAX_DIM, MAX_NGRAM, ModelKind, Options};
use crate::sys::memory::{SharedBytes, ensure_available};
use crate::text::token::Token;

/// The number of bytes that identify a file's format.
pub(super) const SIGNATURE_BYTES: u64 = 64;
/// Indexed by the value in the file minus 1.
const LOSSES: [LossKind; 4] = [LossKind::Hs, LossKind::Ns, LossKind::Softmax, LossKind::Ova];
const MODELS: [ModelKind; 3] = [ModelKind::Cbow, ModelKind::Skipgram, ModelKind::Supervised];

/// Fails unless `signature` starts with the magic number. The error says what the file seems to be.
pub(super) fn check_magic(signature: &[u8], name: &str) -> Result<()> {
    let field = |i: usize| signature.get(4 * i..4 * i + 4).map(pod_read_unaligned::<i32>);
    let is_in_range = |i: usize, max: i32| field(i).is_some_and(|value| (1..=max).contains(&value));
    let hint = match signature {
        _ if field(0) == Some(MAGIC) => return Ok(()),
        _ if is_in_range(0, MAX_DIM as i32) && is_in_range(6, 3) && is_in_range(7, 3) => {
            "It looks like a fastText model from before May 2017, when files got a magic number; \
             such a model must be trained again"
        }
        [] => "It is empty",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', ..] => {
            "It is compressed; decompress it first"
        }
        _ if signature.is_ascii() => {
            "It is text, not a fastText model; a .vec file can only be used as pretrained_vectors"
        }
        _ => "It is not a fastText model",
    };
    Err(Error::ModelFile(format!("{name} has wrong file format! {hint}")))
}

/// Parses the contents of a model file. Dense matrices borrow from `bytes`.
pub fn parse(bytes: &SharedBytes, name: &str, prefix: &str) -> Result<Model> {
    let mut reader = Reader::new(bytes, name);
    let head = reader.read_head(prefix)?;
    let (input, encoding) = (reader.read_matrix(head.encoding, head.input_shape())?, head.encoding);
    reader.read_tail(head, |appendix| {
        Ok(if encoding == Encoding::Int8 { add_bias_offset(input, appendix) } else { input })
    })
}

/// How a matrix is stored, as the byte before it says.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Float = 0,
    Quantized = 1,
    /// Not in fastText's format. Only pickles and the copies for Ray and Spark have it.
    Int8 = 2,
}

/// The part of a file before its input matrix.
pub(super) struct Head {
    options: Options,
    dict: Dictionary,
    pub encoding: Encoding,
}

impl Head {
    pub fn input_shape(&self) -> (usize, usize) {
        (self.dict.input_row_count(self.options.bucket), self.options.dim)
    }
}

/// A cursor in the bytes of a file, or of its head or tail.
pub(super) struct Reader<'a> {
    shared: &'a SharedBytes,
    bytes: &'a [u8],
    pub offset: usize,
    name: &'a str,
}

impl<'a> Reader<'a> {
    pub fn new(shared: &'a SharedBytes, name: &'a str) -> Self {
        Self { shared, bytes: (**shared).as_ref(), offset: 0, name }
    }

    pub fn read_head(&mut self, prefix: &str) -> Result<Head> {
        check_magic(&self.bytes[..self.bytes.len().min(SIGNATURE_BYTES as usize)], self.name)?;
        self.offset = size_of_val(&MAGIC);
        let options = self.read_options(prefix)?;
        let dict = self.read_dictionary(&options)?;
        let encodings = [Encoding::Float, Encoding::Quantized, Encoding::Int8];
        let encoding = encodings[self.read_size::<u8>(0, 2, "the quantization flag")?];
        ensure!(
            encoding == Encoding::Quantized || dict.pruned.is_none(),
            ModelFile,
            "Invalid model file. {} is pruned but not quantized; if it was downloaded, download it again",
            self.name
        );
        Ok(Head { options, dict, encoding })
    }

    /// Reads the output matrix and the appendix, and then gets the input matrix from `get_input`.
    pub fn read_tail(
        &mut self,
        Head { mut options, mut dict, encoding }: Head,
        get_input: impl FnOnce(&Appendix) -> Result<Weights>,
    ) -> Result<Model> {
        let encoding = match (self.read_flag("the output's quantization flag")?, encoding) {
            (true, Encoding::Quantized) => Encoding::Quantized,
            _ => Encoding::Float,
        };
        let shape = (dict.target_ids(options.is_supervised()).len(), options.dim);
        let output = self.read_matrix(encoding, shape)?;
        let appendix =
            appendix::parse_appendix(&self.bytes[self.offset..], self.name, &mut options)?;
        dict.set_label_prefix(&options.label);
        Ok(Model::new(options, Arc::new(dict), get_input(&appendix)?, output, appendix))
    }

    fn read_bytes(&mut self, len: usize, field_name: &str) -> Result<&'a [u8]> {
        let (name, offset, size) = (self.name, self.offset, self.bytes.len());
        ensure!(
            len <= size - offset,
            ModelFile,
            "{name} is truncated or corrupt: it has {size} bytes, and {field_name} at byte {offset} would need {len} more"
        );
        self.offset += len;
        Ok(&self.bytes[offset..self.offset])
    }

    fn read_value<T: Pod>(&mut self, field_name: &str) -> Result<T> {
        self.read_bytes(size_of::<T>(), field_name).map(pod_read_unaligned)
    }

    fn read_values<T: Pod>(&mut self, count: usize, field_name: &str) -> Result<Vec<T>> {
        self.read_bytes(count.saturating_mul(size_of::<T>()), field_name).map(pod_collect_to_vec)
    }

    /// Reads an integer, and fails unless it is in `min..=max`.
    fn read_in_range<T: Pod + Into<i64>>(
        &mut self,
        min: i64,
        max: i64,
        field_name: &str,
    ) -> Result<i64> {
        let (name, offset, value) =
            (self.name, self.offset, self.read_value::<T>(field_name)?.into());
        let allowed = || if min == max { format!("{min}") } else { format!("from {min} to {max}") };
        ensure!(
            (min..=max).contains(&value),
            ModelFile,
            "{name} is corrupt: {field_name} at byte {offset} is {value}, not {}",
            allowed()
        );
        Ok(value)
    }

    fn read_size<T: Pod + Into<i64>>(
        &mut self,
        min: usize,
        max: usize,
        field_name: &str,
    ) -> Result<usize> {
        Ok(self.read_in_range::<T>(min as i64, max as i64, field_name)? as usize)
    }

    fn expect_size<T: Pod + Into<i64>>(&mut self, value: usize, field_name: &str) -> Result<()> {
        self.read_size::<T>(value, value, field_name).map(drop)
    }

    fn read_flag(&mut self, field_name: &str) -> Result<bool> {
        Ok(self.read_size::<u8>(0, 1, field_name)? == 1)
    }

    fn remaining_bytes(&self) -> usize {
        self.bytes.len() - self.offset
    }

    fn read_options(&mut self, prefix: &str) -> Result<Options> {
        let version: i32 = self.read_value("the version")?;
        ensure!(
            (11..=VERSION).contains(&version),
            ModelFile,
            "{} has wrong file format! Its version is {version}, and only 11 and 12 are supported",
            self.name
        );
        let (no_minimum, max_ngram) = (i32::MIN.into(), MAX_NGRAM.into());
        let mut options = Options {
            dim: self.read_size::<i32>(1, MAX_DIM, "dim")?,
            ws: self.read_value("ws")?,
            epoch: self.read_value("epoch")?,
            min_count: self.read_value("minCount")?,
            neg: self.read_value("neg")?,
            word_ngrams: self.read_in_range::<i32>(no_minimum, max_ngram, "wordNgrams")? as i32,
            loss: LOSSES[self.read_size::<i32>(1, LOSSES.len(), "the loss")? - 1],
            model: MODELS[self.read_size::<i32>(1, MODELS.len(), "the model")? - 1],
            bucket: self.read_size::<i32>(0, i32::MAX as usize, "bucket")? as u32,
            minn: self.read_value("minn")?,
            maxn: self.read_in_range::<i32>(no_minimum, max_ngram, "maxn")? as i32,
            lr_update_rate: self.read_value("lrUpdateRate")?,
            t: self.read_value("t")?,
            label: prefix.into(),
            ..Options::new(ModelKind::Supervised)
        };
        // Version 11 classifiers stored a maxn that they did not use.
        if version == 11 && options.is_supervised() {
            options.maxn = 0;
        }
        Ok(options)
    }

    fn read_dictionary(&mut self, options: &Options) -> Result<Dictionary> {
        const MIN_ENTRY_BYTES: usize = 10;
        let size = self.read_size::<i32>(0, i32::MAX as usize, "the number of entries")?;
        let word_count = self.read_size::<i32>(0, size, "the number of words")?;
        self.expect_size::<i32>(size - word_count, "the number of labels")?;
        let token_count = self.read_value("the number of tokens")?;
        let retained_count =
            self.read_in_range::<i64>(-1, options.bucket.into(), "the number of pruned buckets")?;
        let mut entries = Vec::with_capacity(size.min(self.remaining_bytes() / MIN_ENTRY_BYTES));
        for id in 0..size {
            let len = memchr(0, &self.bytes[self.offset..]).unwrap_or(self.remaining_bytes());
            let token_bytes = &self.read_bytes(len + 1, "a dictionary entry")?[..len];
            entries.push((token_bytes, self.read_value::<i64>("an entry's count")?));
            self.expect_size::<u8>(usize::from(id >= word_count), "an entry's type")?;
        }
        let vocabulary = Vocabulary::from_entries(
            entries.into_iter().map(|(token_bytes, count)| (Token::new(token_bytes), count)),
        );
        let pruned = usize::try_from(retained_count)
            .ok()
            .map(|retained_count| self.read_pruned_buckets(retained_count, options.bucket))
            .transpose()?;
        Ok(Dictionary {
            pruned,
            ..Dictionary::new(vocabulary, word_count, token_count, &options.label)
        })
    }

    fn read_pruned_buckets(&mut self, retained_count: usize, bucket: u32) -> Result<PrunedBuckets> {
        let (name, offset) = (self.name, self.offset);
        let mut pairs: Vec<[u32; 2]> = self.read_values(retained_count, "the pruned index")?;
        pairs.retain(|pair| pair[0] < bucket && (pair[1] as usize) < retained_count);
        // A small file can name a large bucket, and the index takes up to four bits per bucket.
        let max_bucket = pairs.iter().map(|pair| pair[0] as usize).max().unwrap_or(0);
        ensure_available(max_bucket / 2, &format!("{name} has bucket={bucket}"))?;
        let pruned = PrunedBuckets::new(pairs);
        ensure!(
            pruned.row_indices.len() == retained_count,
            ModelFile,
            "{name} is corrupt: the pruned index at byte {offset} repeats a bucket or points outside the matrix"
        );
        Ok(pruned)
    }

    pub fn expect_shape(&mut self, (rows, cols): (usize, usize)) -> Result<()> {
        self.expect_size::<i64>(rows, "a matrix's number of rows")?;
        self.expect_size::<i64>(cols, "a matrix's number of columns")
    }

    fn read_matrix(&mut self, encoding: Encoding, shape: (usize, usize)) -> Result<Weights> {
        let has_norms = encoding == Encoding::Quantized && self.read_flag("the qnorm flag")?;
        self.expect_shape(shape)?;
        let ((rows, cols), bytes, offset) = (shape, self.shared.clone(), self.offset);
        if encoding == Encoding::Float {
            self.read_bytes(rows.saturating_mul(cols * size_of::<f32>()), "a matrix")?;
            return Ok(Storage::Unpadded(UnpaddedMatrix::new(bytes, offset, shape)).into());
        }
        if encoding == Encoding::Int8 {
            self.read_bytes(rows.saturating_mul(Int8Matrix::compute_row_bytes(cols)), "a matrix")?;
            return Ok(Storage::Int8(Int8Matrix::new(bytes, offset, shape)).into());
        }
        let code_count = self.read_size::<i32>(0, i32::MAX as usize, "the number of codes")?;
        let vectors = self.read_pq_matrix(code_count, (rows, cols))?;
        let norms = has_norms.then(|| self.read_pq_matrix(rows, (rows, 1))).transpose()?;
        Ok(Storage::Quantized(QuantizedMatrix::new(vectors, norms)).into())
    }

    fn read_pq_matrix(
        &mut self,
        code_count: usize,
        (rows, dim): (usize, usize),
    ) -> Result<PqMatrix> {
        let (offset, codes) = (self.offset, self.read_values(code_count, "the codes")?);
        self.expect_size::<i32>(dim, "a quantizer's dim")?;
        let subvector_count =
            self.read_size::<i32>(1, dim, "a quantizer's number of subvectors")?;
        let dsub = self.read_size::<i32>(1, i32::MAX as usize, "dsub")?.min(dim);
        ensure!(
            subvector_count == dim.div_ceil(dsub) && code_count == rows * subvector_count,
            ModelFile,
            "{} is corrupt: the codes at byte {offset} do not match their quantizer",
            self.name
        );
        self.expect_size::<i32>(dim - (subvector_count - 1) * dsub, "the last subvector's width")?;
        let centroids = self.read_values(CENTROID_COUNT * dim, "the centroids")?;
        Ok(PqMatrix { codebook: Codebook { dim, dsub, centroids }, codes })
    }
}
