//! JSON Lines: finds a few fields of each row, without decoding the rest.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use memchr::memchr_iter;
use serde::Deserialize;
use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::json_output::NewFields;
use super::records::BOM;
use super::rows::{MalformedRow, NewColumn, RenderedRows};
use crate::text::lines::{Lines, split_records};

/// The keys to look for in each row. A dotted key also matches a nested field, and the least
/// nested match is used.
#[derive(Deserialize)]
pub struct FieldSelection {
    /// The keys of scalar values.
    pub text_keys: Vec<String>,
    /// The keys of values of any type.
    pub label_keys: Vec<String>,
    /// The keys that are going to be added, which no row may have.
    pub new_keys: Vec<String>,
}

/// The rows of a block of lines, as byte ranges in its text.
pub struct JsonBlock {
    /// Each row, from its opening brace to its closing one.
    pub rows: Vec<Range<usize>>,
    pub lines: Vec<u64>,
    /// For each key, its value in each row. A missing value is empty. The text keys are first, then
    /// the label keys, then the keys of `new_fields`.
    pub values: Vec<Vec<Range<usize>>>,
    pub malformed: Vec<MalformedRow>,
    /// The first existing key that a new field would replace, with its row's line.
    pub duplicate_key: Option<(u64, String)>,
    new_fields: NewFields,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Where a key's value is in a row.
#[derive(Clone)]
struct Match {
    span: Range<usize>,
    depth: usize,
}

const NO_MATCH: Match = Match { span: 0..0, depth: usize::MAX };

/// Records where the values of `keys` are in one object of `row`.
struct ObjectVisitor<'a, 'r> {
    row: &'a [u8],
    keys: &'r [&'r str],
    /// The dotted name of the object with a final dot, or empty for the row itself.
    prefix: &'r str,
    depth: usize,
    matches: &'r mut [Match],
}

impl<'a> Visitor<'a> for ObjectVisitor<'a, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("one JSON object")
    }

    fn visit_map<Map: MapAccess<'a>>(self, mut map: Map) -> Result<(), Map::Error> {
        let Self { row, keys, prefix, depth, matches } = self;
        while let Some(Key(member)) = map.next_key()? {
            let end = prefix.len() + member.len();
            // The byte after the member rules out most keys without a comparison of strings.
            let is_match = |key: &str| {
                let is_boundary = key.len() == end || key.as_bytes().get(end) == Some(&b'.');
                is_boundary
                    && key.split_at_checked(prefix.len()).is_some_and(|(start, rest)| {
                        rest.starts_with(&*member) && (depth == 0 || start == prefix)
                    })
            };
            let Some(first) = keys.iter().position(|key| is_match(key)) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            let (value, mut nested_prefix) = (map.next_value::<&RawValue>()?.get(), None);
            for index in (first..keys.len()).filter(|&x| x == first || is_match(keys[x])) {
                if keys[index].len() > end {
                    nested_prefix = Some(&keys[index][..=end]);
                } else if depth <= matches[index].depth {
                    matches[index] = Match { span: find_span(row, value.as_bytes()), depth };
                }
            }
            if let Some(prefix) = nested_prefix.filter(|_| value.starts_with('{')) {
                let visitor = ObjectVisitor { row, keys, prefix, depth: depth + 1, matches };
                Deserializer::from_str(value)
                    .deserialize_map(visitor)
                    .map_err(de::Error::custom)?;
            }
        }
        Ok(())
    }
}

/// Fills `matches` with the values of `keys` in `row`.
fn parse_row(row: &[u8], keys: &[&str], matches: &mut [Match]) -> serde_json::Result<()> {
    matches.fill(NO_MATCH);
    let mut parser = Deserializer::from_slice(row);
    parser.deserialize_map(ObjectVisitor { row, keys, prefix: "", depth: 0, matches })?;
    parser.end()
}

/// Returns the range of `slice` within `parent`.
fn find_span(parent: &[u8], slice: &[u8]) -> Range<usize> {
    let start = slice.as_ptr().addr() - parent.as_ptr().addr();
    start..start + slice.len()
}

/// Replaces the `NaN` and `Infinity` that Python writes with valid numbers of the same length.
fn mask_non_finite(json: &[u8]) -> Vec<u8> {
    let mut masked = json.to_vec();
    for (literal, number) in [("NaN", "0.0"), ("Infinity", "0.000000")] {
        for offset in memchr::memmem::find_iter(json, literal) {
            masked[offset..offset + literal.len()].copy_from_slice(number.as_bytes());
        }
    }
    masked
}

impl JsonBlock {
    /// Finds the rows, and skips blank lines.
    pub fn parse(lines: &Lines, selection: &FieldSelection) -> Self {
        let FieldSelection { text_keys, label_keys, new_keys } = selection;
        let new_fields = NewFields::new(new_keys);
        let selected_keys = text_keys.iter().chain(label_keys).map(String::as_str);
        let keys = Vec::from_iter(selected_keys.chain(new_fields.iter_keys()));
        let (mut rows, mut line_numbers, mut malformed) = (Vec::new(), Vec::new(), Vec::new());
        let (mut values, mut matches) = (vec![Vec::new(); keys.len()], vec![NO_MATCH; keys.len()]);
        let mut duplicate_key = None;
        for record in split_records(&lines.text, lines.first_line) {
            // Concatenated files have a BOM at the start of any line.
            let row = record.text.strip_prefix(BOM).unwrap_or(record.text).trim_ascii();
            if row.is_empty() {
                continue;
            }
            let result = parse_row(row, &keys, &mut matches)
                .or_else(|_| parse_row(&mask_non_finite(row), &keys, &mut matches));
            let get_value = |found: &Match| &row[found.span.clone()];
            let reason = match result {
                Err(_) if memchr::memmem::find(row, b"}\r{").is_some() => {
                    Some("its lines end with a carriage return alone, not a newline".into())
                }
                Err(error) => Some(error.to_string().replace("line 1 ", "")),
                Ok(()) => std::iter::zip(text_keys, &matches)
                    .find(|(_, found)| matches!(get_value(found), [b'[' | b'{', ..]))
                    .map(|(key, _)| format!("{key:?} is not a text")),
            };
            let line = record.number;
            if let Some(reason) = reason {
                malformed.push(MalformedRow { line, reason, text: record.text.into() });
                continue;
            }
            let existing = matches[text_keys.len() + label_keys.len()..].iter().map(get_value);
            if let Some(key) = new_fields.find_conflict(existing) {
                duplicate_key.get_or_insert_with(|| (line, key.into()));
            }
            let row_span = find_span(&lines.text, row);
            for (column, Match { span, .. }) in values.iter_mut().zip(&matches) {
                column.push(row_span.start + span.start..row_span.start + span.end);
            }
            rows.push(row_span);
            line_numbers.push(line);
        }
        Self { rows, lines: line_numbers, values, malformed, duplicate_key, new_fields }
    }

    /// Returns the rows of `text` for each output in `groups`, with one more field for each of
    /// `FieldSelection::new_keys`, whose values are in `new_columns`.
    pub fn render(&self, text: &[u8], groups: &[i64], new_columns: &[NewColumn]) -> RenderedRows {
        let spans = &self.values[self.values.len() - self.new_fields.iter_keys().count()..];
        let mut writer = self.new_fields.create_writer(text, spans, new_columns);
        RenderedRows::render(groups, text.len() + 64 * groups.len(), |row, output| {
            writer.write_row(row, self.rows[row].clone(), output);
        })
    }
}

/// Calls `consume` with the text of a string, number or boolean, or with `None` for a null.
pub fn decode_text(value: &[u8], mut consume: impl FnMut(Option<&[u8]>)) {
    /// Unlike a `str`, bytes can hold the unpaired surrogates that crawled text has.
    struct BytesVisitor<F>(F);

    impl<F: FnMut(Option<&[u8]>)> Visitor<'_> for BytesVisitor<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(mut self, text: &[u8]) -> Result<(), E> {
            self.0(Some(text));
            Ok(())
        }
    }

    match value {
        b"" | b"null" | b"NaN" => consume(None),
        _ if Deserializer::from_slice(value)
            .deserialize_bytes(BytesVisitor(&mut consume))
            .is_ok() => {}
        _ => consume(Some(value)),
    }
}

/// Converts a JSON array to JSON Lines. An element stays on the line on which it starts, unless an
/// earlier element has taken that line, so that messages can name its position.
pub fn convert_array_to_lines(array: &[u8]) -> serde_json::Result<Vec<u8>> {
    let masked = mask_non_finite(array);
    let mut output = Vec::with_capacity(array.len());
    let (mut offset, mut input_line, mut output_line) = (0, 0, 0);
    for element in serde_json::from_slice::<Vec<&RawValue>>(&masked)? {
        let span = find_span(&masked, element.get().as_bytes());
        input_line += memchr_iter(b'\n', &array[offset..span.start]).count();
        offset = span.start;
        output.extend(std::iter::repeat_n(b'\n', input_line.saturating_sub(output_line)));
        output_line = output_line.max(input_line) + 1;
        // A line break in JSON is always white space between tokens.
        for part in array[span].split(|byte| matches!(byte, b'\r' | b'\n')) {
            output.extend_from_slice(part.trim_ascii());
        }
        output.push(b'\n');
    }
    Ok(output)
}
