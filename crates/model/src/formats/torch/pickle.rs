//! Reads a Python pickle as data. A call is recorded and never made, so no code can run.

use std::borrow::Cow;
use std::collections::HashMap;

use ferroseq_data::InputError;

use crate::formats::contents::{damaged, unsupported};

/// A checkpoint takes about fifty for each weight.
const MAX_OBJECTS: usize = 1_000_000;

/// An index into [`Pickle::nodes`]. Objects may be shared and may form cycles.
pub(super) type Id = usize;

#[derive(Debug, Clone)]
pub(super) enum Node<'a> {
    /// Python's `None`, and huge integers, which have no meaning here.
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    /// A list, a tuple or a set.
    List(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// A class or a function, without its module.
    Global(&'a str),
    /// What a call would have made.
    Object {
        class: Id,
        arguments: Id,
        state: Option<Id>,
        items: Vec<(Id, Id)>,
    },
    /// A reference to something outside the pickle: in torch, a storage.
    External(Id),
}

#[derive(Debug)]
pub(super) struct Pickle<'a> {
    pub(super) nodes: Vec<Node<'a>>,
    pub(super) root: Id,
}

type Parsed<T> = Result<T, String>;

impl<'a> Pickle<'a> {
    /// Reads one pickle from the start of `bytes`, and leaves the rest there.
    pub(super) fn read(bytes: &mut &'a [u8]) -> Result<Self, InputError> {
        let mut machine = Machine {
            rest: bytes,
            nodes: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
            steps: 0,
        };
        loop {
            if machine.nodes.len().max(machine.steps / 4) > MAX_OBJECTS {
                return Err(unsupported(
                    format!("its pickle passes the limit of {MAX_OBJECTS} objects"),
                    "save it again with only the keys `cfg` or `args`, and `model`",
                ));
            }
            let offset = bytes.len() - machine.rest.len();
            match machine.step() {
                Ok(None) => {}
                Ok(Some(root)) => {
                    *bytes = machine.rest;
                    return Ok(Self { nodes: machine.nodes, root });
                }
                Err(cause) => {
                    return Err(damaged(format!("at byte {offset} of its pickle, {cause}")));
                }
            }
        }
    }
}

struct Machine<'a> {
    rest: &'a [u8],
    nodes: Vec<Node<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    /// The instructions run. Each adds at most one entry to one of the above, or to an object.
    steps: usize,
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or("the data ends early")?;
        self.rest = rest;
        Ok(taken)
    }

    /// An unsigned little-endian number of `size` bytes.
    fn number(&mut self, size: usize) -> Parsed<usize> {
        Ok(self.take(size)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their count, which takes `size` bytes.
    fn counted(&mut self, size: usize) -> Parsed<&'a [u8]> {
        let count = self.number(size)?;
        self.take(count)
    }

    fn line(&mut self) -> Parsed<&'a str> {
        let length =
            self.rest.iter().position(|&byte| byte == b'\n').ok_or("the data ends early")?;
        std::str::from_utf8(&self.take(length + 1)?[..length])
            .map_err(|_| "a name is not text".to_owned())
    }

    fn top(&self) -> Parsed<Id> {
        Ok(*self.stack.last().ok_or("a value is missing")?)
    }

    fn pop_many(&mut self, count: usize) -> Parsed<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).ok_or("a value is missing")?;
        Ok(self.stack.split_off(start))
    }

    fn pop(&mut self) -> Parsed<Id> {
        Ok(self.pop_many(1)?[0])
    }

    fn pop_to_mark(&mut self) -> Parsed<Vec<Id>> {
        let mark = self.marks.pop().ok_or("a mark is missing")?;
        self.pop_many(self.stack.len().saturating_sub(mark))
    }

    fn append(&mut self, values: Vec<Id>) -> Parsed<()> {
        let target = self.top()?;
        if let Node::List(items) = &mut self.nodes[target] {
            items.extend(values);
        }
        Ok(())
    }

    fn set_items(&mut self, flat: &[Id]) -> Parsed<()> {
        let target = self.top()?;
        if let Node::Dict(items) | Node::Object { items, .. } = &mut self.nodes[target] {
            items.extend(flat.as_chunks().0.iter().map(|&[key, value]| (key, value)));
        }
        Ok(())
    }

    /// Runs one instruction. Returns the root at the last.
    fn step(&mut self) -> Parsed<Option<Id>> {
        self.steps += 1;
        let code = self.take(1)?[0];
        if code == b'.' {
            return self.pop().map(Some);
        }
        match self.make(code)? {
            Some(node) => {
                self.stack.push(self.nodes.len());
                self.nodes.push(node);
            }
            None => self.arrange(code)?,
        }
        Ok(None)
    }

    /// The instructions that make a new object.
    fn make(&mut self, code: u8) -> Parsed<Option<Node<'a>>> {
        let text = |bytes| {
            str::from_utf8(bytes).map_or(Node::Bytes(bytes), |text| Node::Text(text.into()))
        };
        Ok(Some(match code {
            b'N' => Node::None,
            0x88 | 0x89 => Node::Bool(code == 0x88),
            b'K' => Node::Int(self.number(1)? as i64),
            b'M' => Node::Int(self.number(2)? as i64),
            b'J' => Node::Int((self.number(4)? as i32).into()),
            0x8A => long(self.counted(1)?),
            0x8B => long(self.counted(4)?),
            b'G' => Node::Float(f64::from_bits((self.number(8)? as u64).swap_bytes())),
            b'U' | 0x8C => text(self.counted(1)?),
            b'T' | b'X' => text(self.counted(4)?),
            0x8D => text(self.counted(8)?),
            b'C' => Node::Bytes(self.counted(1)?),
            b'B' => Node::Bytes(self.counted(4)?),
            0x8E | 0x96 => Node::Bytes(self.counted(8)?),
            b']' | b')' | 0x8F => Node::List(Vec::new()),
            0x85..=0x87 => Node::List(self.pop_many(usize::from(code - 0x84))?),
            b't' | b'l' | 0x91 => Node::List(self.pop_to_mark()?),
            b'}' => Node::Dict(Vec::new()),
            b'c' => Node::Global(self.line().and_then(|_module| self.line())?),
            0x93 => match self.pop_many(2).map(|names| &self.nodes[names[1]])? {
                Node::Text(Cow::Borrowed(name)) => Node::Global(name),
                _ => return Err("a name is not text".to_owned()),
            },
            b'R' | 0x81 | 0x92 => {
                let call = self.pop_many(if code == 0x92 { 3 } else { 2 })?;
                Node::Object { class: call[0], arguments: call[1], state: None, items: Vec::new() }
            }
            b'Q' => Node::External(self.pop()?),
            _ => return Ok(None),
        }))
    }

    /// The instructions that fill, remember or move objects.
    fn arrange(&mut self, code: u8) -> Parsed<()> {
        match code {
            0x80 => _ = self.take(1)?,
            0x95 => _ = self.take(8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_to_mark()?,
            b'a' => self.pop_many(1).and_then(|values| self.append(values))?,
            b'e' | 0x90 => self.pop_to_mark().and_then(|values| self.append(values))?,
            b's' => self.pop_many(2).and_then(|flat| self.set_items(&flat))?,
            b'u' => self.pop_to_mark().and_then(|flat| self.set_items(&flat))?,
            b'b' => {
                let new_state = self.pop()?;
                let target = self.top()?;
                if let Node::Object { state, .. } = &mut self.nodes[target] {
                    *state = Some(new_state);
                }
            }
            b'q' | b'r' | 0x94 => {
                let key = if code == 0x94 {
                    self.memo.len()
                } else {
                    self.number(if code == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(key, self.top()?);
            }
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or("an object is used before it is made")?);
            }
            _ => return Err(format!("0x{code:02X} is not an instruction that torch writes")),
        }
        Ok(())
    }
}

fn long(bytes: &[u8]) -> Node<'static> {
    let sign = if bytes.last().is_some_and(|&last| last >= 0x80) { 0xFF } else { 0 };
    match bytes.len() {
        ..=8 => Node::Int(i64::from_le_bytes(std::array::from_fn(|i| {
            bytes.get(i).copied().unwrap_or(sign)
        }))),
        _ => Node::None,
    }
}
