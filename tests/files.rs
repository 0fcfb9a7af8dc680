//! Compressing, saving and loading through the public API.

use ftrs::{Model, QuantizeOptions};

#[test]
fn compressed_model_predicts_the_same_after_saving_and_loading() -> ftrs::Result<()> {
    let original = ftrs::load("tests/released/auto-softmax.bin".as_ref(), "__label__", 1)?;
    let options = QuantizeOptions { dsub: 2, qnorm: true, qout: false };
    let compressed = original.prune(300, 1)?.quantize(options, 1)?;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("model.ftz");
    compressed.save(&path, 1)?;

    let copied = ftrs::load(&path, "__label__", 1)?;
    // SAFETY: nothing modifies the file in this test's private directory.
    let mapped = unsafe { ftrs::load_mapped(&path, "__label__", 1) }?;
    fn predict(model: &Model) -> Vec<ftrs::Prediction<'_>> {
        model.predict("I need a refund", -1, 0.0).unwrap()
    }
    assert_eq!(predict(&copied), predict(&compressed));
    assert_eq!(predict(&mapped), predict(&compressed));
    assert_eq!(predict(&compressed)[0].label, predict(&original)[0].label);
    Ok(())
}
