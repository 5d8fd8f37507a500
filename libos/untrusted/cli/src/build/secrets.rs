//! Keeps the instance's private keys out of what is built, and so out of every package.
//!
//! Keeping a key beside the application, or copying the whole instance into its image, is an easy slip. A key is known
//! by its value, so it is also found under another name, in another form of PEM, or within a file of settings.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use occlum_sign::SigningKey;
use zeroize::Zeroizing;

use crate::files::PathContext;
use crate::instance::{Instance, SETTINGS_FILE};
use crate::keys::{self, INSTANCE_KEY, ImageKey, Key, SIMULATED_CPU_KEY};
use crate::manifest::{Contents, Entry, Tree, shown_path};
use crate::text::{self, quoted};

/// Larger files are not searched, so that a build need not read the image twice.
const MAX_SIZE: u64 = 64 << 10;

pub struct Secrets<'a> {
    instance: &'a Instance,
    /// In hexadecimal, with their names.
    symmetric: Vec<(Zeroizing<String>, &'static str)>,
    mrsigner: Key,
    verifier_key: Key,
}

impl<'a> Secrets<'a> {
    pub fn new(instance: &'a Instance, image_key: &ImageKey, mrsigner: Key, verifier_key: Key) -> Self {
        let symmetric = [
            (INSTANCE_KEY.read(&instance.image_key_file()).ok(), "keys/image.key"),
            (Some(image_key.key.clone()), "the key of --image-key"),
            (SIMULATED_CPU_KEY.read(&instance.simulated_cpu_key_file()).ok(), "run/simulated-cpu.key"),
        ];
        let symmetric =
            symmetric.into_iter().filter_map(|(key, name)| Some((hex::encode(key?).into(), name))).collect();
        Self { instance, symmetric, mrsigner, verifier_key }
    }

    /// Searches the settings, and the files of `tree` that `searched` does not have.
    pub fn check(&self, settings: &[u8], tree: &Tree, searched: Option<&Tree>) -> Result<()> {
        self.check_file(Path::new(SETTINGS_FILE), settings)?;
        let is_new = |path, entry: &Entry| {
            searched.and_then(|tree| tree.get(path)).is_none_or(|old| old.contents != entry.contents)
        };
        for (path, entry) in tree.entries() {
            if matches!(entry.contents, Contents::File { size: 64..=MAX_SIZE, is_elf: false, .. })
                && is_new(path, entry)
            {
                let shown = shown_path(path);
                self.check_file(&shown, &fs::read(self.instance.image_directory().join(path)).cannot("read", &shown)?)?;
            }
        }
        Ok(())
    }

    fn check_file(&self, shown: &Path, bytes: &[u8]) -> Result<()> {
        let text = as_text(bytes);
        let lowercase = text.to_ascii_lowercase();
        let symmetric =
            self.symmetric.iter().find(|(digits, _)| lowercase.contains(digits.as_str())).map(|(_, name)| *name);
        match symmetric.or_else(|| private_pems(&text).find_map(|pem| self.name_of(pem))) {
            Some(name) => {
                bail!("{} holds {name}, which must not be shipped; keep the key somewhere else", quoted(shown))
            }
            None => Ok(()),
        }
    }

    fn name_of(&self, pem: &str) -> Option<&'static str> {
        if keys::verifier_key_in(pem) == Some(self.verifier_key) {
            return Some("keys/verifier.pem");
        }
        let mrsigner = |pem: &str| SigningKey::from_pem(pem.trim()).ok().map(|key| key.mrsigner());
        let found = mrsigner(pem)?;
        let own =
            fs::read_to_string(self.instance.signing_key_file()).ok().and_then(|pem| mrsigner(&Zeroizing::new(pem)));
        match own == Some(found) {
            true => Some("keys/enclave.pem"),
            false => (found == self.mrsigner).then_some("the key of --sign-key"),
        }
    }
}

pub fn has_private_key(bytes: &[u8]) -> bool {
    private_pems(&as_text(bytes)).next().is_some()
}

fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes))
}

fn private_pems(text: &str) -> impl Iterator<Item = &str> {
    const END: &str = "PRIVATE KEY-----";
    text.match_indices("-----BEGIN ").filter_map(|(start, _)| {
        let rest = &text[start..];
        rest.lines().next().filter(|header| header.trim_end().ends_with(END))?;
        rest.match_indices(END).nth(1).map(|(end, _)| &rest[..end + END.len()])
    })
}
