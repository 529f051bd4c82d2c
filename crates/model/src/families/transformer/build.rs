//! Declaring a transformer's weights, with fairseq's names and initialisation.

use ferroseq_data::{Dictionary, Sides};

use super::config::{TowerConfig, TransformerConfig};
use super::model::{Tower, Transformer};
use crate::formats::{OUTPUT, OUTPUT_BIAS, TABLES};
use crate::layers::{DropoutSite, Embedding, LayerNorm, Positions, Sinusoids};
use crate::weights::Init;
use crate::{
    DICTIONARY_ROLES, Error, Layout, MULTILINGUAL_TASK, ModelFile, Result, Settings, Tagging,
    WeightId,
};

impl Transformer {
    /// Declares the model's weights in `layout`, for source and target `vocabularies` of these sizes.
    pub fn new(
        config: TransformerConfig,
        vocabularies: [usize; 2],
        layout: &mut Layout,
    ) -> Result<Self> {
        let [source, target] = vocabularies;
        let architecture = &config.architecture;
        if architecture.sharing.share_all_embeddings && source != target {
            return Err(Error::settings(
                format!(
                    "--share-all-embeddings needs one dictionary, but there are {source} source and {target} target symbols"
                ),
                "run `preprocess` with --joined-dictionary, or use --share-decoder-input-output-embed",
            ));
        }
        let encoder_width = architecture.encoder.shape.width;
        let decoder_width = architecture.decoder.shape.width;

        layout.lora.clone_from(&config.lora);
        let source_table = add_table(layout, TABLES.source, source, encoder_width);
        let encoder = TowerPlan {
            name: "encoder",
            config: &architecture.encoder,
            max_length: config.max_lengths.source,
            memory_width: None,
        };
        let encoder = encoder.declare(layout, &config, source_table);

        let target_table = if architecture.sharing.share_all_embeddings {
            layout.tie(source_table, TABLES.target)
        } else {
            add_table(layout, TABLES.target, target, decoder_width)
        };
        let decoder = TowerPlan {
            name: "decoder",
            config: &architecture.decoder,
            max_length: config.max_lengths.target,
            memory_width: Some(encoder_width),
        };
        let decoder = decoder.declare(layout, &config, target_table);

        let output = if architecture.sharing.share_decoder_input_output_embed {
            layout.tie(target_table, OUTPUT)
        } else {
            layout.add_embedding(
                OUTPUT.to_owned(),
                [target, decoder_width],
                Init::Normal(deviation(decoder_width)),
            )
        };
        let roles = Sides::from(DICTIONARY_ROLES);
        let output_bias = architecture.output_bias.then(|| {
            layout.vocabularies.insert(OUTPUT_BIAS.to_owned(), roles.target);
            layout.add_constant(OUTPUT_BIAS.to_owned(), target)
        });
        if layout.lora.take().is_some() {
            layout.freeze_all_but_adapters();
        }
        for (name, role) in TABLES.zip(roles).into_iter().chain([(OUTPUT, roles.target)]) {
            layout.vocabularies.insert(name.to_owned(), role);
        }
        Ok(Self {
            config,
            vocabularies: Sides { source, target },
            encoder,
            decoder,
            output,
            output_bias,
        })
    }

    /// The model that `file` holds.
    pub fn of_file(file: &ModelFile, layout: &mut Layout) -> Result<Self> {
        Self::read(file, layout).map_err(|error| error.within(file.path().display()))
    }

    fn read(file: &ModelFile, layout: &mut Layout) -> Result<Self> {
        let description = file.description();
        let config = TransformerConfig::from_settings(&description.settings)?;
        // Another task may give the same weights another meaning.
        if let Some(task) = description.task()
            && !["translation", MULTILINGUAL_TASK].contains(&task)
            && !file.is_task_known()
        {
            return Err(Error::unknown_extension("task", task));
        }
        let source = file.table_rows(TABLES.source)?;
        let target =
            if config.shares_all_embeddings() { source } else { file.table_rows(TABLES.target)? };
        Self::new(config, [source, target], layout)
    }

    /// The settings that a run which starts from `file` takes over, unless it asks for another
    /// `architecture` by name. There are none if the file holds another kind of model.
    #[doc(hidden)]
    pub fn inherited_settings(file: &ModelFile, architecture: Option<&str>) -> Result<Settings> {
        if file.shape(TABLES.source).is_none() {
            return Ok(Settings::default());
        }
        let stored = &file.description().settings;
        let inherit = || {
            let mut settings = TransformerConfig::inherited(stored, architecture)?;
            settings.extend(Tagging::inherited(stored)?);
            Ok(settings)
        };
        inherit().map_err(|error: Error| error.within(file.path().display()))
    }

    /// Fails unless this model, read from `file`, was trained with these dictionaries. Of a `.pt`,
    /// only the sizes can be checked.
    pub fn check_dictionaries(
        &self,
        file: &ModelFile,
        dictionaries: &[Dictionary; 2],
    ) -> Result<()> {
        file.check_vocabularies(self.vocabularies, dictionaries)
    }
}

fn deviation(width: usize) -> f32 {
    (width as f32).powf(-0.5)
}

fn add_table(layout: &mut Layout, name: &str, symbols: usize, width: usize) -> WeightId {
    layout.add_embedding(name.to_owned(), [symbols, width], Init::Embedding(deviation(width)))
}

/// What tells the encoder from the decoder.
struct TowerPlan<'a> {
    name: &'static str,
    config: &'a TowerConfig,
    max_length: usize,
    /// For the decoder, the encoder's width.
    memory_width: Option<usize>,
}

impl TowerPlan<'_> {
    fn declare(self, layout: &mut Layout, model: &TransformerConfig, tokens: WeightId) -> Tower {
        let Self { name, config, max_length, memory_width } = self;
        let width = config.shape.width;
        let architecture = &model.architecture;
        let positions = if architecture.no_token_positional_embeddings {
            Positions::None
        } else if config.learned_pos {
            let table = format!("{name}.embed_positions.weight");
            Positions::learned(layout, table, max_length, width, Init::Embedding(deviation(width)))
        } else {
            Positions::Sinusoidal(Sinusoids::new(width, architecture.position_style))
        };
        let embedding = Embedding {
            tokens,
            scale: if architecture.no_scale_embedding { 1.0 } else { (width as f32).sqrt() },
            positions,
            norm: architecture
                .layernorm_embedding
                .then(|| LayerNorm::new(layout, &format!("{name}.layernorm_embedding"), width)),
            dropout: DropoutSite::new(layout, model.style.dropout),
        };
        let mut stack = config.shape.stack(layout, &model.style, name, memory_width);
        stack.pre_norm = config.normalize_before;
        stack.closing_norm =
            config.final_norm.then(|| LayerNorm::new(layout, &format!("{name}.layer_norm"), width));
        Tower { embedding, stack }
    }
}
