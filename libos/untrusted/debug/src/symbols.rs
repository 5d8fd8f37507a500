//! Names addresses. LLVM's symbolizer reads the debug data, within limits since that may be hostile, and the symbol
//! table stands in if it is missing or fails.

use std::collections::BTreeMap;
use std::io::{BufReader, Seek};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::object::Object;

pub const SYMBOLIZER: &str = "llvm-symbolizer-22";
/// No core, 4 GiB of memory and 16 MiB of output.
const WITH_LIMITS: &str = r#"ulimit -c 0; ulimit -v 4194304; ulimit -f 32768; exec "$0" "$@""#;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_INLINED: usize = 16;
const MAX_NAME: usize = 400;

/// Both parts are [printable].
#[derive(Default)]
pub struct Location {
    pub function: Option<String>,
    pub line: Option<String>,
}

/// For each address its function, after any that were inlined there.
pub type Locations = BTreeMap<u64, Vec<Location>>;

/// A SIP's text, cut to a length and with nothing left that a terminal would act on.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for (count, character) in String::from_utf8_lossy(bytes).chars().enumerate() {
        match character {
            _ if count == MAX_NAME => return text + "...",
            '\'' | '"' | '\\' => text.push(character),
            _ => text.extend(character.escape_debug()),
        }
    }
    text
}

pub fn from_symbol_table(object: &Object, addresses: &[u64]) -> Locations {
    let locate = |address| Location { function: object.function_at(address).map(printable), line: None };
    addresses.iter().map(|&address| (address, vec![locate(address)])).collect()
}

pub fn from_debug_data(object: &Object, addresses: &[u64]) -> Option<Locations> {
    let mut output = tempfile::tempfile().ok()?;
    let mut symbolizer = Command::new("/bin/sh")
        .args(["-c", WITH_LIMITS, SYMBOLIZER, "--output-style=JSON", "--no-debuginfod", "--obj"])
        .arg(object.path())
        .args(addresses.iter().map(|address| format!("{:#x}", address - object.bias)))
        .stdin(Stdio::null())
        .stdout(output.try_clone().ok()?)
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let deadline = Instant::now() + TIME_LIMIT;
    while symbolizer.try_wait().ok()?.is_none() {
        if Instant::now() > deadline {
            symbolizer.kill().ok()?;
        }
        thread::sleep(Duration::from_millis(2));
    }
    output.rewind().ok()?;
    let answers: Vec<Value> = serde_json::from_reader(BufReader::new(output)).ok()?;
    let locations =
        |answer: &Value| Some(answer["Symbol"].as_array()?.iter().take(MAX_INLINED).map(location).collect());
    addresses.iter().enumerate().map(|(index, &address)| Some((address, locations(answers.get(index)?)?))).collect()
}

fn location(symbol: &Value) -> Location {
    let text = |key: &str| symbol[key].as_str().filter(|text| !text.is_empty()).map(|text| printable(text.as_bytes()));
    let line = symbol["Line"].as_u64().filter(|&line| line != 0);
    Location {
        function: text("FunctionName"),
        line: text("FileName").zip(line).map(|(file, line)| format!("{file}:{line}")),
    }
}
