//! What the flags make of the translation task: its loss, and a new model.

use ferroseq_data::DataFolder;
use ferroseq_model::{Layout, Resolver, Settings, Transformer, TransformerConfig};

use super::sampling::SamplingFlags;
use crate::tasks::rdrop::RDrop;
use crate::{Error, Result};

pub(super) const PLAIN: &str = "cross_entropy";
pub(super) const SMOOTHED: &str = "label_smoothed_cross_entropy";
/// fairseq's name for that with R-Drop. Its loss is the sum of the two passes', not their mean.
pub(super) const SUMMED: &str = "label_smoothed_cross_entropy_with_rdrop";

pub(super) struct Options {
    pub(super) criterion: String,
    pub(super) label_smoothing: f64,
    pub(super) sentence_avg: bool,
    pub(super) report_accuracy: bool,
    pub(super) truncate_source: bool,
    pub(super) upsample_primary: usize,
    pub(super) rdrop: RDrop,
    pub(super) sampling: Option<SamplingFlags>,
    /// The classes that a sampled softmax draws; 0 takes the whole softmax.
    pub(super) softmax_draws: u32,
}

impl Options {
    pub(super) fn read(reader: &mut Resolver, model: &Settings) -> Result<Self> {
        reader.refuse(&["ignore_prefix_size"])?;
        let options = Self {
            criterion: reader.value("criterion", PLAIN.to_owned())?,
            label_smoothing: reader.rate("label_smoothing", 0.0)?,
            sentence_avg: reader.value("sentence_avg", false)?,
            report_accuracy: reader.value("report_accuracy", false)?,
            truncate_source: reader.value("truncate_source", false)?,
            upsample_primary: match reader.optional::<i64>("upsample_primary")? {
                // The second is fairseq's default.
                None | Some(-1) => 1,
                Some(times @ 1..) => times as usize,
                Some(times) => {
                    return Err(Resolver::invalid("upsample_primary", times, "give at least 1"));
                }
            },
            rdrop: RDrop::read(reader, model)?,
            sampling: SamplingFlags::read(reader)?,
            softmax_draws: reader.optional("sampled_softmax")?.unwrap_or(0),
        };
        if options.label_smoothing > 0.0 && options.criterion == PLAIN {
            return Err(Error::settings(
                format!("--label-smoothing has no effect on {PLAIN}"),
                format!("add --criterion {SMOOTHED}"),
            ));
        }
        Ok(options)
    }
}

/// The model of these `settings`, of which the flags have `given` some and the rest are inherited.
pub(super) fn new_model(
    data: &DataFolder,
    mut settings: Settings,
    given: &Settings,
    layout: &mut Layout,
) -> Result<Transformer> {
    let [source, target] = data.dictionaries();
    let key = "share_all_embeddings";
    if settings.flag(key)? && !given.contains(key) && source.difference(target).is_some() {
        settings.set(key, false);
        settings.set("share_decoder_input_output_embed", true);
    }
    let config = TransformerConfig::from_settings(&settings)?;
    if config.shares_all_embeddings()
        && let Some(difference) = source.difference(target)
    {
        return Err(Error::settings(
            format!(
                "--share-all-embeddings needs one dictionary, but those in {} differ: {difference}",
                data.path().display()
            ),
            "run `preprocess` with --joined-dictionary, or use --share-decoder-input-output-embed",
        ));
    }
    Transformer::new(config, [source.size(), target.size()], layout)
}
