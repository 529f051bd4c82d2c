//! MIDI files as MusicBERT's octuples: reading and writing them, windows, masks and labels.

mod archives;
mod collection;
mod encode;
mod entries;
mod keyboard;
mod labels;
mod lines;
mod masking;
mod midi_edit;
mod midi_read;
mod midi_write;
mod note_text;
mod octuple;
mod quantize;
mod song;
mod sources;
mod splits;
mod windows;

pub use collection::{Collection, Duplicates};
pub use encode::encode;
pub use masking::{MaskStrategy, Masked, Masking};
pub use midi_write::to_midi;
pub use note_text::read_notes;
pub use octuple::{FIELDS, Field, MASK, Note, VOCABULARY, dictionary};
pub use quantize::{Reach, read_song};
pub use song::Song;
pub use splits::Split;
pub use windows::{Cover, WINDOW_NOTES, cover, window_ids};

// For ferroseq's other crates.
#[doc(hidden)]
pub use {
    encode::encode_by,
    labels::{LabelTable, label_dictionary},
    lines::OctupleLines,
    midi_edit::EditableSong,
    note_text::read_token_lines,
    octuple::check_dictionary,
    sources::holds_midi,
    splits::{SplitBy, SplitRule, split_of_folder, splits_of_folders},
    windows::{WindowDraw, warn_of_sparse_songs, window_count},
};
