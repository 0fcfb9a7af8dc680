//! Regression as classification. Each target value is two-hot encoded as soft labels on a few bins,
//! so that the expected bin value equals the target. A classifier's expected value is the prediction.

use serde::Deserialize;

use super::read::{Corpus, Location};
use super::sample::SampledExample;
use super::segment::{TokenizedExample, decode_examples};
use crate::dict::Vocabulary;
use crate::error::{Result, ensure};
use crate::text::labels::parse_label_value;
use crate::text::token::Token;

/// The labels that serve as bins.
#[derive(Deserialize)]
pub struct RegressionBins {
    /// The label prefix, which precedes the value in each token.
    prefix: String,
    /// The bins' label tokens, in ascending order of value.
    tokens: Vec<String>,
}

/// Returns the indices of the two bins around `value`, with linear interpolation weights.
fn encode_two_hot(bin_values: &[f64], value: f64) -> [(u32, f32); 2] {
    let upper = bin_values.partition_point(|&bin| bin < value).clamp(1, bin_values.len() - 1);
    let (low, high) = (bin_values[upper - 1], bin_values[upper]);
    let upper_weight = ((value - low) / (high - low)).clamp(0.0, 1.0) as f32;
    [(upper as u32 - 1, 1.0 - upper_weight), (upper as u32, upper_weight)]
}

impl RegressionBins {
    /// Replaces each example's single numeric label with soft labels on the bins.
    pub fn relabel_corpus(&self, corpus: &mut Corpus) -> Result<()> {
        let parse_value = |token: &[u8]| parse_label_value(token, &self.prefix).unwrap_or(f64::NAN);
        let bin_values = Vec::from_iter(self.tokens.iter().map(|x| parse_value(x.as_bytes())));
        let is_increasing = bin_values.len() > 1 && bin_values.is_sorted_by(|a, b| a < b);
        ensure!(is_increasing, Data, "regression labels need at least two different values");
        let encode_label = |token: &[u8]| -> (Vec<u32>, Vec<f32>) {
            let two_hot = encode_two_hot(&bin_values, parse_value(token));
            two_hot.into_iter().filter(|&(_, probability)| probability > 0.0).unzip()
        };
        let mut bins = Vocabulary::default();
        self.tokens.iter().for_each(|token| _ = bins.add(Token::new(token.as_bytes()), 0));
        for segment in &mut corpus.tokenized.segments {
            let label_list = corpus.store.get(&segment.labels)?;
            let tokens: Vec<_> = label_list.split(|&byte| byte == b' ').collect();
            let mut encoded = Vec::new();
            for example in decode_examples(&corpus.store.get(&segment.examples)?) {
                let token = example.labels.first().map(|&id| tokens[id as usize]);
                let (bin_ids, probabilities) = token.map(encode_label).unwrap_or_default();
                bin_ids.iter().for_each(|&id| _ = bins.increase_count(id, 1));
                TokenizedExample { labels: &bin_ids, probabilities: &probabilities, ..example }
                    .encode_into(&mut encoded);
            }
            segment.examples = corpus.store.put(encoded)?;
            segment.labels = corpus.store.put(bins.as_text().to_vec())?;
        }
        let relabel_example = |example: &SampledExample| {
            let (bin_ids, probabilities) =
                example.labels.first().map(|token| encode_label(token)).unwrap_or_default();
            let labels = bin_ids.iter().map(|&id| bins.token_bytes(id as usize).to_vec()).collect();
            SampledExample { labels, probabilities, ..example.clone() }
        };
        corpus.sample = corpus.sample.iter().map(relabel_example).collect();
        corpus.tokenized.first_label_locations =
            vec![Location { source: 0, line: 1 }; bins.entry_count()];
        corpus.tokenized.labels = bins;
        Ok(())
    }
}
