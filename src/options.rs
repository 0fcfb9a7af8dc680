//! The training options, with their defaults and limits.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, format_thousands};

/// The maximum length of a word or character n-gram.
pub const MAX_NGRAM: i32 = 100;
/// The maximum `dim`.
pub const MAX_DIM: usize = 100_000;

/// The loss function. The discriminants are those of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LossKind {
    /// Hierarchical softmax on a Huffman tree.
    Hs = 1,
    /// Negative sampling.
    Ns = 2,
    /// Full softmax.
    Softmax = 3,
    /// One-vs-all: an independent sigmoid for each target.
    Ova = 4,
}

/// The training objective. The discriminants are those of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelKind {
    /// Predicts a word from its context.
    Cbow = 1,
    /// Predicts the context from a word.
    Skipgram = 2,
    /// Predicts labels from a text.
    Supervised = 3,
}

/// Selects the update rule, and how unset options are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Recipe {
    /// Feature-weighted updates, with options chosen from the corpus. For classifiers only.
    Auto,
    /// Plain stochastic gradient descent, with fastText's defaults.
    Fasttext,
}

/// Defines [`Options`] and [`PartialOptions`] from one list of fields.
macro_rules! define_options {
    ($($(#[doc = $doc:literal])* $(#[serde $serde:tt])? $name:ident: $type:ty,)*) => {
        /// A value for every option. The fields are in the order of fastText's positional arguments.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct Options {
            $($(#[doc = $doc])* $(#[serde $serde])? pub $name: $type,)*
        }

        /// The options that a caller sets. The recipe chooses those that are `None`.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct PartialOptions {
            $(
                $(#[doc = $doc])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $name: Option<$type>,
            )*
        }

        impl PartialOptions {
            /// Returns `fallback` with every option that is set here overridden.
            pub fn apply_to(&self, fallback: Options) -> Options {
                let Self { $($name,)* } = self.clone();
                Options { $($name: $name.unwrap_or(fallback.$name),)* }
            }
        }

        impl From<&Options> for PartialOptions {
            fn from(options: &Options) -> Self {
                let Options { $($name,)* } = options.clone();
                Self { $($name: Some($name),)* }
            }
        }
    };
}

define_options! {
    /// The training objective.
    model: ModelKind,
    /// The initial learning rate, which decays linearly to zero.
    lr: f64,
    /// The dimension of the vectors.
    dim: usize,
    /// The maximum radius of the context window.
    ws: i32,
    /// The number of passes over the corpus.
    epoch: i32,
    /// The minimum count of a word in the dictionary.
    min_count: i32,
    /// The minimum count of a label in the dictionary.
    min_count_label: i32,
    /// The minimum length of a character n-gram.
    minn: i32,
    /// The maximum length of a character n-gram; 0 disables them.
    maxn: i32,
    /// The number of negative samples for each target.
    neg: i32,
    /// The maximum length of a word n-gram.
    word_ngrams: i32,
    /// The loss function.
    loss: LossKind,
    /// The number of hash buckets for n-grams.
    bucket: u32,
    /// The number of threads; 0 uses every core that there is work for.
    thread: usize,
    /// Only stored in the model file: the learning rate is updated after every example.
    lr_update_rate: i32,
    /// The relative frequency above which words are subsampled.
    t: f64,
    /// The prefix of label tokens.
    label: String,
    /// The caller's verbosity level. The core prints nothing.
    verbose: i32,
    /// The path from which the caller read pretrained vectors, or an empty string.
    pretrained_vectors: String,
    /// The seed of all random number generators.
    seed: u64,
    /// The update rule, and how unset options are chosen.
    recipe: Recipe,
    /// Whether texts are normalized before tokenization.
    normalize: bool,
    /// Whether every reader of fastText's format must give the same predictions.
    portable: bool,
    /// Under softmax, the assumed fraction of examples whose labels are random.
    #[serde(default)]
    label_noise: f64,
    /// Whether the labels are bins of a numeric target; see `corpus/regression.rs`.
    #[serde(default)]
    regression: bool,
    /// Whether texts are lowercased before tokenization; see `Model::with_lowercase`. It is not
    /// among Python's training options, which are the serialized defaults.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lowercase: bool,
}

const I32_MAX: i64 = i32::MAX as i64;
/// The minimum and maximum of each integer option, including those of quantization and autotune.
const INTEGER_LIMITS: &[(&str, i64, i64)] = &[
    ("dim", 1, MAX_DIM as i64),
    ("ws", 1, 1024),
    ("epoch", 0, I32_MAX),
    ("min_count", 0, I32_MAX),
    ("min_count_label", 0, I32_MAX),
    ("minn", 0, MAX_NGRAM as i64),
    ("maxn", 0, MAX_NGRAM as i64),
    ("neg", 0, 10_000),
    ("word_ngrams", 0, MAX_NGRAM as i64),
    ("bucket", 0, 2_000_000_000),
    ("thread", 0, 4096),
    ("lr_update_rate", 0, I32_MAX),
    ("verbose", -I32_MAX, I32_MAX),
    ("autotune_predictions", -1, I32_MAX),
    ("cutoff", 0, i64::MAX),
    ("dsub", 1, I32_MAX),
    ("patience", 1, I32_MAX),
    ("memory", 1, i64::MAX),
];

/// Returns an error if `value` is out of range for the numeric option `name`.
pub fn check_number(name: &str, value: f64) -> Result<()> {
    if let Some(&(_, min, max)) = INTEGER_LIMITS.iter().find(|limit| limit.0 == name) {
        ensure!(
            (min as f64..=max as f64).contains(&value),
            Option,
            "{name} must be from {} to {}, not {value}",
            format_thousands(min),
            format_thousands(max)
        );
    } else {
        let is_valid = (0.0..1e38).contains(&value);
        ensure!(is_valid, Option, "{name} must be a finite number from 0 up, not {value}");
    }
    Ok(())
}

impl PartialOptions {
    /// Fills the unset options with the defaults that do not depend on the corpus. The result is
    /// sufficient for reading the corpus. `model` defaults to a classifier.
    pub fn with_defaults(&self) -> Options {
        let defaults = Options::new(self.model.unwrap_or(ModelKind::Supervised));
        // A learning rate that was tuned for fastText only suits fastText's update rule.
        let is_auto = defaults.is_supervised() && self.lr.is_none();
        let recipe = self.recipe.unwrap_or(if is_auto { Recipe::Auto } else { Recipe::Fasttext });
        let normalize = recipe == Recipe::Auto && self.portable != Some(true);
        self.apply_to(Options { recipe, normalize, ..defaults })
    }
}

impl Options {
    /// Returns fastText's defaults for `model`.
    pub fn new(model: ModelKind) -> Self {
        let supervised = model == ModelKind::Supervised;
        Self {
            model,
            lr: if supervised { 0.1 } else { 0.05 },
            dim: 100,
            ws: 5,
            epoch: 5,
            min_count: if supervised { 1 } else { 5 },
            min_count_label: 0,
            minn: if supervised { 0 } else { 3 },
            maxn: if supervised { 0 } else { 6 },
            neg: 5,
            word_ngrams: 1,
            loss: if supervised { LossKind::Softmax } else { LossKind::Ns },
            bucket: 2_000_000,
            thread: 0,
            lr_update_rate: 100,
            t: 1e-4,
            label: "__label__".into(),
            verbose: 2,
            pretrained_vectors: String::new(),
            seed: 0,
            recipe: Recipe::Fasttext,
            normalize: false,
            portable: false,
            label_noise: 0.0,
            regression: false,
            lowercase: false,
        }
    }

    /// Returns whether the targets are labels rather than words.
    pub fn is_supervised(&self) -> bool {
        self.model == ModelKind::Supervised
    }

    /// Returns whether the features include word or character n-grams.
    pub fn has_ngrams(&self) -> bool {
        self.word_ngrams > 1 || self.maxn > 0
    }

    /// Returns an error if an option is out of range or conflicts with another.
    pub fn validate(&self) -> Result<()> {
        let fields = serde_json::to_value(self).expect("options are plain data");
        for (name, value) in fields.as_object().into_iter().flatten() {
            // NaN and infinity serialize as null.
            let number = value.as_f64().or(value.is_null().then_some(f64::NAN));
            number.map_or(Ok(()), |number| check_number(name, number))?;
        }
        ensure!(
            self.bucket > 0 || !self.has_ngrams(),
            Option,
            "bucket=0 leaves no rows for n-grams; raise bucket, or set word_ngrams=1 and maxn=0"
        );
        ensure!(
            self.is_supervised() || self.recipe == Recipe::Fasttext && !self.normalize,
            Option,
            "recipe='auto' and normalize=True are only for classifiers"
        );
        ensure!(
            !(self.portable && self.normalize),
            Option,
            "portable=True needs normalize=False, since other readers do not normalize text"
        );
        ensure!(
            self.label_noise < 1.0,
            Option,
            "label_noise must be under 1, not {}",
            self.label_noise
        );
        ensure!(!self.label.is_empty(), Option, "label must not be empty");
        Ok(())
    }
}
