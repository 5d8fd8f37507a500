//! `occlum add-package`: unpacks Debian packages in `image/`, with their dependencies. None of their code runs here.

mod apt;
mod caches;
mod configure;
mod database;
pub mod script;
mod unpack;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail};

use self::apt::{Apt, Deb};
use self::database::{Database, STATUS, is_package_name};
use crate::instance::{IMAGE_DIRECTORY, Instance};
use crate::manifest::shown_path;
use crate::rootfs::Draft;
use crate::text::{counted, quoted};

/// No package names the essential ones among its dependencies. These few give the standard directories and users,
/// `/bin/sh` and the C.UTF-8 locale. The last keeps out the tool that merges `/usr`.
const BASE: [&str; 5] = ["base-files", "base-passwd", "dash", "libc-bin", "usr-is-merged"];
/// The only recommendations that are followed: TLS and the names of services need their data.
const WELCOME: [&str; 2] = ["ca-certificates", "netbase"];

/// Unpack Debian packages in image/, with their dependencies, from this machine's apt sources
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  occlum add-package python3 python3-numpy && occlum build
  occlum add-package --essential postgresql-15
  occlum add-package ../server_1.2_amd64.deb")]
pub struct Options {
    /// A package as apt-get takes it: NAME, NAME=VERSION, NAME/RELEASE, or a .deb file
    #[arg(required = true, value_name = "NAME")]
    packages: Vec<OsString>,

    /// Add all that every Debian system has, such as bash, coreutils, grep and sed, which scripts count on
    #[arg(long)]
    essential: bool,
}

pub fn add_packages(instance: &Instance, options: &Options) -> Result<()> {
    let (mut wanted, local) = requests(options)?;
    let mut draft = Draft::open(instance)?;
    let Draft { tree, spool, .. } = &mut draft;
    let mut database = Database::read(tree)?;
    // Unlike a name, a pattern may match nothing.
    let pattern = |name: &&str| OsString::from(format!("?exact-name({name})"));
    wanted.extend(BASE.iter().filter(|name| !database.has(name)).map(pattern));
    wanted.extend(options.essential.then(|| "?and(?essential,?architecture(amd64),?not(?exact-name(apt)))".into()));

    let mut apt = Apt::new(spool.reserve().context("there is no spool")?, &database.text(), local)?;
    let mut debs = apt.fetch(&wanted)?;
    let is_wished = |name: &&&str| !database.has(name) && debs.iter().any(|deb| deb.control.recommends(name));
    let wished: Vec<_> = WELCOME.iter().filter(is_wished).map(pattern).collect();
    if !wished.is_empty() {
        debs = apt.fetch(&[wanted, wished].concat())?;
    }
    if debs.is_empty() {
        eprintln!("{IMAGE_DIRECTORY}/ has the newest version of each already");
        return Ok(());
    }

    unpack::merge_usr(tree)?;
    let unpacked = unpack::unpack(&debs, tree, spool, &mut database)?;
    let new: Vec<_> = debs.iter().map(|deb| &deb.control).collect();
    let unreadable = configure::configure(tree, &database, &new, &unpacked.added)?;
    caches::compile_python(tree, spool, &unpacked.added)?;
    tree.write(STATUS, database.text())?;
    caches::index_libraries(&instance.image_directory(), &draft.commit()?);

    if let [first, ..] = &unpacked.kept[..] {
        let count = counted(unpacked.kept.len(), "file");
        eprintln!("occlum: note: kept {count} of yours in place of a package's, such as {}", quoted(shown_path(first)));
    }
    if !unreadable.is_empty() {
        eprintln!(
            "occlum: note: some users or alternatives of {} are not made; see the scripts in image/var/lib/dpkg/info",
            unreadable.join(", ")
        );
    }
    eprintln!("Added {} to {IMAGE_DIRECTORY}/; run `occlum build`", counted(new.len(), "package"));
    Ok(())
}

/// The arguments for apt, and the files among them.
fn requests(options: &Options) -> Result<(Vec<OsString>, Vec<Deb>)> {
    let (mut wanted, mut local) = (Vec::new(), Vec::new());
    for given in &options.packages {
        if Path::new(given).extension().is_some_and(|it| it == "deb") {
            let deb = Deb::open(Path::new(given))?;
            wanted.push(deb.path.clone().into());
            local.push(deb);
            continue;
        }
        // To apt, a final minus means removal, and other signs make a pattern.
        let name = given.to_str().and_then(|text| text.split(['=', '/']).next());
        if !name.is_some_and(|name| is_package_name(name) && !name.ends_with('-')) {
            bail!("{} is not the name of a package; look for one with `apt-cache search`", quoted(given));
        }
        wanted.push(given.clone());
    }
    Ok((wanted, local))
}
