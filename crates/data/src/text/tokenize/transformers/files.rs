//! A tokenizer's files, in memory and inside our own files, where each is deflated and in base64.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::{InputError, Result};

pub(super) const CONFIG: &str = "tokenizer_config.json";
pub(super) const PIPELINE: &str = "tokenizer.json";
pub(super) const VOCABULARY: &str = "vocab.json";
pub(super) const TARGET_VOCABULARY: &str = "target_vocab.json";
pub(super) const SOURCE_PIECES: &str = "source.spm";
pub(super) const TARGET_PIECES: &str = "target.spm";
pub(super) const PIECES: &str = "sentencepiece.bpe.model";

/// NLLB's `tokenizer.json`, the largest in use, has a quarter of this.
pub(super) const MAX_FILE_BYTES: u64 = 128 << 20;

/// The contents of each file, by its name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Files(Arc<BTreeMap<String, Vec<u8>>>);

pub(super) fn damaged(name: &str, cause: impl std::fmt::Display) -> InputError {
    InputError::new(
        format!("{name} is damaged: {cause}"),
        "mend it, or download it again; a clone of a model needs `git lfs pull`",
    )
}

impl Files {
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, bytes)| (&**name, &**bytes))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn get(&self, name: &str) -> Result<&[u8]> {
        self.0.get(name).map(|bytes| &**bytes).ok_or_else(|| damaged(name, "it is missing"))
    }

    pub(super) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(self.get(name)?).map_err(|cause| damaged(name, cause))
    }

    pub(super) fn insert(&mut self, name: &str, bytes: Vec<u8>) {
        Arc::make_mut(&mut self.0).insert(name.to_owned(), bytes);
    }

    pub(super) fn insert_json(&mut self, name: &str, value: &serde_json::Value) {
        let text = if name == CONFIG { format!("{value:#}\n") } else { value.to_string() };
        self.insert(name, text.into_bytes());
    }
}

impl Serialize for Files {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut packed = BTreeMap::new();
        for (name, bytes) in self.iter() {
            let mut deflated = Vec::new();
            DeflateEncoder::new(bytes, Compression::fast())
                .read_to_end(&mut deflated)
                .map_err(ser::Error::custom)?;
            packed.insert(name, BASE64_STANDARD.encode(deflated));
        }
        packed.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Files {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let known =
            [CONFIG, PIPELINE, VOCABULARY, TARGET_VOCABULARY, SOURCE_PIECES, TARGET_PIECES, PIECES];
        let mut files = Self::default();
        for (name, text) in BTreeMap::<String, String>::deserialize(deserializer)? {
            // An export writes each under its name.
            if !known.contains(&&*name) {
                return Err(de::Error::custom(format!("no tokenizer has a file named {name:?}")));
            }
            let deflated = BASE64_STANDARD.decode(text).map_err(de::Error::custom)?;
            let mut bytes = Vec::new();
            let mut inflated = DeflateDecoder::new(&*deflated).take(MAX_FILE_BYTES + 1);
            if inflated.read_to_end(&mut bytes).map_err(de::Error::custom)? as u64 > MAX_FILE_BYTES
            {
                return Err(de::Error::custom(format!("{name} has over {MAX_FILE_BYTES} bytes")));
            }
            files.insert(&name, bytes);
        }
        Ok(files)
    }
}
