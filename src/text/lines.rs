//! Reads a byte stream as one record per line.

use std::io::{self, BufRead};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter, memrchr};

use super::compression::{ByteStream, add_buffer, decompress_stream};
use super::source::{Batch, Chunk, ChunkOptions, Reader, Record, Source};
use super::token::is_separator;
use super::tokens::split_into_chunks;
use crate::error::{IoContext, Result, ensure};

/// The maximum length of a line.
pub const MAX_LINE_BYTES: usize = 256 << 20;

/// Transcodes the stream to UTF-8 if it starts with a byte-order mark.
fn decode_by_bom(mut bytes: ByteStream) -> io::Result<ByteStream> {
    // The decoder blocks until it has three bytes, which an interactive source may not send.
    if Encoding::for_bom(bytes.fill_buf()?).is_none() {
        return Ok(bytes);
    }
    Ok(add_buffer(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

impl Source {
    /// Creates a source of lines, which may be compressed with gzip or zstd. If `is_interactive`, each
    /// line is processed as soon as it arrives.
    pub fn lines(name: &str, bytes: ByteStream, is_interactive: bool) -> Result<Self> {
        Ok(Self {
            is_interactive,
            ..Self::new(name.into(), LineReader::new(name, bytes, is_interactive)?)
        })
    }
}

/// Reads batches of complete lines.
pub struct LineReader {
    name: String,
    bytes: ByteStream,
    is_interactive: bool,
    /// The start of a line whose end has not been read.
    partial_line: Vec<u8>,
    /// Whether the last batch ended inside a line.
    is_inside_line: bool,
    /// The number of lines returned so far.
    line_count: u64,
}

impl Reader for LineReader {
    fn read(&mut self, options: ChunkOptions) -> Result<Option<Box<dyn Batch>>> {
        Ok(self.read_lines(options)?.map(|lines| Box::new(lines) as _))
    }
}

impl LineReader {
    /// Creates a reader of `bytes`, which may be compressed.
    pub fn new(name: &str, bytes: ByteStream, is_interactive: bool) -> Result<Self> {
        let bytes = decompress_stream(bytes)
            .and_then(decode_by_bom)
            .with_context(|| format!("cannot read {name}"))?;
        Ok(Self {
            name: name.into(),
            bytes,
            is_interactive,
            partial_line: Vec::new(),
            is_inside_line: false,
            line_count: 0,
        })
    }

    /// Reads about `options.bytes` bytes of lines. Returns `None` at the end of the stream.
    pub fn read_lines(&mut self, options: ChunkOptions) -> Result<Option<Lines>> {
        let (name, first_line, size) = (&self.name, self.line_count + 1, options.bytes);
        let (mut text, mut end) = (std::mem::take(&mut self.partial_line), 0);
        while end == 0 || (text.len() < size && !self.is_interactive) {
            let buffered_bytes =
                self.bytes.fill_buf().with_context(|| format!("cannot read {name}"))?;
            let max_read = if text.len() < size { size - text.len() } else { size };
            let (old_length, read_length) = (text.len(), buffered_bytes.len().min(max_read));
            if read_length == 0 {
                if text.last().map_or(self.is_inside_line, |&last| last != b'\n') {
                    text.push(b'\n');
                }
                end = text.len();
                break;
            }
            text.reserve(max_read);
            text.extend_from_slice(&buffered_bytes[..read_length]);
            self.bytes.consume(read_length);
            ensure!(
                end > 0
                    || memchr(b'\n', &text[old_length..]).unwrap_or(read_length) + old_length
                        <= MAX_LINE_BYTES,
                Data,
                "line {first_line} of {name} is over the limit of {} MB; split it",
                MAX_LINE_BYTES >> 20
            );
            end = memrchr(b'\n', &text[old_length..]).map_or(end, |offset| old_length + offset + 1);
            if end == 0 && options.may_split_lines && text.len() >= size {
                end = text
                    .iter()
                    .rposition(|&byte| is_separator(byte))
                    .map_or(0, |offset| offset + 1);
            }
        }
        self.partial_line = text.split_off(end);
        self.is_inside_line = text.last().is_some_and(|&last| last != b'\n');
        self.line_count += memchr_iter(b'\n', &text).count() as u64;
        Ok((!text.is_empty()).then_some(Lines { text, first_line }))
    }
}

/// Consecutive lines.
pub struct Lines {
    pub text: Vec<u8>,
    pub first_line: u64,
}

impl Batch for Lines {
    fn split_chunks(
        &self,
        ChunkOptions { bytes, may_split_lines }: ChunkOptions,
    ) -> Result<Vec<Chunk<'_>>> {
        let max_chunk_bytes = if may_split_lines { 4 * bytes } else { usize::MAX };
        let whole_lines = split_into_chunks(&self.text, bytes, |byte| byte == b'\n');
        let (mut chunks, mut next_line) = (Vec::<Chunk>::new(), self.first_line);
        for text in
            whole_lines.flat_map(|text| split_into_chunks(text, max_chunk_bytes, is_separator))
        {
            let (first_line, count) = (next_line, memchr_iter(b'\n', text).count());
            next_line += count as u64;
            chunks.push(Box::new(move || {
                let mut records = Vec::with_capacity(count + 1);
                records.extend(split_records(text, first_line));
                Ok(records)
            }));
        }
        Ok(chunks)
    }
}

/// Returns the lines of `text` without their newlines, numbered from `first_line`.
pub fn split_records(mut text: &[u8], first_line: u64) -> impl Iterator<Item = Record<'_>> {
    (first_line..).map_while(move |number| {
        let end = memchr(b'\n', text);
        let line = text.split_off(..end.map_or(text.len(), |offset| offset + 1))?;
        let (text, ends_line) = (&line[..end.unwrap_or(line.len())], end.is_some());
        (!line.is_empty()).then_some(Record {
            number,
            text,
            labels: None,
            probabilities: &[],
            weight: 1.0,
            ends_line,
        })
    })
}
