//! A checkpoint's settings, from any of fairseq's layouts to one flat table.

use serde_json::{Value as Json, json};

use super::value::Value;
use crate::Settings;

/// These groups hold a choice in `_name`, and come last so that their values win.
const CHOICES: [(&str, &str); 5] = [
    ("optimizer", "optimizer"),
    ("lr_scheduler", "lr_scheduler"),
    ("criterion", "criterion"),
    ("task", "task"),
    ("model", "arch"),
];
/// The other groups that bear on a model or its training. Devices and paths are in none of them.
const GROUPS: [&str; 2] = ["dataset", "optimization"];

/// Reads `args`, a flat Namespace, or else `cfg`, a tree of groups.
pub(super) fn read(checkpoint: Value<'_>) -> Option<Settings> {
    let table = |key| checkpoint.get(key).map(Value::to_json).filter(Json::is_object);
    if let Some(flags) = table("args") {
        return Some(modernize(Settings::of(&flags)));
    }
    let mut tree = table("cfg")?;
    make_absolute(&mut tree, &mut Vec::new());
    let mut settings = Settings::default();
    for group in GROUPS {
        flatten(&tree[group], "", &tree, &mut settings);
    }
    for (group, _) in CHOICES {
        flatten(&tree[group], "", &tree, &mut settings);
    }
    for side in ["encoder", "decoder"] {
        take_nested_side(side, &tree, &mut settings);
    }
    for (group, key) in CHOICES {
        let named_by_flag = tree[group][key].is_string();
        if tree[group]["_name"].is_string() && !named_by_flag {
            settings.set(key, tree[group]["_name"].clone());
        }
    }
    Some(modernize(settings))
}

/// Rewrites each `${.a}` and `${..a}` in the `value` at `keys` as a path from the root.
fn make_absolute(value: &mut Json, keys: &mut Vec<String>) {
    if let Some(fields) = value.as_object_mut() {
        for (key, field) in fields {
            keys.push(key.clone());
            make_absolute(field, keys);
            keys.pop();
        }
    } else if let Some(path) = value.as_str().and_then(|text| text.strip_prefix("${.")) {
        let rest = path.trim_start_matches('.');
        let groups = &keys[..keys.len().saturating_sub(1 + path.len() - rest.len())];
        let groups: String = groups.iter().map(|group| format!("{group}.")).collect();
        *value = format!("${{{groups}{rest}").into();
    }
}

/// Where the model has `encoder: {...}`, fairseq reads nothing else of the encoder. The flat keys
/// beside it are an architecture's defaults, and what it lacks takes those of fairseq's dataclass.
fn take_nested_side(side: &str, tree: &Json, settings: &mut Settings) {
    let nested = resolve(&tree["model"][side], tree);
    if !nested.is_object() {
        return;
    }
    let prefix = format!("{side}_");
    *settings = settings.filtered(|key| !key.starts_with(&prefix));
    let defaults = json!({
        "embed_dim": 512, "ffn_embed_dim": 2048, "layers": 6, "attention_heads": 8,
        "normalize_before": false, "learned_pos": false,
    });
    flatten(&defaults, &prefix, tree, settings);
    flatten(nested, &prefix, tree, settings);
    // A reference that leads nowhere stays text, which is refused by name when it is read.
    for (key, value) in nested.as_object().into_iter().flatten() {
        let is_reference = value.as_str().is_some_and(|text| text.starts_with("${"));
        if is_reference && defaults.get(key).is_some() && resolve(value, tree).is_null() {
            settings.set(&format!("{prefix}{key}"), value.clone());
        }
    }
}

/// Old checkpoints have the name `relu_dropout`, and newer ones both names.
fn modernize(mut settings: Settings) -> Settings {
    if let Some(rate) =
        settings.value("relu_dropout").and_then(Json::as_f64).filter(|&rate| rate > 0.0)
    {
        settings.set("activation_dropout", rate);
    }
    settings
}

/// `encoder: {layers: 6}` becomes `encoder_layers`.
fn flatten(group: &Json, prefix: &str, tree: &Json, settings: &mut Settings) {
    for (key, value) in group.as_object().into_iter().flatten().filter(|(key, _)| *key != "_name") {
        match resolve(value, tree) {
            Json::Null => {}
            inner @ Json::Object(_) if prefix.is_empty() => {
                flatten(inner, &format!("{key}_"), tree, settings)
            }
            Json::Object(_) => {}
            value => settings.set(&format!("{prefix}{key}"), value.clone()),
        }
    }
}

/// Follows OmegaConf's `${a.b}`. What it leaves missing is null, and a call such as `${oc.env:A}` stays text.
fn resolve<'a>(mut value: &'a Json, tree: &'a Json) -> &'a Json {
    for _ in 0..8 {
        match value.as_str().and_then(|text| text.strip_prefix("${")?.strip_suffix('}')) {
            Some(path) if path.contains(':') => return value,
            Some(path) => value = path.split('.').fold(tree, |node, key| &node[key]),
            None if value == "???" => break,
            None => return value,
        }
    }
    &Json::Null
}

#[test]
fn relative_references_are_followed_and_a_broken_one_is_no_default() {
    let mut tree = json!({"model": {
        "encoder": {"attention_heads": 1},
        "decoder": {"attention_heads": "${..encoder.attention_heads}", "layers": "${.nothing}"},
    }});
    make_absolute(&mut tree, &mut Vec::new());
    let mut settings = Settings::default();
    take_nested_side("decoder", &tree, &mut settings);
    assert_eq!(settings.get::<usize>("decoder_attention_heads").unwrap(), Some(1));
    assert!(settings.get::<usize>("decoder_layers").is_err());
}
