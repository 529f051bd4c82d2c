//! A classifier's classes, and what its logits say about them.

use ferroseq_data::{Dictionary, UNK};
use ferroseq_model::{ModelFile, Resolver};

use crate::Result;

pub(super) const SINGLE_LABEL: &str = "sentence_prediction";
pub(super) const MULTILABEL: &str = "sentence_prediction_multilabel";
/// The role under which the labels are stored in a model file.
pub(super) const LABELS: &str = "label";
/// Class 0 has this id in a dictionary of labels.
pub(super) const FIRST_CLASS: u32 = UNK + 1;

/// The names of some classes, and whether an example has one of them or any number.
#[derive(Debug, Clone)]
pub struct Classes {
    pub(super) labels: Option<Dictionary>,
    pub(super) is_multilabel: bool,
}

impl Classes {
    /// Those of a fine-tuned model. A `.pt` holds no names, so they may be given as `labels`.
    pub fn of_file(file: &ModelFile, labels: Option<Dictionary>) -> Result<Self> {
        let description = file.description();
        let is_multilabel = description.task() == Some(MULTILABEL);
        Ok(Self {
            labels: labels.or_else(|| description.dictionaries.get(LABELS).cloned()),
            is_multilabel,
        })
    }

    /// A class's label, or else its number.
    pub fn name(&self, class: usize) -> String {
        let id = FIRST_CLASS + class as u32;
        let labels = self.labels.as_ref().filter(|labels| (id as usize) < labels.size());
        labels.map_or_else(|| class.to_string(), |labels| labels.symbol(id).to_owned())
    }

    /// The classes that `logits` choose.
    pub fn chosen(&self, logits: &[f32]) -> Vec<usize> {
        let classes = 0..logits.len();
        if self.is_multilabel {
            classes.filter(|&class| logits[class] > 0.0).collect()
        } else {
            classes.rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).into_iter().collect()
        }
    }

    /// The natural logarithm of each class's probability.
    pub(super) fn log_probabilities(&self, logits: &[f32]) -> Vec<f64> {
        let logits = logits.iter().copied().map(f64::from);
        if self.is_multilabel {
            return logits.map(|logit| logit.min(0.0) - (-logit.abs()).exp().ln_1p()).collect();
        }
        let largest = logits.clone().fold(f64::NEG_INFINITY, f64::max);
        let normalizer =
            largest + logits.clone().map(|logit| (logit - largest).exp()).sum::<f64>().ln();
        logits.map(|logit| logit - normalizer).collect()
    }

    /// Each class's probability.
    pub fn probabilities(&self, logits: &[f32]) -> Vec<f32> {
        self.log_probabilities(logits).into_iter().map(|logarithm| logarithm.exp() as f32).collect()
    }

    /// The class called `name`, among the first `count`.
    pub(super) fn find(&self, name: &str, count: usize) -> std::result::Result<usize, String> {
        (0..count).find(|&class| self.name(class) == name).ok_or_else(|| {
            let names: Vec<_> = (0..count.min(20)).map(|class| self.name(class)).collect();
            format!("{name:?} is none of the labels: {}", names.join(", "))
        })
    }

    /// The log's key for a class's `score`. A label cannot break the line, or look like its next part.
    pub(super) fn key(&self, score: &str, class: usize) -> String {
        let is_unsafe = |c: char| c.is_whitespace() || c.is_control() || c == '|';
        format!("{score}_{}", self.name(class).replace(is_unsafe, "_"))
    }
}

/// The number of labels in a dictionary, less those that only pad it.
pub(super) fn count_labels(labels: &Dictionary) -> usize {
    let is_real = |id: &u32| !labels.symbol(*id).starts_with("madeupword");
    (FIRST_CLASS..labels.size() as u32).take_while(is_real).count()
}

/// Reads the pairs of a flag such as `A=1,B=2`.
pub(super) fn read_pairs<'a>(
    key: &str,
    text: &'a str,
    help: &str,
) -> Result<Vec<(&'a str, &'a str)>> {
    let mut pairs: Vec<(&str, &str)> = Vec::new();
    let mut rest = text;
    loop {
        // A name may have commas, so a pair ends at the first one after its sign.
        let sign = rest.find('=').ok_or_else(|| Resolver::invalid(key, text, help))?;
        let end = rest[sign..].find(',').map_or(rest.len(), |comma| sign + comma);
        let (name, value) = rest[..end].rsplit_once('=').expect("it has a sign");
        let name = name.trim();
        if pairs.iter().any(|pair| pair.0 == name) {
            return Err(Resolver::invalid(key, text, &format!("it names {name:?} twice")));
        }
        pairs.push((name, value.trim()));
        let Some(next) = rest.get(end + 1..) else { break };
        rest = next;
    }
    Ok(pairs)
}

#[test]
fn a_pairs_name_may_have_commas_or_be_empty() {
    let pairs = read_pairs("flag", "Violin I, II=strings, =rest,a=b=", "").unwrap();
    assert_eq!(pairs, [("Violin I, II", "strings"), ("", "rest"), ("a=b", "")]);
    assert!(["a", "a=1,b", "a=1,a=2"].iter().all(|text| read_pairs("flag", text, "").is_err()));
}
