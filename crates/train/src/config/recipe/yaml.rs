//! Reading a YAML file into values, each with the line that it stands on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ferroseq_data::Lines;
use ferroseq_model::{Error, Result};
use granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::value::{Located, Origin, Value};

const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 32;
/// For the values, with every alias copied.
const MAX_SIZE: usize = 4 << 20;

/// One file of a recipe.
#[derive(Clone)]
pub(super) struct Document {
    pub(super) fields: Vec<(String, Located)>,
    /// What its `# @package` line names.
    pub(super) package: Option<String>,
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// That of the latest event.
    line: usize,
    anchors: BTreeMap<usize, Value>,
    size: usize,
}

impl<'a> Reader<'a> {
    fn origin(&self) -> Origin {
        Origin::Line { file: self.path.to_owned(), line: self.line }
    }

    fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::settings(
            format!("{}: {cause}", self.origin()),
            "mend the YAML: indent with spaces, and give each key once",
        )
    }

    fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(cause)) => {
                let is_tabbed = |line: &str| line.trim_start_matches(' ').starts_with('\t');
                let tabbed = self.text.lines().position(is_tabbed);
                self.line = tabbed.map_or(cause.marker().line(), |index| index + 1);
                Err(self.fault(tabbed.map_or(cause.info(), |_| "it is indented with a tab".into())))
            }
            None => Err(self.fault("it ends too soon")),
        }
    }

    /// The value that starts with `event`.
    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        if depth > MAX_DEPTH {
            return Err(self.fault(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        let anchor = event.anchor_id();
        let is_container =
            matches!(event, Event::SequenceStart { .. } | Event::MappingStart { .. });
        let value = match event {
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag, .. }
                if tag.as_ref().is_none_or(|tag| tag.core_suffix() != Some("str")) =>
            {
                if value.is_empty() || value == "~" { Value::Null } else { Value::plain(&value) }
            }
            Event::Scalar { value, .. } => Value::Text(value.into_owned()),
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(&anchor_id).cloned();
                value.ok_or_else(|| self.fault("an alias stands inside its own anchor"))?
            }
            Event::SequenceStart { .. } => Value::List(self.items(depth)?),
            Event::MappingStart { .. } => Value::Table(self.fields(depth)?),
            _ => return Err(self.fault("a value is missing")),
        };
        self.size +=
            if is_container && anchor.is_none() { Value::Null.size() } else { value.size() };
        if self.size > MAX_SIZE {
            return Err(self.fault(format!("its values take more than {MAX_SIZE} bytes")));
        }
        self.anchors.extend(anchor.map(|anchor| (anchor, value.clone())));
        Ok(value)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(items),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<(String, Located)>> {
        let mut fields = Vec::new();
        let mut merged = Vec::new();
        let mut keys = BTreeSet::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd { .. } => break,
                event => self.value(event, depth + 1)?.spelled(),
            };
            if !keys.insert(key.clone()) && key != "<<" {
                return Err(self.fault(format!("the key {key} is a duplicate")));
            }
            let origin = self.origin();
            let event = self.next()?;
            match self.value(event, depth + 1)? {
                Value::List(tables) if key == "<<" => merged.extend(tables),
                table if key == "<<" => merged.push(table),
                value => fields.push((key, Located { value, origin })),
            }
        }
        for table in merged {
            let Value::Table(inherited) = table else { return Err(self.fault("<< takes a table")) };
            fields.extend(inherited.into_iter().filter(|(key, _)| keys.insert(key.clone())));
        }
        Ok(fields)
    }

    fn document(&mut self) -> Result<Value> {
        let mut document = Value::Null;
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(document),
                event if event.is_node() => match self.value(event, 0)? {
                    Value::Null => {}
                    _ if !document.is_null() => {
                        return Err(self.fault("a second document ends here"));
                    }
                    value => document = value,
                },
                _ => {}
            }
        }
    }
}

pub(super) fn holds_no_keys(path: &Path) -> Error {
    Error::settings(
        format!("{}: it holds no keys", path.display()),
        "a recipe has groups such as `task:` and `optimization:`; configs/ has examples",
    )
}

/// Reads the file once, so that it may be a pipe.
pub(super) fn read(path: &Path) -> Result<Document> {
    let text = Lines::open(path)?.read_all_within(MAX_BYTES)?.ok_or_else(|| {
        Error::settings(
            format!("{}: it is larger than the limit of {MAX_BYTES} bytes", path.display()),
            "name a recipe in YAML",
        )
    })? + "\n";
    let parser = Parser::new_from_str(&text);
    let mut reader =
        Reader { path, text: &text, parser, line: 1, anchors: BTreeMap::new(), size: 0 };
    let fields = match reader.document()? {
        Value::Table(fields) => fields,
        Value::Null => Vec::new(),
        _ => return Err(holds_no_keys(path)),
    };
    let package = text.lines().find_map(|line| {
        let directive = line.strip_prefix('#')?.trim_start().strip_prefix("@package")?;
        directive.split_whitespace().next().map(str::to_owned)
    });
    Ok(Document { fields, package })
}
