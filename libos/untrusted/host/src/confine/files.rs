//! Landlock: the files that the process can still open, and the TCP ports that it can use.

use std::os::fd::AsFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use occlum_abi::socket::EPHEMERAL;

use super::{Layer, Network, Ports};
use crate::machine::Machine;
use crate::sgx::Problem;

/// The version whose rights this module knows of.
const KNOWN: ABI = ABI::V6;
/// Each port is a rule. More than these are left to the checked calls.
const MAX_PORTS: usize = 1024;

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
/// For the volume's log, and to remove the service's socket.
const KEEP_STATE: BitFlags<AccessFs> =
    make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | MakeReg | RemoveFile});
const NEVER: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | MakeChar | MakeBlock | IoctlDev});

pub struct Places<'a> {
    pub instance: &'a Path,
    pub state: &'a Path,
}

pub fn restrict(machine: &Machine, places: Places, network: Option<&Network>) -> Layer {
    // The first version could not let a file move to another directory.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::Refer);
    let ruleset = ruleset.map_err(|_| {
        Problem::new("this kernel does not offer it", "use Linux 5.19 or later, with landlock in its list of LSMs")
    })?;
    enforce(ruleset.set_compatibility(CompatLevel::BestEffort), machine, places, network)
        .map_err(|error| Problem::new(format!("the kernel refused the rules ({error})"), "run `occlum doctor`"))
}

/// The ports for each kind of access that is limited.
fn port_lists(network: &Network) -> impl Iterator<Item = (AccessNet, Vec<u16>)> {
    let all = |ports: &Ports| ports.0.clone().into_iter().flatten();
    let for_clients = [0].into_iter().chain(EPHEMERAL).filter(|_| !network.connect.is_empty());
    let bound = network.listen.iter().flat_map(all).chain(for_clients).take(MAX_PORTS + 1);
    let reached = network.connect.iter().flat_map(|peers| all(&peers.ports)).take(MAX_PORTS + 1);
    let lists: [(_, Vec<_>); 2] = [(AccessNet::BindTcp, bound.collect()), (AccessNet::ConnectTcp, reached.collect())];
    lists.into_iter().filter(|(_, ports)| ports.len() <= MAX_PORTS)
}

fn enforce(ruleset: Ruleset, machine: &Machine, places: Places, network: Option<&Network>) -> Result<(), RulesetError> {
    let ports: Vec<_> = network.into_iter().flat_map(port_lists).collect();
    let ruleset = ruleset.handle_access(AccessFs::from_all(KNOWN))?.scope(Scope::from_all(KNOWN))?;
    let mut rules = ports.iter().try_fold(ruleset, |ruleset, (access, _)| ruleset.handle_access(*access))?.create()?;
    for (access, port) in ports.iter().flat_map(|(access, ports)| ports.iter().map(move |port| (*access, *port))) {
        rules = rules.add_rule(NetPort::new(port, access))?;
    }
    // Each is opened again, to be read past the host's cache.
    for disk in [&machine.image, &machine.volume] {
        rules = rules.add_rule(PathBeneath::new(disk.as_fd(), AccessFs::ReadFile))?;
    }

    // The names in image/ are for the advice about a program that is not there.
    let image = places.instance.join("image");
    let listed = machine.mounts.private_roots().iter().chain([&image]).filter(|path| path.is_dir());
    let write = AccessFs::from_all(KNOWN) & !NEVER;
    let paths = [(places.state, KEEP_STATE), (Path::new("/dev/null"), AccessFs::ReadFile | AccessFs::WriteFile)]
        .into_iter()
        .chain(listed.map(|path| (path.as_path(), AccessFs::ReadDir.into())))
        .chain(machine.mounts.sources().map(|(path, is_read_only)| (path, if is_read_only { READ } else { write })));
    for (path, access) in paths {
        // What cannot be found now stays out of reach.
        if let Ok(fd) = PathFd::new(path) {
            rules = rules.add_rule(PathBeneath::new(fd, access))?;
        }
    }
    rules.restrict_self().map(drop)
}
