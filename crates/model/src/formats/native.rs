//! Our own format: safetensors whose metadata has a version, a checksum and the rest of the model.
//! docs/formats.md describes it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use ferroseq_data::{AtomicFile, Dictionary, InputError, Tokenizer};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use super::contents::{Contents, damaged};
use super::stored::{Element, Stored};
use super::{Description, ExportType, LazyTensors, TrainingState};
use crate::Result;

const VERSION: u32 = 1;
const VERSION_KEY: &str = "ferroseq_format";
const CHECKSUM_KEY: &str = "checksum";
const FAMILY_KEY: &str = "family";
const CONFIG_KEY: &str = "config";
const TRAINING_KEY: &str = "training";
const DICTIONARY_PREFIX: &str = "dictionary.";
const TOKENIZER_PREFIX: &str = "tokenizer.";

/// The largest header that safetensors' own readers take.
const MAX_HEADER_BYTES: usize = 100_000_000;

/// CRC-32 of what a file means, so that it holds however the header is ordered or spaced.
struct Checksum(crc32fast::Hasher);

impl Checksum {
    fn of_metadata(metadata: &BTreeMap<String, String>) -> Self {
        let mut checksum = Self(crc32fast::Hasher::new());
        for (key, value) in metadata.iter().filter(|(key, _)| *key != CHECKSUM_KEY) {
            checksum.0.update(format!("{key}\0{value}\0").as_bytes());
        }
        checksum
    }

    /// Tensors are added in the order of their names.
    fn add_tensor(&mut self, name: &str, dtype: Dtype, shape: &[usize], bytes: &[u8]) {
        self.0.update(format!("{name}\0{dtype}\0{}\0", json!(shape)).as_bytes());
        self.0.update(bytes);
    }

    fn text(self) -> String {
        format!("crc32:{:08x}", self.0.finalize())
    }
}

pub(super) fn recognizes(bytes: &[u8]) -> bool {
    bytes.get(4..9) == Some(b"\0\0\0\0{")
}

pub(super) fn read(file: &Arc<Mmap>) -> ferroseq_data::Result<Contents> {
    let stated = file.first_chunk().map_or(0, |&length| u64::from_le_bytes(length));
    if stated > MAX_HEADER_BYTES as u64 {
        return Err(damaged(format!(
            "its header has {stated} bytes, and the limit is {MAX_HEADER_BYTES}"
        )));
    }
    let (header_length, header) = SafeTensors::read_metadata(file).map_err(damaged)?;
    let metadata: BTreeMap<String, String> =
        header.metadata().clone().into_iter().flatten().collect();
    check_version(metadata.get(VERSION_KEY))?;

    let mut checksum = Checksum::of_metadata(&metadata);
    let mut tensors = BTreeMap::new();
    for (name, info) in BTreeMap::from_iter(header.tensors()) {
        let bytes =
            8 + header_length + info.data_offsets.0..8 + header_length + info.data_offsets.1;
        let element = match info.dtype {
            Dtype::F32 => Some(Element::F32),
            Dtype::F16 => Some(Element::F16),
            Dtype::BF16 => Some(Element::Bf16),
            _ => None,
        };
        let stored = element.and_then(|element| {
            Stored::new(file, bytes.clone(), element, info.shape.clone(), None)
        });
        let stored = stored
            .ok_or_else(|| rewritten(format!("{name} is {} {:?}", info.dtype, info.shape)))?;
        checksum.add_tensor(&name, info.dtype, &info.shape, &file[bytes]);
        tensors.insert(name, stored);
    }
    let stated = metadata.get(CHECKSUM_KEY).ok_or_else(|| rewritten("it has no checksum"))?;
    let found = checksum.text();
    if *stated != found {
        return Err(InputError::new(
            format!(
                "the file is damaged, or another tool has changed it: its checksum is {stated}, but its contents give {found}"
            ),
            "copy it again from its source, or use an earlier checkpoint; `export --dtype` changes the type",
        ));
    }

    let mut description = Description::default();
    let mut training = None;
    for (key, text) in &metadata {
        let unreadable = |cause| damaged(format!("{key}: {cause}"));
        if key == CONFIG_KEY {
            description.settings = serde_json::from_str(text).map_err(unreadable)?;
        } else if key == FAMILY_KEY {
            description.family = Some(text.clone());
        } else if key == TRAINING_KEY {
            training = Some(serde_json::from_str(text).map_err(unreadable)?);
        } else if let Some(role) = key.strip_prefix(DICTIONARY_PREFIX) {
            description.dictionaries.insert(role.to_owned(), Dictionary::parse(text, key)?);
        } else if let Some(role) = key.strip_prefix(TOKENIZER_PREFIX) {
            description.tokenizers.insert(role.to_owned(), Tokenizer::from_json(text)?);
        }
    }
    Ok(Contents { description, tensors, training })
}

fn rewritten(sign: impl std::fmt::Display) -> InputError {
    InputError::new(
        format!("another tool has rewritten it: {sign}"),
        "name the file as ferroseq wrote it; `export --dtype` changes the type",
    )
}

fn check_version(version: Option<&String>) -> ferroseq_data::Result<()> {
    match version.map(|version| version.parse::<u32>()) {
        Some(Ok(1..=VERSION)) => Ok(()),
        Some(Ok(newer @ 1..)) => Err(InputError::new(
            format!(
                "its format is version {newer}, and this ferroseq reads up to version {VERSION}"
            ),
            "update ferroseq",
        )),
        Some(_) => Err(damaged("its format version is not a number")),
        None => Err(InputError::new(
            format!(
                "its metadata has no {VERSION_KEY}, so it does not say what model it holds: another tool wrote it, or rewrote it without ferroseq's metadata"
            ),
            "name the checkpoint or the export as ferroseq wrote it, or a .pt of fairseq's",
        )),
    }
}

/// Returns the file, for the caller to commit.
pub(crate) fn write(
    path: &Path,
    description: &Description,
    training: Option<&TrainingState>,
    tensors: &LazyTensors<'_>,
    number_type: ExportType,
) -> Result<AtomicFile> {
    let placeholder = Checksum(crc32fast::Hasher::new()).text();
    let mut metadata = BTreeMap::from([
        // Transformers and others look for this before they load a file into torch.
        ("format".to_owned(), "pt".to_owned()),
        (VERSION_KEY.to_owned(), VERSION.to_string()),
        (CHECKSUM_KEY.to_owned(), placeholder.clone()),
        (CONFIG_KEY.to_owned(), json!(description.settings).to_string()),
    ]);
    metadata
        .extend(training.map(|training| (TRAINING_KEY.to_owned(), json!(training).to_string())));
    metadata.extend(description.family.clone().map(|family| (FAMILY_KEY.to_owned(), family)));
    for (role, dictionary) in &description.dictionaries {
        metadata.insert(format!("{DICTIONARY_PREFIX}{role}"), dictionary.to_text());
    }

    for (role, tokenizer) in &description.tokenizers {
        metadata.insert(format!("{TOKENIZER_PREFIX}{role}"), tokenizer.to_json());
    }

    let dtype = number_type.dtype();
    let mut header = serde_json::Map::from_iter([("__metadata__".to_owned(), json!(metadata))]);
    let mut end = 0;
    for (name, tensor) in tensors {
        let start = end;
        end += tensor.shape.iter().product::<usize>() * dtype.bitsize() / 8;
        header.insert(
            name.clone(),
            json!({"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}),
        );
    }
    let mut header = Value::Object(header).to_string();
    header += &" ".repeat(header.len().next_multiple_of(8) - header.len());
    if header.len() > MAX_HEADER_BYTES {
        return Err(crate::Error::input(
            format!(
                "cannot write {}: its dictionaries need a header of {} bytes, and the limit is {MAX_HEADER_BYTES}",
                path.display(),
                header.len()
            ),
            "split the text into subwords, or limit the dictionaries with --nwordssrc and --nwordstgt",
        ));
    }

    let mut file = AtomicFile::create(path)?;
    file.write(&(header.len() as u64).to_le_bytes())?;
    file.write(header.as_bytes())?;
    let mut checksum = Checksum::of_metadata(&metadata);
    for (name, tensor) in tensors {
        let bytes = number_type.encode(name, &(tensor.values)()?)?;
        checksum.add_tensor(name, dtype, &tensor.shape, &bytes);
        file.write(&bytes)?;
    }
    // Quotes inside a value are escaped, so only the key itself can match.
    let key = format!("\"{CHECKSUM_KEY}\":\"");
    let position =
        header.find(&format!("{key}{placeholder}")).expect("the header has the placeholder");
    file.overwrite((8 + position + key.len()) as u64, checksum.text().as_bytes())?;
    Ok(file)
}
