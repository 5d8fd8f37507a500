//! Reads typed values from JSON as people write it, and says where each mistake is.

use std::fmt::Display;

use anyhow::{Error, Result, anyhow};
use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use crate::instance::SETTINGS_FILE;
use crate::text::nearest;

/// Parses `text`, which may have comments and trailing commas.
pub fn parse(text: &str) -> Result<Value<'_>> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    match parse_to_ast(text, &CollectOptions::default(), &options) {
        Ok(parsed) => parsed.value.ok_or_else(|| error_at(text, 0, "the file is empty; write {} for the defaults")),
        Err(error) => {
            let message = match (error.kind(), text[error.range().start..].chars().next()) {
                (_, Some('“' | '”' | '‘' | '’')) => "this is a curly quote; use a straight one (\")".into(),
                (ParseErrorKind::UnexpectedToken, Some(found)) => format!("{found:?} is not JSON; remove it"),
                (kind, _) => kind.to_string().to_lowercase(),
            };
            Err(error_at(text, error.range().start, message))
        }
    }
}

fn error_at(text: &str, offset: usize, message: impl Display) -> Error {
    let before = &text[..offset];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    anyhow!("{SETTINGS_FILE}:{line}:{column}: {message}")
}

/// A value, with what an error message needs: the text around it and its name, such as `mount[1].target`.
pub struct Node<'a> {
    text: &'a str,
    value: &'a Value<'a>,
    name: String,
}

impl<'a> Node<'a> {
    pub fn root(text: &'a str, value: &'a Value<'a>) -> Self {
        Self { text, value, name: String::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// An error that reads "NAME `complaint`".
    pub fn error(&self, complaint: impl Display) -> Error {
        let name = if self.name.is_empty() { "the file" } else { &self.name };
        error_at(self.text, self.value.start(), format_args!("{name} {complaint}"))
    }

    /// An error that says what the value must be, and what it is.
    pub fn expected(&self, what: impl Display) -> Error {
        let found = match self.value {
            Value::Object(_) => "an object",
            Value::Array(_) => "a list",
            scalar => scalar.text(self.text),
        };
        self.error(format_args!("must be {what}, not {found}"))
    }

    /// Reads an object in which each key is one of `keys`, at most once.
    pub fn object(&self, keys: &[&str]) -> Result<Object<'a>> {
        let object = self.value.as_object().ok_or_else(|| self.expected("an object in braces"))?;
        for (index, property) in object.properties.iter().enumerate() {
            let key = property.name.as_str();
            let error = |message: String| error_at(self.text, property.start(), message);
            if !keys.contains(&key) {
                return Err(error(match nearest(key, keys.iter().copied()) {
                    Some(known) => format!("unknown key {key:?}; did you mean {known:?}?"),
                    None => format!("unknown key {key:?}; the keys here are {}", keys.join(", ")),
                }));
            }
            if object.properties[..index].iter().any(|earlier| earlier.name.as_str() == key) {
                return Err(error(format!("{key:?} appears twice; keep one")));
            }
        }
        Ok(Object { node: self.child(self.value, self.name.clone()), properties: &object.properties })
    }

    pub fn list<T>(&self, read_element: impl FnMut(Node<'a>) -> Result<T>) -> Result<Vec<T>> {
        let array = self.value.as_array().ok_or_else(|| self.expected("a list in square brackets"))?;
        let elements = array.elements.iter().enumerate();
        elements.map(|(index, value)| self.child(value, format!("{}[{index}]", self.name))).map(read_element).collect()
    }

    /// Reads a string that C can hold.
    pub fn string(&self) -> Result<&'a str> {
        match self.value {
            Value::StringLit(string) if string.value.contains('\0') => Err(self.expected("free of NUL characters")),
            Value::StringLit(string) => Ok(&string.value),
            _ => Err(self.expected("a string in quotes")),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        self.scalar().and_then(|word| word.parse().ok()).ok_or_else(|| self.expected("true or false"))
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
        match self.value {
            Value::StringLit(string) => Some(string.value.trim()),
            Value::NumberLit(_) | Value::BooleanLit(_) => Some(self.value.text(self.text)),
            _ => None,
        }
    }

    fn child(&self, value: &'a Value<'a>, name: String) -> Self {
        Self { text: self.text, value, name }
    }
}

/// An object whose keys are all known.
pub struct Object<'a> {
    node: Node<'a>,
    properties: &'a [ObjectProp<'a>],
}

impl<'a> Object<'a> {
    /// The value of `key`. A null counts as absent.
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        let property = self.properties.iter().find(|property| property.name.as_str() == key)?;
        let name = if self.node.name.is_empty() { key.to_owned() } else { format!("{}.{key}", self.node.name) };
        property.value.as_null_keyword().is_none().then(|| self.node.child(&property.value, name))
    }

    pub fn require(&self, key: &str) -> Result<Node<'a>> {
        self.get(key).ok_or_else(|| self.node.error(format_args!("needs the key {key:?}")))
    }
}
