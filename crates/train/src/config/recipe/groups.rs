//! The groups of fairseq's recipes.

/// The groups whose `_name` chooses what they describe, and the flag that does the same.
const CHOICES: [(&str, &str); 8] = [
    ("task", "task"),
    ("model", "arch"),
    ("criterion", "criterion"),
    ("optimizer", "optimizer"),
    ("lr_scheduler", "lr-scheduler"),
    ("bpe", "bpe"),
    ("tokenizer", "tokenizer"),
    ("scoring", "scoring"),
];
/// The others that training reads.
const PLAIN: [&str; 7] =
    ["common", "distributed_training", "dataset", "optimization", "checkpoint", "bmuf", "ema"];
/// These are Hydra's own, or for commands other than training.
pub(super) const UNREAD: [&str; 5] =
    ["hydra", "common_eval", "generation", "eval_lm", "interactive"];

pub(super) fn all() -> impl Iterator<Item = &'static str> {
    PLAIN.into_iter().chain(CHOICES.map(|(group, _)| group))
}

pub(super) fn is_group(name: &str) -> bool {
    all().any(|group| group == name)
}

/// The flag that `group._name` stands for.
pub(super) fn choosing_flag(group: &str) -> Option<&'static str> {
    CHOICES.into_iter().find(|choice| choice.0 == group).map(|(_, flag)| flag)
}

pub(super) fn is_choice(group: &str) -> bool {
    choosing_flag(group).is_some()
}
