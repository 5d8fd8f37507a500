//! Gives a command the host's standard streams and terminal, and keeps what its end needs of them.

use alloc::collections::BTreeMap;

use occlum_abi::descriptor::{CONTROLLING_TERMINAL, Description};
use occlum_abi::service::{STREAMS, stream};

use super::Terminal;
use super::host::{HostJob, HostTerminal};
use super::stdio::{HostFile, flags_of};
use crate::prelude::*;
use crate::vfs::{OpenFile, OpenFlags};

#[derive(Default)]
pub struct Streams {
    terminals: SpinLock<Vec<Arc<Terminal>>>,
}

impl Streams {
    /// The terminals last only while a process has them open.
    pub fn release(&self) {
        let terminals = core::mem::take(&mut *self.terminals.lock());
        terminals.iter().for_each(|terminal| terminal.device.close());
    }

    /// Makes the terminal that `file` is, from whichever of `files` lead to it.
    fn make_terminal(
        &self,
        task: &Task,
        job: &Arc<dyn HostJob>,
        file: &HostFile,
        files: &[Option<HostFile>],
    ) -> Result<Arc<Terminal>> {
        let same = |other: &&HostFile| {
            other.description.is_terminal && other.description.identity == file.description.identity
        };
        let first_that = |can: fn(OpenFlags) -> bool| {
            let able = files.iter().flatten().filter(same).find(|other| can(flags_of(&other.description)));
            able.unwrap_or(file).descriptor.clone()
        };
        let is_controlling = files[CONTROLLING_TERMINAL as usize].as_ref().filter(same).is_some();
        let device = Arc::new(HostTerminal {
            input: first_that(OpenFlags::is_readable),
            output: first_that(OpenFlags::is_writable),
            controlled: is_controlling.then(|| job.clone()),
            users: 1.into(),
            index: Default::default(),
        });
        let terminal = super::register(task, device.clone())?;
        device.index.call_once(|| terminal.index);
        self.terminals.lock().push(terminal.clone());
        if is_controlling {
            terminal.attach(task, false)?;
        }
        Ok(terminal)
    }

    /// Fills descriptors 0 to 2 of a command's first process, and gives its session the host's controlling terminal.
    pub fn attach(&self, task: &Task, command: u64, job: Arc<dyn HostJob>) -> Result<()> {
        let files: Vec<_> = (0..STREAMS).map(|index| HostFile::open(stream(command, index))).collect();
        let mut terminals = BTreeMap::new();
        for (number, file) in files.iter().enumerate().filter_map(|(number, file)| Some((number, file.as_ref()?))) {
            let Description { identity, is_terminal, .. } = file.description;
            if is_terminal && !terminals.contains_key(&identity) {
                terminals.insert(identity, self.make_terminal(task, &job, file, &files)?);
            }
            if number == CONTROLLING_TERMINAL as usize {
                break;
            }
            let flags = flags_of(&file.description);
            let opened = match terminals.get(&identity).filter(|_| is_terminal) {
                Some(terminal) => {
                    OpenFile::at_terminal(terminal.index, terminal.open(task, OpenFlags::O_NOCTTY)?, flags)?
                }
                None => OpenFile::new(file.clone(), flags),
            };
            task.files().reserve_from(number, number + 1)?.install(opened, false);
        }
        Ok(())
    }
}
