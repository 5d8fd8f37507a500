//! `occlum copy-bom`, also called `copy_bom`: fills a directory from a bill of materials in the original Occlum's YAML.
//!
//! Every file is read and every step planned before anything is written, so a mistake changes nothing.

mod apply;
pub mod bill;
mod directory;
mod plan;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use self::bill::Bill;
use self::plan::Plan;
use crate::document::{Document, Node};
use crate::files::PathContext;
use crate::text::{counted, quoted};

/// The original's name for the command, by which its users' scripts call it.
pub const OWN_NAME: &str = "copy_bom";

/// The include that nearly every bill has, and that is built in.
const BASE: &str = "base.yaml";
const MAX_FILE_SIZE: u64 = 4 << 20;
const MAX_MISTAKES_SHOWN: usize = 20;

/// Copy the files that a YAML bill of materials lists into a directory, as the original Occlum's copy_bom does
#[derive(clap::Parser)]
#[command(
    name = OWN_NAME,
    version,
    after_help = "\
Examples:
  occlum copy-bom --file app.yaml --root image
  copy_bom -f app.yaml --root image --include-dir ../boms --dry-run

An app.yaml:
  includes: [base.yaml]
  targets:
    - target: /bin
      copy:
        - files: [../hello]"
)]
pub struct Options {
    /// The bill of materials
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,

    /// The directory to fill, usually image; relative sources start at its parent
    #[arg(long, value_name = "DIR")]
    root: PathBuf,

    /// Look for included files here too, after the directory of the file that includes them
    #[arg(short, long, value_name = "DIR", num_args = 1..)]
    include_dir: Vec<PathBuf>,

    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn copy_bom(options: &Options) -> Result<()> {
    let (documents, includes_base) = read_all(options)?;
    let bills = documents.iter().map(Bill::read).collect::<Result<Vec<_>>>()?;
    let mut plan = Plan::new(&options.root)?;
    let mistakes: Vec<_> = bills.iter().flat_map(|bill| plan.add(bill)).collect();
    if !mistakes.is_empty() {
        for mistake in mistakes.iter().take(MAX_MISTAKES_SHOWN) {
            eprintln!("occlum: {mistake:#}");
        }
        bail!("nothing was copied, because of {}", counted(mistakes.len(), "mistake"));
    }
    if includes_base {
        plan.add_base()?;
    }
    plan.add_libraries()?;
    if options.dry_run { apply::list(&plan) } else { apply::apply(&plan) }
}

/// Reads the bill and all that it includes, each once and breadth first, and tells whether the built-in one is among
/// them.
fn read_all(options: &Options) -> Result<(Vec<Document>, bool)> {
    let (mut documents, mut seen, mut includes_base) = (Vec::new(), Vec::new(), false);
    let mut pending = VecDeque::from([options.file.clone()]);
    while let Some(path) = pending.pop_front() {
        // A pipe has no canonical name.
        let identity = fs::canonicalize(&path).unwrap_or_else(|_| path.clone());
        if seen.contains(&identity) {
            continue;
        }
        seen.push(identity);
        let document = read(&path)?;
        for include in bill::includes(&document)? {
            match find_include(&include, &path, &options.include_dir)? {
                Some(found) => pending.push_back(found),
                None => includes_base = true,
            }
        }
        documents.push(document);
    }
    Ok((documents, includes_base))
}

fn read(path: &Path) -> Result<Document> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)).cannot("read", path)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        bail!("{} is larger than {} MiB; split it with includes", quoted(path), MAX_FILE_SIZE >> 20);
    }
    Document::yaml(&quoted(path), &bytes)
}

/// Gives `None` for the built-in bill.
fn find_include(include: &Node, includer: &Path, directories: &[PathBuf]) -> Result<Option<PathBuf>> {
    let name = bill::path(include)?;
    let directories = includer.parent().into_iter().chain(directories.iter().map(PathBuf::as_path));
    match directories.map(|directory| directory.join(&name)).find(|path| path.is_file()) {
        None if !name.ends_with(BASE) || name.parent().is_some_and(is_users_directory) => Err(include.error(
            format_args!("is {}, which is not beside this file; name its directory with --include-dir", quoted(name)),
        )),
        found => Ok(found),
    }
}

/// Whether a `base.yaml` in this directory is anything but the original's.
fn is_users_directory(directory: &Path) -> bool {
    directory != Path::new("") && !directory.ends_with("etc/template")
}
