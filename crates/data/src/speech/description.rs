//! Describing and checking a folder of manifests, for `inspect`.

use std::path::Path;

use super::labels::label_sets;
use super::{Labels, Manifest, read_label_dictionary};
use crate::Result;

/// A line for each split, and for each set of its labels in `folder`. It fails at the first fault.
pub fn describe_speech(folder: &Path) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for split in Manifest::splits_in(folder) {
        let manifest = Manifest::read(&Manifest::path_of(folder, split))?;
        let rate = manifest.first_rate()?;
        let clips = manifest.clips.len();
        manifest.check_clips(0..clips, Some(rate), manifest.has_video().then_some(1))?;
        let seconds = |clip: usize| manifest.clips[clip].samples as f64 / f64::from(rate);
        let total: f64 = (0..clips).map(seconds).sum();
        let kind = if manifest.has_video() { " with video" } else { "" };
        lines.push(format!("{split}.tsv: {clips} clips{kind}, {} at {rate} Hz", duration(total)));
        for name in label_sets(folder) {
            let path = folder.join(format!("{split}.{name}"));
            if path.exists() {
                let dictionary = read_label_dictionary(folder, &name)?;
                let labels = Labels::read(&path, &dictionary, &manifest)?;
                let count: usize = (0..clips).map(|clip| labels.of(clip).len()).sum();
                let [classes, rate] = [dictionary.size() as f64, count as f64 / total];
                lines.push(format!(
                    "{split}.{name}: {count} labels of {classes} classes, {rate:.1} a second"
                ));
            }
        }
    }
    Ok(lines)
}

/// So many `seconds`, in a unit that suits them.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} seconds"),
        ..7200.0 => format!("{:.1} minutes", seconds / 60.0),
        _ => format!("{:.1} hours", seconds / 3600.0),
    }
}
