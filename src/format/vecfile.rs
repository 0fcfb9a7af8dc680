//! Pretrained word vectors, from a `.vec` file, from another model or from a static embedding.

use crate::dict::{ABSENT, Vocabulary};
use crate::error::{Error, Result, ensure, format_excerpt};
use crate::kernel::are_bounded;
use crate::model::Model;
use crate::model::vectors::embed;
use crate::options::MAX_DIM;
use crate::sys::parallel;
use crate::text::script::has_unspaced_script;
use crate::text::source::{CHUNK_BYTES, ChunkOptions, Record, Source};
use crate::text::token::{Token, is_separator};

/// Words, each with a vector.
#[derive(Default)]
pub struct WordVectors {
    /// The words. A word's count is the number of times that it was listed.
    pub(crate) words: Vocabulary,
    /// The dimension of the vectors.
    pub dim: usize,
    values: Vec<f32>,
    /// Set for a static embedding, whose rows are those of subword tokens.
    pub(crate) tokenizer: Option<Tokenizer>,
    /// Set if the header's row count differs from the number of rows, as after truncation with
    /// `head`.
    pub header_warning: Option<String>,
}

/// Returns the token ids of each word.
pub type EncodeFunction = Box<dyn Fn(&[&[u8]]) -> Result<Vec<Vec<u32>>> + Send + Sync>;

/// The subword tokenizer of a static embedding.
pub(crate) struct Tokenizer {
    pub encode: EncodeFunction,
    /// The token id of each listed word.
    word_token_ids: Vec<u32>,
}

/// One line of the file.
struct ParsedLine {
    line_number: u64,
    word: Vec<u8>,
    /// The number of values after the word.
    value_count: usize,
}

/// The lines of one chunk, and their concatenated values.
type ParsedChunk = (Vec<ParsedLine>, Vec<f32>);

fn parse_chunk(records: &[Record], name: &str) -> Result<ParsedChunk> {
    let (mut rows, mut values) = ParsedChunk::default();
    for &Record { number, text: line, .. } in records {
        let mut fields = line.split(|&byte| is_separator(byte)).filter(|field| !field.is_empty());
        let (Some(word), old_length) = (fields.next(), values.len()) else { continue };
        for field in fields {
            let value = fast_float2::parse(field).ok().filter(|value: &f32| value.is_finite());
            values.push(value.ok_or_else(|| {
                Error::Data(format!(
                    "line {number} of {name} has '{}' where a number should be",
                    format_excerpt(field)
                ))
            })?);
        }
        rows.push(ParsedLine {
            line_number: number,
            word: word.to_vec(),
            value_count: values.len() - old_length,
        });
    }
    Ok((rows, values))
}

impl WordVectors {
    /// Reads lines of a word and its values. The first line may be a header with the row count and
    /// the dimension.
    pub fn read(source: Source, threads: usize) -> Result<Self> {
        let (name, mut vectors) = (source.name.clone(), Self::default());
        let (mut declared_count, mut rows_read) = (None, 0);
        let add_chunk = |(rows, values): ParsedChunk| {
            let mut values = values.as_slice();
            for ParsedLine { line_number: number, word, value_count: count } in rows {
                let row = values.split_off(..count).expect("the numbers were counted");
                if vectors.dim == 0 {
                    let word_as_count =
                        str::from_utf8(&word).ok().and_then(|word| word.parse::<u64>().ok());
                    declared_count = word_as_count.filter(|_| count == 1 && row[0].fract() == 0.0);
                    vectors.dim = if declared_count.is_some() { row[0] as usize } else { count };
                    ensure!(
                        (1..=MAX_DIM).contains(&vectors.dim),
                        Data,
                        "line {number} of {name} is neither a header nor a word with 1 to {} numbers",
                        MAX_DIM
                    );
                    if declared_count.is_some() {
                        continue;
                    }
                }
                let dim = vectors.dim;
                ensure!(
                    count == dim,
                    Data,
                    "line {number} of {name} has {count} numbers after its word, not {dim}"
                );
                vectors.set(&word, row);
                rows_read += 1;
            }
            Ok(())
        };
        source.process(
            ChunkOptions::for_whole_records(4 * CHUNK_BYTES),
            &mut parallel::create_states::<()>(threads),
            |(), records| parse_chunk(records, &name),
            add_chunk,
        )?;
        ensure!(rows_read > 0, Data, "{name} holds no vectors");
        vectors.header_warning = declared_count
            .filter(|&declared_count| declared_count != rows_read)
            .map(|declared_count| {
                format!(
                    "line 1 of {name} promises {declared_count} vectors, and there are {rows_read}"
                )
            });
        Ok(vectors)
    }

    /// Computes the vector of each word in the dictionary of `model`.
    pub fn from_model(model: &Model, threads: usize) -> Result<Self> {
        let entries = model.dict.vocabulary.entries().take(model.dict.word_count);
        let texts: Vec<_> = entries.map(|entry| Some(entry.0)).collect();
        let mut values = vec![0.0; texts.len() * model.options.dim];
        embed(model, &texts, true, threads, &mut values)?;
        let words = Vocabulary::from_entries(
            texts.iter().map(|word| (Token::new(word.unwrap_or_default()), 1)),
        );
        Ok(Self { words, dim: model.options.dim, values, ..Self::default() })
    }

    /// Creates a static embedding from the text of each token, which has a leading space if the
    /// token starts a word, and from the tokens' concatenated vectors. `encode` must return only
    /// indices of `tokens`.
    pub fn from_tokens(
        name: &str,
        tokens: &[impl AsRef<str>],
        values: Vec<f32>,
        encode: EncodeFunction,
    ) -> Result<Self> {
        let dim = values.len() / tokens.len().max(1);
        ensure!(
            (1..=MAX_DIM).contains(&dim),
            Data,
            "the vectors of {name} have {dim} dimensions, not 1 to {MAX_DIM}"
        );
        ensure!(are_bounded(&values), Data, "the vectors of {name} have NaN or overflowing values");
        let (mut words, mut word_token_ids) = (Vocabulary::default(), Vec::new());
        for (token, token_id) in tokens.iter().zip(0..) {
            let token = token.as_ref().as_bytes();
            // Without spaces, a token that continues a text is as much a word as one that starts it.
            let word = token.strip_prefix(b" ").or(has_unspaced_script(token).then_some(token));
            if let Some(word) = word.filter(|word| !word.is_empty())
                && !word.iter().any(|&byte| is_separator(byte))
                && words.find(Token::new(word)) == ABSENT
            {
                words.add(Token::new(word), 1);
                word_token_ids.push(token_id);
            }
        }
        let tokenizer = Some(Tokenizer { encode, word_token_ids });
        Ok(Self { words, dim, values, tokenizer, header_warning: None })
    }

    /// Sets the vector of `word`, replacing any earlier one.
    fn set(&mut self, word: &[u8], vector: &[f32]) {
        let start = self.words.add(Token::new(word), 1) as usize * self.dim;
        self.values.resize(self.values.len().max(start + self.dim), 0.0);
        self.values[start..start + self.dim].copy_from_slice(vector);
    }

    /// Returns the vector of `word`, if it is present.
    pub fn get(&self, word: &[u8]) -> Option<&[f32]> {
        let id = self.words.find(Token::new(word));
        (id != ABSENT).then(|| self.get_row(self.get_row_id(id as usize)))
    }

    /// Returns the row that holds the vector of the word with this id.
    pub(crate) fn get_row_id(&self, word_id: usize) -> u32 {
        self.tokenizer.as_ref().map_or(word_id as u32, |x| x.word_token_ids[word_id])
    }

    /// Returns the vector in a row.
    pub(crate) fn get_row(&self, row_id: u32) -> &[f32] {
        &self.values[row_id as usize * self.dim..][..self.dim]
    }
}
