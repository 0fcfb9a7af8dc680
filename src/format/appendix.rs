//! The appendix after a classifier's matrices, which other readers ignore.
//!
//! Its layout is `MAGIC`, a `u32` version, the payload, the payload's CRC-32, and `MAGIC` again. The
//! payload is JSON. Since version 3, a zero byte and the bits of the scope models' filters follow.

mod version1;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::version1::AppendixV1;
use crate::error::{Error, Result, ensure};
use crate::model::Model;
use crate::model::appendix::Appendix;
use crate::options::Options;

/// Written at both ends of the appendix, so that damage to either end is detected.
const MAGIC: &[u8; 8] = b"\xf7ftrs:\r\n";
/// Incremented whenever an older reader would predict differently from a new file.
const VERSION: u32 = 3;
/// The appendix's length is a multiple of this, so that loading can align the matrices without reading
/// a long appendix first.
const ALIGNMENT: usize = 64;

/// The JSON, where `A` is the appendix type of the file's version.
#[derive(Serialize, Deserialize)]
struct Contents<A> {
    options: Option<Options>,
    model: A,
    /// `Options::lowercase`, which a model without `options` can have too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lowercase: bool,
}

fn compute_checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

/// Serializes the appendix. The result is empty for word vectors, and for a classifier that ftrs
/// did not train and that has no metadata or `lowercase`.
pub fn to_bytes(Model { options, appendix, .. }: &Model) -> Result<Vec<u8>> {
    if !options.is_supervised() {
        ensure!(appendix.metadata.is_none(), Option, "only a classifier's file can hold metadata");
        return Ok(Vec::new());
    }
    let lowercase = options.lowercase;
    if appendix.trained_by.is_none() && appendix.metadata.is_none() && !lowercase {
        return Ok(Vec::new());
    }
    // `verbose` does not affect the model, so it must not affect the file.
    let options = Options { verbose: Options::new(options.model).verbose, ..options.clone() };
    let contents = Contents {
        options: appendix.trained_by.is_some().then_some(options),
        model: appendix,
        lowercase,
    };
    let mut payload = serde_json::to_vec(&contents).expect("all keys are strings");
    let frame_len = 2 * (MAGIC.len() + size_of::<u32>()) + 1;
    payload.resize((payload.len() + frame_len).next_multiple_of(ALIGNMENT) - frame_len, b' ');
    payload.push(0);
    appendix.scope_models.iter().for_each(|scope| payload.extend_from_slice(&scope.filter.bytes));
    Ok([MAGIC, &VERSION.to_le_bytes()[..], &payload, &compute_checksum(&payload), MAGIC].concat())
}

/// Returns the length of the appendix at the end of `tail`, or 0 if none starts within `tail`.
#[cfg(feature = "full")]
pub fn find_appendix_len(tail: &[u8]) -> usize {
    let start = tail.strip_suffix(MAGIC).and_then(|rest| memchr::memmem::rfind(rest, MAGIC));
    start.map_or(0, |start| tail.len() - start)
}

/// Parses JSON whose appendix has type `A`, and converts that to the current form.
fn parse_json<A: DeserializeOwned + Into<Appendix>>(
    json: &[u8],
) -> serde_json::Result<Contents<Appendix>> {
    let Contents::<A> { options, model, lowercase } = serde_json::from_slice(json)?;
    Ok(Contents { options, model: model.into(), lowercase })
}

/// Parses the `bytes` after the matrices, and fills in the `options` that the header does not store.
pub fn parse_appendix(bytes: &[u8], file_name: &str, options: &mut Options) -> Result<Appendix> {
    // Other trailing bytes are ignored, as in fastText.
    if bytes.is_empty()
        || !(bytes.starts_with(MAGIC) || bytes.ends_with(MAGIC) || MAGIC.starts_with(bytes))
    {
        return Ok(Appendix::default());
    }
    let damaged_error =
        |cause: &str| Error::ModelFile(format!("the appendix of {file_name} is damaged: {cause}"));
    let truncated_error = || damaged_error("it is truncated, or its magic bytes are wrong");
    let (version, rest) = bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .ok_or_else(truncated_error)?;
    let version = u32::from_le_bytes(*version);
    let parse_contents = match version {
        1 => parse_json::<AppendixV1>,
        2..=VERSION => parse_json::<Appendix>,
        version => {
            return Err(Error::ModelFile(format!(
                "the appendix of {file_name} has version {version}, and this ftrs reads versions 1 \
                 to {VERSION}; the file is either newer, so upgrade ftrs, or damaged"
            )));
        }
    };
    let (payload, checksum) =
        rest.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk).ok_or_else(truncated_error)?;
    if compute_checksum(payload) != *checksum && !cfg!(fuzzing) {
        return Err(damaged_error("its checksum is wrong"));
    }
    let mut parts = payload.splitn(2, |&byte| byte == 0 && version >= 3);
    let [json, mut filter_bytes] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let Contents { options: training_options, model: mut appendix, lowercase } =
        parse_contents(json).map_err(|error| damaged_error(&error.to_string()))?;
    for filter in appendix.scope_models.iter_mut().map(|scope| &mut scope.filter) {
        filter.bytes = filter_bytes.split_off(..filter.byte_count).unwrap_or_default().into();
    }
    if !appendix.is_valid(options.dim)
        || !filter_bytes.is_empty()
        || training_options.is_some() != appendix.trained_by.is_some()
        || !options.is_supervised()
    {
        return Err(damaged_error("a value is out of range or inconsistent with the model"));
    }
    if let Some(training_options) = training_options {
        // The header takes precedence for the options that it stores.
        *options = Options {
            model: options.model,
            dim: options.dim,
            ws: options.ws,
            epoch: options.epoch,
            min_count: options.min_count,
            minn: options.minn,
            maxn: options.maxn,
            neg: options.neg,
            word_ngrams: options.word_ngrams,
            loss: options.loss,
            bucket: options.bucket,
            lr_update_rate: options.lr_update_rate,
            t: options.t,
            ..training_options
        };
        // Saving writes these values to the appendix, so the header's must be valid too.
        options.validate().map_err(|error| damaged_error(&error.to_string()))?;
    }
    options.lowercase = lowercase;
    Ok(appendix)
}
