//! JSON, with comments and trailing commas.

use anyhow::Result;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};

use super::{Kind, Property, Source, Value};

pub fn parse(source: &Source) -> Result<Value> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    match parse_to_ast(&source.text, &CollectOptions::default(), &options).map(|parsed| parsed.value) {
        Ok(Some(value)) => Ok(convert(&source.text, &value)),
        Ok(None) => Err(source.error_at(0, "the file is empty; write {} for the defaults")),
        Err(error) => {
            let offset = source.text.floor_char_boundary(error.range().start);
            let message = match (error.kind(), source.text[offset..].chars().next()) {
                (_, Some('“' | '”' | '‘' | '’')) => "this is a curly quote; use a straight one (\")".into(),
                (ParseErrorKind::UnexpectedToken, Some(found)) => format!("{found:?} is not JSON; remove it"),
                (kind, _) => kind.to_string().to_lowercase(),
            };
            Err(source.error_at(offset, message))
        }
    }
}

/// The parser limits the depth.
fn convert(text: &str, value: &ast::Value) -> Value {
    let property = |property: &ast::ObjectProp| Property {
        offset: property.start(),
        key: property.name.as_str().into(),
        value: convert(text, &property.value),
    };
    let kind = match value {
        ast::Value::NullKeyword(_) => Kind::Null,
        ast::Value::StringLit(string) => Kind::Text((*string.value).into()),
        ast::Value::NumberLit(_) | ast::Value::BooleanLit(_) => Kind::Word(value.text(text).into()),
        ast::Value::Array(array) => Kind::List(array.elements.iter().map(|element| convert(text, element)).collect()),
        ast::Value::Object(object) => Kind::Object(object.properties.iter().map(property).collect()),
    };
    Value { offset: value.start(), kind }
}
