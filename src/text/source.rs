//! Records, and the interface that every input format implements.

use super::input_stats::InputStats;
use super::labels::LabelSpan;
use crate::error::Result;

/// The default size of a chunk, which is the unit of parallel work.
pub const CHUNK_BYTES: usize = 64 << 10;

/// One line of a file or one row of a table.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The line or row number in its source, starting at 1.
    pub number: u64,
    pub text: &'a [u8],
    /// The label tokens, if they are separate from the text. Labels in the text are then ignored.
    pub labels: Option<&'a [Vec<u8>]>,
    /// The probability of each of `labels`. Empty unless they are soft labels.
    pub probabilities: &'a [f32],
    pub weight: f32,
    /// False if the next record continues the same line.
    pub ends_line: bool,
}

impl<'a> Record<'a> {
    /// Returns the label tokens. `spans` are the labels that were found in the text.
    #[inline]
    pub fn labels(&self, spans: &[LabelSpan]) -> impl Iterator<Item = &'a [u8]> {
        let (text, spans) = (self.text, if self.labels.is_none() { spans } else { &[] });
        let given = self.labels.unwrap_or_default().iter().map(Vec::as_slice);
        given.chain(spans.iter().map(move |label| &text[label.token.clone()]))
    }
}

/// Returns the probability of the label at `index`, which is 1 for hard labels.
#[inline]
pub fn get_label_probability(probabilities: &[f32], index: usize) -> f32 {
    probabilities.get(index).copied().unwrap_or(1.0)
}

/// How to split a source into batches or chunks.
#[derive(Clone, Copy)]
pub struct ChunkOptions {
    /// The approximate size of a chunk.
    pub bytes: usize,
    /// Whether a long line may be split between words.
    pub may_split_lines: bool,
}

impl ChunkOptions {
    /// Chunks of about `bytes` bytes that contain only complete records.
    pub fn for_whole_records(bytes: usize) -> Self {
        Self { bytes, may_split_lines: false }
    }
}

/// A part of a batch. The thread that calls it parses it into records.
pub type Chunk<'a> = Box<dyn FnOnce() -> Result<Vec<Record<'a>>> + Send + 'a>;

/// Consecutive records, in memory.
pub trait Batch: Send + Sync {
    /// Splits the batch into chunks.
    fn split_chunks(&self, options: ChunkOptions) -> Result<Vec<Chunk<'_>>>;
}

/// One format of input.
pub trait Reader: Send {
    /// Reads a batch of about `options.bytes` bytes. Returns `None` at the end of the input.
    fn read(&mut self, options: ChunkOptions) -> Result<Option<Box<dyn Batch>>>;
}

/// A callback that can reject the input. After each batch it receives the statistics so far, and
/// whether the source has ended.
pub type InputValidator = Box<dyn FnMut(&InputStats, bool) -> Result<()> + Send>;

/// The records of one file, pipe or collection.
pub struct Source {
    /// The name to use in messages.
    pub(crate) name: String,
    /// Whether the sender may wait for each record's result before it sends the next.
    pub(crate) is_interactive: bool,
    /// Whether this source may be read on any thread while later sources are open.
    pub(crate) allows_concurrent_read: bool,
    pub(crate) validator: InputValidator,
    pub(crate) reader: Box<dyn Reader>,
}

impl Source {
    /// Creates a source of the records from `reader`.
    pub(crate) fn new(name: String, reader: impl Reader + 'static) -> Self {
        let (validator, reader) = (Box::new(|_: &InputStats, _| Ok(())), Box::new(reader));
        Self { name, is_interactive: false, allows_concurrent_read: false, validator, reader }
    }
}
