//! Puts an image's command and environment in `Occlum.json`, and keeps the rest of the file as it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};

use super::layout::Process;
use crate::instance::SETTINGS_FILE;
use crate::rootfs::{Kind, Rootfs};
use crate::settings::{DEFAULT_ENV, Settings, is_variable_name};
use crate::text::{self, quoted};

/// `old` must be valid. The image's variables replace those of the same names, and any other stays.
pub fn edit(old: &[u8], process: &Process, tree: &Rootfs) -> Result<String> {
    let env = environment(&Settings::parse(old)?.env, process);
    let root = CstRootNode::parse(&text::decode(old).unwrap_or_default(), &ParseOptions::default())?;
    let top = root.object_value_or_set();
    if let Some(command) = command(process, &env, tree)? {
        set(&top, "command", command);
    }
    set(&top.object_value_or_set("env"), "default", list(&env));
    let new = root.to_string();
    Settings::parse(new.as_bytes()).with_context(|| format!("its configuration does not fit in {SETTINGS_FILE}"))?;
    Ok(new)
}

fn environment(old: &[String], process: &Process) -> Vec<String> {
    let (mut env, mut indexes) = (Vec::new(), BTreeMap::new());
    let all = DEFAULT_ENV.into_iter().chain(old.iter().chain(process.env.iter().flatten()).map(String::as_str));
    for variable in all {
        let Some((name, _)) = variable.split_once('=').filter(|(name, _)| is_variable_name(name)) else {
            eprintln!("occlum: note: the variable {} is left out, since it is not NAME=value", quoted(variable));
            continue;
        };
        let index = *indexes.entry(name).or_insert(env.len());
        env.resize(env.len().max(index + 1), String::new());
        env[index] = variable.into();
    }
    env
}

fn command(process: &Process, env: &[String], tree: &Rootfs) -> Result<Option<CstInputValue>> {
    let words: Vec<_> = process.entrypoint.iter().chain(&process.cmd).flatten().cloned().collect();
    let Some((name, arguments)) = words.split_first() else { return Ok(None) };
    let directory = Path::new("/").join(process.working_dir.as_deref().unwrap_or_default());
    let search_path = env.iter().find_map(|variable| variable.strip_prefix("PATH=")).filter(|_| !name.contains('/'));
    let is_program =
        |path: &PathBuf| tree.find(path).is_some_and(|it| matches!(it.kind, Kind::File(_)) && it.mode & 0o111 != 0);
    let program = search_path.unwrap_or_default().split(':').map(|it| directory.join(it).join(name)).find(is_program);
    let Some(program) = program else {
        eprintln!("occlum: note: the image's command is left out, since it has no program {}", quoted(name));
        return Ok(None);
    };
    // The settings take no `..`.
    let plain = |path: PathBuf| {
        let path = if path.iter().any(|name| name == "..") { Path::new("/").join(tree.resolve(path)?) } else { path };
        anyhow::Ok(CstInputValue::String(path.components().collect::<PathBuf>().to_string_lossy().into_owned()))
    };
    let mut fields = vec![("program".into(), plain(program)?), ("arguments".into(), list(arguments))];
    let user = process.user.clone().filter(|user| !user.is_empty());
    fields.extend(user.map(|user| ("user".into(), CstInputValue::String(user))));
    fields.push(("directory".into(), plain(directory)?));
    Ok(Some(CstInputValue::Object(fields)))
}

fn list(words: &[String]) -> CstInputValue {
    CstInputValue::Array(words.iter().cloned().map(CstInputValue::String).collect())
}

fn set(object: &CstObject, key: &str, value: CstInputValue) {
    match object.get(key) {
        Some(property) => property.set_value(value),
        None => drop(object.append(key, value)),
    }
}
