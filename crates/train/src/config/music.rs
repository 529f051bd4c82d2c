//! The flags of MusicBERT's tasks.

use std::path::PathBuf;

/// The flags of MusicBERT's tasks.
#[derive(Debug, Clone, Default, clap::Args, serde::Serialize)]
#[command(next_help_heading = "MusicBERT")]
#[non_exhaustive]
pub struct MusicOptions {
    /// The most tokens in a sample; a note is eight [default: 8192]
    #[arg(long, value_name = "N")]
    pub tokens_per_sample: Option<usize>,
    /// Binarised data: `complete` packs whole lines into a sample, and `eos` takes one each
    #[arg(long, value_name = "MODE")]
    pub sample_break_mode: Option<String>,
    /// Binarised data, and HuBERT's manifests: leave out faulty lines instead of refusing them
    #[arg(long)]
    pub skip_invalid_lines: bool,
    /// What one decision to mask covers: bar, compound or element, or several joined by + [default: bar]
    #[arg(long, value_name = "NAMES")]
    pub mask_strategy: Option<String>,
    /// The share of tokens to predict [default: 0.15]. HuBERT: the share of frames that its spans would cover if none overlapped [default: 0.65]
    #[arg(long, value_name = "X")]
    pub mask_prob: Option<f64>,
    /// The share of those that stay as they are [default: 0.1]
    #[arg(long, value_name = "X")]
    pub leave_unmasked_prob: Option<f64>,
    /// The share of those that show a random token [default: 0.1]
    #[arg(long, value_name = "X")]
    pub random_token_prob: Option<f64>,
    /// MIDI files: move each training window up or down by at most this many semitones
    #[arg(long, value_name = "N")]
    pub transpose: Option<usize>,
    /// MIDI files: a training window keeps its bars' numbers, so that the model knows where in the song it is
    #[arg(long)]
    pub keep_bars: bool,
    /// MIDI files: move each training window later by a random part of a bar, for songs that are not aligned to their bars
    #[arg(long)]
    pub shift_bar_lines: bool,
    /// MIDI files: the percentage of songs in valid, and again in test [default: 1, or 10 with labels]
    #[arg(long, value_name = "PERCENT")]
    pub held_out: Option<f64>,
    /// MIDI files: decides which songs are held out [default: 1]
    #[arg(long, alias = "split", value_name = "N")]
    pub split_seed: Option<u32>,
    /// MIDI files: what decides a song's split: its folder or its notes, or as in release 0.1 its place
    /// among the songs [default: content]
    #[arg(long, value_name = "WAY", value_parser = ["content", "order"])]
    pub split_by: Option<String>,
    /// MIDI files: also use songs that repeat another's pitches
    #[arg(long)]
    pub keep_duplicates: bool,
    /// MIDI files: a CSV or TSV with a header, a column of files and one of labels, and for notes an
    /// onset and a pitch. Without it, a song's label is its folder's name. HuBERT: the names
    /// of its sets of labels, as in km or '["km"]'
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub labels: Option<PathBuf>,
    /// That table's column of labels, or in regression several with commas [default: label]
    #[arg(long, value_name = "NAME")]
    pub label_column: Option<String>,
    /// That table's column of folds [default: fold]
    #[arg(long, value_name = "NAME")]
    pub fold_column: Option<String>,
    /// Validate on the songs of this fold
    #[arg(long, value_name = "VALUE")]
    pub valid_fold: Option<String>,
    /// Keep the songs of this fold for the test split
    #[arg(long, value_name = "VALUE")]
    pub test_fold: Option<String>,
    /// The number of classes [default: the number of labels]
    #[arg(long, value_name = "N")]
    pub num_classes: Option<usize>,
    /// The name of the classification head's weights
    #[arg(long, value_name = "NAME")]
    pub classification_head_name: Option<String>,
    /// Binarised data with labels: `truncate` cuts overlong lines down
    #[arg(long, value_name = "METHOD")]
    pub shorten_method: Option<String>,
    /// MIDI files: label each note by its track's name or number, its program, its velocity, or the table of --labels
    #[arg(long, value_name = "SOURCE", value_parser = ["track-name", "track", "program", "velocity", "table"])]
    pub note_labels: Option<String>,
    /// New names for notes' labels, as in BRIDGE=other,PIANO=other; an empty one leaves its notes unlabelled
    #[arg(long, value_name = "OLD=NEW,...")]
    pub rename_labels: Option<String>,
    /// MIDI files: fields that the model is never shown, as in velocity,instrument, or none; it remembers them
    #[arg(long, value_name = "NAMES")]
    pub hide_fields: Option<String>,
    /// Predict numbers, by their squared error, instead of a class
    #[arg(long)]
    pub regression_target: bool,
    /// Freeze the encoder, and train one linear layer on a note's vector or on a song's mean
    #[arg(long)]
    pub linear_probe: bool,
    /// How much each class counts in the gradient: balanced, or as in MELODY=2,PIANO=0.5
    #[arg(long, value_name = "WEIGHTS")]
    pub class_weights: Option<String>,
    /// The table's column that groups candidates, for MAP and HITS@k; a group is held out whole
    #[arg(long, value_name = "NAME")]
    pub group_column: Option<String>,
    /// Binarised data: so many lines in a row are a group of candidates; the paper has 50
    #[arg(long, value_name = "N")]
    pub group_size: Option<usize>,
    /// The label of a group's right answers [default: 1]
    #[arg(long, value_name = "LABEL")]
    pub positive_label: Option<String>,
    /// The values of k for HITS@k [default: 1,5,10,15,20,25]
    #[arg(long, value_name = "N,...")]
    pub hits_at: Option<String>,
}
