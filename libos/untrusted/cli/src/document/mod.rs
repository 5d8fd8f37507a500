//! Reads typed values from JSON and YAML as people write them, and says where each mistake is.
//!
//! Libraries parse both. Their results become one kind of tree, so both formats get the same checks and messages.

mod json;
mod yaml;

use std::collections::HashSet;
use std::fmt::Display;
use std::rc::Rc;

use anyhow::{Error, Result, anyhow};

use crate::text::{self, nearest};

/// A parsed file.
pub struct Document {
    source: Source,
    root: Value,
}

struct Source {
    /// What messages call the file.
    name: String,
    text: String,
}

#[derive(Clone)]
struct Value {
    /// Counts bytes of the text.
    offset: usize,
    kind: Kind,
}

/// Shared, since YAML can name a value and use it again.
#[derive(Clone)]
enum Kind {
    Null,
    /// A string of JSON, or any scalar of YAML.
    Text(Rc<str>),
    /// A number or a truth value of JSON.
    Word(Rc<str>),
    List(Rc<[Value]>),
    Object(Rc<[Property]>),
}

struct Property {
    offset: usize,
    key: Rc<str>,
    value: Value,
}

impl Document {
    pub fn json(name: &str, bytes: &[u8]) -> Result<Self> {
        Self::parse(name, bytes, json::parse)
    }

    pub fn yaml(name: &str, bytes: &[u8]) -> Result<Self> {
        Self::parse(name, bytes, yaml::parse)
    }

    fn parse(name: &str, bytes: &[u8], parse: fn(&Source) -> Result<Value>) -> Result<Self> {
        let text = text::decode(bytes)
            .map_err(|line| anyhow!("{name}:{line}: this line is not UTF-8; save the file as UTF-8"))?;
        let source = Source { name: name.into(), text: text.replace("\r\n", "\n").replace('\r', "\n") };
        Ok(Self { root: parse(&source)?, source })
    }

    pub fn root(&self) -> Node<'_> {
        Node { source: &self.source, value: &self.root, name: String::new() }
    }
}

impl Source {
    fn error_at(&self, offset: usize, message: impl Display) -> Error {
        let before = &self.text[..offset];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        // Text from a web page has these, and a parser may stumble only some lines later.
        let lines = self.text.lines().take(line).enumerate();
        let lookalikes =
            lines.filter_map(|(index, text)| Some((index + 1, text.chars().find(|&c| is_false_space(c))?)));
        let hint = lookalikes.last().map_or(String::new(), |(line, found)| {
            format!(" (line {line} has U+{:04X}, which is not a plain space)", u32::from(found))
        });
        anyhow!("{}:{line}:{column}: {message}{hint}", self.name)
    }
}

fn is_false_space(c: char) -> bool {
    !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

/// A value, with what an error message needs: its file and its name, such as `mount[1].target`.
#[derive(Clone)]
pub struct Node<'a> {
    source: &'a Source,
    value: &'a Value,
    name: String,
}

impl<'a> Node<'a> {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// An error that reads "NAME `complaint`".
    pub fn error(&self, complaint: impl Display) -> Error {
        let name = if self.name.is_empty() { "the file" } else { &self.name };
        self.source.error_at(self.value.offset, format_args!("{name} {complaint}"))
    }

    /// An error that says what the value must be, and what it is.
    pub fn expected(&self, what: impl Display) -> Error {
        let found = match &self.value.kind {
            Kind::Null => "null".into(),
            Kind::Text(text) => format!("{text:?}"),
            Kind::Word(word) => word.to_string(),
            Kind::List(_) => "a list".into(),
            Kind::Object(_) => "an object".into(),
        };
        self.error(format_args!("must be {what}, not {found}"))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value.kind, Kind::List(_))
    }

    pub fn is_object(&self) -> bool {
        matches!(self.value.kind, Kind::Object(_))
    }

    /// Reads an object in which each key is one of `keys`, at most once.
    pub fn object(&self, keys: &[&str]) -> Result<Object<'a>> {
        let Kind::Object(properties) = &self.value.kind else {
            return Err(self.expected(format_args!("an object with keys such as {:?}", keys[0])));
        };
        let mut seen = HashSet::new();
        for Property { offset, key, .. } in properties.iter() {
            let error = |message: String| self.source.error_at(*offset, message);
            if !keys.contains(&&**key) {
                return Err(error(match nearest(key, keys.iter().copied()) {
                    Some(known) => format!("unknown key {key:?}; did you mean {known:?}?"),
                    None => format!("unknown key {key:?}; the keys here are {}", keys.join(", ")),
                }));
            }
            if !seen.insert(key) {
                return Err(error(format!("{key:?} appears twice; keep one")));
            }
        }
        Ok(Object { node: self.clone(), properties })
    }

    /// Reads an object whose keys are names of the user's choice. `example` shows one.
    pub fn entries(&self, example: &str) -> Result<Vec<(&'a str, Node<'a>)>> {
        let Kind::Object(properties) = &self.value.kind else {
            return Err(self.expected(format_args!("an object such as {example}")));
        };
        let keys: Vec<&str> = properties.iter().map(|property| &*property.key).collect();
        let object = self.object(&keys)?;
        Ok(keys.into_iter().filter_map(|key| Some((key, object.get(key)?))).collect())
    }

    pub fn list<T>(&self, read_element: impl FnMut(Node<'a>) -> Result<T>) -> Result<Vec<T>> {
        let Kind::List(elements) = &self.value.kind else { return Err(self.expected("a list")) };
        let elements = elements.iter().enumerate();
        elements.map(|(index, value)| self.child(value, format!("{}[{index}]", self.name))).map(read_element).collect()
    }

    /// Reads a string that C can hold.
    pub fn string(&self) -> Result<&'a str> {
        match &self.value.kind {
            Kind::Text(text) if text.contains('\0') => Err(self.expected("free of NUL characters")),
            Kind::Text(text) => Ok(text),
            _ => Err(self.expected("a string in quotes")),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        let word = self.scalar().map(str::to_lowercase);
        word.and_then(|word| word.parse().ok()).ok_or_else(|| self.expected("true or false"))
    }

    pub fn count(&self, max: u32) -> Result<u32> {
        self.whole_number(1, max)
    }

    pub fn whole_number(&self, min: u32, max: u32) -> Result<u32> {
        let number = self.scalar().and_then(|digits| digits.parse::<f64>().ok());
        match number {
            Some(number) if number.fract() == 0.0 && (min.into()..=f64::from(max)).contains(&number) => {
                Ok(number as u32)
            }
            _ => Err(self.expected(format_args!("a whole number from {min} to {max}"))),
        }
    }

    /// Reads a number of bytes. As in the original Occlum, "MB" means 2^20.
    pub fn size(&self, min: u64, max: u64) -> Result<u64> {
        let parser = parse_size::Config::new().with_binary();
        let size = self.scalar().and_then(|size| parser.parse_size(size.replace(char::is_whitespace, "")).ok());
        match size {
            None => Err(self.expected("a size such as \"32MB\" or \"1 GiB\"")),
            Some(size) if size < min => Err(self.expected(format_args!("at least {}", indicatif::BinaryBytes(min)))),
            Some(size) if size > max => Err(self.expected(format_args!("at most {}", indicatif::BinaryBytes(max)))),
            Some(size) => Ok(size),
        }
    }

    /// The text of a number or a truth value, whether or not it is in quotes.
    fn scalar(&self) -> Option<&'a str> {
        match &self.value.kind {
            Kind::Text(text) | Kind::Word(text) => Some(text.trim()),
            _ => None,
        }
    }

    fn child(&self, value: &'a Value, name: String) -> Self {
        Self { source: self.source, value, name }
    }
}

/// An object whose keys are all known.
pub struct Object<'a> {
    node: Node<'a>,
    properties: &'a [Property],
}

impl<'a> Object<'a> {
    /// The value of `key`. A null counts as absent.
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        let value = &self.properties.iter().find(|property| *property.key == *key)?.value;
        let name = if self.node.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.node.name) };
        (!matches!(value.kind, Kind::Null)).then(|| self.node.child(value, name))
    }

    pub fn require(&self, key: &str) -> Result<Node<'a>> {
        self.get(key).ok_or_else(|| self.node.error(format_args!("needs the key {key:?}")))
    }

    /// Reads the list at `key`, which is empty if it is absent.
    pub fn list<T>(&self, key: &str, read_element: impl FnMut(Node<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.get(key).map_or(Ok(Vec::new()), |node| node.list(read_element))
    }

    /// Reads the truth value at `key`, which is false if it is absent.
    pub fn flag(&self, key: &str) -> Result<bool> {
        self.get(key).map_or(Ok(false), |node| node.boolean())
    }
}
