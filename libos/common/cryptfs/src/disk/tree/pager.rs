//! Moves nodes between the device and memory, and counts how many are loaded and dirty.

use alloc::{boxed::Box, vec, vec::Vec};
use core::ops::Range;

use super::ItemKey;
use super::node::{Child, Node};
use crate::disk::blocks::Blocks;
use crate::disk::codec::MALFORMED;
use crate::disk::crypto::Pointer;
use crate::{BLOCK_SIZE, Error, Result};

pub struct Pager {
    pub blocks: Blocks,
    /// How many nodes may stay loaded.
    pub limit: usize,
    pub loaded: usize,
    pub dirty: usize,
    /// Counts changes to the tree, so that a caller can tell whether a step made any.
    pub edits: u64,
    /// If a scan is to pass over the nodes that cannot be read: how many it has met.
    pub skipped: Option<u64>,
    block: Vec<u8>,
}

fn unloaded(children: &[Child]) -> impl Iterator<Item = Pointer> {
    children.iter().filter(|child| child.node.is_none()).filter_map(|child| child.stored)
}

impl Pager {
    pub fn new(blocks: Blocks, limit: usize) -> Self {
        Self { blocks, limit, loaded: 0, dirty: 0, edits: 0, skipped: None, block: vec![0; BLOCK_SIZE] }
    }

    /// The node of a child whose parent, unless it is the root, is at level `above`.
    #[inline]
    pub fn load<'a>(&mut self, child: &'a mut Child, above: Option<u8>) -> Result<&'a mut Node> {
        child.recent = true;
        if child.node.is_none() {
            self.read(child, above)?;
        }
        child.node.as_deref_mut().ok_or(MALFORMED)
    }

    #[cold]
    fn read(&mut self, child: &mut Child, above: Option<u8>) -> Result<()> {
        self.blocks.read(&child.stored.ok_or(MALFORMED)?, &mut self.block)?;
        let node = Node::decode(&self.block)?;
        if above.is_some_and(|level| level != node.level + 1) {
            return Err(MALFORMED);
        }
        child.node = Some(Box::new(node));
        self.loaded += 1;
        Ok(())
    }

    /// Passes over the damage behind `error`, if that is wanted.
    pub fn skip(&mut self, error: Error) -> Result<()> {
        self.skipped.as_mut().map(|count| *count += 1).ok_or(error)
    }

    /// Starts to fetch those that are not loaded.
    pub fn prefetch(&mut self, children: &[Child]) {
        self.blocks.prefetch(unloaded(children));
    }

    /// Loads the children of a branch at level `above`, with one transfer.
    #[inline]
    pub fn load_all(&mut self, children: &mut [Child], above: u8) -> Result<()> {
        if unloaded(children).next().is_some() {
            match self.blocks.avoids_waits {
                true => self.blocks.expect(unloaded(children))?,
                false => self.prefetch(children),
            }
        }
        children.iter_mut().try_for_each(|child| self.load(child, Some(above)).map(drop))
    }

    pub fn adopt(&mut self, node: Node) -> Child {
        self.loaded += 1;
        self.dirty += 1;
        Child { stored: None, node: Some(Box::new(node)), recent: true }
    }

    /// Gives up the stored copy of a loaded node.
    pub fn make_dirty(&mut self, child: &mut Child) {
        if let Some(pointer) = child.stored.take() {
            self.blocks.space.release(pointer.address);
            self.dirty += 1;
        }
    }

    /// Takes a loaded node out of the tree.
    pub fn dissolve(&mut self, mut child: Child) -> Node {
        self.make_dirty(&mut child);
        self.loaded -= 1;
        self.dirty -= 1;
        *child.node.expect("the node is loaded")
    }

    /// Stores every dirty node at or below `child`.
    pub fn write_back(&mut self, child: &mut Child) -> Result<()> {
        if let (None, Some(node)) = (&child.stored, &mut child.node) {
            node.children.iter_mut().try_for_each(|child| self.write_back(child))?;
            node.encode(&mut self.block);
            child.stored = Some(self.blocks.write(&self.block)?);
            self.dirty -= 1;
        }
        Ok(())
    }

    /// Unloads clean nodes, from the leaves up, until only `target` are loaded. Recent ones get a second chance.
    pub fn evict(&mut self, child: &mut Child, target: usize) {
        let Some(node) = &mut child.node else { return };
        node.children.iter_mut().for_each(|child| self.evict(child, target));
        if !core::mem::take(&mut child.recent) && self.loaded > target {
            self.unload(child);
        }
    }

    pub fn unload_leaves(&mut self, child: &mut Child, keys: &Range<ItemKey>) {
        let Some(node) = child.node.as_mut().filter(|node| !node.is_leaf()) else { return };
        let (level, span) = (node.level, node.span(keys));
        match &mut node.children[span] {
            [passed @ .., _] if level == 1 => passed.iter_mut().for_each(|leaf| self.unload(leaf)),
            branches => branches.iter_mut().for_each(|branch| self.unload_leaves(branch, keys)),
        }
    }

    /// Unloads a node if it is clean and none below it is loaded.
    pub fn unload(&mut self, child: &mut Child) {
        let is_bare = |node: &mut Box<Node>| node.children.iter().all(|child| child.node.is_none());
        if child.stored.is_some() && child.node.take_if(is_bare).is_some() {
            self.loaded -= 1;
        }
    }
}
