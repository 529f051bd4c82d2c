//! Models of Transformers beside what it recorded of them with tests/fixtures/pretrained/record.py.

use std::path::{Path, PathBuf};

use ferroseq::candle::{self, Device, Tensor};
use ferroseq_data::{Sides, TokenizerOptions};
use ferroseq_model::{
    ComputeOptions, DICTIONARY_ROLES, Layout, ModelFile, PairBatch, Pass, Result, Tagging,
    Transformer, Translator,
};

const FIXTURES: &str = "tests/fixtures/pretrained";
const MODELS: [&str; 7] =
    ["marian", "marian-many", "marian-separate", "m2m100", "nllb", "mbart50", "bart"];

#[derive(serde::Deserialize)]
struct Recording {
    languages: [Option<String>; 2],
    cases: Vec<Case>,
}

#[derive(serde::Deserialize)]
struct Case {
    source: String,
    target: String,
    source_ids: Vec<usize>,
    target_ids: Vec<usize>,
}

/// Our id for each of Transformers' ids on one side of a model that has so many `rows`.
fn our_ids(file: &ModelFile, role: &str, rows: usize) -> Vec<u32> {
    let description = file.description();
    let symbols = description.tokenizers[role].pretrained().unwrap().symbols(rows);
    symbols.iter().map(|symbol| description.dictionaries[role].find(symbol).unwrap()).collect()
}

fn assert_as_recorded(model: &Path, recorded: &Path, options: &ComputeOptions) -> Result<()> {
    let Recording { languages, cases } =
        serde_json::from_slice(&std::fs::read(recorded.with_extension("json")).unwrap()).unwrap();
    let logits = candle::safetensors::load(recorded.with_extension("safetensors"), &Device::Cpu)?;
    let mut file = ModelFile::open(model)?;
    for (key, language) in ["source_lang", "target_lang"].into_iter().zip(&languages) {
        if let Some(language) = language {
            file.description_mut().settings.set(key, language.as_str());
        }
    }
    let description = file.description();
    let [source_role, target_role] = DICTIONARY_ROLES;
    let source_rows = description.tokenizers[source_role].pretrained().unwrap().size();
    let of_source =
        our_ids(&file, source_role, source_rows.min(description.dictionaries[source_role].size()));
    let of_target = our_ids(&file, target_role, logits["0"].dim(1)?);

    let compute = options.open()?;
    let files = std::slice::from_ref(&file);
    let translator = Translator::load(files, None, &TokenizerOptions::default(), &compute)?;
    let languages = Sides::from(languages.each_ref().map(Option::as_deref));
    let tags = Tagging::of(&description.settings)?.tags(languages, translator.dictionaries())?;
    let mut sources = Vec::new();
    let mut targets = Vec::new();
    for case in &cases {
        let source: Vec<_> = case.source_ids.iter().map(|&id| of_source[id]).collect();
        assert_eq!(translator.encode(&case.source), source, "{}", case.source);
        let target: Vec<_> = case.target_ids.iter().map(|&id| of_target[id]).collect();
        let tokens = description.tokenizers[target_role].encode(&case.target);
        let ids = description.dictionaries[target_role].encode(&tokens);
        assert_eq!(tags.tag_target(ids), target, "{}", case.target);
        sources.push(source);
        targets.push(target);
    }
    drop(translator);

    let mut layout = Layout::default();
    let transformer = Transformer::of_file(&file, &mut layout)?;
    let parameters = file.load_for_inference(layout, &compute)?;
    let start = description.settings.get::<String>("decoder_start_token")?;
    let start = description.dictionaries[target_role].id(start.as_deref().unwrap_or("</s>"));
    let count = logits.len();
    let ids: Vec<_> = (0..count as u32).collect();
    let starts = std::iter::repeat(start);
    let batch = PairBatch::with_starts(
        &ids,
        &sources[..count],
        &targets[..count],
        starts,
        &compute.device,
    )?;
    let (states, _) = transformer.forward(Pass::inference(&parameters), &batch)?;
    let ours = transformer.logits(&parameters, &states)?.to_device(&Device::Cpu)?;
    let ours = ours.contiguous()?.index_select(&Tensor::new(&of_target[..], &Device::Cpu)?, 1)?;
    let mut first = 0;
    for (index, target) in targets[..count].iter().enumerate() {
        let wanted = &logits[&index.to_string()];
        let found = ours.narrow(0, first, wanted.dim(0)?)?;
        let difference: f32 = (found - wanted)?.abs()?.max_all()?.to_scalar()?;
        println!("{}, pair {index}: the logits are within {difference:.1e}", model.display());
        assert!(difference < 1e-4);
        first += target.len();
    }
    Ok(())
}

fn assert_fixtures_as_recorded(options: &ComputeOptions) -> Result<()> {
    let folder = Path::new(FIXTURES);
    MODELS.iter().try_for_each(|name| {
        assert_as_recorded(&folder.join(name), &folder.join("expected").join(name), options)
    })
}

fn on_cpu() -> ComputeOptions {
    let mut options = ComputeOptions::default();
    options.cpu = true;
    options
}

#[test]
fn each_class_has_transformers_ids_and_logits() -> Result<()> {
    assert_fixtures_as_recorded(&on_cpu())
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs the cuda feature")]
fn each_class_has_those_logits_on_the_gpu() -> Result<()> {
    assert_fixtures_as_recorded(&ComputeOptions::default())
}

#[test]
#[ignore = "needs a published model, and its recording"]
fn a_published_model_has_them_too() -> Result<()> {
    let [model, recorded] = ["FERROSEQ_MODEL", "FERROSEQ_RECORDING"]
        .map(|name| PathBuf::from(std::env::var_os(name).expect(name)));
    assert_as_recorded(&model, &recorded, &on_cpu())
}
