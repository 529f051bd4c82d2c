//! The tokens that a `generation_config.json` names. They are kept as symbols, which stay the same
//! when a vocabulary is changed.

use serde_json::Value;

/// The setting that holds a model's generation configuration.
pub(crate) const GENERATION: &str = "generation_config";

/// Our own key in a Marian `tokenizer_config.json`: the language whose tag the model was fine-tuned with.
pub(crate) const USUAL_TARGET: &str = "default_target_lang";

fn holds_tokens(key: &str) -> bool {
    key.ends_with("_token_id") || key.ends_with("_words_ids") || key.ends_with("suppress_tokens")
}

/// `None` if `convert` has nothing for a token. A list loses the entries of which that is so.
fn converted(value: &Value, convert: &impl Fn(&Value) -> Option<Value>) -> Option<Value> {
    let Some(entries) = value.as_array() else { return convert(value) };
    let kept: Vec<_> = entries.iter().filter_map(|entry| converted(entry, convert)).collect();
    (!kept.is_empty()).then(|| kept.into())
}

fn convert_all(config: &Value, convert: impl Fn(&Value) -> Option<Value>) -> Value {
    let entry = |(key, value): (&String, &Value)| {
        let value = if holds_tokens(key) { converted(value, &convert)? } else { value.clone() };
        Some((key.clone(), value))
    };
    Value::Object(config.as_object().into_iter().flatten().filter_map(entry).collect())
}

/// `config` with each id replaced by its entry in `symbols`. One that has none stays.
pub(super) fn with_symbols(config: &Value, symbols: &[String]) -> Value {
    convert_all(config, |id| {
        let symbol = id.as_u64().and_then(|id| symbols.get(id as usize));
        Some(symbol.map_or_else(|| id.clone(), |symbol| symbol.as_str().into()))
    })
}

/// The opposite.
pub(crate) fn with_ids(config: &Value, symbols: &[String]) -> Value {
    convert_all(config, |symbol| {
        symbols.iter().position(|own| symbol == own.as_str()).map(Value::from)
    })
}
