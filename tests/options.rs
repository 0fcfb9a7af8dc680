//! Through the public API, any options give a model or an error, and never a panic.

use ftrs::{Error, LossKind, ModelKind, Options, PartialOptions, Recipe, Source};
use serde_json::{Value, json};

const TEXT: &str = "__label__a one two three\n__label__b three four\n__label__a one 五\n";

fn open_text() -> Source {
    Source::lines("text", Box::new(TEXT.as_bytes()), false).unwrap()
}

fn get_extreme_values() -> [Value; 6] {
    [-1, 0, 1, 2, i32::MIN, i32::MAX].map(Value::from)
}

/// Trains with `name` set to `value`. Returns whether that succeeded, or `None` if it was skipped.
fn try_training(mut options: Value, name: &str, value: &Value) -> Option<bool> {
    options[name] = value.clone();
    let options = serde_json::from_value::<PartialOptions>(options).ok();
    match ftrs::train(open_text(), options.filter(|options| options.epoch != Some(i32::MAX))?) {
        Ok(_) => Some(true),
        Err(Error::Option(_) | Error::Data(_) | Error::NotFinite(_)) => Some(false),
        Err(other) => panic!("{name}={value}: {other}"),
    }
}

/// Tries each extreme value for each option, and returns the numbers of successes and errors.
fn count_outcomes(base_options: &[Value]) -> (usize, usize) {
    let all_options = json!(Options::new(ModelKind::Supervised));
    let mut outcomes = Vec::new();
    for options in base_options {
        for name in all_options.as_object().unwrap().keys() {
            let values = get_extreme_values();
            outcomes.extend(values.iter().filter_map(|x| try_training(options.clone(), name, x)));
        }
    }
    let success_count = outcomes.iter().filter(|&&is_success| is_success).count();
    (success_count, outcomes.len() - success_count)
}

#[test]
fn extreme_values_never_panic_when_all_options_are_set() {
    let mut base_options = Vec::new();
    for model in [ModelKind::Supervised, ModelKind::Skipgram, ModelKind::Cbow] {
        let small = Options { dim: 3, bucket: 9, maxn: 2, min_count: 1, ..Options::new(model) };
        for loss in [LossKind::Hs, LossKind::Ns, LossKind::Softmax, LossKind::Ova] {
            for recipe in [Recipe::Auto, Recipe::Fasttext] {
                base_options.push(json!(Options { loss, recipe, ..small.clone() }));
            }
        }
    }
    let (successes, errors) = count_outcomes(&base_options);
    assert!(successes > 500 && errors > 500, "{successes} successes and {errors} errors");
}

#[test]
fn extreme_values_never_panic_when_the_other_options_are_unset() {
    let (successes, errors) = count_outcomes(&[json!({})]);
    assert!(successes > 20 && errors > 20, "{successes} successes and {errors} errors");
}

#[test]
fn unset_options_select_the_automatic_recipe() {
    let model = ftrs::train(open_text(), PartialOptions::default()).unwrap();
    let Options { recipe, dim, epoch, normalize, .. } = model.options;
    assert_eq!((recipe, dim, epoch, normalize), (Recipe::Auto, 8, 20, true));
    assert_eq!(model.predict("FOUR", 1, 0.0).unwrap()[0].label, "b");
}
