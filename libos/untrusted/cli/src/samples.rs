//! Opens the committed sample of each stored format. If one of these tests fails, the format has changed: raise its
//! version, and add a sample of the new one.

use std::path::{Path, PathBuf};

use occlum_abi::Config;

use crate::keys::{OWNER_KEY, SIMULATED_CPU_KEY};
use crate::manifest::{Contents, Manifest};
use crate::record::Record;
use crate::signature::Checked;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(name)
}

#[test]
fn keys() {
    let expected = std::array::from_fn(|index| index as u8);
    assert_eq!(*OWNER_KEY.read(&sample("image-key-v1")).unwrap(), expected);
    assert_eq!(*SIMULATED_CPU_KEY.read(&sample("simulated-cpu-key-v1")).unwrap(), expected);
    assert!(OWNER_KEY.read(&sample("simulated-cpu-key-v1")).is_err());
}

#[test]
fn a_stale_configuration_is_not_read() {
    assert!(Config::load(&sample("config-v2")).unwrap().is_none());
}

#[test]
fn manifest() {
    let manifest = Manifest::load(&sample("manifest-v1")).unwrap().unwrap();
    let entry = |name| manifest.tree.get(Path::new(name)).unwrap();
    assert!(entry("bin/hello").is_executable());
    assert!(matches!(entry("bin/hello").contents, Contents::File { is_elf: true, .. }));
    assert!(entry("bin/hi").contents == Contents::Symlink { target: b"hello".to_vec() });
    assert!(matches!(entry("etc/group").contents, Contents::File { size: 10, is_elf: false, .. }));
    assert!(entry("etc").contents == Contents::Directory && entry("etc").mode == 0o755);
}

#[test]
fn checked() {
    assert_eq!(Checked::load(&sample("checked-v1")).unwrap().unwrap().0, std::array::from_fn(|index| index as u8));
}

#[test]
fn a_record_of_another_kind_is_not_read() {
    assert!(Config::load(&sample("manifest-v1")).unwrap().is_none());
}
