//! The parts of the standard library that try several system calls in turn.

use std::io::{ErrorKind, Write};
use std::process::{Command, Stdio};
use std::{env, fs, process};

pub fn files() {
    let directory = env::temp_dir().join(format!("checks-{}", process::id()));
    fs::create_dir_all(directory.join("inner")).unwrap();
    fs::write(directory.join("first"), "contents").unwrap();
    assert_eq!(fs::copy(directory.join("first"), directory.join("inner/second")).unwrap(), 8);
    assert_eq!(fs::read_to_string(directory.join("inner/second")).unwrap(), "contents");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    fs::remove_dir_all(&directory).unwrap();
    assert_eq!(fs::metadata(&directory).unwrap_err().kind(), ErrorKind::NotFound);
}

pub fn processes() {
    let mut command = Command::new(env::current_exe().unwrap());
    let mut child = command.arg("echo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"through a child\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, b"through a child\necho: ok\n");
    assert_eq!(Command::new("/no/such/program").spawn().unwrap_err().kind(), ErrorKind::NotFound);
}
