//! The public prediction API on released models. It also runs with `--no-default-features`.

use std::path::Path;

use ftrs::{Error, Model};
use serde_json::{Value, from_value};

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)).unwrap()
}

fn read_json(name: &str) -> Value {
    serde_json::from_slice(&read_fixture(name)).unwrap()
}

fn load_fixture(name: &str) -> Model {
    Model::from_bytes(read_fixture(name)).unwrap()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: &Value, name: &str) {
    let expected: Vec<f32> = from_value(expected.clone()).unwrap();
    let is_close = actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-5);
    assert!(is_close && actual.len() == expected.len(), "{name}: {actual:?} != {expected:?}");
}

#[test]
fn released_classifiers_give_the_recorded_labels_and_probabilities() {
    let recorded = read_json("appendix-1/predictions.json");
    let texts: Vec<String> = from_value(recorded["texts"].clone()).unwrap();
    let models = recorded["models"].as_object().unwrap();
    assert!(models.len() >= 16);
    for (name, expected) in models {
        let model = load_fixture(&format!("appendix-1/{name}"));
        let label_names = Vec::from_iter(model.label_names());
        let label_tokens: Vec<String> = from_value(expected["labels"].clone()).unwrap();
        for (label_name, token) in label_names.iter().zip(label_tokens) {
            assert_eq!(format!("__label__{label_name}"), token);
        }
        let batch = model.predict_batch(&texts, 3, 0.0, 2).unwrap();
        for (index, text) in texts.iter().enumerate() {
            let predictions = model.predict(text, 3, 0.0).unwrap();
            assert_eq!(predictions, batch[index]);
            let label_ids: Vec<usize> = from_value(expected["top_ids"][index].clone()).unwrap();
            let actual = predictions.iter().map(|x| (x.label_id, &x.label));
            assert!(actual.eq(label_ids.iter().map(|&id| (id, &label_names[id]))), "{name}");
            let probabilities = Vec::from_iter(predictions.iter().map(|x| x.probability));
            assert_close(&probabilities, &expected["top_probabilities"][index], name);
        }
        assert_close(&model.embed_text(&texts[3]).unwrap(), &expected["embedding"], name);
    }
}

#[test]
fn released_word_vectors_embed_text_and_cannot_predict() {
    let (model, recorded) = (load_fixture("skipgram.bin"), read_json("answers.json"));
    let vector = model.embed_text(recorded["texts"][1].as_str().unwrap()).unwrap();
    assert_close(&vector, &recorded["answers"]["skipgram.bin"][1], "skipgram.bin");

    // The sentence vector of one word is its word vector at unit length.
    let word_vector = model.embed_word("refund").unwrap();
    let norm = word_vector.iter().map(|x| x * x).sum::<f32>().sqrt();
    let expected = Value::from_iter(word_vector.iter().map(|x| x / norm));
    assert_close(&model.embed_text("refund").unwrap(), &expected, "refund");
    assert!(matches!(model.predict("refund", 1, 0.0), Err(Error::Option(_))));
}

#[test]
fn k_and_threshold_are_applied_and_validated() {
    let model = load_fixture("auto-softmax.bin");
    let count_labels =
        |k, threshold| model.predict("I need a refund", k, threshold).map(|x| x.len());
    assert_eq!(count_labels(-1, 0.0).unwrap(), 3);
    assert_eq!(count_labels(-1, 0.5).unwrap(), 1);
    for (k, threshold) in [(0, 0.0), (-2, 0.0), (1, f32::NAN)] {
        assert!(matches!(count_labels(k, threshold), Err(Error::Option(_))));
    }
}

#[test]
fn label_names_have_no_prefix_or_escapes() {
    let mut bytes = read_fixture("fasttext-softmax.bin");
    let offset = memchr::memmem::find(&bytes, b"__label__").unwrap() + "__label__".len();
    let original = load_fixture("fasttext-softmax.bin").label_names().next().unwrap().into_owned();
    bytes.splice(offset..offset, *b"New%20");
    let model = Model::from_bytes(bytes).unwrap();
    assert_eq!(model.label_names().next().unwrap(), format!("New {original}"));
}

#[test]
fn truncated_bytes_are_rejected() {
    let bytes = read_fixture("pruned.ftz");
    for length in [0, 3, 100, bytes.len() - 1] {
        assert!(matches!(Model::from_bytes(bytes[..length].to_vec()), Err(Error::ModelFile(_))));
    }
}
