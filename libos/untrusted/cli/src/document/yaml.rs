//! YAML. Every scalar but a null stays text, so that a file called `1.10` or `no` keeps its name.

use std::collections::HashMap;

use anyhow::Result;
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

use super::{Kind, Property, Source, Value, is_false_space};

const MAX_DEPTH: usize = 32;
/// With each alias counted as all that it stands for, which a few lines can make billions.
const MAX_VALUES: usize = 200_000;

struct Reader<'a> {
    source: &'a Source,
    events: Parser<'a, StrInput<'a>>,
    /// The parser counts characters. This has the offset in bytes of each.
    offsets: Vec<usize>,
    /// Each named value, and how many values it holds.
    anchors: HashMap<usize, (Kind, usize)>,
    values: usize,
}

pub fn parse(source: &Source) -> Result<Value> {
    // The parser would take it for the end of the file.
    if let Some(offset) = source.text.find('\0') {
        return Err(source.error_at(offset, "this is a NUL character; save the file as UTF-8"));
    }
    let mut reader = Reader {
        source,
        events: Parser::new_from_str(&source.text),
        offsets: source.text.char_indices().map(|(offset, _)| offset).collect(),
        anchors: HashMap::new(),
        values: 0,
    };
    let mut root = None;
    loop {
        match reader.next_event()? {
            (Event::StreamEnd, _) => return root.ok_or_else(|| source.error_at(0, "the file is empty")),
            (Event::DocumentStart(_), offset) => match reader.next_value(0)? {
                None | Some(Value { kind: Kind::Null, .. }) => {}
                Some(_) if root.is_some() => {
                    return Err(source.error_at(offset, "a second document starts here; merge the two"));
                }
                value => root = value,
            },
            _ => {}
        }
    }
}

impl<'a> Reader<'a> {
    fn offset(&self, marker: &Marker) -> usize {
        self.offsets.get(marker.index()).copied().unwrap_or(self.source.text.len())
    }

    fn next_event(&mut self) -> Result<(Event<'a>, usize)> {
        match self.events.next() {
            Some(Ok((event, span))) => Ok((event, self.offset(&span.start))),
            Some(Err(error)) => {
                let fix = if error.info().starts_with("tab") { "; indent with spaces" } else { "" };
                Err(self.source.error_at(self.offset(error.marker()), format_args!("{}{fix}", error.info())))
            }
            None => Ok((Event::StreamEnd, self.source.text.len())),
        }
    }

    /// Gives `None` at the end of a list or an object.
    fn next_value(&mut self, depth: usize) -> Result<Option<Value>> {
        let (source, values_before) = (self.source, self.values);
        let (event, offset) = self.next_event()?;
        let (kind, anchor) = match event {
            _ if depth > MAX_DEPTH => return Err(source.error_at(offset, "this is nested too deeply")),
            Event::Scalar(.., Some(tag)) | Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() =>
            {
                return Err(
                    source.error_at(offset, "a tag means nothing here; put a value that starts with ! in quotes")
                );
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, None) if is_null(&text) => (Kind::Null, anchor),
            Event::Scalar(text, ScalarStyle::Plain, ..) if looks_mistyped(&text) => {
                let fix = "remove that, or put the value in straight quotes";
                let message = format_args!("{text:?} has a comma, a curly quote or an odd space at its edge; {fix}");
                return Err(source.error_at(offset, message));
            }
            Event::Scalar(text, _, anchor, _) => (Kind::Text(text.into()), anchor),
            Event::SequenceStart(anchor, _) => (self.list(depth + 1)?, anchor),
            Event::MappingStart(anchor, _) => (self.object(depth + 1)?, anchor),
            Event::Alias(anchor) => {
                let named = self.anchors.get(&anchor);
                let (kind, values) = named.ok_or_else(|| source.error_at(offset, "a value cannot hold itself"))?;
                self.values += values;
                (kind.clone(), 0)
            }
            _ => return Ok(None),
        };
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(source.error_at(offset, format_args!("the file has more than {MAX_VALUES} values; split it")));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, (kind.clone(), self.values - values_before));
        }
        Ok(Some(Value { offset, kind }))
    }

    fn list(&mut self, depth: usize) -> Result<Kind> {
        let elements = std::iter::from_fn(|| self.next_value(depth).transpose());
        elements.collect::<Result<_>>().map(Kind::List)
    }

    fn object(&mut self, depth: usize) -> Result<Kind> {
        let mut properties = Vec::new();
        while let Some(Value { offset, kind }) = self.next_value(depth)? {
            let (Kind::Text(key), Some(value)) = (kind, self.next_value(depth)?) else {
                return Err(self.source.error_at(offset, "a key must be a word"));
            };
            properties.push(Property { offset, key, value });
        }
        Ok(Kind::Object(properties.into()))
    }
}

/// YAML would make these part of a file's name.
fn looks_mistyped(text: &str) -> bool {
    text.ends_with(',') || text.starts_with(['“', '‘']) || text.trim_matches(is_false_space) != text
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}
