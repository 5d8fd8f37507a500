//! The host's name servers, for an image whose `/etc/resolv.conf` is a link to `/proc/net/pnp`, as a diskless Linux has.
//!
//! The host can forge any answer, so choosing the servers gains it nothing. But C libraries parse this text, so only
//! well-formed lines are kept, and no option that makes them trust an answer more.

use alloc::string::String;
use core::net::IpAddr;

use occlum_abi::MAX_RESOLV_CONF;
use spin::Once;

/// musl skips a longer line.
const MAX_LINE: usize = 254;
const FLAGS: [&str; 7] =
    ["edns0", "no-aaaa", "no-tld-query", "rotate", "single-request", "single-request-reopen", "use-vc"];
const NUMBERS: [&str; 3] = ["attempts", "ndots", "timeout"];

static SETTINGS: Once<String> = Once::new();

pub fn configure(from_host: &[u8]) {
    SETTINGS.call_once(|| checked(from_host));
}

pub fn settings() -> &'static str {
    SETTINGS.get().map_or("", String::as_str)
}

fn checked(from_host: &[u8]) -> String {
    let mut kept = String::new();
    for line in String::from_utf8_lossy(&from_host[..from_host.len().min(MAX_RESOLV_CONF)]).lines() {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_ascii_whitespace();
        let (keyword, is_valid): (_, fn(&str) -> bool) = match words.next() {
            Some(keyword @ "nameserver") => (keyword, is_address),
            Some(keyword @ ("search" | "domain")) => (keyword, is_name),
            Some(keyword @ "options") => (keyword, is_option),
            _ => continue,
        };
        let mut line = String::from(keyword);
        for word in words.filter(|word| is_valid(word)) {
            if line.len() + 1 + word.len() <= MAX_LINE {
                line.extend([" ", word]);
            }
        }
        if line != keyword {
            kept.extend([line.as_str(), "\n"]);
        }
    }
    kept
}

fn is_address(word: &str) -> bool {
    let (address, zone) = word.split_once('%').unwrap_or((word, "0"));
    address.parse::<IpAddr>().is_ok() && is_name(zone)
}

fn is_name(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn is_option(word: &str) -> bool {
    match word.split_once(':') {
        Some((name, number)) => NUMBERS.contains(&name) && number.parse::<u8>().is_ok(),
        None => FLAGS.contains(&word),
    }
}
