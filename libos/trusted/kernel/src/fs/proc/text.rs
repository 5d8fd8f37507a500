//! An open file of /proc. Its text is made by a read at its start, so that the reads which follow fit together.

use occlum_fs::Ino;

use super::check_access;
use super::node::{Content, MAX_SETTING, Node, Subject};
use crate::account::Charge;
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::process::Process;
use crate::vfs::{File, Io, Whence, expect_whole};

struct Text {
    ino: Ino,
    /// The process that had the file's id when it was opened. A later one with that id is not the same.
    process: Weak<Process>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    offset: u64,
    /// The text, and the charge to the SIP for which it was made. The description may since have been passed to
    /// another.
    snapshot: Option<(Vec<u8>, Charge)>,
}

pub fn open(ino: Ino) -> Box<dyn File> {
    let process = Node::from_ino(ino).subject().map(|subject| Arc::downgrade(&subject.process)).unwrap_or_default();
    Box::new(Text { ino, process, state: Mutex::default() })
}

impl Text {
    fn subject(&self, task: &Task) -> Result<Subject> {
        let subject = Node::from_ino(self.ino).subject().ok();
        let subject = subject.filter(|subject| Arc::as_ptr(&subject.process) == self.process.as_ptr());
        let subject = subject.ok_or(ESRCH.because("the process is gone"))?;
        check_access(task, self.ino).and(Ok(subject))
    }

    fn generate(&self, task: &Task) -> Result<(Vec<u8>, Charge)> {
        let node = Node::from_ino(self.ino);
        let text = match node.content() {
            Content::System(generate) => generate(task)?,
            Content::Process(generate) | Content::Setting(generate, _) => generate(&self.subject(task)?)?,
            Content::Numbered(generate) => check_access(task, self.ino).and_then(|()| generate(task, node.number))?,
            Content::Fixed(text) => text.into(),
            _ => return Err(EINVAL.because("not a regular file")),
        };
        task.charge(text.capacity()).map(|charge| (text, charge))
    }
}

impl File for Text {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        let State { offset, snapshot } = &mut *self.state.lock();
        let start = io.offset.unwrap_or(*offset);
        let (text, _) = match snapshot.take() {
            Some(kept) if start > 0 && Arc::ptr_eq(kept.1.account(), &io.task.process.account) => snapshot.insert(kept),
            _ => snapshot.insert(self.generate(io.task)?),
        };
        let count = sink.put(text.get(start as usize..).unwrap_or_default())?;
        if io.offset.is_none() {
            *offset += count as u64;
        }
        Ok(count)
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        let Content::Setting(_, set) = Node::from_ino(self.ino).content() else {
            return Err(EINVAL.because("the file is no setting"));
        };
        let (length, mut bytes) = (source.remaining(), [0; MAX_SETTING]);
        expect_whole(source.take(&mut bytes), length.min(MAX_SETTING))?;
        set(io.task, &self.subject(io.task)?, bytes.split(|&byte| byte == 0).next().unwrap_or_default()).and(Ok(length))
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        whence.move_without_end(&mut self.state.lock().offset, offset)
    }
}
