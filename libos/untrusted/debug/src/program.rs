//! A program with its shared objects. Addresses are a SIP's own with window guards, and the file's with MPX guards.

use std::ops::Range;

use anyhow::{Context, Result};
use occlum_abi::Guards;

use crate::code::Code;
use crate::enclave::Enclave;
use crate::object::{Object, guards_of};

pub struct Program {
    /// The program itself is first. No two have code at one address.
    pub objects: Vec<Object>,
    pub code: Code,
    pub guards: Guards,
    /// What the SIP's pointers to code have on top of these addresses.
    pub bias: u64,
    /// Is given each file before it is parsed.
    prepare: fn(Vec<u8>) -> Vec<u8>,
}

impl Program {
    pub fn new(prepare: fn(Vec<u8>) -> Vec<u8>) -> Self {
        Self { objects: Vec::new(), code: Code::default(), guards: Guards::Window, bias: 0, prepare }
    }

    /// Takes in the objects of a held thread of the program, in place of any others that lay there. Returns where that
    /// thread has code, and whether any object was new.
    pub fn follow(&mut self, enclave: &Enclave, thread: i32) -> Result<(Vec<Range<u64>>, bool)> {
        let (mut ranges, mut has_changed) = (Vec::new(), false);
        for (index, listed) in (0..).zip(enclave.objects(thread)) {
            let bias_for = |guards| if guards == Guards::Mpx { 0 } else { listed.bias };
            let is_known = |known: &&Object| known.id == listed.id && known.bias == bias_for(self.guards);
            if let Some(known) = self.objects.iter().find(is_known) {
                ranges.push(known.code.clone());
            } else {
                let file = (self.prepare)(enclave.read_object(thread, index));
                self.guards = guards_of(&file);
                let new = Object::parse(listed.id, listed.path.clone(), bias_for(self.guards), file)?;
                self.objects.retain(|old| old.code.end <= new.code.start || new.code.end <= old.code.start);
                ranges.push(new.code.clone());
                self.objects.push(new);
                has_changed = true;
            }
            self.bias = listed.bias - bias_for(self.guards);
        }
        if has_changed {
            let part = |it: &Object| (it.code.start, it.bytes_from(it.code.start).unwrap_or_default().to_vec());
            self.code = Code::new(self.objects.iter().map(part).collect());
        }
        self.objects.first().context("the program's file cannot be read").and(Ok((ranges, has_changed)))
    }

    /// The one whose code is at `address`.
    pub fn object_at(&self, address: u64) -> Option<&Object> {
        self.objects.iter().find(|object| object.code.contains(&address))
    }
}
