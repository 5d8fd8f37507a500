//! The nodes of the tree, in memory and as blocks.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use super::ItemKey;
use crate::disk::codec::{MALFORMED, Reader, Writer};
use crate::disk::crypto::Pointer;
use crate::{BLOCK_SIZE, Result};

/// Bounds recursion. Seven levels of branches reach far more than a file can hold.
const MAX_LEVEL: u8 = 7;
/// A node starts with its level and its number of items.
const HEADER_SIZE: usize = 3;
pub const CAPACITY: usize = BLOCK_SIZE - HEADER_SIZE;
/// Keeps both halves of a split leaf within a block.
pub const MAX_VALUE: usize = 512;
const ITEM_OVERHEAD: usize = size_of::<ItemKey>() + 2;
const CHILD_SIZE: usize = size_of::<ItemKey>() + Pointer::SIZE;

/// A reference to a node that is stored, loaded, or both. One that is not stored is dirty, as are all above it.
pub struct Child {
    pub stored: Option<Pointer>,
    pub node: Option<Box<Node>>,
    /// Whether it was used since the last eviction.
    pub recent: bool,
}

impl Child {
    pub fn stored(pointer: Pointer) -> Self {
        Self { stored: Some(pointer), node: None, recent: false }
    }
}

/// A leaf (level 0) has a value for each key. A branch has a child for each, which holds the keys from that one up to
/// the next; its first key is ignored.
#[derive(Default)]
pub struct Node {
    pub level: u8,
    pub keys: Vec<ItemKey>,
    pub children: Vec<Child>,
    /// Where each value ends in `values`.
    ends: Vec<u16>,
    values: Vec<u8>,
}

impl Node {
    pub fn branch(level: u8, keys: Vec<ItemKey>, children: Vec<Child>) -> Self {
        Self { level, keys, children, ..Self::default() }
    }

    pub fn is_leaf(&self) -> bool {
        self.level == 0
    }

    /// The bytes that it takes in a block.
    pub fn size(&self) -> usize {
        self.size_before(self.keys.len())
    }

    fn size_before(&self, index: usize) -> usize {
        if self.is_leaf() { index * ITEM_OVERHEAD + self.start(index) } else { index * CHILD_SIZE }
    }

    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |previous| usize::from(self.ends[previous]))
    }

    pub fn value(&self, index: usize) -> &[u8] {
        &self.values[self.start(index)..self.start(index + 1)]
    }

    /// The child of a branch in which a key belongs.
    pub fn child_for(&self, key: ItemKey) -> usize {
        self.keys[1..].partition_point(|bound| *bound <= key)
    }

    /// The items of a leaf, or the children of a branch, that these keys touch.
    pub fn span(&self, keys: &Range<ItemKey>) -> Range<usize> {
        if keys.is_empty() {
            0..0
        } else if self.is_leaf() {
            let start = self.keys.partition_point(|key| *key < keys.start);
            start..start + self.keys[start..].partition_point(|key| *key < keys.end)
        } else {
            self.child_for(keys.start)..self.child_for(keys.end - 1) + 1
        }
    }

    pub fn insert_item(&mut self, index: usize, key: ItemKey, value: &[u8]) {
        let start = self.start(index);
        let old_len = self.values.len();
        self.values.extend_from_slice(value);
        self.values.copy_within(start..old_len, start + value.len());
        self.values[start..][..value.len()].copy_from_slice(value);
        self.keys.insert(index, key);
        self.ends.insert(index, start as u16);
        self.ends[index..].iter_mut().for_each(|end| *end += value.len() as u16);
    }

    pub fn replace_value(&mut self, index: usize, value: &[u8]) {
        let old = self.start(index)..self.start(index + 1);
        if old.len() == value.len() {
            self.values[old].copy_from_slice(value);
        } else {
            let key = self.keys[index];
            self.remove_items(index..index + 1);
            self.insert_item(index, key, value);
        }
    }

    pub fn remove_items(&mut self, items: Range<usize>) {
        let removed = self.values.drain(self.start(items.start)..self.start(items.end)).len() as u16;
        self.keys.drain(items.clone());
        self.ends.drain(items.clone());
        self.ends[items.start..].iter_mut().for_each(|end| *end -= removed);
    }

    /// Splits off the upper part of a node that has outgrown its block through a change at `changed`.
    pub fn split(&mut self, changed: usize) -> Self {
        let count = self.keys.len();
        let middle = (1..count).find(|index| self.size_before(*index) >= self.size() / 2).unwrap_or(count - 1);
        // Keys that arrive in order never come back to the lower part, so it is left full.
        let in_order =
            changed > middle && (changed == count - 1 || self.keys[changed].abs_diff(self.keys[changed - 1]) == 1);
        let at = if in_order { changed } else { middle };
        if !self.is_leaf() {
            return Self::branch(self.level, self.keys.split_off(at), self.children.split_off(at));
        }
        let start = self.start(at);
        let ends = self.ends.drain(at..).map(|end| end - start as u16).collect();
        Self { keys: self.keys.split_off(at), ends, values: self.values.split_off(start), ..Self::default() }
    }

    /// Takes over the next node of the same level, whose keys start at `bound`.
    pub fn absorb(&mut self, bound: ItemKey, mut next: Self) {
        if !self.is_leaf() {
            next.keys[0] = bound;
        }
        let start = self.values.len() as u16;
        self.ends.extend(next.ends.iter().map(|end| end + start));
        self.values.append(&mut next.values);
        self.keys.append(&mut next.keys);
        self.children.append(&mut next.children);
    }

    /// Its children must be stored.
    pub fn encode(&self, block: &mut [u8]) {
        let mut writer = Writer(block);
        writer.put(&[self.level]);
        writer.put(&(self.keys.len() as u16).to_le_bytes());
        for (index, key) in self.keys.iter().enumerate() {
            writer.put(&key.to_le_bytes());
            if self.is_leaf() {
                writer.put(&(self.value(index).len() as u16).to_le_bytes());
                writer.put(self.value(index));
            } else {
                writer.put(&self.children[index].stored.expect("children are written first").encode());
            }
        }
        writer.0.fill(0);
    }

    pub fn decode(block: &[u8]) -> Result<Self> {
        let mut reader = Reader(block);
        let mut node = Self { level: reader.u8()?, ..Self::default() };
        let count = usize::from(reader.u16()?);
        let left_for_values = CAPACITY.checked_sub(count * ITEM_OVERHEAD).ok_or(MALFORMED)?;
        node.keys.reserve_exact(count);
        if node.is_leaf() {
            node.ends.reserve_exact(count);
            node.values.reserve_exact(left_for_values);
        }
        for _ in 0..count {
            node.keys.push(reader.u128()?);
            if node.is_leaf() {
                let len = Some(usize::from(reader.u16()?)).filter(|len| *len <= MAX_VALUE).ok_or(MALFORMED)?;
                node.values.extend_from_slice(reader.bytes(len)?);
                node.ends.push(node.values.len() as u16);
            } else {
                node.children.push(Child::stored(Pointer::decode(&mut reader)?));
            }
        }
        let ordered = node.keys.get(usize::from(!node.is_leaf())..).ok_or(MALFORMED)?;
        if node.level > MAX_LEVEL || !ordered.is_sorted_by(|key, next| key < next) {
            return Err(MALFORMED);
        }
        Ok(node)
    }
}
