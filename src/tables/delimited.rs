//! Groups the records of a CSV or TSV file into blocks of rows, and appends cells to them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::records::{Record, RecordReader};
use super::rows::{MalformedRow, NewColumn, RenderedRows};
use crate::error::Result;

/// The shape of a table, and the columns to extract from it.
#[derive(Deserialize)]
pub struct Layout {
    pub column_count: usize,
    pub selected_columns: Vec<usize>,
    /// The header's cells, which concatenated files repeat. Empty if there is no header.
    pub header: Vec<String>,
    /// Whether the rows are going to be written again, padded to `column_count`.
    pub is_copied: bool,
}

/// The maximum number of trailing cells that a copied row may omit. Without a limit, padding
/// would make the output quadratic in the input.
const MAX_OMITTED_CELLS: usize = 1000;

/// Byte strings, stored contiguously.
#[derive(Default, Clone)]
pub struct ByteStrings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ByteStrings {
    fn push(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends
            .iter()
            .scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }
}

/// Consecutive rows.
#[derive(Default)]
pub struct RowBlock {
    /// Each row as it is in the file, without its terminator. Empty unless `Layout::is_copied`.
    sources: ByteStrings,
    omitted_cell_counts: Vec<usize>,
    pub lines: Vec<u64>,
    /// The cells of each of `Layout::selected_columns`.
    pub columns: Vec<ByteStrings>,
    pub malformed: Vec<MalformedRow>,
    /// Whether the last row ends the file without a line terminator.
    pub is_unterminated: bool,
}

/// How well a dialect fits a whole file.
#[derive(Default, Serialize)]
pub struct DialectFit {
    /// The number of non-blank records with invalid quoting or an unexpected field count.
    irregular_count: usize,
    record_count: usize,
    has_escaped_quote: bool,
}

/// Reads a table's rows.
pub struct RowReader {
    pub records: RecordReader,
    has_short_row: bool,
}

impl RowReader {
    pub fn new(records: RecordReader) -> Self {
        Self { records, has_short_row: false }
    }

    /// Reads about `block_bytes` of input. Returns `None` at its end.
    pub fn read_block(&mut self, layout: &Layout, block_bytes: usize) -> Result<Option<RowBlock>> {
        let columns = vec![ByteStrings::default(); layout.selected_columns.len()];
        let (mut block, mut byte_count) = (RowBlock { columns, ..RowBlock::default() }, 0);
        while byte_count < block_bytes && self.records.advance()? {
            let (record, source) = (&self.records.record, self.records.get_source());
            byte_count += source.len();
            if self.is_ignored(layout) {
                continue;
            }
            if let Some(reason) = self.find_defect(layout) {
                block.malformed.push(MalformedRow {
                    line: record.line,
                    reason,
                    text: source.into(),
                });
                continue;
            }
            let omitted_count = layout.column_count.saturating_sub(record.field_count());
            self.has_short_row |= omitted_count > 0;
            if layout.is_copied {
                block.sources.push(&source[..record.get_source_len(layout.column_count)]);
                block.omitted_cell_counts.push(omitted_count);
            }
            for (column, &index) in block.columns.iter_mut().zip(&layout.selected_columns) {
                column.push(record.get_field(index));
            }
            block.lines.push(record.line);
            block.is_unterminated = record.is_unterminated;
        }
        Ok((byte_count > 0).then_some(block))
    }

    /// Whether the current record is a blank line or a repeated header.
    fn is_ignored(&self, layout: &Layout) -> bool {
        let record = &self.records.record;
        if record.syntax_error.is_some() {
            return false;
        }
        if record.is_blank() {
            // A data frame's row of nulls is part of the table, and a copy must keep it.
            return !(layout.is_copied && record.field_count() == layout.column_count);
        }
        // In a single column, a value may well equal the column's name.
        let mut pairs = record.iter_fields().zip(&layout.header);
        layout.header.len() > 1
            && record.field_count() == layout.header.len()
            && pairs.all(|(field, name)| fold_name(field).eq(fold_name(name.as_bytes())))
    }

    /// Returns why the current record is not a row of the table, if it is not.
    fn find_defect(&self, layout: &Layout) -> Option<String> {
        let (record, column_count) = (&self.records.record, layout.column_count);
        if let Some(error) = record.syntax_error {
            return Some(error.into());
        }
        if is_reordered_header(record, &layout.header) {
            return Some("it repeats the header with the columns in another order".into());
        }
        let omitted_count = column_count.saturating_sub(record.field_count());
        let detail = if has_extra_values(record, column_count) {
            String::new()
        } else if omitted_count > 0 && record.is_unterminated && !self.has_short_row {
            ", so the file seems truncated; if the row is complete, end it with a newline".into()
        } else if omitted_count > MAX_OMITTED_CELLS && layout.is_copied {
            format!("; the limit is {MAX_OMITTED_CELLS} omitted cells")
        } else {
            return None;
        };
        Some(format!(
            "it has {} cells, and the table has {column_count}{detail}",
            record.field_count()
        ))
    }

    /// Reads the remaining records, and compares each with `column_count`.
    pub fn measure_fit(&mut self, column_count: usize) -> Result<DialectFit> {
        let mut fit = DialectFit::default();
        while self.records.advance()? {
            let record = &self.records.record;
            let is_irregular = record.syntax_error.is_some()
                || has_extra_values(record, column_count)
                || (record.field_count() < column_count && !record.is_blank());
            fit.irregular_count += usize::from(is_irregular);
            fit.record_count += 1;
            fit.has_escaped_quote |= record.has_escaped_quote;
        }
        Ok(fit)
    }
}

/// Returns a column name without its case and surrounding white space.
fn fold_name(name: &[u8]) -> impl Iterator<Item = u8> {
    name.trim_ascii().iter().map(u8::to_ascii_lowercase)
}

fn is_reordered_header(record: &Record, header: &[String]) -> bool {
    let sort_names = |names: &mut dyn Iterator<Item = &[u8]>| {
        BTreeSet::from_iter(names.map(|name| Vec::from_iter(fold_name(name))))
    };
    let names = || header.iter().map(String::as_bytes);
    header.len() > 1
        && record.field_count() == header.len()
        && names().any(|name| fold_name(name).eq(fold_name(record.get_field(0))))
        && sort_names(&mut names()) == sort_names(&mut record.iter_fields())
}

fn has_extra_values(record: &Record, column_count: usize) -> bool {
    record.iter_fields().skip(column_count).any(|field| !field.trim_ascii().is_empty())
}

impl RowBlock {
    /// Returns the rows of each output in `groups`, followed by their cells of `new_columns`.
    pub fn render(
        &self,
        groups: &[i64],
        new_columns: &[NewColumn],
        delimiter: u8,
        terminator: &[u8],
    ) -> RenderedRows {
        let sources = Vec::from_iter(self.sources.iter());
        RenderedRows::render(groups, self.sources.bytes.len() + 32 * groups.len(), |row, output| {
            output.extend_from_slice(sources[row]);
            output.extend(std::iter::repeat_n(delimiter, self.omitted_cell_counts[row]));
            new_columns.iter().for_each(|column| column.write_value(row, "", output));
            output.extend_from_slice(terminator);
        })
    }
}
