//! The secrets that the owner sends with the key. They become files in memory, and never reach the volume.

use occlum_abi::shield::Secret;
use occlum_handover::Delivered;

use crate::prelude::*;
use crate::vfs::Entry;

#[derive(Default)]
pub struct Secrets(Vec<(&'static Secret, Delivered)>);

impl Secrets {
    /// `None` unless the `delivered` ones are exactly those that are `wanted`.
    pub(super) fn accept(wanted: &'static [Secret], delivered: Vec<Delivered>) -> Option<Self> {
        let mut rest = delivered;
        let take = |secret: &'static Secret| {
            Some((secret, rest.swap_remove(rest.iter().position(|it| it.name == secret.name)?)))
        };
        let secrets = wanted.iter().map(take).collect::<Option<_>>()?;
        rest.is_empty().then_some(Self(secrets))
    }

    /// Those of a shield, or else of the programs, each with its file's name.
    fn of<'a>(&'a self, shield: Option<&'a str>) -> impl Iterator<Item = (&'a str, &'a Secret, &'a [u8])> {
        self.0.iter().filter_map(move |(secret, delivered)| {
            let (owner, name) = secret.name.split_once('/').map_or((None, &*secret.name), |it| (Some(it.0), it.1));
            (owner == shield).then_some((name, *secret, &delivered.contents[..]))
        })
    }

    pub fn has_any_for_programs(&self) -> bool {
        self.of(None).next().is_some()
    }

    pub fn write(&self, shield: Option<&str>, dir: &Arc<Entry>) -> Result<()> {
        self.of(shield).try_for_each(|(name, secret, contents)| dir.make_file(name, secret.owner, contents))
    }
}
