//! Adds the keys shield to `Occlum.json`, and keeps the rest of the file as it is written.

use anyhow::{Context, Result};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};

use super::image::OPENSSL_SETTINGS;
use crate::instance::SETTINGS_FILE;
use crate::settings::Settings;
use crate::text::{self, quoted};

const VARIABLE: &str = "OPENSSL_CONF=";

/// The new text, unless the old has all that is needed.
pub fn edit(old: &[u8], attestation: bool, has_provider: bool) -> Result<Option<String>> {
    let env = Settings::parse(old)?.env;
    let old = text::decode(old).unwrap_or_default();
    let root = CstRootNode::parse(&old, &ParseOptions::default())?;
    let top = root.object_value_or_set();
    let allow = top.object_value_or_set("shields").object_value_or_set("keys").array_value_or_set("allow");
    add(&allow, "files");
    if attestation {
        add(&allow, "attestation");
    }
    if has_provider {
        load_provider(&top, &env);
    }
    let new = root.to_string();
    Settings::parse(new.as_bytes()).with_context(|| format!("the keys shield does not fit in {SETTINGS_FILE}"))?;
    Ok((new != old).then_some(new))
}

fn load_provider(top: &CstObject, env: &[String]) {
    let ours = format!("/{OPENSSL_SETTINGS}");
    match env.iter().find_map(|variable| variable.strip_prefix(VARIABLE)) {
        Some(theirs) if theirs == ours => {}
        Some(theirs) => eprintln!(
            "occlum: note: OPENSSL_CONF stays {}; to load the provider, that file needs the sections of {ours}",
            quoted(theirs)
        ),
        None => {
            let section = top.object_value_or_set("env");
            // A list that is written takes the place of the default one.
            let implied = if section.array_value("default").is_some() { &[] } else { env };
            let list = section.array_value_or_set("default");
            implied.iter().chain([&format!("{VARIABLE}{ours}")]).for_each(|variable| add(&list, variable));
        }
    }
}

fn add(list: &CstArray, word: &str) {
    let mut words = list.elements().into_iter().filter_map(|element| element.as_string_lit()?.decoded_value().ok());
    if !words.any(|it| it == word) {
        list.append(CstInputValue::String(word.into()));
    }
}
