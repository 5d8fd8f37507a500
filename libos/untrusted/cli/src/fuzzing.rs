//! What the targets in `libos/untrusted/cli/fuzz` call: any bytes give a result, or one line that says where the
//! mistake is.

use std::path::{Component, Path};

use anyhow::Result;
use indicatif::ProgressBar;

use crate::accounts::Accounts;
use crate::bom::bill::Bill;
use crate::build::owners::Owners;
use crate::document::Document;
use crate::import::layers::Stack;
use crate::import::layout::{Image, Process};
use crate::instance::SETTINGS_FILE;
use crate::keys_shield::private::PrivateKey;
use crate::rootfs::{Node, Rootfs, Spool, archive};
use crate::settings::Settings;
use crate::{debian, import};

const ROOM: u64 = 16 << 20;

pub fn settings(bytes: &[u8]) {
    check(SETTINGS_FILE, Settings::parse(bytes).map(drop));
}

pub fn bill(bytes: &[u8]) {
    let read = Document::yaml("bill", bytes).and_then(|document| {
        for step in Bill::read(&document)?.steps {
            let stays_in_root = step.destination.components().all(|part| matches!(part, Component::Normal(_)));
            assert!(stays_in_root, "{:?}", step.destination);
        }
        Ok(())
    });
    check("bill", read);
}

/// A key that is taken is written in a form that reads the same.
pub fn private_key(bytes: &[u8]) {
    match PrivateKey::parse(bytes) {
        Ok(key) => {
            let again = PrivateKey::parse(key.pem.as_bytes()).unwrap();
            assert!(again.pem == key.pem && again.is_in(bytes));
        }
        Err(error) => assert!(!error.to_string().contains('\n')),
    }
}

/// The archive of a whole image.
pub fn image(bytes: &[u8]) {
    let mut spool = Spool::in_memory(ROOM);
    let found = import::files_in(bytes, &mut spool).inspect(check_tree).and_then(|files| Image::find(&files, None));
    check_line(found.and_then(|image| {
        let stack = Stack::of(&image.layers, &mut spool, &ProgressBar::hidden())?;
        finish_import(stack.tree, &image.process)
    }));
}

/// What digests keep a fuzzer from reaching in an image. Each line is an entry, with a letter for its type, a name and
/// a target; an empty line ends a layer, and a line of JSON is the configuration. The bytes are a layer themselves too.
pub fn layers(bytes: &[u8]) {
    let (mut spool, mut stack, mut process) = (Spool::in_memory(ROOM), Stack::default(), Process::default());
    check_line(archive::decompressed(bytes).map_err(Into::into).and_then(|layer| stack.add(layer, &mut spool)));
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
    for layer in lines.split(|line| line.is_empty()) {
        let mut tar = Vec::new();
        for line in layer {
            match serde_json::from_slice(line) {
                Ok(parsed) => process = parsed,
                Err(_) => tar.extend(entry(line).as_bytes()),
            }
        }
        check_line(stack.add(&tar[..], &mut spool));
        check_tree(&stack.tree);
    }
    check_line(finish_import(stack.tree, &process));
}

fn entry(line: &[u8]) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    let (old, mut words) = (header.as_old_mut(), line[1..].splitn(2, |&byte| byte == b' '));
    old.linkflag = [line[0]];
    for field in [&mut old.name, &mut old.linkname] {
        field.iter_mut().zip(words.next().unwrap_or_default()).for_each(|(place, byte)| *place = *byte);
    }
    header.set_mode(0o755);
    header.set_size(0);
    header.set_cksum();
    header
}

fn finish_import(mut tree: Rootfs, process: &Process) -> Result<()> {
    import::prepare(&mut tree, process)?;
    check_tree(&tree);
    import::settings::edit(b"{}", process, &tree).map(drop)
}

/// This is why writing a tree follows no link, and stays in `image/`.
fn check_tree(tree: &Rootfs) {
    for (place, _) in tree.nodes() {
        let parent = place.parent().expect("the root is no node");
        assert!(place.components().all(|part| matches!(part, Component::Normal(_))), "{place:?}");
        assert!(parent == Path::new("") || tree.at(parent).is_some_and(Node::is_directory), "{place:?}");
    }
}

/// A maintainer script, a file of `sysusers.d`, and the list of an image's owners.
pub fn accounts(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    drop((debian::script::actions(&text), debian::script::declared(&text)));
    let accounts = Accounts::parse(|_| Ok(text.to_string())).expect("any text will do");
    check_line(Owners::parse(bytes, &accounts, |path| Some(path.into())).map(drop));
}

fn check_line(result: Result<()>) {
    if let Err(message) = result.map_err(|error| format!("{error:#}")) {
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}

#[test]
fn random_layers_stay_in_the_root() {
    const WORDS: [&str; 12] =
        ["a", "b", "a/b", "/", "..", "../a", "/a", "a/../..", ".wh.a", ".wh..wh..opq", "etc", "."];
    let mut state = 1_u64;
    let mut pick = |count: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % count
    };
    for _ in 0..5000 {
        let mut line = |_| {
            let [top, name, target] = [(); 3].map(|()| WORDS[pick(WORDS.len())]);
            format!("{}{top}/{name} {target}\n{}", ["0", "1", "2", "2", "5", "6"][pick(6)], ["", "\n"][pick(2)])
        };
        layers((0..12).map(&mut line).collect::<String>().as_bytes());
    }
}

fn check(file: &str, result: Result<()>) {
    if let Err(message) = result.map_err(|error| format!("{error:#}")) {
        let line = message.split(':').nth(1).and_then(|line| line.parse::<usize>().ok());
        assert!(message.starts_with(file) && line.is_some() && !message.contains('\n'), "{message:?}");
    }
}
