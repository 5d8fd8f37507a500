//! Who owns an image's files. The host's owners mean nothing in the enclave, so a file in the image names them.
//!
//! A line is `USER[:GROUP] PATH`, and holds for that path and for all below it that no nearer line names.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::accounts::Accounts;
use crate::files::PathContext;
use crate::instance::Instance;
use crate::manifest::{Contents, Tree, shown_path};
use crate::text::{self, quoted};

/// Relative to the root.
pub const OWNERS_FILE: &str = "etc/occlum-owners";
const MAX_SIZE: u64 = 64 << 20;

/// A user and a group.
pub type Owner = (u32, u32);
pub const ROOT: Owner = (0, 0);

/// By paths that are relative to the root, and lead through no link.
#[derive(Default)]
pub struct Owners(HashMap<PathBuf, Owner>);

impl Owners {
    pub fn of_build(instance: &Instance, tree: &Tree) -> Result<Self> {
        let Some(path) = tree.resolve(Path::new(OWNERS_FILE)) else { return Ok(Self::default()) };
        let bytes = match tree.get(&path).map(|entry| &entry.contents) {
            None => return Ok(Self::default()),
            Some(Contents::File { size: ..=MAX_SIZE, .. }) => fs::read(instance.image_directory().join(&path)),
            Some(_) => bail!("image/{OWNERS_FILE} must be a file of at most 64 MiB; name directories, not each file"),
        };
        let find = |path: &Path| {
            let found = tree.resolve(path).filter(|found| tree.get(found).is_some() || found == Path::new(""));
            if found.is_none() {
                eprintln!("occlum: note: image/{OWNERS_FILE} names {}, which is not in image/", quoted(path));
            }
            found
        };
        Self::parse(&bytes.cannot("read", &shown_path(&path))?, &Accounts::read(instance)?, find)
    }

    /// `find` says where a path leads, if anywhere.
    pub fn parse(bytes: &[u8], accounts: &Accounts, find: impl Fn(&Path) -> Option<PathBuf>) -> Result<Self> {
        let text = text::decode(bytes)
            .map_err(|line| anyhow!("image/{OWNERS_FILE}:{line}: this line is not UTF-8; save the file as UTF-8"))?;
        let (mut owners, text) = (Self::default(), text.replace("\r\n", "\n"));
        let lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let place = format!("image/{OWNERS_FILE}:{number}");
            let (user, path) = line
                .split_once(char::is_whitespace)
                .and_then(|(user, path)| Some((user, unescape(path.trim_start()).filter(|path| path.has_root())?)))
                .with_context(|| format!("{place}: write a user and a path, as in `redis:redis /var/lib/redis`"))?;
            let user = accounts.find(user, &place)?;
            owners.0.extend(find(&path).map(|path| (path, (user.id, user.group))));
        }
        Ok(owners)
    }

    pub fn of(&self, path: &Path) -> Owner {
        path.ancestors().find_map(|above| self.0.get(above)).copied().unwrap_or(ROOT)
    }

    /// Gives the line that makes this so, unless it is so already.
    pub fn set(&mut self, path: &Path, owner: Owner) -> Option<String> {
        (self.of(path) != owner).then(|| {
            self.0.insert(path.to_owned(), owner);
            format!("{}:{} /{}\n", owner.0, owner.1, escape(path))
        })
    }
}

/// As in `fstab`, a backslash and three octal digits stand for a byte.
fn escape(path: &Path) -> String {
    let spell = |&byte: &u8| match byte {
        b'!'..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    path.as_os_str().as_bytes().iter().map(spell).collect()
}

fn unescape(text: &str) -> Option<PathBuf> {
    let mut parts = text.split('\\');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(digits, 8).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(OsString::from_vec(bytes).into())
}
