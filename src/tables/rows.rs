//! Types that the text formats share.

use std::ops::Range;

use crate::format::json::push_json;

/// A part of a file that is not a valid row.
pub struct MalformedRow {
    pub line: u64,
    pub reason: String,
    pub text: Vec<u8>,
}

/// A column to append to each row, already escaped for the output format.
pub struct NewColumn {
    /// What precedes each value: a delimiter, or the key of a field in a list item.
    pub prefix: String,
    /// For each row a number, or an index into `categories`. NaN is null.
    pub values: Vec<f64>,
    pub categories: Option<Vec<String>>,
    pub is_integer: bool,
}

impl NewColumn {
    /// Appends the prefix and the value of `row`.
    pub fn write_value(&self, row: usize, null: &str, output: &mut Vec<u8>) {
        let value = self.values[row];
        output.extend_from_slice(self.prefix.as_bytes());
        match &self.categories {
            _ if !value.is_finite() => output.extend_from_slice(null.as_bytes()),
            Some(categories) => output.extend_from_slice(categories[value as usize].as_bytes()),
            None if self.is_integer => push_json(output, &(value as i64)),
            None => push_json(output, &value),
        }
    }
}

/// The rows of a block, rendered for one or more outputs.
pub struct RenderedRows {
    pub bytes: Vec<u8>,
    /// Each output that has rows, with its part of `bytes`.
    pub outputs: Vec<(i64, Range<usize>)>,
}

impl RenderedRows {
    /// Calls `write_row` for each row whose output in `groups` is not negative.
    pub fn render(
        groups: &[i64],
        capacity: usize,
        mut write_row: impl FnMut(usize, &mut Vec<u8>),
    ) -> Self {
        let mut rows: Vec<_> = (0..groups.len()).filter(|&row| groups[row] >= 0).collect();
        rows.sort_by_key(|&row| groups[row]);
        let (mut bytes, mut outputs) = (Vec::with_capacity(capacity), Vec::new());
        for rows in rows.chunk_by(|&a, &b| groups[a] == groups[b]) {
            let start = bytes.len();
            rows.iter().for_each(|&row| write_row(row, &mut bytes));
            outputs.push((groups[rows[0]], start..bytes.len()));
        }
        Self { bytes, outputs }
    }
}
