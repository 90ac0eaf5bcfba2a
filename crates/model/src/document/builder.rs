//! Puts a parser's events together, and enforces the limits as they arrive.

use std::collections::{BTreeMap, BTreeSet};

use super::{DocumentError, Entry, Node, Value};
use crate::{limits, wording::quoted};

#[derive(Clone, Copy, PartialEq)]
pub enum Collection {
    List,
    Map,
}

struct Open {
    kind: Collection,
    line: u64,
    anchor: Option<usize>,
    /// For a map, keys and values in turn.
    children: Vec<Node>,
    bytes_before: u64,
    levels_inside: usize,
}

#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: u64,
    levels: usize,
}

#[derive(Default)]
pub struct Builder {
    open: Vec<Open>,
    anchors: BTreeMap<usize, Measured>,
    /// The least that the file would take so far if its aliases were written out.
    bytes: u64,
    root: Option<Node>,
}

impl Builder {
    pub fn scalar(&mut self, line: u64, text: &str, plain: bool, anchor: Option<usize>) -> Result<(), DocumentError> {
        let bytes = text.len() as u64 + 1;
        self.grow(line, bytes)?;
        let node = Node { line, value: Value::Scalar { text: text.into(), plain } };
        self.attach(Measured { node, bytes, levels: 0 }, anchor)
    }

    pub fn open(&mut self, line: u64, kind: Collection, anchor: Option<usize>) -> Result<(), DocumentError> {
        if self.open.len() == limits::JOB_FILE_DEPTH {
            return Err(DocumentError::too_deep(line));
        }
        self.open.push(Open { kind, line, anchor, children: Vec::new(), bytes_before: self.bytes, levels_inside: 0 });
        self.grow(line, 1)
    }

    pub fn close(&mut self) -> Result<(), DocumentError> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let value = match open.kind {
            Collection::List => Value::List(open.children.into()),
            Collection::Map => Value::Map(entries(&open.children)?.into()),
        };
        let node = Node { line: open.line, value };
        self.attach(
            Measured { node, bytes: self.bytes - open.bytes_before, levels: open.levels_inside + 1 },
            open.anchor,
        )
    }

    pub fn alias(&mut self, line: u64, anchor: usize) -> Result<(), DocumentError> {
        let Some(mut target) = self.anchors.get(&anchor).cloned() else {
            return Err(DocumentError::at(line, "an alias refers to a value that it is a part of"));
        };
        if self.open.len() + target.levels > limits::JOB_FILE_DEPTH {
            return Err(DocumentError::too_deep(line));
        }
        self.grow(line, target.bytes)?;
        target.node.line = line;
        self.attach(target, None)
    }

    pub fn finish(self) -> Option<Node> {
        self.root
    }

    fn grow(&mut self, line: u64, bytes: u64) -> Result<(), DocumentError> {
        self.bytes += bytes;
        if self.bytes > limits::JOB_FILE.0 {
            let cause = format!("with its aliases expanded, the file is larger than the limit of {}", limits::JOB_FILE);
            return Err(DocumentError { line: Some(line), cause, too_large: true });
        }
        Ok(())
    }

    fn attach(&mut self, child: Measured, anchor: Option<usize>) -> Result<(), DocumentError> {
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, child.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.levels_inside = parent.levels_inside.max(child.levels);
                parent.children.push(child.node);
            }
            // A `---` at either end of the file makes an empty document.
            None if child.node.is_null() => {}
            None if self.root.is_none() => self.root = Some(child.node),
            None => return Err(DocumentError::at(child.node.line, "a second document begins; give each its own file")),
        }
        Ok(())
    }
}

/// The map's own entries, then those that `<<` brings and that are not there yet.
fn entries(children: &[Node]) -> Result<Vec<Entry>, DocumentError> {
    let (mut own, mut merged, mut lines) = (Vec::new(), Vec::new(), BTreeMap::new());
    for [key_node, node] in children.as_chunks().0 {
        let line = key_node.line;
        let Value::Scalar { text: key, plain } = &key_node.value else {
            return Err(DocumentError::at(line, "YAML reads a value that starts with {{ as a map; quote it"));
        };
        if let Some(first) = lines.insert(key, line) {
            return Err(DocumentError::at(line, format!("{} is repeated; it is also on line {first}", quoted(key))));
        }
        match &node.value {
            Value::List(sources) if *plain && &**key == "<<" => merged.extend(sources.iter()),
            _ if *plain && &**key == "<<" => merged.push(node),
            _ => own.push(Entry { key: key.clone(), line, node: node.clone() }),
        }
    }
    let mut taken: BTreeSet<_> = lines.into_keys().collect();
    for source in merged {
        let Value::Map(entries) = &source.value else {
            return Err(DocumentError::at(source.line, "<< takes a map, or a list of maps"));
        };
        own.extend(entries.iter().filter(|entry| taken.insert(&entry.key)).cloned());
    }
    Ok(own)
}
