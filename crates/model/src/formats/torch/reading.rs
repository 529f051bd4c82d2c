//! fairseq's `.pt` checkpoints, of every age, brought to today's names.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferroseq_data::{Dictionary, InputError, Result, UNK};
use memmap2::Mmap;

use super::settings;
use super::value::{Archive, NoTensor, ONLY_FLOATS, Value};
use super::writing::BATCH_COUNTER;
use crate::formats::contents::{Contents, damaged, is_marker, slot_prefix, unsupported};
use crate::formats::label_role;
use crate::formats::stored::Stored;
use crate::{AdamState, Description, LossScale, RunningMean, Settings, TrainingState};

type Named = Vec<(String, Stored)>;

pub(in crate::formats) fn read(file: &Arc<Mmap>) -> Result<Contents> {
    let archive = Archive::read(file)?;
    let checkpoint = archive.root();
    let (Some(model), Some(mut settings)) = (checkpoint.get("model"), settings::read(checkpoint))
    else {
        return Err(InputError::new(
            "it is a torch file, but lacks the `model` and the `args` or `cfg` of a fairseq checkpoint",
            "name a checkpoint that fairseq-train wrote",
        ));
    };
    let architecture = settings.value("arch").and_then(|name| name.as_str()).unwrap_or("not named");
    let mut weights = named_weights(model, &format!("; its architecture is {architecture}"))?;
    weights.retain(|(name, _)| !name.ends_with(BATCH_COUNTER));
    note_missing_closing_norms(&weights, &mut settings);

    let mut training = training_state(checkpoint);
    let mut tensors = BTreeMap::new();
    let optimizer = checkpoint.get("last_optimizer_state");
    if let Some((state, Adam { state: adam, moments, skipped_steps })) =
        training.as_mut().zip(optimizer.and_then(|o| adam(o, &trained(&weights, &settings))))
    {
        state.adam = Some(adam);
        state.skipped_steps = skipped_steps;
        for (prefix, moments) in AdamState::SLOTS.map(slot_prefix).iter().zip(moments) {
            tensors.extend(
                modernize(moments).map(|(name, tensor)| (format!("{prefix}{name}"), tensor)),
            );
        }
    }
    tensors.extend(modernize(weights));
    Ok(Contents {
        description: Description {
            settings,
            dictionaries: label_dictionaries(checkpoint)?,
            ..Description::default()
        },
        tensors,
        ema: modernize(ema(checkpoint).unwrap_or_default()).collect(),
        training,
    })
}

/// The dictionaries of labels that a task has stored, by their roles.
fn label_dictionaries(checkpoint: Value<'_>) -> Result<BTreeMap<String, Dictionary>> {
    let stored = checkpoint.get("task_state").and_then(|state| state.get("dictionaries"));
    let read = |(set, dictionary): (usize, Value<'_>)| {
        let symbols = dictionary.get("symbols").map(Value::elements).unwrap_or_default();
        let lines = symbols
            .into_iter()
            .skip(UNK as usize + 1)
            .map(|symbol| Some(format!("{} 1\n", symbol.text()?)));
        let text: String =
            lines.collect::<Option<_>>().ok_or_else(|| damaged("a label is not text"))?;
        Ok((label_role(set), Dictionary::parse(&text, "its dictionary of labels")?))
    };
    stored.map(Value::elements).unwrap_or_default().into_iter().enumerate().map(read).collect()
}

/// A file that has nothing but tensors by their names.
pub(in crate::formats) fn read_state_dictionary(file: &Arc<Mmap>) -> Result<Named> {
    named_weights(Archive::read(file)?.root(), "")
}

/// The tensors of a state `dictionary`. The `remark` follows the refusal of one of another kind.
fn named_weights(dictionary: Value<'_>, remark: &str) -> Result<Named> {
    let named = |(name, value): (Value<'_>, Value<'_>)| {
        let name = name.text().ok_or_else(|| damaged("a weight's name is not text"))?;
        let tensor = value.tensor().map_err(|fault| match fault {
            NoTensor::Missing => damaged(format!("the elements of {name} are not all in it")),
            NoTensor::Unsupported => {
                unsupported(format!("{name} is not a plain tensor of floats{remark}"), ONLY_FLOATS)
            }
        })?;
        Ok((name.to_owned(), tensor))
    };
    dictionary.items().into_iter().map(named).collect()
}

/// The average that `--store-ema` keeps, in f32 if the file has that too.
fn ema(checkpoint: Value<'_>) -> Option<Named> {
    let extra = checkpoint.get("extra_state")?;
    let average = extra.get("ema_fp32_params").or_else(|| extra.get("ema"))?;
    let named = |(name, value): (Value<'_>, Value<'_>)| {
        Some((name.text()?.to_owned(), value.tensor().ok()?))
    };
    average.items().into_iter().map(named).collect()
}

/// Early pre-norm models had no closing norm, which fairseq tells by their version.
fn note_missing_closing_norms(weights: &Named, settings: &mut Settings) {
    let find =
        |name: String| weights.iter().find(|weight| weight.0 == name).map(|weight| &weight.1);
    for (side, first_version_with_norm) in [("encoder", 2.0), ("decoder", 3.0)] {
        let version =
            find(format!("{side}.version")).and_then(|version| version.values().first().copied());
        let is_pre_norm = settings.flag(&format!("{side}_normalize_before")).unwrap_or(false);
        if is_pre_norm
            && version.unwrap_or(1.0) < first_version_with_norm
            && find(format!("{side}.layer_norm.weight")).is_none()
        {
            settings.set(&format!("no_{side}_final_norm"), true);
        }
    }
}

/// The tensors under the names that fairseq uses today.
fn modernize(tensors: Named) -> impl Iterator<Item = (String, Stored)> {
    tensors.into_iter().flat_map(|(name, tensor)| {
        if let Some((attention, kind)) = name.split_once(".in_proj_")
            && let Some((&rows, rest)) = tensor.shape().split_first()
        {
            let shape = [&[rows / 3], rest].concat();
            let part = |(index, which): (usize, &str)| {
                Some((
                    format!("{attention}.{which}_proj.{kind}"),
                    tensor.part(index * (tensor.length() / 3), &shape)?,
                ))
            };
            return ["q", "k", "v"].into_iter().enumerate().filter_map(part).collect();
        }
        let last_norm = if name.starts_with("encoder.") { "final" } else { "encoder_attn" };
        let name = name
            .replace("decoder.embed_out", "decoder.output_projection.weight")
            .replace("layer_norms.0", "self_attn_layer_norm")
            .replace("layer_norms.1", &format!("{last_norm}_layer_norm"))
            .replace("layer_norms.2", "final_layer_norm");
        vec![(name, tensor)]
    })
}

/// The weights in the optimiser's order. A tied one counts once, whether or not the file's copies
/// share their storage, which they do not if they came from a GPU.
fn trained<'a>(weights: &'a Named, settings: &Settings) -> Vec<&'a (String, Stored)> {
    let is_on = |key| settings.flag(key).unwrap_or(false);
    let is_tied = |name: &str| match name {
        "decoder.embed_tokens.weight" => is_on("share_all_embeddings"),
        "decoder.output_projection.weight" => {
            is_on("share_all_embeddings") || is_on("share_decoder_input_output_embed")
        }
        _ => false,
    };
    let is_buffer = |name: &str| name.ends_with(".running_mean") || name.ends_with(".running_var");
    weights
        .iter()
        .filter(|(name, _)| !is_marker(name) && !is_tied(name) && !is_buffer(name))
        .collect()
}

struct Adam {
    state: AdamState,
    moments: [Named; 2],
    skipped_steps: BTreeMap<String, u64>,
}

/// Adam's state, if that is the optimiser and its state fits `weights`. torch counts each weight's own
/// steps, and has no state for one that has never had a gradient.
fn adam(optimizer: Value<'_>, weights: &[&(String, Stored)]) -> Option<Adam> {
    let group = *optimizer.get("param_groups")?.elements().first()?;
    let states: BTreeMap<i64, Value<'_>> = optimizer
        .get("state")?
        .items()
        .into_iter()
        .filter_map(|(key, state)| Some((key.integer()?, state)))
        .collect();
    let keys = group.get("params")?.elements();
    let states: Vec<Option<Value<'_>>> =
        keys.into_iter().map(|key| states.get(&key.integer()?).copied()).collect();

    // An f16 run has one entry for all the weights, end to end.
    let is_flat = states.len() == 1;
    let state_of = |index: usize| states.get(if is_flat { 0 } else { index }).copied();
    let moments = |key: &str| -> Option<Named> {
        let mut offset = 0;
        let of_weight = |(index, (name, weight)): (usize, &&(String, Stored))| {
            let moment = match state_of(index)? {
                Some(state) if is_flat => {
                    state.get(key)?.tensor().ok()?.part(offset, weight.shape())?
                }
                Some(state) => state.get(key)?.tensor().ok()?,
                None => {
                    Stored::of_values(&vec![0.0; weight.length()], weight.shape().to_vec()).ok()?
                }
            };
            offset += weight.length();
            Some((name.clone(), moment))
        };
        weights.iter().enumerate().map(of_weight).collect()
    };
    let steps_of = |state: Option<Value<'_>>| Some(state?.get("step")?.number()? as u64);
    let betas = group.get("betas")?.to_json();
    let state = AdamState {
        step: states.iter().copied().filter_map(steps_of).max()?,
        betas: [betas[0].as_f64()?, betas[1].as_f64()?],
        epsilon: group.get("eps")?.number()?,
        weight_decay: group.get("weight_decay")?.number()?,
    };
    let skipped = |(index, (name, _)): (usize, &&(String, Stored))| {
        let own = steps_of(state_of(index)?).unwrap_or(0);
        (own < state.step).then(|| (name.clone(), state.step - own))
    };
    Some(Adam {
        state,
        moments: [moments("exp_avg")?, moments("exp_avg_sq")?],
        skipped_steps: weights.iter().enumerate().filter_map(skipped).collect(),
    })
}

fn training_state(checkpoint: Value<'_>) -> Option<TrainingState> {
    let history = *checkpoint.get("optimizer_history")?.elements().last()?;
    let extra = checkpoint.get("extra_state")?;
    let position = extra.get("train_iterator")?;
    let number = |value: Value<'_>, key| value.get(key).and_then(Value::number);
    let loss_scale = checkpoint
        .get("last_optimizer_state")
        .and_then(|optimizer| number(optimizer, "loss_scale"));
    let meters = |name| {
        extra.get("metrics").and_then(|metrics| metrics.get(name)).map(averages).unwrap_or_default()
    };
    // fairseq counts the batches of one rank.
    let ranks = checkpoint
        .get("args")
        .and_then(|flags| flags.to_json().get("distributed_world_size").cloned())
        .or_else(|| {
            Some(
                checkpoint.get("cfg")?.to_json()["distributed_training"]["distributed_world_size"]
                    .take(),
            )
        });
    let ranks = ranks.and_then(|ranks| ranks.as_f64()).unwrap_or(1.0);
    let batches_done = (ranks * number(position, "iterations_in_epoch").unwrap_or(0.0)) as usize;
    let mut state = TrainingState::default();
    state.updates = number(history, "num_updates")? as u64;
    // Old files keep a finished epoch with its full count, which the trainer moves on from.
    state.epoch = (number(position, "epoch")? as u32).max(1);
    state.batches_done = batches_done;
    state.loss_scale = loss_scale.map(|scale| LossScale { scale, clean_updates: 0 });
    state.best = number(extra, "best");
    state.seconds = number(extra, "previous_training_time").unwrap_or(0.0);
    if batches_done > 0 {
        state.epoch_meters = meters("train");
        state.interval_meters = meters("train_inner");
    }
    Some(state)
}

/// fairseq stores each meter as (priority, name, class, state).
fn averages(meters: Value<'_>) -> BTreeMap<String, RunningMean> {
    let average = |meter: Value<'_>| {
        let &[_, name, _, state] = &meter.elements()[..] else { return None };
        let sum = state.get("sum")?.number()?;
        let weight = state.get("count")?.number()?;
        (weight > 0.0).then_some((name.text()?.to_owned(), RunningMean { sum, weight }))
    };
    meters.elements().into_iter().filter_map(average).collect()
}
