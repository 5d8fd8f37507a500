//! The `shields` section, and the list of `secrets`.

use anyhow::Result;
use occlum_abi::shield::{Allowed, DATA_DIRECTORY, IMAGE_DIRECTORY, SECRETS_DIRECTORY, Scope};

use super::{Settings, absolute_path, command};
use crate::document::Node;

const MAX_NAME: usize = 64;
const NAME_RULE: &str = "up to 64 letters, digits, dots, dashes and underscores, and not start with a dot";

#[derive(Debug)]
pub struct Shield {
    pub name: String,
    pub scope: Scope,
    /// Each a name or a number. `None` allows any.
    pub users: Option<Vec<String>>,
    pub programs: Option<Vec<String>>,
    pub allowed: Allowed,
}

#[derive(Debug)]
pub struct Secret {
    /// `NAME` or `SHIELD/NAME`.
    pub name: String,
    pub user: Option<String>,
}

impl Settings {
    pub(super) fn read_shields(&mut self, node: &Node) -> Result<()> {
        let entries = node.entries(r#"{"signer": {"allow": ["files"]}}"#)?;
        self.shields = entries.iter().map(|(name, node)| read_shield(name, node)).collect::<Result<_>>()?;
        if !self.shields.is_empty() && self.image_only.iter().all(|name| name != IMAGE_DIRECTORY) {
            self.image_only.push(IMAGE_DIRECTORY.into());
        }
        Ok(())
    }

    /// Reads a name, or an object that also says whose the file is.
    pub(super) fn read_secret(&mut self, node: &Node) -> Result<()> {
        let (name_node, user) = match node.is_object().then(|| node.object(&["name", "user"])).transpose()? {
            Some(object) => (object.require("name")?, object.get("user")),
            None => (node.clone(), None),
        };
        let name = name_node.string()?;
        let (shield, file) = name.split_once('/').map_or((None, name), |(shield, file)| (Some(shield), file));
        if !is_name(file) || shield == Some("") {
            return Err(
                name_node.expected(format_args!("\"NAME\" or \"SHIELD/NAME\", where a name must be {NAME_RULE}"))
            );
        }
        if self.secrets.iter().any(|earlier| earlier.name == name) {
            return Err(name_node.error(format_args!("is {name:?}, like an earlier one; keep one of the two")));
        }
        match (shield.map(|name| (name, self.shields.iter().find(|shield| shield.name == name))), &user) {
            (Some((shield, None)), _) => {
                return Err(name_node.error(format_args!("is for the shield {shield:?}; add that to \"shields\"")));
            }
            (Some((_, Some(shield))), _) if !shield.allowed.files => {
                return Err(name_node.error("is for a shield that can open no file; add \"files\" to its \"allow\""));
            }
            (Some(_), Some(user)) => return Err(user.error("has no meaning for a shield's secret; remove it")),
            _ => {}
        }
        self.secrets.push(Secret { name: name.into(), user: user.map(command::user).transpose()? });
        Ok(())
    }

    /// The directories in which nothing can be mounted.
    pub(super) fn reserved(&self) -> impl Iterator<Item = String> {
        let has_secrets = self.secrets.iter().any(|secret| !secret.name.contains('/'));
        let shields = (!self.shields.is_empty()).then(|| format!("/{IMAGE_DIRECTORY}"));
        [Some(format!("/{DATA_DIRECTORY}")), shields, has_secrets.then(|| SECRETS_DIRECTORY.into())]
            .into_iter()
            .flatten()
    }
}

fn is_name(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    is_plain && (1..=MAX_NAME).contains(&name.len()) && !name.starts_with('.')
}

fn read_shield(name: &str, node: &Node) -> Result<Shield> {
    if !is_name(name) {
        return Err(node.error(format_args!("needs another name, which must be {NAME_RULE}")));
    }
    let object = node.object(&["scope", "callers", "allow"])?;
    let scope = object.get("scope").map_or(Ok(Scope::Instance), |node| match node.string()? {
        "instance" => Ok(Scope::Instance),
        "process" => Ok(Scope::Process),
        _ => Err(node.expected(r#""instance" or "process""#)),
    })?;
    let callers = object.get("callers").map(|node| node.object(&["users", "programs"])).transpose()?;
    let [users, programs] = ["users", "programs"].map(|key| callers.as_ref()?.get(key));
    Ok(Shield {
        name: name.into(),
        scope,
        users: users
            .map_or(Ok(Some(vec!["0".into()])), |node| list_or_all(&node, r#"[0, "www-data"]"#, command::user))?,
        programs: programs.map_or(Ok(None), |node| list_or_all(&node, r#"["/bin/app"]"#, |it| absolute_path(&it)))?,
        allowed: object.get("allow").map_or(Ok(Allowed::default()), |node| read_allowed(&node))?,
    })
}

fn list_or_all(node: &Node, example: &str, read: impl FnMut(Node) -> Result<String>) -> Result<Option<Vec<String>>> {
    if node.string().is_ok_and(|word| word.trim().eq_ignore_ascii_case("all")) {
        return Ok(None);
    }
    if !node.is_list() {
        return Err(node.expected(format_args!("a list such as {example}, or \"all\"")));
    }
    let list = Some(node.list(read)?).filter(|list| !list.is_empty());
    list.map(Some).ok_or_else(|| node.error("is empty, so nothing could call the shield; list some, or say \"all\""))
}

fn read_allowed(node: &Node) -> Result<Allowed> {
    let mut allowed = Allowed::default();
    node.list(|element| {
        *match element.string()? {
            "files" => &mut allowed.files,
            "network" => &mut allowed.network,
            "attestation" => &mut allowed.attestation,
            _ => return Err(element.expected(r#""files", "network" or "attestation""#)),
        } = true;
        Ok(())
    })?;
    if allowed.attestation && !allowed.files {
        return Err(node.error("has \"attestation\", which is used through files; add \"files\""));
    }
    Ok(allowed)
}
