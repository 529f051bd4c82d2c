//! Writing a `.pt`: torch's zip, with a pickle that describes the tensors beside it.

use std::io::Write;
use std::path::Path;

use ferroseq_data::{AtomicFile, BOS, Dictionary, EOS, InputError, PAD, UNK};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::formats::LazyTensors;
use crate::formats::stored::contiguous_strides;
use crate::{ExportType, Layout, Result, Settings};

/// How the name of a batch norm's count of batches ends. It is an i64, and decides nothing.
pub(crate) const BATCH_COUNTER: &str = ".num_batches_tracked";

/// How a checkpoint holds its settings.
pub(crate) enum Configuration<'a> {
    /// Flat, in `args`, which fairseq of any age reads. Some tools look only in `cfg`, but the fairseq
    /// that MusicBERT uses fails on one that is a plain dictionary.
    Arguments { arguments: &'a Settings, has_cfg: bool },
    /// In the groups of `cfg`, with the dictionaries of labels in `task_state`.
    Groups { cfg: Value, dictionaries: Vec<&'a Dictionary> },
}

/// A pickle of protocol 2 being written. Each method leaves one object on the reader's stack.
struct Pickle(Vec<u8>);

impl Pickle {
    fn code(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    fn global(&mut self, module: &str, name: &str) -> &mut Self {
        self.code(format!("c{module}\n{name}\n").as_bytes())
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.code(b"X").code(&(text.len() as u32).to_le_bytes()).code(text.as_bytes())
    }

    fn integer(&mut self, number: i64) -> &mut Self {
        self.code(b"\x8a\x08").code(&number.to_le_bytes())
    }

    fn sizes(&mut self, sizes: &[usize]) -> &mut Self {
        sizes.iter().fold(self.code(b"("), |pickle, &size| pickle.integer(size as i64)).code(b"t")
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.code(b"N"),
            Value::Bool(is_true) => self.code(if *is_true { b"\x88" } else { b"\x89" }),
            Value::Number(number) => match number.as_i64() {
                Some(number) => self.integer(number),
                None => self.code(b"G").code(&number.as_f64().unwrap_or_default().to_be_bytes()),
            },
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter().fold(self.code(b"]("), Self::value).code(b"e"),
            Value::Object(fields) => fields
                .iter()
                .fold(self.code(b"}("), |pickle, (key, value)| pickle.text(key).value(value))
                .code(b"u"),
        }
    }

    fn object(&mut self, module: &str, class: &str, attributes: &Value) -> &mut Self {
        self.global(module, class).code(b")\x81").value(attributes).code(b"b")
    }

    fn dictionary(&mut self, dictionary: &Dictionary) -> &mut Self {
        let ids = 0..dictionary.size() as u32;
        let symbols: Vec<_> = ids.clone().map(|id| dictionary.symbol(id)).collect();
        let indices: serde_json::Map<_, _> =
            ids.map(|id| (dictionary.symbol(id).to_owned(), id.into())).collect();
        let mut attributes = json!({"count": vec![1; symbols.len()], "symbols": symbols, "indices": indices, "nspecial": UNK + 1});
        for (name, id) in [("bos", BOS), ("pad", PAD), ("eos", EOS), ("unk", UNK)] {
            attributes[format!("{name}_word")] = dictionary.symbol(id).into();
            attributes[format!("{name}_index")] = id.into();
        }
        self.object("fairseq.data.dictionary", "Dictionary", &attributes)
    }

    /// Unlike the others, this leaves the keys and values of some entries.
    fn configuration(&mut self, configuration: &Configuration<'_>) {
        match configuration {
            Configuration::Arguments { arguments, has_cfg } => {
                let arguments = &json!(arguments);
                self.text("args").object("argparse", "Namespace", arguments);
                if *has_cfg {
                    self.text("cfg")
                        .code(b"}")
                        .text("model")
                        .object("argparse", "Namespace", arguments)
                        .code(b"s");
                }
            }
            Configuration::Groups { cfg, dictionaries } => {
                self.text("args").value(&Value::Null).text("cfg").value(cfg);
                if !dictionaries.is_empty() {
                    self.text("task_state").code(b"}").text("dictionaries").code(b"](");
                    dictionaries.iter().copied().fold(self, Self::dictionary).code(b"es");
                }
            }
        }
    }

    fn tensor(&mut self, storage_class: &str, key: usize, shape: &[usize]) -> &mut Self {
        self.global("torch._utils", "_rebuild_tensor_v2")
            .code(b"((")
            .text("storage")
            .global("torch", storage_class);
        self.text(&key.to_string())
            .text("cpu")
            .integer(shape.iter().product::<usize>() as i64)
            .code(b"tQ");
        self.integer(0).sizes(shape).sizes(&contiguous_strides(shape)).code(b"\x89");
        self.global("collections", "OrderedDict").code(b")RtR")
    }
}

/// How our pickles begin. Python's would give the dictionary a place in its memo.
const PICKLE_START: &[u8] = b"\x80\x02}(";

/// Whether [`write`] made the file with these `bytes`.
pub(in crate::formats) fn is_ours(bytes: &[u8]) -> bool {
    bytes.windows(PICKLE_START.len()).take(256).any(|window| window == PICKLE_START)
}

/// Writes a checkpoint of a fairseq run. Returns the file, for the caller to commit.
pub(crate) fn write(
    path: &Path,
    configuration: &Configuration<'_>,
    layout: &Layout,
    tensors: &LazyTensors<'_>,
    number_type: ExportType,
) -> Result<AtomicFile> {
    // Tied weights share the storage of their first name.
    let names: Vec<_> = tensors.keys().collect();
    let key = |name: &String| {
        let first = layout
            .named
            .iter()
            .find(|weight| weight.names.contains(name))
            .map_or(name, |weight| &weight.names[0]);
        names.partition_point(|other| *other < first)
    };
    let storage_class = match number_type {
        ExportType::F32 | ExportType::Int8 => "FloatStorage",
        ExportType::F16 => "HalfStorage",
        ExportType::Bf16 => "BFloat16Storage",
    };

    let mut pickle = Pickle(PICKLE_START.to_vec());
    pickle.configuration(configuration);
    pickle.text("optimizer_history").value(&json!([{
        "criterion_name": "",
        "optimizer_name": "FairseqAdam",
        "lr_scheduler_state": {"best": null},
        "num_updates": 0,
    }]));
    pickle
        .text("extra_state")
        .value(&json!({"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}}));
    pickle.text("model").global("collections", "OrderedDict").code(b")R(");
    for (name, tensor) in tensors {
        let class = if name.ends_with(BATCH_COUNTER) { "LongStorage" } else { storage_class };
        pickle.text(name).tensor(class, key(name), &tensor.shape);
    }
    pickle.code(b"uu.");

    let mut file = AtomicFile::create(path)?;
    let failure = |cause: std::io::Error| InputError::io("write", path, &cause);
    let mut archive = zip::ZipWriter::new(file.stream());
    let mut add = |name: &str, bytes: &[u8]| {
        let options = SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored)
            .with_alignment(64)
            .large_file(bytes.len() >= u32::MAX as usize);
        archive
            .start_file(format!("archive/{name}"), options)
            .map_err(Into::into)
            .and_then(|()| archive.write_all(bytes))
            .map_err(failure)
    };
    add("data.pkl", &pickle.0)?;
    for (index, (name, tensor)) in
        tensors.iter().enumerate().filter(|&(index, (name, _))| key(name) == index)
    {
        let values = (tensor.values)()?;
        let bytes = if name.ends_with(BATCH_COUNTER) {
            values.into_iter().flat_map(|count| (count as i64).to_le_bytes()).collect()
        } else {
            number_type.encode(name, &values)?
        };
        add(&format!("data/{index}"), &bytes)?;
    }
    add("version", b"3\n")?;
    archive.finish().map_err(|cause| failure(cause.into()))?;
    Ok(file)
}
