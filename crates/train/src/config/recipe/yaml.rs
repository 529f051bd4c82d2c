//! Reading YAML into values under dotted keys, each with the line that it stands on.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use ferroseq_data::{InputError, Lines};
use ferroseq_model::{Error, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 50_000;

/// A value, and the file and line or the override that gave it.
#[derive(Debug, Clone)]
pub(super) struct Located {
    pub(super) value: Value,
    pub(super) origin: Origin,
}

#[derive(Debug, Clone)]
pub(super) enum Origin {
    Line {
        file: PathBuf,
        line: u64,
    },
    /// The text of an override.
    Override(String),
}

impl Origin {
    pub(super) fn is_override(&self) -> bool {
        matches!(self, Self::Override(_))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(formatter, "{}, line {line}", file.display()),
            Self::Override(text) => write!(formatter, "the override {text}"),
        }
    }
}

/// By keys such as `model.encoder.layers`.
pub(super) type Entries = BTreeMap<String, Located>;

enum Node {
    Leaf(Value),
    Table(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn into_value(self) -> Value {
        match self {
            Self::Leaf(value) => value,
            Self::Table(fields) => {
                fields.into_iter().map(|(key, node)| (key.value, node.into_value())).collect()
            }
        }
    }

    fn flatten(self, key: String, origin: Origin, file: &Path, entries: &mut Entries) {
        match self {
            // These flags take a whole dictionary.
            Self::Table(fields) if !key.ends_with("_args") && !key.ends_with("_overrides") => {
                for (name, node) in fields {
                    let inner =
                        if key.is_empty() { name.value } else { format!("{key}.{}", name.value) };
                    node.flatten(
                        inner,
                        Origin::Line { file: file.to_owned(), line: name.referenced.line() },
                        file,
                        entries,
                    );
                }
            }
            node => drop(entries.insert(key, Located { value: node.into_value(), origin })),
        }
    }
}

struct NodeVisitor;

macro_rules! leaves {
    ($($method:ident($kind:ty))*) => {
        $(fn $method<E>(self, value: $kind) -> std::result::Result<Node, E> { Ok(Node::Leaf(value.into())) })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value, a list or a table")
    }

    leaves!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_unit<E>(self) -> std::result::Result<Node, E> {
        Ok(Node::Leaf(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items
            .map(|item| item.map(Node::into_value))
            .collect::<std::result::Result<_, _>>()
            .map(Node::Leaf)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> std::result::Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose())
            .collect::<std::result::Result<_, _>>()
            .map(Node::Table)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

fn parse(text: &str) -> std::result::Result<Node, serde_saphyr::Error> {
    // `no` is Norwegian before it is false.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH, max_nodes: MAX_NODES, },
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// The value of an override. What is not YAML, such as `???` or `@@ `, is text.
pub(super) fn value_of(text: &str) -> Value {
    let is_structured = text.starts_with(['[', '{', '"', '\''])
        || ["null", "true", "false"].contains(&&*text.to_lowercase());
    if is_structured && let Ok(node) = parse(text) { node.into_value() } else { text.into() }
}

/// The values in the file at `path`, with `package` before their keys.
pub(super) fn read(path: &Path, package: &str) -> Result<Entries> {
    let refuse =
        |cause: String, help: &str| Error::settings(format!("{}: {cause}", path.display()), help);
    let mut start = Vec::new();
    Lines::open(path)?
        .into_bytes()
        .take(MAX_BYTES + 1)
        .read_to_end(&mut start)
        .map_err(|cause| InputError::io("read", path, &cause))?;
    if start.len() as u64 > MAX_BYTES {
        return Err(refuse(
            format!("it is larger than the limit of {MAX_BYTES} bytes"),
            "name a recipe in YAML",
        ));
    }
    let text = Lines::open(path)?.read_all()?;
    let node = parse(&text).map_err(|cause| {
        let tabbed = text.lines().position(|line| line.trim_start_matches(' ').starts_with('\t'));
        let cause = tabbed.map_or_else(
            || cause.to_string(),
            |index| format!("line {} is indented with a tab", index + 1),
        );
        refuse(cause, "mend the YAML: indent with spaces, and give each key once")
    })?;
    if !matches!(node, Node::Table(_)) {
        return Err(refuse(
            "it holds no keys".to_owned(),
            "a recipe has groups such as `task:` and `optimization:`; configs/ has examples",
        ));
    }
    let is_global =
        text.lines().any(|line| line.starts_with('#') && line.contains("@package _global_"));
    let mut entries = Entries::new();
    node.flatten(
        if is_global { String::new() } else { package.to_owned() },
        Origin::Line { file: path.to_owned(), line: 1 },
        path,
        &mut entries,
    );
    Ok(entries)
}
