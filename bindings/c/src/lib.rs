//! The C interface. `include/ftrs.h` is generated from it, with these comments.

mod arguments;
mod buffer;
mod error;

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use ftrs::{Error, Model, Prediction, Result};
use memmap2::MmapMut;

use self::arguments::{borrow_input, borrow_output, require_pointer};
use self::buffer::{copy_bytes, read_file};
use self::error::catch_errors;
pub use self::error::{FtrsError, FtrsStatus};

/// A flag for loading: a case-sensitive classifier, such as lid.176, lowercases every text.
pub const FTRS_LOAD_LOWERCASE: u32 = 1;

/// A loaded model.
pub struct FtrsModel {
    model: Model,
    labels: Vec<CString>,
}

// The header promises that threads can share a model.
const _: () = {
    const fn assert_thread_safe<T: Send + Sync>() {}
    assert_thread_safe::<FtrsModel>();
};

/// One text of a batch.
#[repr(C)]
pub struct FtrsText {
    /// The first byte.
    pub data: *const c_char,
    /// The number of bytes.
    pub length: usize,
}

/// One predicted label.
#[repr(C)]
pub struct FtrsPrediction {
    /// The label's name, as `ftrs_get_label` returns it.
    pub label: *const c_char,
    /// The label's index, from 0.
    pub label_id: u32,
    /// The label's probability.
    pub probability: f32,
}

impl FtrsModel {
    fn load(bytes: MmapMut, flags: u32) -> Result<Box<Self>> {
        if flags & !FTRS_LOAD_LOWERCASE != 0 {
            return Err(Error::Option(format!("flags has unknown bits: {flags:#x}")));
        }
        let mut model = Model::from_bytes(bytes)?;
        if flags & FTRS_LOAD_LOWERCASE != 0 {
            model = model.with_lowercase()?;
        }
        let to_c_string = |name: &str| CString::new(name.replace('\0', "\u{fffd}"));
        let labels = model.label_names().map(|name| to_c_string(&name).expect("NUL is replaced"));
        Ok(Box::new(Self { labels: labels.collect(), model }))
    }

    /// Writes `predictions` to the start of `output`, and returns their number.
    fn write_predictions(
        &self,
        predictions: &[Prediction],
        output: &mut [MaybeUninit<FtrsPrediction>],
    ) -> usize {
        for (to, &Prediction { label_id, probability, .. }) in output.iter_mut().zip(predictions) {
            let label = self.labels[label_id].as_ptr();
            to.write(FtrsPrediction { label, label_id: label_id as u32, probability });
        }
        predictions.len()
    }
}

/// `k` is the size of an array here, so -1 cannot mean all labels as it does in fastText.
fn validate_k(k: usize) -> Result<i64> {
    match k as isize {
        k @ 1.. => Ok(k as i64),
        k => Err(Error::Option(format!(
            "k must be at least 1, not {k}; for all labels, pass ftrs_get_label_count(model)"
        ))),
    }
}

/// # Safety
/// `texts` points to `text_count` elements, and each points to its `length` bytes.
unsafe fn borrow_texts<'a>(texts: *const FtrsText, text_count: usize) -> Result<Vec<&'a [u8]>> {
    let borrow_text = |(index, text): (usize, &FtrsText)| {
        // SAFETY: the caller guarantees the length.
        unsafe { borrow_input(text.data.cast(), text.length, "data") }
            .map_err(|cause| Error::Option(format!("texts[{index}]: {cause}")))
    };
    // SAFETY: the caller guarantees the length.
    let texts = unsafe { borrow_input(texts, text_count, "texts") }?;
    texts.iter().enumerate().map(borrow_text).collect()
}

/// Loads the `.bin` or `.ftz` file at `path`, and stores the model in `*model`, or NULL on failure.
/// `flags` is 0 or `FTRS_LOAD_LOWERCASE`.
///
/// # Safety
/// `path` is NUL-terminated UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftrs_load_model(
    path: *const c_char,
    flags: u32,
    model: Option<&mut MaybeUninit<Option<Box<FtrsModel>>>>,
    error: Option<&mut MaybeUninit<FtrsError>>,
) -> FtrsStatus {
    catch_errors(error, || {
        let model = require_pointer(model, "model")?.write(None);
        let path = require_pointer((!path.is_null()).then_some(path), "path")?;
        // SAFETY: the pointer is not NULL, and the caller guarantees the terminator.
        let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
        let add_path = |cause| match cause {
            Error::ModelFile(message) => Error::ModelFile(format!("{path}: {message}")),
            cause => cause,
        };
        *model = Some(FtrsModel::load(read_file(&path)?, flags).map_err(add_path)?);
        Ok(())
    })
}

/// Like `ftrs_load_model`, for the contents of a model file. The bytes are copied.
///
/// # Safety
/// `bytes` points to `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftrs_load_model_from_bytes(
    bytes: *const u8,
    length: usize,
    flags: u32,
    model: Option<&mut MaybeUninit<Option<Box<FtrsModel>>>>,
    error: Option<&mut MaybeUninit<FtrsError>>,
) -> FtrsStatus {
    catch_errors(error, || {
        let model = require_pointer(model, "model")?.write(None);
        // SAFETY: the caller guarantees the length.
        let bytes = unsafe { borrow_input(bytes, length, "bytes") }?;
        *model = Some(FtrsModel::load(copy_bytes(bytes)?, flags)?);
        Ok(())
    })
}

/// Frees `model`, which may be NULL, and the names of its labels.
#[unsafe(no_mangle)]
pub extern "C" fn ftrs_free_model(model: Option<Box<FtrsModel>>) {
    drop(model);
}

/// Returns the number of labels, or 0 if `model` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn ftrs_get_label_count(model: Option<&FtrsModel>) -> usize {
    model.map_or(0, |model| model.labels.len())
}

/// Returns a label's name, or NULL if `label_id` is out of range. The name is NUL-terminated UTF-8
/// with no `__label__` prefix and no percent escapes, and is valid until the model is freed.
#[unsafe(no_mangle)]
pub extern "C" fn ftrs_get_label(model: Option<&FtrsModel>, label_id: usize) -> *const c_char {
    model.and_then(|model| model.labels.get(label_id)).map_or_default(|label| label.as_ptr())
}

/// Returns the number of components of an embedding, or 0 if `model` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn ftrs_get_dimension(model: Option<&FtrsModel>) -> usize {
    model.map_or(0, |model| model.model.options.dim)
}

/// Writes the `k` most probable labels of `text` to `predictions`, in descending order, and their
/// number to `*prediction_count`. Labels whose probability is below `threshold` are omitted.
///
/// # Safety
/// `text` points to `length` bytes, and `predictions` to `k` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftrs_predict(
    model: Option<&FtrsModel>,
    text: *const c_char,
    length: usize,
    k: usize,
    threshold: f32,
    predictions: *mut FtrsPrediction,
    prediction_count: Option<&mut MaybeUninit<usize>>,
    error: Option<&mut MaybeUninit<FtrsError>>,
) -> FtrsStatus {
    catch_errors(error, || {
        let prediction_count = require_pointer(prediction_count, "prediction_count")?.write(0);
        let (model, signed_k) = (require_pointer(model, "model")?, validate_k(k)?);
        // SAFETY: the caller guarantees the length.
        let text: &[u8] = unsafe { borrow_input(text.cast(), length, "text") }?;
        // SAFETY: the caller guarantees the length.
        let output = unsafe { borrow_output(predictions, k, "predictions") }?;
        let predictions = model.model.predict(text, signed_k, threshold)?;
        *prediction_count = model.write_predictions(&predictions, output);
        Ok(())
    })
}

/// Like `ftrs_predict` for each of `texts`, on the calling thread. The labels of `texts[i]` start at
/// `predictions[i * k]`, and their number is `prediction_counts[i]`.
///
/// # Safety
/// `texts` and `prediction_counts` point to `text_count` elements, and `predictions` to
/// `text_count * k`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftrs_predict_batch(
    model: Option<&FtrsModel>,
    texts: *const FtrsText,
    text_count: usize,
    k: usize,
    threshold: f32,
    predictions: *mut FtrsPrediction,
    prediction_counts: *mut usize,
    error: Option<&mut MaybeUninit<FtrsError>>,
) -> FtrsStatus {
    catch_errors(error, || {
        let (model, signed_k) = (require_pointer(model, "model")?, validate_k(k)?);
        // SAFETY: the caller guarantees the three lengths.
        let (texts, output, counts) = unsafe {
            (
                borrow_texts(texts, text_count)?,
                borrow_output(predictions, text_count.saturating_mul(k), "predictions")?,
                borrow_output(prediction_counts, text_count, "prediction_counts")?,
            )
        };
        let batch = model.model.predict_batch(&texts, signed_k, threshold, 1)?;
        for ((predictions, row), count) in batch.iter().zip(output.chunks_mut(k)).zip(counts) {
            count.write(model.write_predictions(predictions, row));
        }
        Ok(())
    })
}

/// Returns whether `model` supports `ftrs_score_in_scope`.
#[unsafe(no_mangle)]
pub extern "C" fn ftrs_has_scope(model: Option<&FtrsModel>) -> bool {
    model.is_some_and(|model| model.model.has_scope())
}

/// Writes to `scores`, for each of `texts`, the fraction of held-out training examples that are less
/// typical. A cutoff of 0.05 rejects about 5% of in-scope text.
///
/// # Safety
/// `texts` and `scores` point to `text_count` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftrs_score_in_scope(
    model: Option<&FtrsModel>,
    texts: *const FtrsText,
    text_count: usize,
    scores: *mut f32,
    error: Option<&mut MaybeUninit<FtrsError>>,
) -> FtrsStatus {
    catch_errors(error, || {
        let model = &require_pointer(model, "model")?.model;
        // SAFETY: the caller guarantees both lengths.
        let (texts, output) = unsafe {
            (borrow_texts(texts, text_count)?, borrow_output(scores, text_count, "scores")?)
        };
        output.write_copy_of_slice(&model.score_in_scope(&texts, 1)?);
        Ok(())
    })
}

/// Writes the sentence vector of `text` to `vector`.
///
/// # Safety
/// `text` points to `length` bytes, and `vector` to `ftrs_get_dimension(model)` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftrs_embed_text(
    model: Option<&FtrsModel>,
    text: *const c_char,
    length: usize,
    vector: *mut f32,
    error: Option<&mut MaybeUninit<FtrsError>>,
) -> FtrsStatus {
    // SAFETY: the contract is the same.
    catch_errors(error, || unsafe {
        write_embedding(model, text, length, vector, Model::embed_text)
    })
}

/// Writes the word vector of `text`, which is one word, to `vector`.
///
/// # Safety
/// `text` points to `length` bytes, and `vector` to `ftrs_get_dimension(model)` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftrs_embed_word(
    model: Option<&FtrsModel>,
    text: *const c_char,
    length: usize,
    vector: *mut f32,
    error: Option<&mut MaybeUninit<FtrsError>>,
) -> FtrsStatus {
    // SAFETY: the contract is the same.
    catch_errors(error, || unsafe {
        write_embedding(model, text, length, vector, Model::embed_word)
    })
}

/// # Safety
/// As for [`ftrs_embed_text`].
unsafe fn write_embedding<'a>(
    model: Option<&FtrsModel>,
    text: *const c_char,
    length: usize,
    vector: *mut f32,
    embed: fn(&Model, &'a [u8]) -> Result<Vec<f32>>,
) -> Result<()> {
    let model = &require_pointer(model, "model")?.model;
    // SAFETY: the caller guarantees the length.
    let text = unsafe { borrow_input(text.cast(), length, "text") }?;
    // SAFETY: the caller guarantees the length.
    let output = unsafe { borrow_output(vector, model.options.dim, "vector") }?;
    output.write_copy_of_slice(&embed(model, text)?);
    Ok(())
}
