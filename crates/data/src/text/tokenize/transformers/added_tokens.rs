//! The tokens that a `tokenizer_config.json` lists.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// The text of a token, which a configuration has alone or with its flags.
pub(super) fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// The tokens that `config` lists as special, besides those that have a role.
pub(super) fn listed_specials(config: &Value) -> impl Iterator<Item = &str> {
    let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| &config[key]);
    lists.into_iter().filter_map(Value::as_array).flatten().filter_map(content)
}

/// A token as `added_tokens_decoder` and a `tokenizer.json` describe it.
pub(super) fn added_token(token: &str, is_special: bool) -> Value {
    json!({
        "content": token, "special": is_special, "normalized": false,
        "lstrip": token == "<mask>", "rstrip": false, "single_word": false,
    })
}

/// The `added_tokens` of a `tokenizer.json`, in which each of the `tokens` has its id.
pub(super) fn pipeline_tokens(tokens: BTreeMap<impl Into<Value>, Value>) -> Value {
    let mut listed = Vec::new();
    for (id, mut token) in tokens {
        token["id"] = id.into();
        listed.push(token);
    }
    listed.into()
}

/// The tokens of `added_tokens_decoder`, by their ids.
pub(super) fn added_tokens(config: &Value) -> BTreeMap<u32, &Value> {
    let entries = config["added_tokens_decoder"].as_object().into_iter().flatten();
    entries.filter_map(|(id, token)| Some((id.parse().ok()?, token))).collect()
}
