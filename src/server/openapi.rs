//! Fills in `openapi.json` with a server's models and limits.

use serde_json::{Map, Value, json};

use super::config::{Limits, MAX_ENUMERATED_LABELS};
use super::served_model::ModelSlot;

/// Returns the OpenAPI description. Each model has its own paths, whose schemas list its labels.
pub fn describe_api(slots: &[ModelSlot], limits: &Limits, requires_token: bool) -> String {
    let template = include_str!("openapi.json")
        .replace("{version}", env!("CARGO_PKG_VERSION"))
        .replace(r#""{max_batch_size}""#, &limits.max_batch_size.to_string())
        .replace(r#""{max_k}""#, &limits.max_k.to_string());
    let mut document = parse_json(&template);
    let mut paths = Map::new();
    for (path, item) in document["paths"].as_object().into_iter().flatten() {
        if !path.contains("{name}") {
            paths.insert(path.clone(), item.clone());
            continue;
        }
        for slot in slots {
            let model = &slot.get_current().model;
            if !model.options.is_supervised() && !path.ends_with("/embed") {
                continue;
            }
            let mut label_schema = json!({"type": "string"});
            if model.dict.label_count() <= MAX_ENUMERATED_LABELS {
                label_schema["enum"] = model.label_names().collect();
            }
            let item = item.to_string().replace("{name}", &slot.name);
            let item = item.replace(r#""{label_schema}""#, &label_schema.to_string());
            paths.insert(path.replace("{name}", &slot.name), parse_json(&item));
        }
    }
    document["paths"] = paths.into();
    if requires_token {
        document["security"] = json!([{"bearer": []}]);
    }
    document.to_string()
}

fn parse_json(json: &str) -> Value {
    serde_json::from_str(json).expect("the template is JSON, and a model name needs no escapes")
}
