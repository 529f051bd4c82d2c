//! `export`.

use std::path::PathBuf;

use ferroseq_data::TokenizerOptions;
use ferroseq_model::{
    EmaChoice, ExportFormat, ExportType, HubertKind, LanguageOptions, Layout, Result, Writes,
    output_path,
};
use ferroseq_train::Registry;

/// Writing a model's weights for other tools.
#[derive(Debug, Clone, clap::Args)]
#[non_exhaustive]
pub struct Export {
    /// One of our checkpoints, a fairseq .pt, or a model of Transformers
    pub checkpoint: PathBuf,
    /// The kind of file to write
    #[arg(long, value_name = "FORMAT", default_value = "safetensors")]
    pub format: ExportFormat,
    /// The file to write, or for hf the folder
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// The weights' type
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    pub dtype: ExportType,
    /// A data folder whose dictionaries and tokenizers go into the export; a .pt has none of its own
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The weights, or their average.
    #[command(flatten)]
    pub ema: EmaChoice,
    /// The direction of translation.
    #[command(flatten)]
    pub languages: LanguageOptions,
    /// Tokenizers in place of the model's own.
    #[command(flatten)]
    pub tokenizers: TokenizerOptions,
}

impl Export {
    /// As safetensors in f32.
    pub fn new(checkpoint: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Self {
        Self {
            checkpoint: checkpoint.into(),
            format: ExportFormat::Safetensors,
            out: out.into(),
            dtype: ExportType::F32,
            data: None,
            ema: EmaChoice::default(),
            languages: LanguageOptions::default(),
            tokenizers: TokenizerOptions::default(),
        }
    }

    /// Writes the export, and returns its path.
    pub fn run(&self, registry: &Registry) -> Result<PathBuf> {
        let families = registry.families();
        let mut file = registry.open(&self.checkpoint)?;
        self.ema.apply(&mut file)?;
        let mut folder = self.data.as_deref();
        if let Some((kind, labels)) = HubertKind::of(&file).zip(folder) {
            kind.take_dictionaries(&mut file, labels)?;
            folder = None;
        }
        let data = self.languages.choose(folder, std::slice::from_mut(&mut file))?;
        if let Some(data) = &data {
            let model = families.of_file(&file)?.seq2seq(&file, &mut Layout::default())?;
            file.check_vocabularies(model.vocabulary_sizes(), data.dictionaries())?;
        }
        file.description_mut().take_text_from(data.as_ref(), &self.tokenizers)?;
        let output = if self.format == ExportFormat::Safetensors {
            output_path(&self.out, std::slice::from_ref(&file))?
        } else {
            self.out.clone()
        };
        let inputs = self.tokenizers.files().chain([file.path()]).chain(self.data.as_deref());
        Writes::Export.check(&output, inputs)?;
        families.export(&file, &output, self.format, self.dtype)?;
        log::info!("wrote {}", output.display());
        Ok(output)
    }
}
