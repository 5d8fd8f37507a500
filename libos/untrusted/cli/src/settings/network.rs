//! The `network` section: the ports at which the host's loopback meets the enclave's.

use anyhow::Result;
use occlum_abi::{Loopback, Ports};

use super::Settings;
use crate::document::Node;

/// Many hosts have their resolver on a loopback address, and its answers are untrusted wherever it is.
const DNS: u16 = 53;

impl Settings {
    pub(super) fn read_network(&mut self, node: &Node) -> Result<()> {
        if let Some(node) = node.object(&["loopback"])?.get("loopback") {
            let loopback = node.object(&["accept_host", "reach_host"])?;
            self.accept_host = loopback.get("accept_host").as_ref().map(ports).transpose()?;
            self.reach_host = loopback.get("reach_host").as_ref().map(ports).transpose()?;
        }
        Ok(())
    }

    /// The host can read a debug enclave's memory, so by default nothing is kept from it there.
    pub fn loopback(&self, debuggable: bool) -> Loopback {
        let or_default = |given: &Option<Ports>, in_production: &[u16]| {
            given.clone().unwrap_or_else(|| if debuggable { Ports::All } else { Ports::Listed(in_production.into()) })
        };
        Loopback { accept_host: or_default(&self.accept_host, &[]), reach_host: or_default(&self.reach_host, &[DNS]) }
    }
}

fn ports(node: &Node) -> Result<Ports> {
    if !node.is_list() {
        let is_all = node.string().is_ok_and(|word| word.trim().eq_ignore_ascii_case("all"));
        return if is_all { Ok(Ports::All) } else { Err(node.expected("a list of ports, such as [6379], or \"all\"")) };
    }
    let mut ports = node.list(|element| Ok(element.count(u16::MAX.into())? as u16))?;
    ports.sort_unstable();
    ports.dedup();
    Ok(Ports::Listed(ports))
}
