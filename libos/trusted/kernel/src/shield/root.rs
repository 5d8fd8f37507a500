//! The files that a shield sees. Its root is a mount of its own that lies in no directory, so no path leads in or out.

use occlum_abi::shield::{DATA_DIRECTORY, IMAGE_DIRECTORY, PROGRAM, Shield};

use crate::fs;
use crate::identity::Secrets;
use crate::prelude::*;
use crate::vfs::{Entry, devices, tree};

pub struct Files {
    pub root: Arc<Entry>,
    /// Under its name in the image, by which a crash report finds it.
    pub program: Arc<Entry>,
    _bound: Vec<Arc<Entry>>,
}

impl Files {
    pub fn make(shield: &Shield, secrets: &Secrets) -> Result<Self> {
        let in_image = tree::root().find(&[IMAGE_DIRECTORY, &shield.name])?;
        let (root, program) = (Entry::mount_root(fs::read_only_tmpfs()?, None)?, in_image.find(&[PROGRAM])?);
        let mut bound = Vec::new();
        if shield.allowed.files {
            bound.push(root.bind(PROGRAM, &program)?);
            match in_image.find(&["etc"]) {
                Err(error) if error.errno == ENOENT => drop(root.make_directory("etc", 0o755)?),
                etc => bound.push(root.bind("etc", &*etc?)?),
            }
            let data = tree::root().make_directory(DATA_DIRECTORY, 0o700)?.make_directory(&shield.name, 0o700)?;
            bound.push(root.bind("data", &data)?);
            let is_wanted = |path: &str| {
                matches!(path, "null" | "urandom") || shield.allowed.attestation && path.starts_with("attestation/")
            };
            devices::add_nodes(&root.make_directory("dev", 0o755)?, is_wanted)?;
            secrets.write(Some(&shield.name), &root.make_directory("run", 0o755)?.make_directory("secrets", 0o755)?)?;
        }
        Ok(Self { root, program, _bound: bound })
    }
}
