//! Reading a dataset.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::element::Element;
use super::index::Index;
use crate::io::{WatchedMap, with_suffix};
use crate::{Dictionary, InputError, Lines, Result};

/// Sentences of ids, read in place from a mapped file.
pub struct Dataset {
    path: PathBuf,
    index: Index,
    ids: Arc<dyn AsRef<[u8]> + Send + Sync>,
}

impl Dataset {
    /// Whether there is a dataset at `prefix`, as text or with either of its two files.
    pub fn exists(prefix: &Path) -> bool {
        prefix.is_file() || ["idx", "bin"].iter().any(|end| with_suffix(prefix, end).exists())
    }

    /// Opens `PREFIX.idx` and `PREFIX.bin`, or encodes the text at `prefix` if there is one.
    pub fn open(prefix: &Path, dictionary: &Dictionary) -> Result<Self> {
        if prefix.is_file() {
            return Self::from_text(prefix, dictionary);
        }
        let path = with_suffix(prefix, "bin");
        let index_path = with_suffix(prefix, "idx");
        let index = Index::read(&index_path)?;
        let ids = WatchedMap::open(&path)?;
        let size = (*ids).as_ref().len();
        if size as u64 != index.total_bytes() {
            return Err(InputError::new(
                format!(
                    "{} has {} bytes, but {} describes {}",
                    path.display(),
                    size,
                    index_path.display(),
                    index.total_bytes()
                ),
                "the file is cut short or the two come from different runs; copy both again, or \
                 run `preprocess` again",
            ));
        }
        Ok(Self { path, index, ids })
    }

    fn from_text(path: &Path, dictionary: &Dictionary) -> Result<Self> {
        let mut ids = Vec::new();
        let mut lengths = Vec::new();
        for line in Lines::open(path)? {
            let sentence = dictionary.encode(&line?);
            lengths.push(sentence.len() as u32);
            ids.extend(sentence.iter().flat_map(|id| id.to_le_bytes()));
        }
        let index = Index::new(Element::U32, 0, lengths);
        Ok(Self { path: path.to_owned(), index, ids: Arc::new(ids) })
    }

    /// The file that holds the sentences.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The number of sentences.
    pub fn count(&self) -> usize {
        self.index.lengths.len()
    }

    /// The number of ids in a sentence, with its `</s>`.
    pub fn length(&self, sentence: usize) -> usize {
        self.index.lengths[sentence] as usize
    }

    /// The ids of a sentence.
    pub fn get(&self, sentence: usize) -> Vec<u32> {
        self.values(self.index.bytes_of(sentence))
            .map(|id| id.try_into().unwrap_or(u32::MAX))
            .collect()
    }

    fn values(&self, bytes: Range<usize>) -> impl Iterator<Item = i64> {
        let Index { element, added, .. } = self.index;
        let values = (*self.ids).as_ref()[bytes].chunks_exact(element.size());
        values.map(move |value| element.read(value).saturating_sub(added))
    }

    /// Checks that the sentences for which `used` holds have only ids of `dictionary`.
    /// The others are not read.
    pub fn check_ids(
        &self,
        dictionary: &Dictionary,
        used: impl Fn(usize) -> bool + Sync,
    ) -> Result<()> {
        let known = 0..dictionary.size() as i64;
        let fault = (0..self.count()).into_par_iter().filter(|&i| used(i)).find_map_first(|i| {
            self.values(self.index.bytes_of(i)).find(|id| !known.contains(id)).map(|id| (i, id))
        });
        let Some((sentence, id)) = fault else { return Ok(()) };
        Err(InputError::new(
            format!(
                "{}, sentence {}: id {id} is beyond the dictionary's {} symbols",
                self.path.display(),
                sentence + 1,
                dictionary.size()
            ),
            "use the dictionary that this data was made with, or run `preprocess` again",
        ))
    }
}
