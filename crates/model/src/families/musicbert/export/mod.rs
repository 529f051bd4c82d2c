//! MusicBERT for Transformers and for the original code.

mod fairseq;
mod transformers;

pub(super) use fairseq::write_pt;
pub(super) use transformers::write_folder;

use crate::{Export, Settings};

/// The export's settings, for a file that does not say which release wrote it.
fn portable_settings(export: &Export<'_>) -> Settings {
    let mut settings = export.description.settings.clone();
    // Release 0.1 had only this way to split songs, and did not name it.
    if export.file.is_native() && settings.contains("held_out") && !settings.contains("split_by") {
        settings.set("split_by", "order");
    }
    settings
}
