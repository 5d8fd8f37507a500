//! The `domain_pool` section: the sizes of the fixed pool, which only an instance with MPX guards has.

use anyhow::Result;
use indicatif::BinaryBytes;
use occlum_abi::PAGE;
use occlum_abi::layout::{MAX_THREADS, WINDOW_SIZE};
use occlum_abi::pool::{MAX_ENCLAVE_SIZE, Pool};

use super::Settings;
use crate::document::Node;

const MIB: u64 = 1 << 20;
const MAX_DOMAINS: u32 = 1024;
/// The verifier's limit on a program's code.
const MAX_CODE: u64 = 128 * MIB;

/// These fill an enclave of 2 GiB. They are the values in `template.json`.
pub const DEFAULT: Pool =
    Pool { domains: 16, code_size: 8 * MIB, data_size: 96 * MIB, heap_size: 240 * MIB, threads: 256 };

impl Settings {
    pub(super) fn read_pool(&mut self, node: &Node) -> Result<()> {
        let section =
            node.object(&["num_of_domains", "code_size", "data_size", "kernel_heap_size", "num_of_threads"])?;
        let pool = &mut self.pool;
        for (key, count, max) in
            [("num_of_domains", &mut pool.domains, MAX_DOMAINS), ("num_of_threads", &mut pool.threads, MAX_THREADS)]
        {
            if let Some(node) = section.get(key) {
                *count = node.count(max)?;
            }
        }
        for (key, size, min, max) in [
            ("code_size", &mut pool.code_size, PAGE, MAX_CODE),
            ("data_size", &mut pool.data_size, 4 * MIB, WINDOW_SIZE),
            ("kernel_heap_size", &mut pool.heap_size, 32 * MIB, MAX_ENCLAVE_SIZE),
        ] {
            if let Some(node) = section.get(key) {
                *size = node.size(min, max)?.next_multiple_of(PAGE);
            }
        }
        if pool.extent() > MAX_ENCLAVE_SIZE {
            return Err(node.error(format_args!(
                "needs an enclave of {}, and CPUs with MPX stop at {}; lower num_of_domains or a size",
                BinaryBytes(pool.extent()),
                BinaryBytes(MAX_ENCLAVE_SIZE)
            )));
        }
        Ok(())
    }
}
