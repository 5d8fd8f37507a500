//! Keeps docs/reference/syscalls.md equal to the table. With `UPDATE_DOCS` set, the test writes the page.

extern crate std;

use alloc::format;
use alloc::string::String;

use syscalls::Sysno;

use super::table::{CALLS, Class, class};
use crate::prelude::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/reference/syscalls.md");

fn render() -> String {
    let mut calls: Vec<Sysno> = Sysno::iter().collect();
    calls.sort_by_key(Sysno::name);
    let mut counts = [0; 3];
    let mut rows = String::new();
    for call in calls {
        let (kind, limit) = match CALLS.iter().find(|(listed, _)| *listed == call) {
            Some((_, [])) => (0, ""),
            Some((_, [limit, ..])) => (1, *limit),
            None => (2, ""),
        };
        counts[kind] += 1;
        let support = ["full", "partial", "missing"][kind];
        let in_shield = class(call).map_or("", |class| match class {
            Class::Basic => "always",
            Class::Files => "files",
            Class::Network => "network",
        });
        rows += &format!("| `{}` | {} | {support} | {in_shield} | {limit} |\n", call.name(), call.id());
    }
    let [full, partial, missing] = counts;
    format!(
        "# System calls\n\n\
         Of Linux's system calls on x86-64, {full} are full, {partial} are partial and {missing} are missing. A missing one\n\
         returns `ENOSYS`. `occlum run --trace` shows the reason for every error.\n\n\
         The column \"In a shield\" says what a [shield](../guide/shields.md) must be allowed in order to make the call. Where\n\
         it is empty, a shield gets `EPERM`.\n\n\
         This page is generated from `libos/trusted/kernel/src/syscall/table.rs` by\n\
         `UPDATE_DOCS=1 cargo test --package occlum-kernel docs`.\n\n\
         | Call | Number | Support | In a shield | Limit |\n|---|---|---|---|---|\n{rows}"
    )
}

#[test]
fn the_page_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, render()).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == render(), "run this test with UPDATE_DOCS=1");
}
