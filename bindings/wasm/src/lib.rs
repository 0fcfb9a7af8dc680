//! The JavaScript interface. The TypeScript declarations are generated from it, with these comments.

mod arguments;
mod error;

use js_sys::{Array, Object};
use wasm_bindgen::prelude::*;

use self::arguments::{read_bytes, read_lowercase, read_query, read_text, read_texts};
use self::error::Result;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = r#"
/** One predicted label. */
export interface Prediction {
    /** The label's name, with no `__label__` prefix and no percent escapes. */
    label: string;
    probability: number;
}

export interface LoadOptions {
    /** Makes a case-sensitive classifier, such as lid.176, lowercase every text. */
    lowercase?: boolean;
}

export interface PredictOptions {
    /** The maximum number of labels, or -1 for all. The default is 1. */
    k?: number;
    /** Labels with a lower probability are omitted. The default is 0. */
    threshold?: number;
}

/** What the methods of `Model` throw. */
export interface FtrsError extends Error {
    code: "INVALID_ARGUMENT" | "INVALID_MODEL" | "OUT_OF_MEMORY";
}
"#;

#[wasm_bindgen]
extern "C" {
    /// A plain object, which needs no `free` and converts to JSON.
    type Prediction;

    #[wasm_bindgen(method, setter)]
    fn set_label(this: &Prediction, label: &JsValue);

    #[wasm_bindgen(method, setter)]
    fn set_probability(this: &Prediction, probability: f32);
}

/// A classifier or word vectors, from ftrs or fastText.
#[wasm_bindgen]
pub struct Model {
    model: ftrs::Model,
    /// Converted once, because decoding a string costs as much as predicting a short text.
    labels: Vec<JsValue>,
}

#[wasm_bindgen]
impl Model {
    /// Loads the contents of a `.bin` or `.ftz` file. The bytes are copied.
    #[wasm_bindgen(constructor)]
    pub fn new(
        #[wasm_bindgen(unchecked_param_type = "Uint8Array | ArrayBuffer")] bytes: &JsValue,
        #[wasm_bindgen(unchecked_optional_param_type = "LoadOptions")] options: &JsValue,
    ) -> Result<Model> {
        let mut model = ftrs::Model::from_bytes(read_bytes(bytes)?)?;
        if read_lowercase(options)? {
            model = model.with_lowercase()?;
        }
        let labels = model.label_names().map(|name| JsValue::from_str(&name)).collect();
        Ok(Self { model, labels })
    }

    /// The names of the labels.
    #[wasm_bindgen(getter, unchecked_return_type = "string[]")]
    pub fn labels(&self) -> Array {
        self.labels.iter().collect()
    }

    /// The number of components of an embedding.
    #[wasm_bindgen(getter)]
    pub fn dimension(&self) -> usize {
        self.model.options.dim
    }

    /// Returns the most probable labels of `text`, in descending order.
    #[wasm_bindgen(unchecked_return_type = "Prediction[]")]
    pub fn predict(
        &self,
        #[wasm_bindgen(unchecked_param_type = "string")] text: &JsValue,
        #[wasm_bindgen(unchecked_optional_param_type = "PredictOptions")] options: &JsValue,
    ) -> Result<Array> {
        let (k, threshold) = read_query(options)?;
        Ok(self.convert_predictions(&self.model.predict(read_text(text, "text")?, k, threshold)?))
    }

    /// Returns the result of `predict` for each of `texts`.
    #[wasm_bindgen(js_name = predictBatch, unchecked_return_type = "Prediction[][]")]
    pub fn predict_batch(
        &self,
        #[wasm_bindgen(unchecked_param_type = "readonly string[]")] texts: &JsValue,
        #[wasm_bindgen(unchecked_optional_param_type = "PredictOptions")] options: &JsValue,
    ) -> Result<Array> {
        let (k, threshold) = read_query(options)?;
        let batch = self.model.predict_batch(&read_texts(texts)?, k, threshold, 1)?;
        Ok(batch.iter().map(|predictions| self.convert_predictions(predictions)).collect())
    }

    /// Whether the model supports `scoreInScope`.
    #[wasm_bindgen(getter, js_name = hasScope)]
    pub fn has_scope(&self) -> bool {
        self.model.has_scope()
    }

    /// Returns for each of `texts` the fraction of held-out training examples that are less typical.
    /// A cutoff of 0.05 rejects about 5% of in-scope text.
    #[wasm_bindgen(js_name = scoreInScope)]
    pub fn score_in_scope(
        &self,
        #[wasm_bindgen(unchecked_param_type = "readonly string[]")] texts: &JsValue,
    ) -> Result<Vec<f32>> {
        Ok(self.model.score_in_scope(&read_texts(texts)?, 1)?)
    }

    /// Returns the sentence vector of `text`.
    #[wasm_bindgen(js_name = embedText)]
    pub fn embed_text(
        &self,
        #[wasm_bindgen(unchecked_param_type = "string")] text: &JsValue,
    ) -> Result<Vec<f32>> {
        Ok(self.model.embed_text(read_text(text, "text")?)?)
    }

    /// Returns the word vector of `word`.
    #[wasm_bindgen(js_name = embedWord)]
    pub fn embed_word(
        &self,
        #[wasm_bindgen(unchecked_param_type = "string")] word: &JsValue,
    ) -> Result<Vec<f32>> {
        Ok(self.model.embed_word(read_text(word, "word")?)?)
    }

    fn convert_predictions(&self, predictions: &[ftrs::Prediction]) -> Array {
        let convert = |prediction: &ftrs::Prediction| {
            let object: Prediction = Object::new().unchecked_into();
            object.set_label(&self.labels[prediction.label_id]);
            object.set_probability(prediction.probability);
            object
        };
        predictions.iter().map(convert).collect()
    }
}
