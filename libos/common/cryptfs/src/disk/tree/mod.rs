//! A copy-on-write B+tree from 128-bit keys to short values, of which a bounded part is in memory.
//!
//! A changed node never goes back to its old block. Changes never write: nodes reach the device only in `write_back`.

mod node;
mod pager;

use alloc::vec;
use core::ops::Range;

pub use self::node::MAX_VALUE;
use self::node::{CAPACITY, Child, Node};
use self::pager::Pager;
use super::blocks::Blocks;
use super::crypto::Pointer;
use crate::Result;

const BRANCHES_AHEAD: usize = 32;

pub type ItemKey = u128;
/// Sees an item, and says whether to go on.
pub type Visitor<'a> = &'a mut dyn FnMut(&mut Blocks, ItemKey, &[u8]) -> Result<bool>;
/// Sees an item that is leaving the tree.
pub type Farewell<'a> = &'a mut dyn FnMut(&mut Blocks, ItemKey, &[u8]);

pub struct Tree {
    root: Child,
    pub pager: Pager,
}

impl Tree {
    pub fn new(blocks: Blocks, root: Pointer, node_limit: usize) -> Self {
        let mut pager = Pager::new(blocks, node_limit);
        let root = if root.is_none() { pager.adopt(Node::default()) } else { Child::stored(root) };
        Self { root, pager }
    }

    pub fn get(&mut self, key: ItemKey) -> Result<Option<&[u8]>> {
        self.trim();
        let mut node = self.pager.load(&mut self.root, None)?;
        while !node.is_leaf() {
            let index = node.child_for(key);
            node = self.pager.load(&mut node.children[index], Some(node.level))?;
        }
        Ok(node.keys.binary_search(&key).ok().map(|index| node.value(index)))
    }

    /// Loads the leaves with these keys, as far as a quarter of the limit allows.
    pub fn preload(&mut self, keys: Range<ItemKey>) -> Result<()> {
        self.trim();
        let mut allowance = self.pager.limit / 4;
        let root = self.pager.load(&mut self.root, None)?;
        if root.is_leaf() { Ok(()) } else { preload(&mut self.pager, root, &keys, &mut allowance) }
    }

    /// Starts to fetch the leaves with these keys, as far as they have one parent.
    pub fn fetch_leaves(&mut self, keys: Range<ItemKey>) -> Result<()> {
        let mut node = self.pager.load(&mut self.root, None)?;
        while !node.is_leaf() {
            let (level, span) = (node.level, node.span(&keys));
            let children = &mut node.children[span];
            if level == 1 {
                self.pager.prefetch(children);
                break;
            }
            // A branch has to be waited for, so the next few come with it.
            let count = children.len().min(BRANCHES_AHEAD).min(self.pager.limit / 4);
            let Some(first) = children.first() else { break };
            if first.node.is_none() {
                self.pager.load_all(&mut children[..count], level)?;
            }
            node = self.pager.load(&mut children[0], Some(level))?;
        }
        Ok(())
    }

    /// Unloads the clean leaves with these keys, except for the last under each parent.
    pub fn unload_leaves(&mut self, keys: Range<ItemKey>) {
        self.pager.unload_leaves(&mut self.root, &keys);
    }

    /// Visits the items with these keys, in order.
    pub fn scan(&mut self, keys: Range<ItemKey>, visit: Visitor) -> Result<()> {
        self.trim();
        scan(&mut self.pager, &mut self.root, None, &keys, visit).map(drop)
    }

    /// Adds or replaces an item. On failure nothing has changed.
    pub fn put(&mut self, key: ItemKey, value: &[u8], replaced: Farewell) -> Result<()> {
        self.trim();
        if let Some(upper) = put(&mut self.pager, &mut self.root, None, (key, value), replaced)? {
            let (level, bound) = (upper.level + 1, upper.keys[0]);
            let lower = core::mem::replace(&mut self.root, Child::stored(Pointer::NONE));
            let children = vec![lower, self.pager.adopt(upper)];
            self.root = self.pager.adopt(Node::branch(level, vec![0, bound], children));
        }
        Ok(())
    }

    pub fn remove(&mut self, keys: Range<ItemKey>, removed: Farewell) -> Result<()> {
        self.trim();
        let result = remove(&mut self.pager, &mut self.root, None, &keys, removed);
        while self.root.node.as_ref().is_some_and(|root| !root.is_leaf() && root.children.len() <= 1) {
            let root = core::mem::replace(&mut self.root, Child::stored(Pointer::NONE));
            let only_child = self.pager.dissolve(root).children.pop();
            self.root = only_child.unwrap_or_else(|| self.pager.adopt(Node::default()));
        }
        result
    }

    /// Has the nodes on the way to `key` stored anew, if they lie at `limit` or beyond. Returns the key with which the
    /// next leaf starts, or the largest one.
    pub fn vacate_path(&mut self, key: ItemKey, limit: u64) -> Result<ItemKey> {
        self.trim();
        vacate_path(&mut self.pager, &mut self.root, None, key, limit)
    }

    /// Stores every dirty node, and returns the root's pointer.
    pub fn write_back(&mut self) -> Result<Pointer> {
        self.pager.write_back(&mut self.root)?;
        Ok(self.root.stored.expect("the root was just written"))
    }

    /// Reads every stored node, and reports its address and whether it could be read.
    pub fn walk_nodes(&mut self, visit: &mut dyn FnMut(u64, Result<()>)) {
        walk_nodes(&mut self.pager, &mut self.root, None, visit);
    }

    fn trim(&mut self) {
        if self.pager.loaded > self.pager.limit {
            let target = self.pager.limit * 3 / 4;
            self.pager.evict(&mut self.root, target);
            if self.pager.loaded > target {
                self.pager.evict(&mut self.root, target);
            }
        }
    }
}

fn preload(pager: &mut Pager, branch: &mut Node, keys: &Range<ItemKey>, allowance: &mut usize) -> Result<()> {
    let (level, span) = (branch.level, branch.span(keys));
    let children = &mut branch.children[span];
    if level == 1 {
        let count = children.len().min(*allowance);
        *allowance -= count;
        return pager.load_all(&mut children[..count], level);
    }
    for child in children {
        if *allowance > 0 {
            let below = pager.load(child, Some(level))?;
            preload(pager, below, keys, allowance)?;
        }
    }
    Ok(())
}

fn scan(
    pager: &mut Pager,
    child: &mut Child,
    above: Option<u8>,
    keys: &Range<ItemKey>,
    visit: Visitor,
) -> Result<bool> {
    let node = match pager.load(child, above) {
        Ok(node) => node,
        Err(error) => return pager.skip(error).map(|()| true),
    };
    for index in node.span(keys) {
        let go_on = if node.is_leaf() {
            visit(&mut pager.blocks, node.keys[index], node.value(index))?
        } else {
            scan(pager, &mut node.children[index], Some(node.level), keys, visit)?
        };
        if !go_on {
            return Ok(false);
        }
    }
    if pager.loaded > pager.limit + 1 {
        pager.unload(child);
    }
    Ok(true)
}

/// Returns the upper part of the node if it had to split.
fn put(
    pager: &mut Pager,
    child: &mut Child,
    above: Option<u8>,
    (key, value): (ItemKey, &[u8]),
    replaced: Farewell,
) -> Result<Option<Node>> {
    let node = pager.load(child, above)?;
    let changed = if node.is_leaf() {
        pager.edits += 1;
        match node.keys.binary_search(&key) {
            Ok(index) => {
                replaced(&mut pager.blocks, key, node.value(index));
                node.replace_value(index, value);
                index
            }
            Err(index) => {
                node.insert_item(index, key, value);
                index
            }
        }
    } else {
        let index = node.child_for(key);
        if let Some(upper) = put(pager, &mut node.children[index], Some(node.level), (key, value), replaced)? {
            node.keys.insert(index + 1, upper.keys[0]);
            node.children.insert(index + 1, pager.adopt(upper));
        }
        index + 1
    };
    let upper = (node.size() > CAPACITY).then(|| node.split(changed));
    pager.make_dirty(child);
    Ok(upper)
}

fn remove(
    pager: &mut Pager,
    child: &mut Child,
    above: Option<u8>,
    keys: &Range<ItemKey>,
    removed: Farewell,
) -> Result<()> {
    let edits = pager.edits;
    let node = pager.load(child, above)?;
    let span = node.span(keys);
    let mut result = Ok(());
    if node.is_leaf() {
        span.clone().for_each(|index| removed(&mut pager.blocks, node.keys[index], node.value(index)));
        pager.edits += span.len() as u64;
        node.remove_items(span);
    } else {
        // Going down from the last keeps the indexes of the others valid.
        result = span.clone().rev().try_for_each(|index| {
            let result = remove(pager, &mut node.children[index], Some(node.level), keys, removed);
            if node.children[index].node.as_ref().is_some_and(|child| child.keys.is_empty()) {
                node.keys.remove(index);
                pager.dissolve(node.children.remove(index));
                pager.edits += 1;
            }
            result
        });
        if pager.edits != edits {
            merge_sparse(pager, node, span.start);
        }
    }
    if pager.edits != edits {
        pager.make_dirty(child);
    }
    result
}

/// Merges the child at `index` with a loaded neighbour if it is under a quarter full and the two fit easily.
fn merge_sparse(pager: &mut Pager, parent: &mut Node, index: usize) {
    // A merge is not worth a wait for the device in the middle of a change.
    let size = |index: usize| parent.children.get(index)?.node.as_ref().map(|node| node.size());
    let Some(own) = size(index).filter(|size| *size < CAPACITY / 4) else { return };
    let mut neighbours = index.checked_sub(1).into_iter().chain([index + 1]);
    let Some(other) = neighbours.find(|other| size(*other).is_some_and(|size| own + size <= CAPACITY * 3 / 4)) else {
        return;
    };
    let upper = index.max(other);
    let (bound, absorbed) = (parent.keys.remove(upper), pager.dissolve(parent.children.remove(upper)));
    let lower = &mut parent.children[upper - 1];
    lower.node.as_mut().expect("its size was just read").absorb(bound, absorbed);
    pager.make_dirty(lower);
}

fn vacate_path(pager: &mut Pager, child: &mut Child, above: Option<u8>, key: ItemKey, limit: u64) -> Result<ItemKey> {
    let mut must_move = child.stored.is_some_and(|pointer| pointer.address >= limit);
    let mut end = ItemKey::MAX;
    let node = pager.load(child, above)?;
    if !node.is_leaf() {
        let index = node.child_for(key);
        let below = vacate_path(pager, &mut node.children[index], Some(node.level), key, limit)?;
        end = below.min(node.keys.get(index + 1).copied().unwrap_or(end));
        must_move |= node.children[index].stored.is_none();
    }
    if must_move {
        pager.make_dirty(child);
    }
    Ok(end)
}

fn walk_nodes(pager: &mut Pager, child: &mut Child, above: Option<u8>, visit: &mut dyn FnMut(u64, Result<()>)) {
    let stored = child.stored;
    let result = pager.load(child, above).map(|node| {
        node.children.iter_mut().for_each(|child| walk_nodes(pager, child, Some(node.level), visit));
    });
    if let Some(pointer) = stored {
        visit(pointer.address, result);
    }
    pager.unload(child);
}
