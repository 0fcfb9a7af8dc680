//! Inserts fields into JSON objects, at any depth, without touching the existing bytes.

use std::ops::Range;

use super::rows::NewColumn;
use crate::format::json::push_json;
use crate::text::lines::{Lines, split_records};

/// A new field, or an object that holds some.
struct Field {
    /// The dotted name.
    key: String,
    /// The last part of `key` as JSON, with a colon.
    member_prefix: Vec<u8>,
    /// The index of the parent among the fields. `None` for a member of the row itself.
    parent: Option<usize>,
    /// The index of the new column that has its values. `None` for an object.
    column: Option<usize>,
}

/// The tree of the fields to add. A parent precedes its children.
pub struct NewFields(Vec<Field>);

impl NewFields {
    /// Splits each of `keys` at its dots, unless a part would be empty.
    pub fn new(keys: &[String]) -> Self {
        let mut fields = Vec::<Field>::new();
        for (column, key) in keys.iter().enumerate() {
            let is_nested = !key.split('.').any(str::is_empty);
            let dots = key.match_indices('.').map(|(offset, _)| offset).filter(|_| is_nested);
            let (mut parent, mut start) = (None, 0);
            for end in dots.chain([key.len()]) {
                let existing = fields.iter().position(|field| field.key == key[..end]);
                if existing.is_none() {
                    let mut member_prefix = Vec::new();
                    push_json(&mut member_prefix, &key[start..end]);
                    member_prefix.push(b':');
                    let column = (end == key.len()).then_some(column);
                    fields.push(Field { key: key[..end].into(), member_prefix, parent, column });
                }
                (parent, start) = (existing.or(Some(fields.len() - 1)), end + 1);
            }
        }
        Self(fields)
    }

    pub fn iter_keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|field| field.key.as_str())
    }

    /// Returns the first key whose value in `existing` would be lost. A missing value is empty.
    pub fn find_conflict<'a>(&self, existing: impl Iterator<Item = &'a [u8]>) -> Option<&str> {
        let is_conflict = |(field, value): &(&Field, &[u8])| match *value {
            [] => false,
            [b'{', ..] | b"null" => field.column.is_some(),
            _ => true,
        };
        self.0.iter().zip(existing).find(is_conflict).map(|(field, _)| field.key.as_str())
    }

    /// `spans` has, for each key, the range in `text` of its existing value in each row.
    pub fn create_writer<'a>(
        &'a self,
        text: &'a [u8],
        spans: &'a [Vec<Range<usize>>],
        columns: &'a [NewColumn],
    ) -> RowWriter<'a> {
        RowWriter { fields: &self.0, text, spans, columns, objects: Vec::new() }
    }
}

/// Writes the rows of one block.
pub struct RowWriter<'a> {
    fields: &'a [Field],
    text: &'a [u8],
    spans: &'a [Vec<Range<usize>>],
    columns: &'a [NewColumn],
    /// The objects and nulls of the current row that may get members: the field, and its range.
    objects: Vec<(Option<usize>, Range<usize>)>,
}

impl RowWriter<'_> {
    /// Appends the row with index `row`, which is at `span` in the text, and a newline.
    pub fn write_row(&mut self, row: usize, span: Range<usize>, output: &mut Vec<u8>) {
        self.objects.clear();
        self.objects.push((None, span.clone()));
        for (index, field) in self.fields.iter().enumerate() {
            let value = &self.spans[index][row];
            // A key that has a dot itself matches outside its parent, and is then left alone.
            let is_inside = |(parent, object): &(_, Range<usize>)| {
                *parent == field.parent && object.contains(&value.start)
            };
            if !value.is_empty() && self.objects.iter().any(is_inside) {
                self.objects.push((Some(index), value.clone()));
            }
        }
        self.objects.sort_by_key(|(_, object)| object.end);
        let mut offset = span.start;
        for (parent, object) in &self.objects {
            if self.text[object.start] == b'{' {
                output.extend_from_slice(self.text[offset..object.end - 1].trim_ascii_end());
            } else {
                output.extend_from_slice(&self.text[offset..object.start]);
                output.push(b'{');
            }
            self.write_members(*parent, row, output);
            offset = object.end;
        }
        output.push(b'\n');
    }

    /// Appends the children of `parent` that the row lacks, and the closing brace.
    fn write_members(&self, parent: Option<usize>, row: usize, output: &mut Vec<u8>) {
        for (index, field) in self.fields.iter().enumerate() {
            if field.parent != parent || self.objects.iter().any(|x| x.0 == Some(index)) {
                continue;
            }
            if output.last() != Some(&b'{') {
                output.push(b',');
            }
            output.extend_from_slice(&field.member_prefix);
            if let Some(column) = field.column {
                self.columns[column].write_value(row, "null", output);
            } else {
                output.push(b'{');
                self.write_members(Some(index), row, output);
            }
        }
        output.push(b'}');
    }
}

/// Returns, for each range between `offsets`, its items with commas between them. An item is one
/// value of each of `fields`, and then `item_suffix`. `brackets` surround each range.
pub fn encode_items(
    offsets: &[usize],
    fields: &[NewColumn],
    item_suffix: &str,
    brackets: [char; 2],
) -> Vec<String> {
    let mut items = Vec::new();
    let encode_range = |range: &[usize]| {
        items.clear();
        for item in range[0]..range[1] {
            items.extend((item > range[0]).then_some(b','));
            fields.iter().for_each(|field| field.write_value(item, "null", &mut items));
            items.extend_from_slice(item_suffix.as_bytes());
        }
        format!("{}{}{}", brackets[0], String::from_utf8_lossy(&items), brackets[1])
    };
    offsets.windows(2).map(encode_range).collect()
}

/// Converts each line to `{"text":LINE}`. The error is the number of a line that is not UTF-8.
pub fn convert_text_lines(lines: &Lines) -> Result<Lines, u64> {
    let mut text = Vec::with_capacity(lines.text.len() * 5 / 4);
    for record in split_records(&lines.text, lines.first_line) {
        let line = str::from_utf8(record.text).map_err(|_| record.number)?;
        text.extend_from_slice(b"{\"text\":");
        push_json(&mut text, line.strip_suffix('\r').unwrap_or(line));
        text.extend_from_slice(b"}\n");
    }
    Ok(Lines { text, first_line: lines.first_line })
}
