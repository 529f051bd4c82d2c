//! Looking into a pickled object: its dictionaries, numbers and tensors.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;

use super::pickle::{Id, Node, Pickle};
use crate::formats::stored::{Element, Stored};

/// Settings nest two or three deep; the limits stop a cycle or a shared subtree from running away.
const MAX_DEPTH: usize = 16;
const MAX_JSON_VALUES: usize = 100_000;

pub(super) const ONLY_FLOATS: &str =
    "name a checkpoint whose weights are plain floats, as they are before quantising or pruning";

/// A pickled object and the bytes of the storages that it refers to.
pub(super) struct Archive<'a> {
    pub(super) file: &'a Arc<Mmap>,
    pub(super) pickle: Pickle<'a>,
    pub(super) storages: HashMap<String, Range<usize>>,
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    archive: &'a Archive<'a>,
    id: Id,
}

pub(super) struct Storage<'a> {
    pub(super) key: &'a str,
    pub(super) element_size: usize,
    element: Option<Element>,
}

/// Why a value gives no tensor.
pub(super) enum NoTensor {
    /// It is another object, or a tensor of a type or a layout that is not read.
    Unsupported,
    /// Its elements are not in the file.
    Missing,
}

impl<'a> Value<'a> {
    pub(super) fn new(archive: &'a Archive<'a>, id: Id) -> Self {
        Self { archive, id }
    }

    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    fn node(self) -> &'a Node<'a> {
        &self.archive.pickle.nodes[self.id]
    }

    pub(super) fn text(self) -> Option<&'a str> {
        match self.node() {
            Node::Text(text) => Some(text),
            Node::Global(name) => Some(name),
            _ => None,
        }
    }

    pub(super) fn integer(self) -> Option<i64> {
        match self.node() {
            Node::Int(integer) => Some(*integer),
            _ => None,
        }
    }

    fn size(self) -> Option<usize> {
        self.integer()?.try_into().ok()
    }

    /// A finite number, which may be a tensor of one element.
    pub(super) fn number(self) -> Option<f64> {
        let number = match self.node() {
            Node::Int(integer) => *integer as f64,
            Node::Float(float) => *float,
            _ => self.tensor().ok().filter(|tensor| tensor.length() == 1)?.values()[0].into(),
        };
        number.is_finite().then_some(number)
    }

    /// The elements of a list or a tuple.
    pub(super) fn elements(self) -> Vec<Self> {
        match self.node() {
            Node::List(elements) => elements.iter().map(|&id| self.at(id)).collect(),
            _ => Vec::new(),
        }
    }

    /// The items of a dictionary, ordered or not, or else the attributes of an object.
    pub(super) fn items(self) -> Vec<(Self, Self)> {
        let pairs = |items: &[(Id, Id)]| {
            items.iter().map(|&(key, value)| (self.at(key), self.at(value))).collect()
        };
        match self.node() {
            Node::Dict(items) => pairs(items),
            Node::Object { items, .. } if !items.is_empty() => pairs(items),
            Node::Object { state: Some(state), .. } => match self.at(*state).node() {
                Node::Dict(attributes) => pairs(attributes),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        }
    }

    /// The item or attribute called `key`, unless it is absent or `None`.
    pub(super) fn get(self, key: &str) -> Option<Self> {
        let found = self.items().into_iter().rfind(|(name, _)| name.text() == Some(key));
        found.map(|(_, value)| value).filter(|value| !matches!(value.node(), Node::None))
    }

    /// The name and the arguments of the call that would have made this object.
    fn call(self) -> Option<(&'a str, Vec<Self>)> {
        let Node::Object { class, arguments, .. } = self.node() else { return None };
        Some((self.at(*class).text()?, self.at(*arguments).elements()))
    }

    pub(super) fn storage(self) -> Option<Storage<'a>> {
        let Node::External(reference) = self.node() else { return None };
        let fields = self.at(*reference).elements();
        let (element_size, element) = match fields.get(1)?.text()?.strip_suffix("Storage")? {
            "Half" => (2, Some(Element::F16)),
            "BFloat16" => (2, Some(Element::Bf16)),
            "Float" => (4, Some(Element::F32)),
            "Double" => (8, Some(Element::F64)),
            "Long" => (8, Some(Element::I64)),
            "Int" => (4, None),
            "Short" => (2, None),
            "Byte" | "Char" | "Bool" | "Untyped" => (1, None),
            _ => return None,
        };
        Some(Storage { key: fields.get(2)?.text()?, element_size, element })
    }

    /// A tensor or a parameter.
    pub(super) fn tensor(self) -> Result<Stored, NoTensor> {
        use NoTensor::{Missing, Unsupported};
        let (mut function, mut arguments) = self.call().ok_or(Unsupported)?;
        if function.starts_with("_rebuild_parameter") {
            (function, arguments) =
                arguments.first().and_then(|inner| inner.call()).ok_or(Unsupported)?;
        }
        // A tensor with attributes: the function that makes it, its class, and that one's arguments.
        if let ("_rebuild_from_type_v2", &[inner, _, inner_arguments, ..]) =
            (function, &arguments[..])
        {
            function = inner.text().ok_or(Unsupported)?;
            arguments = inner_arguments.elements();
        }
        let ("_rebuild_tensor" | "_rebuild_tensor_v2", &[storage, offset, shape, strides, ..]) =
            (function, &arguments[..])
        else {
            return Err(Unsupported);
        };
        let storage = storage.storage().ok_or(Unsupported)?;
        let element = storage.element.ok_or(Unsupported)?;
        let sizes = |list: Self| {
            list.elements().into_iter().map(Self::size).collect::<Option<Vec<_>>>().ok_or(Missing)
        };
        let strides = sizes(strides)?;
        // `expand` makes a tensor larger than its storage.
        let fault = if strides.contains(&0) { Unsupported } else { Missing };
        let bytes = self.archive.storages.get(storage.key).ok_or(Missing)?;
        let start = offset
            .size()
            .and_then(|offset| offset.checked_mul(storage.element_size)?.checked_add(bytes.start))
            .ok_or(Missing)?;
        Stored::new(self.archive.file, start..bytes.end, element, sizes(shape)?, Some(strides))
            .ok_or(fault)
    }

    /// Plain values, lists and dictionaries, out of Namespaces and OmegaConf's wrappers too.
    /// Any other object is its class's name in brackets, so that it is not taken for an absent value.
    pub(super) fn to_json(self) -> serde_json::Value {
        self.json_within(MAX_DEPTH, &mut { MAX_JSON_VALUES })
    }

    fn json_within(self, depth: usize, budget: &mut usize) -> serde_json::Value {
        use serde_json::Value as Json;
        if depth == 0 || *budget == 0 {
            return Json::Null;
        }
        *budget -= 1;
        let mut convert = |value: Self| value.json_within(depth - 1, budget);
        let class = self.call().map_or("", |(class, _)| class);
        match self.node() {
            Node::Bool(value) => Json::from(*value),
            Node::Int(value) => Json::from(*value),
            Node::Float(value) => Json::from(*value),
            Node::Text(value) => Json::from(&**value),
            Node::List(_) => self.elements().into_iter().map(convert).collect(),
            Node::Object { .. } if !["Namespace", "OrderedDict"].contains(&class) => {
                let is_content =
                    |(key, _): &(Self, Self)| matches!(key.text(), Some("_content" | "_val"));
                match (self.items().into_iter().find(is_content), self.number()) {
                    (Some((_, content)), _) => convert(content),
                    (None, Some(number)) if number.fract() == 0.0 => Json::from(number as i64),
                    (None, Some(number)) => Json::from(number),
                    (None, None) => Json::from(format!("<{class}>")),
                }
            }
            Node::Dict(_) | Node::Object { .. } => {
                let items = self.items().into_iter();
                Json::Object(
                    items
                        .filter_map(|(key, value)| Some((key.text()?.to_owned(), convert(value))))
                        .collect(),
                )
            }
            Node::None | Node::Bytes(_) | Node::Global(_) | Node::External(_) => Json::Null,
        }
    }
}
