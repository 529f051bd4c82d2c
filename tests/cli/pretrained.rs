//! Translating with the models of Transformers in tests/fixtures/pretrained, and exporting them again.

use serde_json::{Value, json};

use crate::support::{Run, Sandbox, fixtures};

pub(crate) const MODELS: [&str; 7] =
    ["marian", "marian-many", "marian-separate", "m2m100", "nllb", "mbart50", "bart"];

/// What Transformers did with a model.
pub(crate) struct Recording(Value);

impl Recording {
    pub(crate) fn of(model: &str) -> Self {
        let path = fixtures().join(format!("pretrained/expected/{model}.json"));
        Self(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
    }

    /// Those of `-s` and `-t` that the model needs.
    pub(crate) fn direction(&self) -> String {
        let flags = ["-s", "-t"].iter().zip(self.0["languages"].as_array().unwrap());
        flags.filter_map(|(flag, code)| Some(format!("{flag} {} ", code.as_str()?))).collect()
    }

    /// The `source`, `greedy` or `configured` text of each case.
    pub(crate) fn lines(&self, key: &str) -> String {
        let cases = self.0["cases"].as_array().unwrap();
        cases.iter().map(|case| format!("{}\n", case[key].as_str().unwrap())).collect()
    }
}

fn edit_json(sandbox: &Sandbox, name: &str, changes: &Value) {
    let mut value: Value = serde_json::from_slice(&sandbox.read(name)).unwrap();
    value.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    sandbox.write(name, value.to_string());
}

fn assert_translates_as_recorded(
    translate: impl Fn(&str, &str) -> String,
    model: &str,
    path: &str,
) {
    let recording = Recording::of(model);
    for (flags, key) in [("--beam 1", "greedy"), ("", "configured")] {
        let line = format!("translate {path} {} {flags}", recording.direction());
        assert_eq!(translate(&line, &recording.lines("source")), recording.lines(key), "{line}");
    }
}

#[test]
fn greedy_search_and_the_models_own_give_transformers_output() {
    let sandbox = Sandbox::with_models(&MODELS);
    for model in MODELS {
        assert_translates_as_recorded(|line, input| sandbox.filter(line, input), model, model);
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn the_gpu_gives_that_output_too() {
    let sandbox = Sandbox::with_models(&MODELS);
    for model in ["marian", "nllb", "bart"] {
        let recording = Recording::of(model);
        let first =
            |key| recording.lines(key).lines().take(2).collect::<Vec<_>>().join("\n") + "\n";
        let line = format!("translate {model} {}", recording.direction());
        let run = Run::of(&mut sandbox.command(line.split_whitespace()), &first("source"));
        assert_eq!(run.succeeded().stdout, first("configured"), "{model}");
    }
}

#[test]
fn an_export_in_either_format_is_the_same_model() {
    let sandbox = Sandbox::with_models(&MODELS);
    for model in MODELS {
        sandbox.run(&format!("export {model} --out {model}.safetensors"));
        sandbox.run(&format!("export {model}.safetensors --format hf --out {model}-again"));
        for path in [format!("{model}.safetensors"), format!("{model}-again")] {
            assert_translates_as_recorded(|line, input| sandbox.filter(line, input), model, &path);
        }
        let [before, after]: [Value; 2] =
            [model.to_owned(), format!("{model}-again")].map(|path| {
                serde_json::from_slice(&sandbox.read(&format!("{path}/config.json"))).unwrap()
            });
        for key in ["model_type", "architectures", "vocab_size", "pad_token_id"] {
            assert_eq!(before[key], after[key], "{model}: {key}");
        }
    }
    // Marian's rows are reordered on the way in, and so again on the way out.
    let [before, after] = ["marian", "marian-again"]
        .map(|path| sandbox.tensors(&format!("{path}/model.safetensors")));
    for (name, values) in before {
        assert_eq!(Some(&values), after.get(&name), "{name}");
    }
}

#[test]
fn a_flag_overrides_the_generation_config() {
    let sandbox = Sandbox::with_models(&["marian"]);
    let translate = |flags: &str| {
        sandbox.filter(&format!("translate marian {flags}"), "The dog sees a mouse.\n")
    };
    let whole = translate("");
    edit_json(&sandbox, "marian/generation_config.json", &json!({"max_length": 5}));
    let cut = translate("");
    assert!(cut.len() < whole.len() / 2, "{cut}");
    assert_eq!(translate("--max-len-b 38"), whole);
    assert_eq!(translate("--no-generation-config"), whole);
}

#[test]
fn marians_tag_may_be_typed_into_the_text() {
    let sandbox = Sandbox::with_models(&["marian-many"]);
    let line = "The dog sees a mouse.\n";
    let [german, french] =
        ["de", "fr"].map(|code| sandbox.filter(&format!("translate marian-many -t {code}"), line));
    assert!(german.starts_with("Der Hund") && french.starts_with("Le chien"), "{german}{french}");
    let typed = format!(">>de<< {line}>>fr<< {line}");
    assert_eq!(sandbox.filter("translate marian-many", &typed), german.clone() + &french);
    assert_eq!(sandbox.filter("translate marian-many -t de", &typed), german + &french);

    let paragraph = ">>fr<< The dog sees a mouse. The dog sees a mouse.\n";
    let twice = format!("{} {french}", french.trim_end());
    assert_eq!(sandbox.filter("translate marian-many -t de --split-sentences", paragraph), twice);
    let mistyped = ">>de<< The dog.\n>>fra<< The dog.\n";
    Run::of(&mut sandbox.on_cpu(["translate", "marian-many"]), mistyped)
        .refused(&["line 2", ">>fra<<", ">>fr<<"]);
}

#[test]
fn a_blank_line_stays_blank_and_a_long_lines_parts_stay_apart() {
    let sandbox = Sandbox::with_models(&["nllb", "bart"]);
    for model in ["nllb -s eng_Latn -t deu_Latn", "bart"] {
        assert_eq!(sandbox.filter(&format!("translate {model}"), " \n\t\n\n"), "\n\n\n");
    }
    // Each of these is one token, and the model takes 126.
    let part = " the".repeat(126);
    let alone = sandbox.filter("translate bart", &format!("{part}\n"));
    let both = sandbox.filter("translate bart", &format!("{part}{part}\n"));
    assert_eq!(both, format!("{} {alone}", alone.trim_end()));
}

#[test]
fn a_missing_or_unknown_language_is_refused_with_the_near_ones() {
    let sandbox = Sandbox::with_models(&["nllb", "m2m100", "marian-many"]);
    sandbox.refuse("translate nllb -s eng_Latn", &["--target-lang", "deu_Latn"]);
    sandbox.refuse("translate nllb -s eng_Latn -t th", &["\"th\"", "are tha_Thai"]);
    sandbox.refuse("translate m2m100 -s EN -t de", &["\"EN\"", "are en"]);
    sandbox.refuse("translate marian-many -t fra", &["\"fra\"", "has fr, de"]);
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (file, changes, name) in [
        ("config", json!({"model_type": "t5", "architectures": ["T5Model"]}), "T5Model"),
        ("config", json!({"architectures": ["BartForCausalLM"]}), "BartForCausalLM"),
        ("config", json!({"auto_map": {"AutoModel": "own.Model"}}), "auto_map"),
        ("config", json!({"quantization_config": {}}), "quantization_config"),
        ("config", json!({"activation_function": "mish"}), "mish"),
        ("config", json!({"d_model": "wide"}), "d_model"),
        ("config", json!({"encoder_layers": 2}), "encoder.layers.1"),
        ("config", json!({"decoder_layers": 1}), "decoder.layers.1"),
        ("config", json!({"vocab_size": 90}), "90"),
        ("tokenizer_config", json!({"tokenizer_class": "T5Tokenizer"}), "T5Tokenizer"),
        ("tokenizer_config", json!({"legacy_behaviour": true}), "legacy_behaviour"),
        ("generation_config", json!({"repetition_penalty": 1.2}), "repetition_penalty"),
    ] {
        let sandbox = Sandbox::with_models(&["nllb"]);
        edit_json(&sandbox, &format!("nllb/{file}.json"), &changes);
        let line = "translate nllb -s eng_Latn -t deu_Latn";
        Run::of(&mut sandbox.on_cpu(line.split(' ')), "The dog.\n").refused(&[name]);
    }
}

#[test]
fn a_file_that_is_missing_or_only_a_pointer_is_named() {
    let line = "translate m2m100 -s en -t de";
    for file in ["vocab.json", "sentencepiece.bpe.model", "model-00002-of-00002.safetensors"] {
        let sandbox = Sandbox::with_models(&["m2m100"]);
        sandbox.write(&format!("m2m100/{file}"), "version https://git-lfs.github.com/spec/v1\n");
        sandbox.refuse(line, &[file]);
        std::fs::remove_file(sandbox.path(&format!("m2m100/{file}"))).unwrap();
        sandbox.refuse(line, &[file]);
    }
}

#[test]
fn merges_that_are_cut_short_are_refused() {
    let sandbox = Sandbox::with_models(&["bart"]);
    let merges = sandbox.text("bart/merges.txt");
    sandbox.write("bart/merges.txt", merges.lines().take(50).collect::<Vec<_>>().join("\n"));
    sandbox.refuse("translate bart", &["merges.txt", "no line makes the token"]);
}

#[test]
fn an_export_never_replaces_a_model_of_transformers() {
    let sandbox = Sandbox::with_models(&["marian", "nllb", "bart"]);
    for folder in ["marian", "nllb"] {
        let before = sandbox.list(folder);
        sandbox.refuse(&format!("export bart --format hf --out {folder}"), &["--out"]);
        assert_eq!(sandbox.list(folder), before);
    }
}
