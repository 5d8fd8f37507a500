//! The `metadata` section: the enclave's identity, beside its measurement and its signer.

use anyhow::Result;
use occlum_abi::SealingPolicy;

use super::Settings;
use crate::document::Node;

/// The original Occlum's keys for its log, and for CPU features that this enclave does not use.
const UNUSED_KEYS: &[&str] = &["disable_log", "enable_kss", "family_id", "ext_prod_id", "pkru", "amx"];

impl Settings {
    pub(super) fn read_metadata(&mut self, node: &Node) -> Result<()> {
        let metadata = self.open(node, &["product_id", "version_number", "debuggable", "sealing"], UNUSED_KEYS)?;
        for id in ["family_id", "ext_prod_id"].iter().filter_map(|key| metadata.get(key)) {
            id.object(&["high", "low"])?;
        }
        if let Some(node) = metadata.get("product_id") {
            self.product_id = node.whole_number(0, u16::MAX.into())? as u16;
        }
        if let Some(node) = metadata.get("version_number") {
            self.version = node.whole_number(0, u16::MAX.into())? as u16;
        }
        self.debuggable = metadata.get("debuggable").map(|node| node.boolean()).transpose()?;
        if let Some(node) = metadata.get("enable_kss").filter(|node| node.boolean().unwrap_or(true)) {
            return Err(node.error("asks for key separation, which this enclave lacks; remove it, and use product_id"));
        }
        if let Some(node) = metadata.get("sealing") {
            self.sealing = match node.string()? {
                "signer" => SealingPolicy::Signer,
                "measurement" => SealingPolicy::Measurement,
                _ => return Err(node.expected("\"signer\" or \"measurement\"")),
            };
        }
        Ok(())
    }
}
