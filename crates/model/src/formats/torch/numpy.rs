//! NumPy's scalars and small arrays, which stand for plain values in settings and counters.

use super::pickle::{Id, Node, Pickle};

/// A list of rates is the longest array that means anything here.
const MAX_ELEMENTS: usize = 1000;

/// The kind of a NumPy `dtype`, such as `f`, and the bytes of one element.
struct DataType {
    kind: char,
    size: usize,
    is_big_endian: bool,
}

impl DataType {
    fn unsigned(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rev().fold(0, append)
        }
    }

    fn decode(&self, bytes: &[u8]) -> Option<Node<'static>> {
        let bits = self.unsigned(bytes);
        Some(match (self.kind, bytes.len()) {
            ('b', 1) => Node::Bool(bits != 0),
            ('u', 1..=8) => Node::Int(bits.try_into().ok()?),
            ('i', size @ 1..=8) => {
                let spare = 64 - 8 * size;
                Node::Int((bits << spare).cast_signed() >> spare)
            }
            ('f', 2) => Node::Float(half::f16::from_bits(bits as u16).into()),
            // The shortest decimal is what was typed: 0.1, and not 0.10000000149.
            ('f', 4) => Node::Float(f32::from_bits(bits as u32).to_string().parse().ok()?),
            ('f', 8) => Node::Float(f64::from_bits(bits)),
            ('U', _) => {
                let letters =
                    bytes.chunks(4).map(|code| char::from_u32(self.unsigned(code) as u32));
                let text: String = letters.collect::<Option<_>>()?;
                Node::Text(text.trim_end_matches('\0').to_owned().into())
            }
            _ => return None,
        })
    }
}

impl Pickle<'_> {
    /// Puts a number, a truth value, a text or a list in the place of each such NumPy object.
    pub(super) fn unwrap_numpy(&mut self) {
        let mut room = 100 * MAX_ELEMENTS;
        for id in 0..self.nodes.len() {
            if let Some(value) = self.scalar(id) {
                self.nodes[id] = value;
            } else if room >= MAX_ELEMENTS
                && let Some((dimensions, mut values)) = self.array(id)
            {
                room -= values.len();
                self.nodes[id] = if dimensions == 0 {
                    values.pop().unwrap_or(Node::None)
                } else {
                    let first = self.nodes.len();
                    self.nodes.extend(values);
                    Node::List((first..self.nodes.len()).collect())
                };
            }
        }
    }

    fn list(&self, id: Id) -> &[Id] {
        match &self.nodes[id] {
            Node::List(elements) => elements,
            _ => &[],
        }
    }

    /// The arguments and the state of an object that the function called `name` would have made.
    fn made_by(&self, id: Id, name: &str) -> Option<(&[Id], &[Id])> {
        let Node::Object { class, arguments, state, .. } = self.nodes[id] else { return None };
        let state = state.map_or(&[][..], |state| self.list(state));
        matches!(self.nodes[class], Node::Global(own) if own == name)
            .then(|| (self.list(arguments), state))
    }

    fn text(&self, id: Id) -> Option<&str> {
        match &self.nodes[id] {
            Node::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Protocol 2 has no bytes, so it spells them as a call that encodes Latin-1 text.
    fn bytes(&self, id: Id) -> Option<Vec<u8>> {
        let is_short = |length: usize| length <= 16 * MAX_ELEMENTS;
        match &self.nodes[id] {
            Node::Bytes(bytes) => is_short(bytes.len()).then(|| bytes.to_vec()),
            Node::Text(text) => is_short(text.len()).then(|| text.as_bytes().to_vec()),
            _ => {
                let (arguments, _) = self.made_by(id, "encode")?;
                let text = self.text(*arguments.first()?).filter(|text| is_short(text.len()))?;
                text.chars().map(|letter| letter.try_into().ok()).collect()
            }
        }
    }

    fn data_type(&self, id: Id) -> Option<DataType> {
        let (arguments, state) = self.made_by(id, "dtype")?;
        let mut code = self.text(*arguments.first()?)?.chars();
        let kind = code.next()?;
        let count: u16 = code.as_str().parse().ok()?;
        Some(DataType {
            kind,
            size: usize::from(count) * if kind == 'U' { 4 } else { 1 },
            is_big_endian: self.text(*state.get(1)?)? == ">",
        })
    }

    fn scalar(&self, id: Id) -> Option<Node<'static>> {
        let (&[data_type, bytes], _) = self.made_by(id, "scalar")? else { return None };
        self.data_type(data_type)?.decode(&self.bytes(bytes)?)
    }

    /// The number of dimensions, which is 0 or 1, and the elements.
    fn array(&self, id: Id) -> Option<(usize, Vec<Node<'static>>)> {
        let (_, &[_version, shape, data_type, _order, bytes]) = self.made_by(id, "_reconstruct")?
        else {
            return None;
        };
        let dimensions = self.list(shape).len();
        let data_type = self.data_type(data_type)?;
        let bytes = self.bytes(bytes)?;
        if dimensions > 1 || data_type.size == 0 || bytes.len() / data_type.size > MAX_ELEMENTS {
            return None;
        }
        let values = bytes.chunks(data_type.size).map(|element| data_type.decode(element));
        Some((dimensions, values.collect::<Option<_>>()?))
    }
}
