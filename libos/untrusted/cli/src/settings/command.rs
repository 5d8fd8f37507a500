//! The `command` setting: what `occlum run` starts when it is given no program.

use anyhow::Result;

use super::absolute_path;
use crate::document::Node;

#[derive(Debug, Default)]
pub struct Command {
    /// The program's absolute path, then its arguments.
    pub args: Vec<String>,
    pub allow_arguments: bool,
    /// `USER` or `USER:GROUP`, each a name or a number.
    pub user: Option<String>,
    pub directory: Option<String>,
}

impl Command {
    /// Reads an object, or a list of the program and its arguments.
    pub(super) fn read(node: &Node) -> Result<Self> {
        if node.is_list() {
            let mut is_first = true;
            let args =
                node.list(|word| if std::mem::take(&mut is_first) { absolute_path(&word) } else { text(word) })?;
            return if args.is_empty() {
                Err(node.error("needs a program"))
            } else {
                Ok(Self { args, ..Self::default() })
            };
        }
        if !node.is_object() {
            return Err(node.expected(r#"an object such as {"program": "/bin/app", "arguments": ["-v"]}"#));
        }
        let command = node.object(&["program", "arguments", "user", "directory", "allow_arguments"])?;
        Ok(Self {
            args: [vec![absolute_path(&command.require("program")?)?], command.list("arguments", text)?].concat(),
            allow_arguments: command.flag("allow_arguments")?,
            user: command.get("user").map(user).transpose()?,
            directory: command.get("directory").as_ref().map(absolute_path).transpose()?,
        })
    }
}

pub(super) fn user(node: Node) -> Result<String> {
    node.whole_number(0, u32::MAX - 1).map(|id| id.to_string()).or_else(|_| text(node))
}

fn text(node: Node) -> Result<String> {
    node.string().map(Into::into)
}
