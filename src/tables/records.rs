//! Splits CSV and TSV into records with `csv_core`, in time linear in the input.
//!
//! `csv_core` accepts any input, so each quoted field is validated against its source bytes.

use std::io::{BufRead, Read};
use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use memchr::{memchr2, memchr2_iter};
use serde::Deserialize;

use crate::error::{Error, IoContext, Result, ensure};
use crate::text::lines::MAX_LINE_BYTES;

/// The maximum number of fields in a record.
const MAX_FIELD_COUNT: usize = 100_000;
const MIN_READ_BYTES: usize = 256 << 10;
const TOO_MANY_FIELDS: &str = "it is over the limit of 100,000 columns";
const UNCLOSED_QUOTE: &str = "a quote is not closed";
pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// How fields are separated and quoted.
#[derive(Clone, Copy, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    /// If false, a quote is an ordinary character.
    pub quoting: bool,
    /// Whether a quote in a quoted field is escaped by a backslash, rather than doubled.
    pub backslash_escapes: bool,
}

impl Dialect {
    /// Returns the offset of the first unescaped quote after the one that `field` starts with.
    fn find_closing_quote(self, field: &[u8]) -> Option<usize> {
        let escape = if self.backslash_escapes { b'\\' } else { b'"' };
        let mut offset = 1;
        loop {
            offset += memchr2(b'"', escape, field.get(offset..)?)?;
            if field[offset] == b'"' && field.get(offset + 1) != Some(&b'"') {
                return Some(offset);
            }
            offset += 2;
        }
    }
}

/// One row of the file, which may span several lines.
#[derive(Default)]
pub struct Record {
    /// The number of its first line, from 1.
    pub line: u64,
    /// Why it cannot be parsed. The record is then its first line alone, with no fields.
    pub syntax_error: Option<&'static str>,
    /// Whether a quoted field contains an escaped quote.
    pub has_escaped_quote: bool,
    /// Whether the input ends without a line terminator after it.
    pub is_unterminated: bool,
    /// The unquoted fields, concatenated.
    values: Vec<u8>,
    /// For each field, its range in `values` and its end offset in the record's source.
    fields: Vec<(Range<usize>, usize)>,
}

impl Record {
    pub fn field_count(&self) -> usize {
        self.fields.len()
    }

    /// Returns the unquoted field at `index`, which is empty if the record is shorter.
    pub fn get_field(&self, index: usize) -> &[u8] {
        self.fields.get(index).map_or(&[], |(range, _)| &self.values[range.clone()])
    }

    pub fn iter_fields(&self) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().map(|(range, _)| &self.values[range.clone()])
    }

    /// Returns the length of the source of the first `field_count` fields.
    pub fn get_source_len(&self, field_count: usize) -> usize {
        self.fields.iter().take(field_count).next_back().map_or(0, |&(_, end)| end)
    }

    pub fn is_blank(&self) -> bool {
        self.values.trim_ascii().is_empty()
    }
}

enum ParseOutcome {
    /// The record's length, including the first byte of its terminator.
    Complete(usize),
    /// Why the record is invalid, and the offset at which that was detected.
    Invalid(&'static str, usize),
    /// The input ends inside the record, which cannot end before the next occurrence of this byte.
    Incomplete(Option<u8>),
}

/// Reads the records of a UTF-8 stream.
pub struct RecordReader {
    name: String,
    input: Box<dyn BufRead + Send>,
    dialect: Dialect,
    parser: csv_core::Reader,
    /// The output buffer of `parser`.
    scratch: Box<[u8; 4096]>,
    buffer: Vec<u8>,
    /// The current record's range in `buffer`, including its terminator.
    current: Range<usize>,
    /// The number of unread bytes that an invalid record has scanned already. Their lines are
    /// parsed one at a time, so that no byte is scanned repeatedly.
    rescan_len: usize,
    next_line: u64,
    is_at_end: bool,
    lacks_final_newline: bool,
    /// The record that `advance` read last.
    pub record: Record,
}

/// Counts line terminators: LF, CRLF, and CR alone.
fn count_lines(bytes: &[u8]) -> u64 {
    let is_start_of_crlf = |&index: &usize| bytes[index..].starts_with(b"\r\n");
    memchr2_iter(b'\n', b'\r', bytes).filter(|index| !is_start_of_crlf(index)).count() as u64
}

impl RecordReader {
    pub fn new(name: String, input: Box<dyn BufRead + Send>, dialect: Dialect) -> Self {
        Self {
            name,
            input,
            dialect,
            parser: ReaderBuilder::new()
                .delimiter(dialect.delimiter)
                .quoting(dialect.quoting)
                .escape(dialect.backslash_escapes.then_some(b'\\'))
                .build(),
            scratch: Box::new([0; _]),
            buffer: Vec::new(),
            current: 0..0,
            rescan_len: 0,
            next_line: 1,
            is_at_end: false,
            lacks_final_newline: false,
            record: Record::default(),
        }
    }

    /// Returns the bytes of the current record, including its terminator.
    pub fn get_source(&self) -> &[u8] {
        &self.buffer[self.current.clone()]
    }

    /// Discards physical lines, whatever quotes they contain, until `line` is the next one.
    pub fn skip_to_line(&mut self, line: u64) -> Result<()> {
        while self.next_line < line && self.read_record(true)? {}
        Ok(())
    }

    /// Reads the next record. Returns false at the end of the input.
    pub fn advance(&mut self) -> Result<bool> {
        let has_record = self.read_record(false)?;
        if let Err(error) = simdutf8::compat::from_utf8(self.get_source()) {
            let line = self.record.line + count_lines(&self.get_source()[..error.valid_up_to()]);
            return Err(Error::Data(format!(
                "line {line} of {} cannot be decoded. Name the right encoding with encoding= \
                 (-encoding), such as 'gb18030' for Chinese, 'cp932' for Japanese or 'cp1252'",
                self.name
            )));
        }
        Ok(has_record)
    }

    fn read_record(&mut self, mut is_single_line: bool) -> Result<bool> {
        self.current.start = self.current.end;
        self.record.line = self.next_line;
        self.record.syntax_error = None;
        let Some(line_len) = self.buffer_line()? else { return Ok(false) };
        is_single_line |= line_len <= self.rescan_len;
        let mut len = loop {
            let unread_len = self.buffer.len() - self.current.start;
            let input_len = if is_single_line { line_len } else { unread_len };
            let (error, scanned_len) = match self.parse_fields(input_len) {
                ParseOutcome::Complete(len) => break len,
                ParseOutcome::Invalid(error, end) => (error, end - 1),
                ParseOutcome::Incomplete(_) if is_single_line => (UNCLOSED_QUOTE, input_len),
                ParseOutcome::Incomplete(byte) if self.read_until(byte)? => continue,
                ParseOutcome::Incomplete(_) => {
                    (UNCLOSED_QUOTE, self.buffer.len() - self.current.start)
                }
            };
            self.rescan_len = self.rescan_len.max(scanned_len);
            self.record.syntax_error = Some(error);
            self.record.values.clear();
            self.record.fields.clear();
            break line_len;
        };
        if self.buffer[self.current.start + len - 1] == b'\r' {
            if self.current.start + len == self.buffer.len() {
                self.read_more()?;
            }
            len += usize::from(self.buffer.get(self.current.start + len) == Some(&b'\n'));
        }
        self.current.end = self.current.start + len;
        self.rescan_len = self.rescan_len.saturating_sub(len);
        self.next_line += count_lines(self.get_source());
        self.record.is_unterminated =
            self.lacks_final_newline && self.current.end == self.buffer.len();
        Ok(true)
    }

    /// Buffers the next physical line, and returns its length with one byte of its terminator.
    fn buffer_line(&mut self) -> Result<Option<usize>> {
        loop {
            if let Some(index) = memchr2(b'\n', b'\r', &self.buffer[self.current.start..]) {
                return Ok(Some(index + 1));
            }
            ensure!(
                self.buffer.len() - self.current.start <= MAX_LINE_BYTES,
                Data,
                "line {} of {} is over the limit of {} MB",
                self.next_line,
                self.name,
                MAX_LINE_BYTES >> 20
            );
            if !self.read_more()? {
                return Ok(None);
            }
        }
    }

    /// Reads at least once more, and until the new bytes contain `byte`. Returns false if it cannot.
    fn read_until(&mut self, byte: Option<u8>) -> Result<bool> {
        loop {
            let old_len = self.buffer.len() - self.current.start;
            if !self.read_more()? {
                return Ok(false);
            }
            if byte.is_none_or(|byte| self.buffer[old_len..].contains(&byte)) {
                return Ok(true);
            }
        }
    }

    /// Doubles the unread part of the buffer, so that reparsing a long record costs linear time.
    /// Returns false at the end of the input, and once that part exceeds `MAX_LINE_BYTES`.
    fn read_more(&mut self) -> Result<bool> {
        let unread_len = self.buffer.len() - self.current.start;
        if self.is_at_end || unread_len > MAX_LINE_BYTES {
            return Ok(false);
        }
        self.buffer.drain(..self.current.start);
        self.current = 0..0;
        let request_len = unread_len.min(MAX_LINE_BYTES - unread_len).max(MIN_READ_BYTES);
        self.buffer.reserve_exact(request_len + 1);
        let read_len = (&mut self.input)
            .take(request_len as u64)
            .read_to_end(&mut self.buffer)
            .with_context(|| format!("cannot read {}", self.name))?;
        self.is_at_end = read_len < request_len;
        if self.is_at_end && self.buffer.last().is_some_and(|byte| !b"\r\n".contains(byte)) {
            self.lacks_final_newline = true;
            self.buffer.push(b'\n');
        }
        Ok(self.buffer.len() > unread_len)
    }

    /// Parses a record from the first `input_len` unread bytes into `self.record`.
    fn parse_fields(&mut self, input_len: usize) -> ParseOutcome {
        let (input, record) = (&self.buffer[self.current.start..][..input_len], &mut self.record);
        record.values.clear();
        record.fields.clear();
        record.has_escaped_quote = false;
        self.parser.reset();
        // Concatenated files have a BOM at the start of any line.
        let mut offset = 0;
        while input[offset..].starts_with(BOM) {
            offset += BOM.len();
        }
        if matches!(input[offset], b'\r' | b'\n') {
            record.fields.push((0..0, offset));
            return ParseOutcome::Complete(offset + 1);
        }
        loop {
            // People write `"a", "b"`, with a space before the opening quote.
            let is_padding = |&&byte: &&u8| byte == b' ' && byte != self.dialect.delimiter;
            let padding_len = input[offset..].iter().take_while(is_padding).count();
            let is_quoted = self.dialect.quoting && input.get(offset + padding_len) == Some(&b'"');
            offset += if is_quoted { padding_len } else { 0 };
            let (source_start, value_start) = (offset, record.values.len());
            let is_last = loop {
                if offset == input.len() {
                    let is_open = is_quoted
                        && self.dialect.find_closing_quote(&input[source_start..]).is_none();
                    return ParseOutcome::Incomplete(is_open.then_some(b'"'));
                }
                let (result, read_len, written_len) =
                    self.parser.read_field(&input[offset..], &mut *self.scratch);
                offset += read_len;
                record.values.extend_from_slice(&self.scratch[..written_len]);
                if let ReadFieldResult::Field { record_end } = result {
                    break record_end;
                }
            };
            if is_quoted {
                let source = &input[source_start..offset - 1];
                if self.dialect.find_closing_quote(source) != Some(source.len() - 1) {
                    return ParseOutcome::Invalid("text follows a closing quote", offset);
                }
                record.has_escaped_quote |= record.values[value_start..].contains(&b'"');
            }
            record.fields.push((value_start..record.values.len(), offset - 1));
            if record.fields.len() > MAX_FIELD_COUNT {
                return ParseOutcome::Invalid(TOO_MANY_FIELDS, offset);
            }
            if is_last {
                return ParseOutcome::Complete(offset);
            }
        }
    }
}
