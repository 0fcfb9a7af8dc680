//! Builds a run's dictionary from the corpus's counts and the initializer's vocabulary.

use std::borrow::Cow;
use std::sync::Arc;

use super::Initializer;
use super::tree_extension::extend_tree;
use crate::corpus::read::TokenizedCorpus;
use crate::dict::Dictionary;
use crate::dict::{ABSENT, TokenCount, Vocabulary};
use crate::error::{Result, ensure};
use crate::model::surface_forms::is_surface_form;
use crate::options::{Options, Recipe};
use crate::text::normalize::Normalizer;
use crate::text::token::{EOS, Token};
use crate::train::loss::factory::uses_huffman_tree;

/// Returns the initializer's words and labels, and its total token count.
fn get_inherited_vocabulary(
    initializer: &Initializer,
    options: &Options,
) -> (Vocabulary, Vocabulary, i64) {
    match initializer {
        Initializer::Random => Default::default(),
        Initializer::Pretrained(vectors) => (vectors.words.clone(), Vocabulary::default(), 0),
        Initializer::Vectors(vectors) => {
            let is_word = |token: Token, _| !token.bytes.starts_with(options.label.as_bytes());
            let words =
                Vocabulary::from_entries(vectors.words.sort_by_frequency(is_word).into_iter());
            let token_count = words.entry_count() as i64;
            (words, Vocabulary::default(), token_count)
        }
        Initializer::Model(model) => {
            let dict = &model.dict;
            let get_entries = |labels| dict.vocabulary.select_entries(dict.target_ids(labels));
            let labels = get_entries(true).map(|(x, _)| (x, model.get_label_count(x.bytes)));
            let words = Vocabulary::from_entries(get_entries(false));
            (words, Vocabulary::from_entries(labels), dict.token_count)
        }
    }
}

fn count_entries(chunks: &[Vec<TokenCount>]) -> usize {
    chunks.iter().map(Vec::len).sum()
}

/// Builds the dictionary. The initializer's tokens are kept regardless of the minimum counts.
pub fn build_dictionary(
    initializer: &Initializer,
    corpus: &TokenizedCorpus,
    options: &Options,
) -> Result<Arc<Dictionary>> {
    let initial_dict = initializer.model().map(|model| &model.dict);
    if let Some(dict) = initial_dict.filter(|dict| dict.pruned.is_some()) {
        return Ok(dict.clone());
    }
    let (inherited_words, inherited_labels, inherited_token_count) =
        get_inherited_vocabulary(initializer, options);
    let (mut all_words, mut all_labels) = (Cow::Borrowed(&corpus.words), corpus.labels.clone());
    if inherited_words.entry_count() > 0 {
        all_words.to_mut().add(&inherited_words);
    }
    all_labels.add_all(&Vec::from_iter(inherited_labels.tokens()));
    let mut words = all_words.sort_by_frequency(|word, count| {
        count >= options.min_count.into() || inherited_words.find(word) != ABSENT
    })?;
    let mut labels = vec![all_labels.sort_by_frequency(|label, count| {
        count >= options.min_count_label.into() || inherited_labels.find(label) != ABSENT
    })];
    let supervised = options.is_supervised();
    let mut token_count = corpus.size.token_count.saturating_add(inherited_token_count);
    // A classifier can use n-grams alone. Word vectors need a word other than `</s>`.
    ensure!(
        words.iter().flatten().any(|(word, _)| supervised || word.bytes != EOS)
            || supervised && options.bucket > 0,
        Data,
        "Empty vocabulary. Try a smaller -minCount value: no word occurs {} times. \
         Words must be separated by spaces",
        options.min_count
    );
    ensure!(
        !supervised || count_entries(&labels) > 0,
        Data,
        "no label occurs {} times; lower min_count_label",
        options.min_count_label
    );
    // The Huffman tree is rebuilt from the counts on every load, so new counts would invalidate the
    // output rows. If no target is new, the counts are left as they were.
    let targets = if supervised { &mut labels } else { &mut words };
    if let Some(dict) = initial_dict.filter(|_| uses_huffman_tree(options)) {
        if dict.target_ids(supervised).len() == count_entries(targets) {
            *targets = vec![dict.vocabulary.select_entries(dict.target_ids(supervised)).collect()];
            token_count = if supervised { token_count } else { dict.token_count };
        } else if options.recipe == Recipe::Auto
            && let Some(extended) = extend_tree(dict, &targets.concat())
        {
            // The new nodes above the old tree need this recipe's bias and replay.
            *targets = vec![extended];
        }
    }
    // Other readers do not normalize text, so the most frequent unnormalized tokens get rows too.
    // They at most double the number of words.
    let raw_tokens = corpus.raw_tokens.sort_by_frequency(|token, count| {
        count >= options.min_count.into()
            && all_words.get(token).is_none()
            && is_surface_form(token.bytes, &mut Normalizer::default())
    })?;
    let mut remaining = count_entries(&words);
    for mut chunk in raw_tokens {
        chunk.truncate(remaining);
        remaining -= chunk.len();
        words.push(chunk);
    }
    let word_count = count_entries(&words);
    let vocabulary =
        Vocabulary::from_partitions(&words, &labels.concat(), all_words.thread_count())?;
    Ok(Arc::new(Dictionary::new(vocabulary, word_count, token_count, &options.label)))
}
