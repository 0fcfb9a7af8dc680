//! The JSON bodies of inference requests.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use hyper::StatusCode;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use super::response::{HttpError, HttpResult};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PredictRequest<'b> {
    #[serde(borrow)]
    pub texts: Vec<Text<'b>>,
    /// In JSON Schema, and in some clients, 3.0 is an integer.
    pub k: Option<f64>,
    pub threshold: Option<Threshold>,
    pub only: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "threshold must be a number, or an object that maps labels to numbers"
)]
pub enum Threshold {
    Uniform(f32),
    PerLabel(BTreeMap<String, f32>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmbedRequest<'b> {
    #[serde(borrow)]
    pub texts: Vec<Text<'b>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExplainRequest<'b> {
    #[serde(borrow)]
    pub texts: Vec<Text<'b>>,
    pub label: Option<String>,
}

/// A JSON string. Unlike a `str`, it may hold a lone surrogate, which JavaScript and Java produce
/// when they truncate a text inside an emoji. That is encoded as the Python API encodes it.
pub struct Text<'b>(pub Cow<'b, [u8]>);

impl<'de: 'b, 'b> Deserialize<'de> for Text<'b> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E: Error>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Text(Cow::Borrowed(bytes)))
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Text(Cow::Owned(bytes.to_vec())))
    }
}

/// Parses `body`, which must be a JSON object in UTF-8, with or without a byte order mark.
pub fn parse_body<'b, T: Deserialize<'b>>(body: &'b [u8]) -> HttpResult<T> {
    let create_syntax_error = |message| HttpError::new(StatusCode::BAD_REQUEST, message);
    let json = simdutf8::compat::from_utf8(body)
        .map_err(|error| create_syntax_error(format!("the body is not UTF-8: {error}")))?;
    let json = json.strip_prefix('\u{feff}').unwrap_or(json);
    // serde would also accept an array of the fields' values.
    if !json.trim_ascii_start().starts_with('{') {
        let message = r#"the body must be a JSON object, such as {"texts": ["a text"]}"#;
        return Err(create_syntax_error(message.into()));
    }
    serde_json::from_str(json).map_err(|error| {
        if error.is_data() {
            HttpError::from_invalid_value(error.to_string())
        } else {
            create_syntax_error(format!("the body is not valid JSON: {error}"))
        }
    })
}
