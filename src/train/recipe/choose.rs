//! The rules for each option. Their constants were tuned on the data sets of docs/benchmarks.md.

use once_cell::unsync::OnceCell;

use super::size::{apply_size_limit, estimate_bucket_count};
use super::trial::TrialData;
use crate::corpus::read::{Corpus, CorpusSize};
use crate::corpus::scripts::ScriptStats;
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::options::{LossKind, MAX_NGRAM, ModelKind, Options, PartialOptions, Recipe};
use crate::train::calibrate::inherited::is_calibrated;
use crate::train::init::Initializer;
use crate::train::loss::factory::uses_huffman_tree;
use crate::train::loss::sampled_softmax::MAX_DENSE_LABELS;

/// Character 4-grams double the training time. Above this many tokens they gained about 0.001 on ag,
/// imdb, 20news and yelp, so they are used only if they win the trial.
const MAX_TOKENS_FOR_SUBWORDS: i64 = 300_000;
/// Other features replace the default ones if they get this many more trial examples right. It
/// exceeds the noise on 20news and imdb with 1,000 examples, and admits langid with 20 per language.
const MIN_FEATURE_GAIN: f32 = 4.0;
/// The same where the default is words alone. Character n-grams gain 9 on subjects by trial noise.
const MIN_GAIN_OVER_WORDS: f32 = 12.0;
/// Character n-grams help less as a corpus grows, so to replace words alone they must also gain this
/// accuracy for each factor of e by which the corpus is larger than the trial. reddit then gets them
/// at 100,000 examples and not at a million.
const MIN_GAIN_PER_LOG_SIZE_RATIO: f32 = 0.002;
/// The loss is `ova` if an example's label probabilities sum to this far from 1, on average.
const MAX_SOFTMAX_MASS_DEVIATION: f64 = 0.05;
/// Costs no accuracy on clean data, and gains 0.02 on banking77 with 20% or 40% random labels.
const DEFAULT_LABEL_NOISE: f64 = 0.4;
/// The alternative learning rate, relative to the base rate. It gains up to 0.1 on noisy labels.
const NOISY_LABEL_RATE_FACTOR: f64 = 0.2;
/// The trial of learning rates has at most this many epochs, at up to twice the rates. On eight data
/// sets with 0% to 40% random labels, that chose as well as ten epochs did, and three chose worse.
const RATE_TRIAL_EPOCHS: i32 = 5;
/// In unsegmented text, n-gram buckets hold the pretrained vectors, and a collision adds a wrong
/// vector. With ten examples per label, 300,000 buckets lost 0.03 of P@1, and this many lost 0.005.
const MIN_BUCKETS_FOR_VECTORS: usize = 1_000_000;
/// Limits those buckets to 128 MB.
const MAX_VALUES_FOR_VECTORS: usize = 32_000_000;

/// The options that define a text's features.
#[derive(Clone, Copy, PartialEq)]
struct FeatureSet {
    word_ngrams: i32,
    minn: i32,
    maxn: i32,
    min_count: i32,
}

impl FeatureSet {
    const WORDS: Self = Self { word_ngrams: 2, minn: 0, maxn: 0, min_count: 1 };
    const WORDS_AND_SUBWORDS: Self = Self { minn: 4, maxn: 4, ..Self::WORDS };

    /// Character n-grams up to length `maxn`, for unsegmented text, names, codes and languages.
    const fn with_characters(maxn: i32) -> Self {
        Self { word_ngrams: 1, minn: 1, maxn, min_count: 2 }
    }

    fn apply_to(self, options: Options) -> Options {
        let Self { word_ngrams, minn, maxn, min_count } = self;
        Options { word_ngrams, minn, maxn, min_count, ..options }
    }
}

/// Returns a value for every option: as given, or chosen for `corpus`, or fastText's default.
/// `given` must include the options that are inherited from `initializer`.
pub fn choose_options(
    corpus: &Corpus,
    given: &PartialOptions,
    initializer: &Initializer,
) -> Result<Options> {
    let (mut options, stats) =
        (given.with_defaults(), ScriptStats::compute(&corpus.tokenized.words)?);
    let init = if let Initializer::Model(model) = initializer { Some(&**model) } else { None };
    if !options.is_supervised() {
        ensure!(
            !stats.is_mostly_unsegmented(),
            Data,
            "word vectors need spaces between words, and {:.0}% of this corpus is unsegmented. \
             Segment it into words first, for example with jieba, MeCab or PyThaiNLP",
            100.0 * stats.unsegmented_fraction()
        );
        if (options.model, options.loss) == (ModelKind::Cbow, LossKind::Ns)
            && matches!(initializer, Initializer::Random)
        {
            options.lr = given.lr.unwrap_or(get_cbow_rate(corpus.tokenized.size, options.epoch));
        }
    } else if options.recipe == Recipe::Auto {
        options = choose_auto_options(corpus, given, &stats, init)?;
        if matches!(initializer, Initializer::Vectors(_)) && stats.needs_subwords() {
            let bucket = MIN_BUCKETS_FOR_VECTORS.min(MAX_VALUES_FOR_VECTORS / options.dim);
            options.bucket = given.bucket.unwrap_or(options.bucket.max(bucket as u32));
        }
    } else if given.recipe.is_none()
        && allows_choosing_subwords(given)
        && let Some(maxn) = get_unsegmented_maxn(&stats)
    {
        // `lr` alone selected fastText's recipe, whose word features would be whole sentences here.
        (options.minn, options.maxn) = (1, maxn);
        options.bucket = given.bucket.unwrap_or(estimate_bucket_count(&stats, &options));
    }
    if init.is_none() && !options.has_ngrams() {
        options.bucket = 0;
    }
    Ok(options)
}

fn choose_auto_options(
    corpus: &Corpus,
    given: &PartialOptions,
    stats: &ScriptStats,
    init: Option<&Model>,
) -> Result<Options> {
    let (size, labels) = (corpus.tokenized.size, &corpus.tokenized.labels);
    let (defaults, label_count) = (given.with_defaults(), labels.entry_count());
    let is_multi_label =
        size.label_mass_deviation > MAX_SOFTMAX_MASS_DEVIATION * size.example_count as f64;
    // With many labels, a trial omits the rare ones. So `lr` and `epoch` instead rise with this
    // measure, which is 1 at 16 examples per label, as was best for reddit, wordnet and subjects.
    let label_sparsity = (label_count > MAX_DENSE_LABELS)
        .then(|| 16.0 * label_count as f64 / labels.counts().iter().sum::<i64>() as f64);
    // Options that are given or inherited may leave nothing to try.
    let trial_data = OnceCell::new();
    let get_trial_data =
        || trial_data.get_or_try_init(|| TrialData::new(&corpus.sample, &defaults));
    let features = choose_features(corpus, given, stats, get_trial_data)?;
    let options = given.apply_to(Options {
        lr: get_base_learning_rate(label_count),
        epoch: get_epoch_count(size, label_sparsity),
        dim: get_default_dim(label_count),
        loss: if is_multi_label { LossKind::Ova } else { LossKind::Softmax },
        ..features.apply_to(defaults.clone())
    });
    let mut options =
        apply_size_limit(options, given, &corpus.tokenized, stats, get_default_dim(label_count))?;
    if let Some(init) = init {
        let new_labels = labels.entries().filter(|(label, _)| init.dict.label_id(label).is_none());
        let (new_label_count, old_dim) = (new_labels.count(), init.options.dim);
        let total_label_count = init.dict.label_count() + new_label_count;
        let must_grow = new_label_count > 0 && total_label_count >= old_dim;
        let dim = if must_grow { old_dim.max(get_default_dim(total_label_count)) } else { old_dim };
        // The rate that was chosen for the initial model reflects the noise in its labels.
        // New nodes of a Huffman tree underfit at a lowered rate: their labels lost 0.06 to 0.25.
        let mut lr = get_base_learning_rate(total_label_count);
        let adds_nodes = new_label_count > 0 && uses_huffman_tree(&init.options);
        if is_calibrated(init) && init.options.lr > 0.0 && !adds_nodes {
            let factor = init.options.lr / get_base_learning_rate(init.dict.label_count());
            lr = round_to_decimals(factor * lr, 3);
        }
        // No label noise: `init` gives new labels a low probability, so they would count as noise.
        return Ok(given.apply_to(Options { dim, lr, ..options }));
    }
    if let Some(label_sparsity) = label_sparsity {
        options.lr = round_to_decimals(label_sparsity.clamp(0.65, 3.0) * options.lr, 2);
        return Ok(given.apply_to(options));
    }
    if options.loss == LossKind::Softmax {
        options.label_noise = given.label_noise.unwrap_or(DEFAULT_LABEL_NOISE);
    }
    if given.lr.is_none() {
        options.lr = choose_learning_rate(get_trial_data()?, &options)?;
    }
    Ok(options)
}

/// With `init`, `minn` and `maxn` are inherited, and so count as given.
fn allows_choosing_subwords(given: &PartialOptions) -> bool {
    given.bucket != Some(0) && given.minn.is_none() && given.maxn.is_none()
}

/// Returns the typical length of a word in characters, if enough of the corpus is unsegmented.
fn get_unsegmented_maxn(stats: &ScriptStats) -> Option<i32> {
    stats.needs_subwords().then(|| match stats {
        _ if stats.han_fraction() > 0.6 => 2,
        _ if stats.thai_like_fraction() > 0.3 => 4,
        _ => 3,
    })
}

/// Starts from the default features for the corpus's script and size, and tries the alternatives.
fn choose_features<'t>(
    corpus: &Corpus,
    given: &PartialOptions,
    stats: &ScriptStats,
    get_trial_data: impl FnOnce() -> Result<&'t TrialData>,
) -> Result<FeatureSet> {
    if given.bucket == Some(0) {
        return Ok(FeatureSet { word_ngrams: 1, ..FeatureSet::WORDS });
    }
    let default = match get_unsegmented_maxn(stats) {
        Some(maxn) if stats.is_mostly_unsegmented() => FeatureSet::with_characters(maxn),
        Some(maxn) => FeatureSet { word_ngrams: 2, ..FeatureSet::with_characters(maxn) },
        None if corpus.tokenized.size.token_count > MAX_TOKENS_FOR_SUBWORDS => FeatureSet::WORDS,
        None => FeatureSet::WORDS_AND_SUBWORDS,
    };
    if !allows_choosing_subwords(given) {
        // Of `minn` and `maxn`, complete the one that is unset.
        let minn = given.minn.unwrap_or(given.maxn.unwrap_or(0).min(3));
        let maxn = if minn > 0 { (minn + 2).min(MAX_NGRAM) } else { 0 };
        return Ok(FeatureSet { minn, maxn, ..default });
    }
    let trial_data = get_trial_data()?;
    let (mut candidates, mut min_gain) = (vec![default], MIN_FEATURE_GAIN);
    if default == FeatureSet::WORDS {
        candidates.push(FeatureSet::WORDS_AND_SUBWORDS);
        let size_ratio =
            corpus.tokenized.size.example_count as f32 / trial_data.equivalent_corpus_size;
        min_gain = MIN_GAIN_OVER_WORDS
            + MIN_GAIN_PER_LOG_SIZE_RATIO * size_ratio.ln() * trial_data.validation_count() as f32;
    }
    candidates.extend([2, 4].map(FeatureSet::with_characters).iter().filter(|&&x| x != default));
    // A short run is enough to rank feature sets.
    let short_run = Options {
        lr: 3.0,
        epoch: 3,
        dim: get_default_dim(corpus.tokenized.labels.entry_count()).min(32),
        loss: LossKind::Softmax,
        label_noise: 0.0,
        ..given.with_defaults()
    };
    let trials = Vec::from_iter(candidates.iter().map(|x| x.apply_to(short_run.clone())));
    Ok(candidates[trial_data.select_best(&trials, min_gain, short_run.thread)?])
}

/// Returns `options.lr`, or a lower rate if fitting the labels closely reduces validation accuracy.
fn choose_learning_rate(trial_data: &TrialData, options: &Options) -> Result<f64> {
    let rates = [1.0, NOISY_LABEL_RATE_FACTOR].map(|x| round_to_decimals(x * options.lr, 2));
    let epoch = options.epoch.min(RATE_TRIAL_EPOCHS);
    let trials = rates.map(|lr| Options {
        lr: lr * (f64::from(options.epoch) / f64::from(epoch)).min(2.0),
        loss: if options.loss == LossKind::Ova { LossKind::Ova } else { LossKind::Softmax },
        dim: options.dim.min(128),
        epoch,
        min_count: options.min_count.min(2),
        ..options.clone()
    });
    Ok(rates[trial_data.select_best(&trials, 0.0, options.thread)?])
}

/// The automatic recipe's learning rate. The logit margin that the correct label needs for a given
/// probability grows with ln(`label_count`).
pub fn get_base_learning_rate(label_count: usize) -> f64 {
    round_to_decimals(0.4 + 0.6 * (label_count.max(2) as f64).ln(), 1)
}

/// 20 epochs up to 1,000 examples, 10 at 10,000, 5 at 100,000, and 2 from about two million.
fn get_epoch_count(size: CorpusSize, label_sparsity: Option<f64>) -> i32 {
    let factor = label_sparsity.map_or(1.0, |sparsity| (0.8 + sparsity / 2.0).min(1.3));
    (factor * 10.0 * (1e4 / size.example_count as f64).powf(0.3)).clamp(2.0, 20.0).round() as i32
}

/// A linear classifier can use one dimension for each label and one for the bias. Beyond the cap,
/// time grows faster than accuracy; sampled softmax is cheap enough for a higher cap.
fn get_default_dim(label_count: usize) -> usize {
    let max_dim = if label_count > MAX_DENSE_LABELS { 256 } else { 128 };
    if label_count < 8 { 8 } else { (label_count + 1).next_multiple_of(16).min(max_dim) }
}

/// CBOW makes one update for a whole window, so at fastText's 0.05 a short run underfits. On wiki,
/// 0.15 was best for 17 million tokens, and 0.11 for five times as many.
fn get_cbow_rate(size: CorpusSize, epoch_count: i32) -> f64 {
    let token_count = size.token_count as f64 * f64::from(epoch_count);
    round_to_decimals(0.05 * (2e9 / token_count).powf(0.25).clamp(1.0, 3.0), 3)
}

/// Rounds a chosen rate, so that it prints briefly.
fn round_to_decimals(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}
