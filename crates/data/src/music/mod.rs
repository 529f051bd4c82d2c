//! MIDI files as MusicBERT's octuples: reading and writing them, windows, masks and labels.

mod account;
mod archives;
mod collection;
mod encode;
mod entries;
mod file_table;
mod hidden;
mod keyboard;
mod label_set;
mod labelling;
mod labels;
mod lines;
mod masking;
mod midi_edit;
mod midi_parts;
mod midi_read;
mod midi_write;
mod note_labels;
mod note_table;
mod note_text;
mod octuple;
mod origins;
mod quantize;
mod song;
mod sources;
mod splits;
mod stream;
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
    hidden::{Arranged, HiddenFields},
    label_set::LabelSet,
    labelling::NoteLabel,
    labels::LabelTable,
    lines::OctupleLines,
    midi_edit::EditableSong,
    note_labels::{NoteLabelSource, NoteLabeller, NoteLabels, NoteProperty},
    note_text::read_token_lines,
    octuple::check_dictionary,
    origins::{Origin, Origins},
    quantize::duration_of,
    sources::holds_midi,
    splits::{SplitBy, SplitRule, split_of_folder, splits_of_folders},
    stream::{ListedSong, SongStream},
    windows::{Moves, WindowDraw, cover_closely, warn_of_sparse_songs, window_count},
};
