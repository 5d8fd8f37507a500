//! Intel's protected files (`sgx_tprotected_fs`), under a user's key.
//!
//! Node 0 holds the name, the size and the first bytes. Then come groups of one Merkle node and the 96 data nodes whose
//! keys and tags it holds. It also holds those of 32 later Merkle nodes.

mod read;
mod write;

use std::ffi::OsString;
use std::path::Path;

use aes_gcm::aes::Aes128;
use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use cmac::{Cmac, Mac};
use zeroize::Zeroizing;

pub use self::read::ProtectedReader;
pub use self::write::write;

const NODE: usize = 4096;
const MAGIC: &[u8] = b"ELIF_XGS";
const VERSION: [u8; 2] = [1, 0];
const VERSION_AT: usize = 8;
const KEY_ID_AT: usize = 10;
const USER_KEY_FLAG_AT: usize = 60;
const TAG_AT: usize = 77;
const UPDATE_FLAG_AT: usize = 93;
const SECRET_AT: usize = 94;
const NAME_SIZE: usize = 260;
const FIRST_DATA: usize = 3072;
const DATA_NODES: usize = 96;
const CHILD_NODES: usize = 32;

/// A node's key, then its tag.
type NodeSecret = [u8; 32];

pub struct Protection {
    pub key: Zeroizing<[u8; 16]>,
    /// The name that a file holds, if that is not the name of the file.
    pub name: Option<OsString>,
    /// The layout to write. Both are read.
    pub layout: Layout,
}

impl Protection {
    fn name_of<'a>(&'a self, path: &'a Path) -> &'a [u8] {
        self.name.as_deref().or(path.file_name()).unwrap_or_default().as_encoded_bytes()
    }

    /// The key of node 0.
    fn header_key(&self, header: &[u8]) -> Zeroizing<[u8; 16]> {
        let mut label = [0; 64];
        let text = b"SGX-PROTECTED-FS-METADATA-KEY";
        label[..text.len()].copy_from_slice(text);
        let key_id = &header[KEY_ID_AT..][..32];
        let input = [&1_u32.to_le_bytes(), &label[..], &[0; 12], key_id, &128_u32.to_le_bytes(), &[0; 4]].concat();
        Zeroizing::new(Cmac::<Aes128>::new((&*self.key).into()).chain_update(input).finalize().into_bytes().into())
    }
}

/// Two layouts share one version number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Current,
    /// Before SDK 2.18, with 20 unused bytes after the size.
    Old,
}

impl Layout {
    /// Where the root's key and tag are in the encrypted part of node 0. The first data follows them.
    fn root_at(self) -> usize {
        NAME_SIZE + 8 + if self == Self::Old { 20 } else { 0 }
    }

    fn secret_size(self) -> usize {
        self.root_at() + size_of::<NodeSecret>() + FIRST_DATA
    }
}

/// The place in the file of the Merkle node that starts a group.
fn group_start(group: u64) -> u64 {
    1 + group * (1 + DATA_NODES as u64)
}

fn encrypt(key: &[u8; 16], bytes: &mut [u8]) -> [u8; 16] {
    let tag = Aes128Gcm::new(key.into()).encrypt_inout_detached(&[0; 12].into(), &[], bytes.into());
    tag.expect("a node is within GCM's limits").into()
}

/// Returns false, and leaves the bytes alone, if they are not authentic.
fn decrypt(key: &[u8; 16], tag: &[u8; 16], bytes: &mut [u8]) -> bool {
    Aes128Gcm::new(key.into()).decrypt_inout_detached(&[0; 12].into(), &[], bytes.into(), tag.into()).is_ok()
}

fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}
