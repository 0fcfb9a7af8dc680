//! Converts words to feature ids: those of the words, their character n-grams and the word n-grams.
//! A feature id is a row index of the input matrix.

pub mod subwords;

use std::ops::{Range, RangeInclusive};

use serde::Serialize;

use self::subwords::Subwords;
use crate::dict::{Dictionary, hash, hash_tokens};
use crate::error::Result;
use crate::kernel::ragged::RaggedArray;
use crate::kernel::{LANES, append_prefix, retain_below, vectorized};
use crate::options::Options;
use crate::sys::parallel::check_interrupt;
use crate::text::labels::{LabelSpan, get_unlabeled_ranges};
use crate::text::token::{EOS, EOS_PREFIX, Token};
use crate::text::words::{Preprocessing, Splitter, WINDOW_BYTES, Words};

/// The feature extractor of one model.
#[derive(Clone, Copy)]
pub struct Features<'a> {
    pub dict: &'a Dictionary,
    pub options: &'a Options,
}

/// Reusable buffers for [`Features`].
#[derive(Default)]
pub struct FeatureScratch {
    splitter: Splitter,
    /// The ids, and later the hashes, of the words in the current window.
    word_values: Vec<u32>,
    /// Words whose character n-grams have not been hashed yet.
    pub subwords: Subwords,
    ngrams: RaggedArray,
    /// The FNV-1a hash of each word. Empty if the model has no word n-grams.
    pub word_hashes: Vec<u32>,
    /// The output of the last extraction.
    pub feature_ids: Vec<u32>,
}

/// The three kinds of feature.
#[derive(Clone, Copy, Serialize)]
pub enum FeatureKind {
    #[serde(rename = "word")]
    Word,
    #[serde(rename = "character n-gram")]
    Subword,
    #[serde(rename = "word n-gram")]
    WordNgram,
}

/// One feature of a text, with its readable name.
pub struct Feature {
    pub kind: FeatureKind,
    pub name: Vec<u8>,
    /// The bytes of the text that it covers.
    pub span: Range<usize>,
    pub id: u32,
}

/// One feature of a word: its byte range in `<word>`, and its id.
pub struct Subword {
    pub span: Range<usize>,
    pub id: u32,
}

impl<'a> Features<'a> {
    /// Creates the extractor for this dictionary and these options.
    pub fn new(dict: &'a Dictionary, options: &'a Options) -> Self {
        Self { dict, options }
    }

    /// The lengths of character n-grams, if there are any.
    #[inline]
    pub fn subword_lengths(&self) -> Option<RangeInclusive<usize>> {
        let lengths = self.options.minn.max(1) as usize..=self.options.maxn.max(0) as usize;
        (self.options.bucket > 0 && !lengths.is_empty()).then_some(lengths)
    }

    /// The maximum number of words in a word n-gram, which is 1 if there are no word n-grams.
    #[inline]
    pub fn max_word_ngram_length(&self) -> usize {
        if self.options.bucket > 0 { self.options.word_ngrams.max(1) as usize } else { 1 }
    }

    /// Extracts the feature ids of `text`, followed by `</s>` if requested. A long text is passed
    /// to `consume` in several lists, which bounds memory use. `on_window` gets the words.
    #[inline]
    pub fn extract_from_text(
        &self,
        text: &[u8],
        appends_eos: bool,
        scratch: &mut FeatureScratch,
        mut on_window: impl FnMut(Words),
        mut consume: impl FnMut(&mut Vec<u32>),
    ) -> Result<()> {
        let FeatureScratch { splitter, word_values, subwords, word_hashes, feature_ids, .. } =
            scratch;
        let (has_word_ngrams, mut pending_bytes) = (self.max_word_ngram_length() > 1, 0);
        word_hashes.clear();
        feature_ids.clear();
        self.for_each_window(text, splitter, |words @ Words { text, tokens }| {
            on_window(words);
            if pending_bytes > WINDOW_BYTES {
                self.flush_words(subwords, feature_ids);
                consume(feature_ids);
                feature_ids.clear();
                pending_bytes = 0;
            }
            pending_bytes += text.len();
            self.dict.vocabulary.find_all(tokens, text, word_values);
            feature_ids.extend_from_slice(word_values);
            if has_word_ngrams {
                hash_tokens(tokens, text, word_values);
                word_hashes.extend_from_slice(word_values);
            }
            if self.subword_lengths().is_some() {
                subwords.push_text(text);
                // Even a literal `</s>` has no n-grams.
                let eos_tokens =
                    tokens.prefixes().iter().enumerate().filter(|word| *word.1 == EOS_PREFIX);
                eos_tokens.for_each(|(i, _)| subwords.erase(tokens.span(i), text.len()));
            }
        })?;
        if appends_eos {
            word_hashes.extend(has_word_ngrams.then(|| hash(EOS)));
            feature_ids.push(self.dict.vocabulary.find(Token::EOS));
        }
        self.flush_words(subwords, feature_ids);
        for start in (0..word_hashes.len()).step_by(WINDOW_BYTES) {
            if start > 0 {
                if start % (64 * WINDOW_BYTES) == 0 {
                    check_interrupt()?;
                }
                consume(feature_ids);
                feature_ids.clear();
            }
            self.append_word_ngram_ids(&word_hashes[start..], WINDOW_BYTES, feature_ids);
        }
        consume(feature_ids);
        Ok(())
    }

    /// Removes the ids that are not words, and appends the character n-grams of the pending words.
    #[inline]
    fn flush_words(&self, subwords: &mut Subwords, feature_ids: &mut Vec<u32>) {
        retain_below(feature_ids, self.dict.word_count as u32);
        self.append_subword_ids(subwords, feature_ids);
    }

    /// Passes the words of `text`, without its labels, to `consume` one window at a time.
    #[inline]
    pub fn for_each_window(
        &self,
        text: &[u8],
        splitter: &mut Splitter,
        consume: impl FnMut(Words),
    ) -> Result<()> {
        self.dict.find_labels(text, &mut splitter.labels);
        splitter.split(text, self.options.into(), consume)
    }

    /// Calls `visit` on each word of `text`, and returns the spans of its labels.
    pub fn for_each_word<'l>(
        &self,
        text: &[u8],
        scratch: &'l mut FeatureScratch,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<&'l [LabelSpan]> {
        self.for_each_window(text, &mut scratch.splitter, |Words { text, tokens }| {
            tokens.spans().for_each(|span| visit(&text[span]));
        })?;
        Ok(&scratch.splitter.labels)
    }

    /// Returns the features that [`Self::extract_from_text`] extracts, with their names and spans.
    pub fn list_named_features(&self, text: &[u8]) -> Result<Vec<Feature>> {
        let (mut words, mut scratch, mut features) =
            (Vec::new(), FeatureScratch::default(), Vec::new());
        self.for_each_word(text, &mut scratch, |word| words.push(word.to_vec()))?;
        words.push(EOS.to_vec());
        let word_hashes: Vec<u32> = words.iter().map(|word| hash(word)).collect();
        // Offsets are computed in the concatenated words, then mapped back to `text`.
        let source_spans = scratch.splitter.map_to_source_spans(text, self.options.into());
        let mut add = |kind, name, bytes: Range<usize>, id| {
            let span = match &source_spans
                [bytes.start.min(source_spans.len())..bytes.end.min(source_spans.len())]
            {
                [] => source_spans.last().map_or(0..0, |last| last.end..last.end),
                covered => covered[0].start..covered[covered.len() - 1].end,
            };
            features.push(Feature { kind, name, span, id });
        };
        let mut start = 0;
        for (i, word) in words.iter().enumerate() {
            if let Some(id) = self.dict.word_id(word) {
                add(FeatureKind::Word, word.clone(), start..start + word.len(), id);
            }
            let (bracketed, subwords) = self.list_subwords(word);
            for Subword { span, id } in subwords {
                let [from, to] = [span.start, span.end]
                    .map(|offset| start + offset.clamp(1, word.len() + 1) - 1);
                add(FeatureKind::Subword, bracketed[span].to_vec(), from..to, id);
            }
            for n in 2..=self.max_word_ngram_length().min(words.len() - i) {
                let (name, mut feature_ids) = (words[i..i + n].join(&b' '), Vec::new());
                self.append_ngram_ids(&word_hashes[i..i + n], n, &mut feature_ids);
                for id in feature_ids {
                    add(
                        FeatureKind::WordNgram,
                        name.clone(),
                        start..start + name.len() + 1 - n,
                        id,
                    );
                }
            }
            start += word.len();
        }
        Ok(features)
    }

    /// Returns the normalized words of `text`, separated by single spaces. Labels are unchanged.
    pub fn normalize_text(&self, text: &[u8]) -> Result<Vec<u8>> {
        if Preprocessing::from(self.options) == Preprocessing::None {
            return Ok(text.to_vec());
        }
        let (mut labels, mut scratch, mut out) =
            (Vec::new(), FeatureScratch::default(), Vec::new());
        self.dict.find_labels(text, &mut labels);
        let mut add = |token: &[u8]| out.extend(token.iter().chain(b" "));
        for (i, part) in get_unlabeled_ranges(&labels, text.len()).enumerate() {
            self.for_each_word(&text[part], &mut scratch, &mut add)?;
            labels.get(i).inspect(|label| add(&text[label.token.clone()]));
        }
        out.pop();
        Ok(out)
    }

    /// Stores the feature ids of `word` in `scratch`. The word is not tokenized or normalized.
    pub fn extract_from_word(&self, word: &[u8], scratch: &mut FeatureScratch) {
        scratch.feature_ids.clear();
        scratch.feature_ids.extend(self.dict.word_id(word));
        if word.is_empty() || word.contains(&0) {
            scratch
                .feature_ids
                .extend(self.list_subwords(word).1.into_iter().map(|subword| subword.id));
        } else if self.subword_lengths().is_some() && word != EOS {
            scratch.subwords.push_word(word);
            self.append_subword_ids(&mut scratch.subwords, &mut scratch.feature_ids);
        }
    }

    /// Sets `out` to one list of feature ids for each of `token_indices`.
    pub fn extract_by_word(
        &self,
        Words { text, tokens }: Words,
        token_indices: &[usize],
        scratch: &mut FeatureScratch,
        out: &mut RaggedArray,
    ) {
        let (FeatureScratch { subwords, ngrams, .. }, vocabulary) =
            (scratch, &self.dict.vocabulary);
        for &i in token_indices {
            vocabulary.prefetch(tokens.lookup_hashes()[i]);
            subwords.push_word(&text[tokens.span(i)]);
        }
        ngrams.clear();
        subwords.drain_by_word(self.subword_lengths().expect("the model has n-grams"), ngrams);
        self.map_hashes_to_buckets(&mut ngrams.values);
        self.dict.pruned.iter().for_each(|pruned| pruned.buckets.map_lists_to_ranks(ngrams));
        self.map_ranks_to_ids(&mut ngrams.values);
        let total_length = ngrams.values.len();
        ngrams.values.resize(total_length + 2 * LANES, 0);
        out.clear();
        for (&i, span) in token_indices.iter().zip(ngrams.spans()) {
            let token = tokens.get(text, i);
            let id = vocabulary.find(token);
            out.values.push(id);
            out.values
                .truncate(out.values.len() - usize::from(id as usize >= self.dict.word_count));
            // Even a literal `</s>` has no n-grams.
            let len = if token.prefix == EOS_PREFIX { 0 } else { span.len() };
            append_prefix(&mut out.values, &ngrams.values[span.start..], len);
            out.finish_list();
        }
    }

    /// Appends the ids of the character n-grams of the words in `subwords`, and clears it.
    #[inline]
    pub fn append_subword_ids(&self, subwords: &mut Subwords, feature_ids: &mut Vec<u32>) {
        if let Some(lengths) = self.subword_lengths() {
            let from = feature_ids.len();
            subwords.drain_into(lengths, feature_ids);
            self.map_hashes_to_buckets(&mut feature_ids[from..]);
            self.map_buckets_to_ids(feature_ids, from);
        }
    }

    /// Returns the id of a character n-gram, unless its bucket was pruned.
    pub fn find_subword_id(&self, subword: &[u8]) -> Option<u32> {
        let bucket = hash(subword).checked_rem(self.options.bucket)?;
        let row_index = match &self.dict.pruned {
            Some(pruned) => pruned.row_indices[pruned.buckets.rank(bucket)?],
            None => bucket,
        };
        Some(self.dict.word_count as u32 + row_index)
    }

    /// Returns `<word>`, and each of its character n-grams that has an id.
    pub fn list_subwords(&self, word: &[u8]) -> (Vec<u8>, Vec<Subword>) {
        let (bracketed, lengths) =
            (subwords::add_brackets(word), self.subword_lengths().filter(|_| word != EOS));
        let spans = lengths
            .map_or_else(Vec::new, |lengths| subwords::list_ngram_spans(&bracketed, lengths));
        let to_subword = |span: Range<usize>| {
            Some(Subword { id: self.find_subword_id(&bracketed[span.clone()])?, span })
        };
        let subwords = spans.into_iter().filter_map(to_subword).collect();
        (bracketed, subwords)
    }

    /// Like [`Self::list_subwords`], preceded by the word itself if it is in the dictionary.
    pub fn list_word_features(&self, word: &[u8]) -> (Vec<u8>, Vec<Subword>) {
        let (bracketed, mut subwords) = self.list_subwords(word);
        subwords
            .splice(..0, self.dict.word_id(word).map(|id| Subword { span: 1..word.len() + 1, id }));
        (bracketed, subwords)
    }

    /// Replaces each hash by `hash % bucket`.
    fn map_hashes_to_buckets(&self, hashes: &mut [u32]) {
        // Multiplying by the reciprocal gives the quotient to within one, and vectorizes.
        let (bucket, inverse) = (self.options.bucket, u32::MAX / self.options.bucket);
        vectorized!(_ => for hash in hashes {
            let quotient = ((u64::from(*hash) * u64::from(inverse)) >> 32) as u32;
            let remainder = *hash - quotient * bucket;
            *hash = remainder.min(remainder.wrapping_sub(bucket));
        });
    }

    /// Appends the ids of the word n-grams that begin at the first `start_count` words.
    #[inline]
    pub fn append_word_ngram_ids(
        &self,
        word_hashes: &[u32],
        start_count: usize,
        feature_ids: &mut Vec<u32>,
    ) {
        for n in 2..=self.max_word_ngram_length().min(word_hashes.len()) {
            self.append_ngram_ids(
                &word_hashes[..word_hashes.len().min(start_count.saturating_add(n - 1))],
                n,
                feature_ids,
            );
        }
    }

    /// Appends the id of each sequence of `n` words whose bucket was not pruned. `n` is at least 2.
    #[inline]
    fn append_ngram_ids(&self, word_hashes: &[u32], n: usize, feature_ids: &mut Vec<u32>) {
        let (from, bucket) = (feature_ids.len(), u64::from(self.options.bucket));
        let inverse = u128::from(u64::MAX / bucket);
        // fastText sign-extends each hash, and existing models depend on that.
        let sign_extend = |hash: u32| hash as i32 as u64;
        let extend =
            |hash: u64, &next: &u32| hash.wrapping_mul(116_049_371).wrapping_add(sign_extend(next));
        feature_ids.extend(word_hashes.windows(n).map(|words| {
            let hash = words[2..].iter().fold(extend(sign_extend(words[0]), &words[1]), extend);
            let remainder = hash - ((u128::from(hash) * inverse) >> 64) as u64 * bucket;
            remainder.min(remainder.wrapping_sub(bucket)) as u32
        }));
        self.map_buckets_to_ids(feature_ids, from);
    }

    /// Replaces the buckets from index `from` on by feature ids, and removes pruned buckets.
    #[inline]
    fn map_buckets_to_ids(&self, feature_ids: &mut Vec<u32>, from: usize) {
        self.dict.pruned.iter().for_each(|pruned| pruned.buckets.map_to_ranks(feature_ids, from));
        self.map_ranks_to_ids(&mut feature_ids[from..]);
    }

    /// Replaces `ranks` among the retained buckets by feature ids.
    #[inline]
    fn map_ranks_to_ids(&self, ranks: &mut [u32]) {
        let word_count = self.dict.word_count as u32;
        match &self.dict.pruned {
            Some(pruned) => {
                ranks.iter_mut().for_each(|x| *x = word_count + pruned.row_indices[*x as usize])
            }
            None => ranks.iter_mut().for_each(|x| *x += word_count),
        }
    }
}
