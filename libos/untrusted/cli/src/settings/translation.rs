//! The `translation` section of `Occlum.json`.

use anyhow::Result;

use super::{Settings, absolute_path};
use crate::document::Node;

impl Settings {
    pub(super) fn read_translation(&mut self, node: &Node) -> Result<()> {
        self.extra_entries = node.object(&["entries"])?.list("entries", |node| {
            let entry = node.object(&["file", "addresses"])?;
            Ok((absolute_path(&entry.require("file")?)?, entry.require("addresses")?.list(|node| address(&node))?))
        })?;
        Ok(())
    }
}

fn address(node: &Node) -> Result<u64> {
    let digits = node.string().ok().and_then(|text| text.strip_prefix("0x"));
    let digits = digits.filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    address.ok_or_else(|| node.expected("an address in quotes, such as \"0x1a2b\""))
}
