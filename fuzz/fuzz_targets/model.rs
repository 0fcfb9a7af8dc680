//! Arbitrary bytes are either rejected, or give a model that can be used and saved.
//!
//! The appendix's checksum is not verified under fuzzing, so that inputs reach its parser.

#![no_main]

use ftrs::Model;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(model) = Model::from_bytes(data.to_vec()) else { return };
    for text in ["__label__a the cat 日本語", ""] {
        let _ = model.predict(text, 2, 0.0);
        let scores = model.score_in_scope(&[text], 1).unwrap_or_default();
        assert!(scores.iter().all(|score| (0.0..=1.0).contains(score)));
        model.embed_text(text).expect("every model embeds text");
    }
    let mut serialized = Vec::new();
    let mut append = |chunk: &[u8]| {
        serialized.extend_from_slice(chunk);
        Ok(())
    };
    ftrs::write(&model, 1, &mut append).expect("a loaded model can be saved");
    Model::from_bytes(serialized).expect("a saved model can be loaded");
});
