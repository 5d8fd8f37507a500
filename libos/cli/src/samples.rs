//! Opens the committed sample of each stored format. If one of these tests fails, the format has changed: raise its
//! version, and add a sample of the new one.

use std::path::{Path, PathBuf};

use occlum_abi::{Config, Mount, MountKind};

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
    assert_eq!(OWNER_KEY.read(&sample("image-key-v1")).unwrap(), expected);
    assert_eq!(SIMULATED_CPU_KEY.read(&sample("simulated-cpu-key-v1")).unwrap(), expected);
    assert!(OWNER_KEY.read(&sample("simulated-cpu-key-v1")).is_err());
}

#[test]
fn config() {
    let config = Config::load(&sample("config-v2")).unwrap().unwrap();
    let key = OWNER_KEY.read(&sample("image-key-v1")).unwrap();
    assert_eq!(config.image_key, occlum_abi::ImageKey::Owner { id: occlum_cryptfs::key_id(&key) });
    assert_eq!((config.cpus, config.max_threads), (8, 48));
    assert_eq!((config.memory_limit, config.stack_size), (Some(1 << 30), 2 << 20));
    assert!(config.simulated && !config.debuggable && config.allow_exec);
    assert_eq!((config.product_id, config.version, config.sealing), (7, 2, occlum_abi::SealingPolicy::Signer));
    assert_eq!(config.entry_points, ["/bin"]);
    assert_eq!(config.env, ["LANG=C.UTF-8", "GREETING=Grüß dich"]);
    assert_eq!(config.untrusted_env, ["LOG_LEVEL"]);
    let mount = |target: &str, kind| Mount { target: target.into(), kind, read_only: false };
    let host = mount("/host", MountKind::Hostfs { source: ".".into() });
    assert_eq!(config.mounts, [host, mount("/tmp", MountKind::Tmpfs { size_limit: None })]);
}

#[test]
fn manifest() {
    let manifest = Manifest::load(&sample("manifest-v1")).unwrap().unwrap();
    assert_eq!(manifest.image_root, Config::load(&sample("config-v2")).unwrap().unwrap().image_root);
    let entry = |name| manifest.tree.get(Path::new(name)).unwrap();
    assert!(entry("bin/hello").program().is_some());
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
