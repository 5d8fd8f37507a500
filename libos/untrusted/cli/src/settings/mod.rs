//! `Occlum.json`: its keys, their defaults and their limits. `docs/reference/settings.md` describes them.

mod command;
mod metadata;
mod mounts;
mod network;
mod pool;
mod shields;
mod translation;

use anyhow::Result;
use occlum_abi::layout::{ENCLAVE_SIZE, MAX_CPUS, MAX_STACK, MAX_THREADS};
use occlum_abi::pool::Pool;
use occlum_abi::{Mount, Ports, SealingPolicy};

pub use self::command::Command;
pub use self::shields::{Secret, Shield};
use crate::document::{Document, Node, Object};
use crate::instance::SETTINGS_FILE;

const MIN_MEMORY: u64 = 16 << 20;
const MIN_STACK: u64 = 64 << 10;
/// The LibOS makes no smaller one, since a program's arguments alone may take this much.
pub const LEAST_STACK: u64 = 128 << 10;
pub const DEFAULT_HOME: &str = "HOME=/root";
pub const DEFAULT_ENV: [&str; 3] = ["OCCLUM=yes", DEFAULT_HOME, "PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"];

// Keys of the original Occlum that mean nothing here, mostly since memory grows on demand.
const UNUSED_FEATURES: &[&str] = &["amx", "pkru", "io_uring", "enable_edmm", "enable_posix_shm"];
const UNUSED_PROCESS_KEYS: &[&str] = &["default_heap_size", "default_mmap_size"];
const UNUSED_LIMITS: &[&str] = &[
    "user_space_size",
    "kernel_space_heap_size",
    "kernel_space_heap_max_size",
    "kernel_space_stack_size",
    "init_num_of_threads",
    "marshal_buffer_size",
];

// Where memory grows on demand, as it does here, the original raises any lower limits to these.
const ORIGINAL_MEMORY: u64 = 16 << 30;
const ORIGINAL_THREADS: u32 = 4096;

#[derive(Debug)]
pub struct Settings {
    pub product_id: u16,
    pub version: u16,
    /// `None` leaves it to the build.
    pub debuggable: Option<bool>,
    pub sealing: SealingPolicy,
    pub memory_limit: Option<u64>,
    pub cpus: u32,
    pub max_threads: u32,
    pub stack_size: u64,
    /// Used if the programs have MPX guards.
    pub pool: Pool,
    pub command: Option<Command>,
    /// Only a debug enclave honours `/`.
    pub entry_points: Vec<String>,
    /// Whether the host may start programs side by side. `None` leaves it to `debuggable`.
    pub allow_exec: Option<bool>,
    /// As whom the host may start an entry point. `None` is anyone in a debug enclave, and no one in production.
    pub allow_users: Option<Vec<String>>,
    accept_host: Option<Ports>,
    reach_host: Option<Ports>,
    pub env: Vec<String>,
    pub untrusted_env: Vec<String>,
    pub mounts: Vec<Mount>,
    /// The names in the root directory that come from the image alone.
    pub image_only: Vec<String>,
    pub shields: Vec<Shield>,
    pub secrets: Vec<Secret>,
    /// Files in the image, each with addresses that the translator is to take for entries.
    pub extra_entries: Vec<(String, Vec<u64>)>,
    /// Where the file mounts encrypted file systems of the original Occlum, for which the volume stands in.
    pub on_volume: Vec<String>,
    /// The names of the settings that the file has and that have no effect.
    pub unused: Vec<String>,
    /// The names of the limits that are higher than the file says, since it is in the original's form.
    pub raised: Vec<String>,
}

impl Default for Settings {
    /// The same values as in `template.json`.
    fn default() -> Self {
        Self {
            product_id: 0,
            version: 0,
            debuggable: None,
            sealing: SealingPolicy::Signer,
            memory_limit: None,
            cpus: 8,
            max_threads: 4096,
            stack_size: 8 << 20,
            pool: pool::DEFAULT,
            command: None,
            entry_points: vec!["/".into()],
            allow_exec: None,
            allow_users: None,
            accept_host: None,
            reach_host: None,
            env: DEFAULT_ENV.map(String::from).into(),
            untrusted_env: vec!["TERM".into()],
            mounts: Vec::new(),
            image_only: occlum_fs_tools::DEFAULT_IMAGE_ONLY.iter().map(ToString::to_string).collect(),
            shields: Vec::new(),
            secrets: Vec::new(),
            extra_entries: Vec::new(),
            on_volume: Vec::new(),
            unused: Vec::new(),
            raised: Vec::new(),
        }
    }
}

impl Settings {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let document = Document::json(SETTINGS_FILE, bytes)?;
        let mut settings = Self::default();
        let sections = [
            "metadata",
            "resource_limits",
            "process",
            "domain_pool",
            "command",
            "entry_points",
            "allow_exec",
            "allow_users",
            "network",
            "env",
            "mount",
            "image_only",
            "translation",
            "shields",
            "secrets",
        ];
        let top = document.root().object(&[&sections[..], &["feature", "vm"]].concat())?;
        for (section, keys) in [("feature", UNUSED_FEATURES), ("vm", &["user_space_size"])] {
            if let Some(node) = top.get(section) {
                settings.open(&node, &[], keys)?;
            }
        }
        if let Some(node) = top.get("metadata") {
            settings.read_metadata(&node)?;
        }
        if let Some(node) = top.get("resource_limits") {
            settings.read_limits(&node)?;
        }
        if let Some(node) = top.get("process") {
            settings.read_process(&node)?;
        }
        if let Some(node) = top.get("domain_pool") {
            settings.read_pool(&node)?;
        }
        settings.command = top.get("command").as_ref().map(Command::read).transpose()?;
        if let Some(node) = top.get("entry_points") {
            settings.read_entry_points(&node)?;
        }
        settings.allow_exec = top.get("allow_exec").map(|node| node.boolean()).transpose()?;
        settings.allow_users = top.get("allow_users").map(|node| node.list(command::user)).transpose()?;
        if let Some(node) = top.get("network") {
            settings.read_network(&node)?;
        }
        if let Some(node) = top.get("env") {
            settings.read_env(&node)?;
        }
        if let Some(node) = top.get("image_only") {
            settings.image_only = node.list(|element| top_level_name(&element))?;
        }
        if let Some(node) = top.get("translation") {
            settings.read_translation(&node)?;
        }
        if let Some(node) = top.get("shields") {
            settings.read_shields(&node)?;
        }
        top.list("secrets", |node| settings.read_secret(&node))?;
        top.list("mount", |node| settings.read_mount(&node))?;
        Ok(settings)
    }

    /// Reads an object with the given keys, and notes which of the `unused` ones it has.
    fn open<'a>(&mut self, node: &Node<'a>, used: &[&str], unused: &[&str]) -> Result<Object<'a>> {
        let object = node.object(&[used, unused].concat())?;
        self.unused.extend(unused.iter().filter_map(|key| object.get(key)).map(|node| node.name().to_owned()));
        Ok(object)
    }

    fn read_limits(&mut self, node: &Node) -> Result<()> {
        let limits = self.open(node, &["user_space_max_size", "num_of_cpus", "max_num_of_threads"], UNUSED_LIMITS)?;
        let is_original = UNUSED_LIMITS.iter().any(|key| limits.get(key).is_some());
        if let Some(node) = limits.get("user_space_max_size") {
            let size = node.size(MIN_MEMORY, ENCLAVE_SIZE)?;
            self.memory_limit = Some(self.raise(&node, size, is_original.then_some(ORIGINAL_MEMORY)));
        }
        if let Some(node) = limits.get("num_of_cpus") {
            self.cpus = node.count(MAX_CPUS)?;
        }
        if let Some(node) = limits.get("max_num_of_threads") {
            self.max_threads = self.raise(&node, node.count(MAX_THREADS)?, is_original.then_some(ORIGINAL_THREADS));
        }
        Ok(())
    }

    fn raise<T: Copy + Ord>(&mut self, node: &Node, limit: T, least: Option<T>) -> T {
        let raised = least.filter(|&least| least > limit);
        self.raised.extend(raised.map(|_| node.name().to_owned()));
        raised.unwrap_or(limit)
    }

    fn read_process(&mut self, node: &Node) -> Result<()> {
        if let Some(node) = self.open(node, &["default_stack_size"], UNUSED_PROCESS_KEYS)?.get("default_stack_size") {
            self.stack_size = node.size(MIN_STACK, MAX_STACK)?;
        }
        Ok(())
    }

    fn read_entry_points(&mut self, node: &Node) -> Result<()> {
        self.entry_points = node.list(|element| absolute_path(&element))?;
        if self.entry_points.is_empty() && self.command.is_none() {
            return Err(node.error("is empty, so nothing could run; list a program or a directory, such as \"/bin\""));
        }
        Ok(())
    }

    fn read_env(&mut self, node: &Node) -> Result<()> {
        // The original's first releases have only the list of defaults.
        if node.is_list() {
            return self.read_assignments(node);
        }
        let env = node.object(&["default", "untrusted"])?;
        if let Some(node) = env.get("default") {
            self.read_assignments(&node)?;
        }
        if let Some(node) = env.get("untrusted") {
            self.untrusted_env = node.list(|element| match element.string()? {
                pattern if is_variable_pattern(pattern) => Ok(pattern.to_owned()),
                _ => Err(element.expected("a variable's name alone, in ASCII, or the start of one as in \"APP_*\"")),
            })?;
        }
        Ok(())
    }

    fn read_assignments(&mut self, list: &Node) -> Result<()> {
        self.env.clear();
        list.list(|element| self.read_assignment(&element)).map(drop)
    }

    /// Scripts append to the template's list, so one of its own values may be set again.
    fn read_assignment(&mut self, node: &Node) -> Result<()> {
        let assignment = node.string()?;
        let Some((name, _)) = assignment.split_once('=').filter(|(name, _)| is_variable_name(name)) else {
            return Err(node.expected("of the form \"NAME=value\""));
        };
        match self.env.iter_mut().find(|earlier| earlier.starts_with(&assignment[..=name.len()])) {
            Some(earlier) if DEFAULT_ENV.contains(&earlier.as_str()) => *earlier = assignment.into(),
            Some(_) => return Err(node.error(format_args!("sets {name} again; keep one"))),
            None => self.env.push(assignment.into()),
        }
        Ok(())
    }
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic() && c != '=')
}

fn is_variable_pattern(pattern: &str) -> bool {
    let start = pattern.strip_suffix('*').unwrap_or(pattern);
    is_variable_name(start) && !start.contains(['*', '?', '[', '{', '$', '^', '|', ','])
}

/// Reads a path in the enclave, and drops its needless slashes and dots.
fn absolute_path(node: &Node) -> Result<String> {
    let path = node.string()?;
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if !path.starts_with('/') || names.contains(&"..") {
        return Err(node.expected("a path that starts with \"/\" and has no \"..\""));
    }
    if path.trim_end() != path {
        return Err(node.expected("a path with no space at its end"));
    }
    Ok(format!("/{}", names.join("/")))
}

fn top_level_name(node: &Node) -> Result<String> {
    match &absolute_path(node)?[1..] {
        name if name.is_empty() || name.contains('/') => {
            Err(node.expected("a directory in the root, such as \"/opt\""))
        }
        name => Ok(name.to_owned()),
    }
}
