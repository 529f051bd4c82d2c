//! Our own format: safetensors whose metadata has a version, a checksum and the rest of the model.
//! docs/formats.md describes it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::sync::Arc;

use ferroseq_data::{AtomicFile, Dictionary, InputError, Tokenizer};
use memmap2::Mmap;
use rayon::prelude::*;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use super::contents::{Contents, EMA, damaged, unsupported};
use super::stored::{Element, Stored};
use super::{Description, ExportType, LazyTensors, TrainingState};
use crate::config::TRANSFORMERS_TYPE;
use crate::{Result, Tagging};

/// A file is written in the lowest version that can describe it.
const VERSION: u32 = 2;
const VERSION_KEY: &str = "ferroseq_format";
const CHECKSUM_KEY: &str = "checksum";
const FAMILY_KEY: &str = "family";
const CONFIG_KEY: &str = "config";
const TRAINING_KEY: &str = "training";
const DICTIONARY_PREFIX: &str = "dictionary.";
/// What follows the name of a matrix in int8, in that of its scales.
pub(super) const SCALES: &str = ".scale";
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

    fn of_tensor(name: &str, dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Self {
        let mut checksum = Self(crc32fast::Hasher::new());
        checksum.0.update(format!("{name}\0{dtype}\0{}\0", json!(shape)).as_bytes());
        checksum.0.update(bytes);
        checksum
    }

    /// Tensors are added in the order of their names.
    fn add(&mut self, tensor: &Self) {
        self.0.combine(&tensor.0);
    }

    fn text(self) -> String {
        format!("crc32:{:08x}", self.0.finalize())
    }
}

pub(super) fn recognizes(bytes: &[u8]) -> bool {
    bytes.get(4..9) == Some(b"\0\0\0\0{")
}

/// A file's metadata and its tensors, which lie in it.
struct Header {
    metadata: BTreeMap<String, String>,
    tensors: Vec<(String, TensorInfo)>,
    /// The byte from which their offsets count.
    start: usize,
}

impl Header {
    fn read(file: &Mmap) -> ferroseq_data::Result<Self> {
        let stated = file.first_chunk().map_or(0, |&length| u64::from_le_bytes(length));
        if stated > MAX_HEADER_BYTES as u64 {
            return Err(damaged(format!(
                "its header has {stated} bytes, and the limit is {MAX_HEADER_BYTES}"
            )));
        }
        let (length, header) = SafeTensors::read_metadata(file).map_err(damaged)?;
        let sorted = BTreeMap::from_iter(header.tensors());
        Ok(Self {
            metadata: header.metadata().clone().into_iter().flatten().collect(),
            tensors: sorted.into_iter().map(|(name, info)| (name, info.clone())).collect(),
            start: 8 + length,
        })
    }

    fn bytes_of(&self, info: &TensorInfo) -> std::ops::Range<usize> {
        self.start + info.data_offsets.0..self.start + info.data_offsets.1
    }

    /// `None` unless it is of floats or, if that is allowed, in int8.
    fn tensor(&self, file: &Arc<Mmap>, info: &TensorInfo, allows_int8: bool) -> Option<Stored> {
        let element = match info.dtype {
            Dtype::F32 => Element::F32,
            Dtype::F16 => Element::F16,
            Dtype::BF16 => Element::Bf16,
            Dtype::I8 if allows_int8 => Element::I8,
            _ => return None,
        };
        Stored::new(file, self.bytes_of(info), element, info.shape.clone(), None)
    }
}

/// Whether it is sound safetensors of another program.
pub(super) fn is_foreign(file: &Mmap) -> bool {
    Header::read(file).is_ok_and(|header| !header.metadata.contains_key(VERSION_KEY))
}

/// The tensors of any program's file. Ours is checked by its checksum.
pub(super) fn read_tensors(file: &Arc<Mmap>) -> ferroseq_data::Result<Vec<(String, Stored)>> {
    let header = Header::read(file)?;
    if header.metadata.contains_key(VERSION_KEY) {
        return Ok(read(file)?.tensors.into_iter().collect());
    }
    let read_tensor = |(name, info): &(String, TensorInfo)| {
        let stored = header.tensor(file, info, false).ok_or_else(|| {
            unsupported(
                format!("{name} is {}", info.dtype),
                "it reads weights in f32, f16 and bf16",
            )
        })?;
        Ok((name.clone(), stored))
    };
    header.tensors.iter().map(read_tensor).collect()
}

pub(super) fn read(file: &Arc<Mmap>) -> ferroseq_data::Result<Contents> {
    let header = Header::read(file)?;
    let metadata = &header.metadata;
    let version = check_version(metadata.get(VERSION_KEY))?;

    let read_tensor = |(name, info): &(String, TensorInfo)| {
        let stored = header
            .tensor(file, info, version >= 2)
            .ok_or_else(|| rewritten(format!("{name} is {} {:?}", info.dtype, info.shape)))?;
        let checksum =
            Checksum::of_tensor(name, info.dtype, &info.shape, &file[header.bytes_of(info)]);
        stored.release();
        Ok((name.clone(), stored, checksum))
    };
    let mut checksum = Checksum::of_metadata(metadata);
    let mut tensors = BTreeMap::new();
    for tensor in
        header.tensors.par_iter().map(read_tensor).collect::<Vec<ferroseq_data::Result<_>>>()
    {
        let (name, stored, own) = tensor?;
        checksum.add(&own);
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
    // Both sides often have one tokenizer, and a large one takes seconds to parse.
    let mut parsed = BTreeMap::new();
    for (key, text) in metadata {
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
            let tokenizer = match parsed.entry(text) {
                Entry::Occupied(earlier) => earlier.into_mut(),
                Entry::Vacant(new) => new.insert(Tokenizer::from_json(text)?),
            };
            description.tokenizers.insert(role.to_owned(), tokenizer.clone());
        }
    }
    attach_scales(&mut tensors)?;
    let mut ema = BTreeMap::new();
    if version >= 2 && has_ema(&description, training.as_ref()) {
        for name in tensors.keys().cloned().collect::<Vec<_>>() {
            ema.extend(tensors.remove(&format!("{EMA}{name}")).map(|stored| (name, stored)));
        }
    }
    Ok(Contents { description, tensors, ema, training })
}

/// Without an average, a model may have weights of its own under such names.
fn has_ema(description: &Description, training: Option<&TrainingState>) -> bool {
    training.is_some() && description.settings.flag("store_ema").unwrap_or(false)
}

fn attach_scales(tensors: &mut BTreeMap<String, Stored>) -> ferroseq_data::Result<()> {
    let is_int8 = |_: &String, stored: &mut Stored| stored.element() == Element::I8;
    for (name, matrix) in tensors.extract_if(.., is_int8).collect::<Vec<_>>() {
        let scales = tensors.remove(&format!("{name}{SCALES}"));
        let scaled = scales.and_then(|scales| matrix.with_scales(&scales));
        let scaled = scaled.ok_or_else(|| rewritten(format!("{name} lacks its scales")))?;
        tensors.insert(name, scaled);
    }
    Ok(())
}

fn rewritten(sign: impl std::fmt::Display) -> InputError {
    InputError::new(
        format!("another tool has rewritten it: {sign}"),
        "name the file as ferroseq wrote it; `export --dtype` changes the type",
    )
}

fn check_version(version: Option<&String>) -> ferroseq_data::Result<u32> {
    match version.map(|version| version.parse::<u32>()) {
        Some(Ok(version @ 1..=VERSION)) => Ok(version),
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
            "name the checkpoint or the export as ferroseq wrote it, a .pt of fairseq's, or the whole folder of a model of Transformers",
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
    let encoded = tensors.iter().map(|(name, tensor)| {
        let bytes = move || number_type.encode(name, &(tensor.values)()?);
        (name.clone(), Encoded::whole(number_type.dtype(), tensor.shape.clone(), bytes))
    });
    write_encoded(path, description, training, &encoded.collect())
}

/// A tensor whose bytes are made when its turn comes.
pub(super) struct Encoded<'a> {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    pub(super) parts: usize,
    /// Those of one part.
    pub(super) bytes: Box<dyn Fn(usize) -> Result<Vec<u8>> + 'a>,
}

impl<'a> Encoded<'a> {
    pub(super) fn whole(
        dtype: Dtype,
        shape: Vec<usize>,
        bytes: impl Fn() -> Result<Vec<u8>> + 'a,
    ) -> Self {
        Self { dtype, shape, parts: 1, bytes: Box::new(move |_| bytes()) }
    }
}

/// Whether the first release would take the model for another.
fn needs_second_version(description: &Description) -> bool {
    let is_set = |key: &&str| description.settings.value(key).is_some();
    let of_music = ["hide_fields", "classification_head_type", "regression_target"];
    Tagging::RULES.iter().chain(&[TRANSFORMERS_TYPE, "lora_rank"]).chain(&of_music).any(is_set)
}

pub(super) fn write_encoded(
    path: &Path,
    description: &Description,
    training: Option<&TrainingState>,
    tensors: &BTreeMap<String, Encoded<'_>>,
) -> Result<AtomicFile> {
    let placeholder = Checksum(crc32fast::Hasher::new()).text();
    let has_int8 = tensors.values().any(|tensor| tensor.dtype == Dtype::I8);
    let is_later = has_int8 || has_ema(description, training) || needs_second_version(description);
    let version = if is_later { 2 } else { 1 };
    let mut metadata = BTreeMap::from([
        // Transformers and others look for this before they load a file into torch.
        ("format".to_owned(), "pt".to_owned()),
        (VERSION_KEY.to_owned(), version.to_string()),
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

    let mut header = serde_json::Map::from_iter([("__metadata__".to_owned(), json!(metadata))]);
    let mut end = 0;
    for (name, tensor) in tensors {
        let start = end;
        end += tensor.shape.iter().product::<usize>() * tensor.dtype.bitsize() / 8;
        header.insert(
            name.clone(),
            json!({"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}),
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
        checksum.add(&Checksum::of_tensor(name, tensor.dtype, &tensor.shape, &[]));
        for part in 0..tensor.parts {
            let bytes = (tensor.bytes)(part)?;
            checksum.0.update(&bytes);
            file.write(&bytes)?;
        }
    }
    // Quotes inside a value are escaped, so only the key itself can match.
    let key = format!("\"{CHECKSUM_KEY}\":\"");
    let position =
        header.find(&format!("{key}{placeholder}")).expect("the header has the placeholder");
    file.overwrite((8 + position + key.len()) as u64, checksum.text().as_bytes())?;
    Ok(file)
}
