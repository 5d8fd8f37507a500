//! The users and groups of an image: its `/etc/passwd` and `/etc/group`.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use occlum_abi::User;

use crate::files::PathContext;
use crate::instance::Instance;
use crate::manifest::shown_path;

const MAX_SIZE: u64 = 16 << 20;

pub struct Accounts {
    pub users: Table,
    pub groups: Table,
}

/// The fields of each line. The first is a name, and the third its number.
pub struct Table {
    /// Relative to the root.
    pub path: &'static str,
    lines: Vec<Vec<String>>,
}

impl Accounts {
    pub fn read(instance: &Instance) -> Result<Self> {
        Self::parse(|name| {
            let path = instance.image_directory().join(name);
            // A link would be followed on the host.
            let is_plain = path.parent().is_some_and(|etc| !etc.is_symlink())
                && path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_SIZE);
            let bytes = if is_plain { fs::read(&path).cannot("read", &shown_path(name))? } else { Vec::new() };
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        })
    }

    pub fn parse(read: impl Fn(&Path) -> Result<String>) -> Result<Self> {
        let table = |path| anyhow::Ok(Table { path, lines: read(Path::new(path))?.lines().map(fields).collect() });
        Ok(Self { users: table("etc/passwd")?, groups: table("etc/group")? })
    }

    /// Looks `USER` or `USER:GROUP` up as `login` would. A number needs no entry. `place` is where it was written.
    pub fn find(&self, wanted: &str, place: &str) -> Result<User> {
        let (user, group) = wanted.split_once(':').map_or((wanted, None), |(user, group)| (user, Some(group)));
        let id_of = |table: &Table, name: &str| {
            let lack = || format!("{place} names {name:?}, which image/{} lacks; add it, or give a number", table.path);
            table.id(name).with_context(lack)
        };
        let id = id_of(&self.users, user)?;
        let is_it = |entry: &&[String]| entry[0] == user || number(user).is_some() && number(&entry[2]) == Some(id);
        let entry = self.users.entries().find(is_it);
        let is_member = |group: &&[String]| entry.is_some_and(|entry| group[3].split(',').any(|name| name == entry[0]));
        let mut supplementary: Vec<_> =
            self.groups.entries().filter(is_member).filter_map(|group| number(&group[2])).collect();
        supplementary.sort_unstable();
        let home = entry.and_then(|entry| entry.get(5)).filter(|home| home.starts_with('/'));
        Ok(User {
            id,
            group: match group {
                Some(group) => id_of(&self.groups, group)?,
                None => entry.and_then(|entry| number(&entry[3])).unwrap_or(id),
            },
            supplementary,
            home: Some(home.map_or("/".into(), Into::into)),
        })
    }

    pub fn add_member(&mut self, user: &str, group: &str) {
        if let Some([_, _, _, members, ..]) =
            self.groups.lines.iter_mut().find(|it| it[0] == group).map(|it| &mut it[..])
            && self.users.id(user).is_some()
            && members.split(',').all(|member| member != user)
        {
            *members = if members.is_empty() { user.into() } else { format!("{members},{user}") };
        }
    }
}

impl Table {
    fn entries(&self) -> impl Iterator<Item = &[String]> {
        self.lines.iter().map(Vec::as_slice).filter(|fields| fields.len() >= 4)
    }

    /// What a name or a number stands for.
    pub fn id(&self, name: &str) -> Option<u32> {
        number(name).or_else(|| number(&self.entries().find(|entry| entry[0] == name)?[2]))
    }

    /// The first of `ids` that no entry has.
    pub fn free_id(&self, mut ids: Range<u32>) -> Option<u32> {
        ids.find(|id| self.entries().all(|entry| number(&entry[2]) != Some(*id)))
    }

    /// Does nothing if the line's name is there already.
    pub fn add(&mut self, line: &str) {
        let fields = fields(line);
        if self.id(&fields[0]).is_none() {
            self.lines.push(fields);
        }
    }

    pub fn text(&self) -> String {
        self.lines.iter().map(|fields| fields.join(":") + "\n").collect()
    }
}

fn fields(line: &str) -> Vec<String> {
    line.split(':').map(String::from).collect()
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}
