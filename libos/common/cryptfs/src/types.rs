//! Keys, digests and sizes that images and volumes have in common.

use zeroize::Zeroizing;

/// An image key or a root key, as it is lent. Whoever owns one holds a [`SecretKey`].
pub type Key = [u8; 32];
/// A key that is wiped when it is dropped.
pub type SecretKey = Zeroizing<Key>;
/// A key from the CPU, which is wiped likewise.
pub type SealingKey = Zeroizing<[u8; 16]>;
/// The SHA-256 of a root block, which identifies one state of an image or a volume.
pub type Digest = [u8; 32];

/// The most blocks in one transfer of a [`BlockDevice`](crate::BlockDevice).
pub const MAX_TRANSFER: usize = 256;
/// How many buffers such a device has.
pub const BUFFERS: usize = 14;
/// A bound on the memory that caches an image or a volume. Only data that is read again fills it.
pub const DEFAULT_CACHE_BYTES: usize = 256 << 20;
