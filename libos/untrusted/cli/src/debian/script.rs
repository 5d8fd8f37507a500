//! Reads from a maintainer script the users, groups and alternatives that it would make.
//!
//! No script is run: it would need root, on the machine that holds the keys, and might make secrets there. Conditions
//! are passed over, since those around these commands only ask whether the work is still to be done.

use std::collections::HashMap;

const SEPARATORS: [&str; 4] = [";", "&&", "||", "|"];
const KEYWORDS: [&str; 8] = ["if", "then", "else", "elif", "do", "!", "{", "("];
const ACCOUNT_TOOLS: [&str; 4] = ["adduser", "useradd", "addgroup", "groupadd"];
/// The options of those tools that take a value.
const WITH_VALUE: &str = "-c -d -g -G -K -s -u --comment --conf --firstgid --firstuid --gecos --gid --groups --home \
                          --home-dir --ingroup --lastgid --lastuid --shell --uid";

#[derive(Debug, PartialEq)]
pub enum Action {
    Group(String),
    User(NewUser),
    Member {
        user: String,
        group: String,
    },
    /// The first choice is the master, and the others follow it.
    Alternative {
        priority: i64,
        choices: Vec<Choice>,
    },
    /// One of the commands above, with a word that only a shell could work out.
    Unreadable,
}

#[derive(Debug, PartialEq)]
pub struct NewUser {
    pub name: String,
    /// It is made if need be.
    pub group: String,
    pub home: Option<String>,
    pub makes_home: bool,
    pub shell: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Choice {
    pub link: String,
    pub name: String,
    pub target: String,
}

pub fn actions(script: &str) -> Vec<Action> {
    let mut variables = HashMap::from([("DPKG_ROOT".to_owned(), String::new())]);
    let mut actions = Vec::new();
    for line in script.replace("\\\n", " ").lines() {
        let line = shellexpand::env_with_context_no_errors(line, |name| variables.get(name).cloned());
        let words = shlex::split(&line.replace(';', " ; ")).unwrap_or_default();
        for command in words.split(|word| SEPARATORS.contains(&word.as_str())) {
            let is_redirection = |word: &&str| word.trim_start_matches(['1', '2', '&']).starts_with(['>', '<']);
            let words = command.iter().map(String::as_str).skip_while(|word| KEYWORDS.contains(word));
            match &words.take_while(|word| !is_redirection(word)).collect::<Vec<_>>()[..] {
                [word] if let Some((name, value)) = word.split_once('=') => {
                    // A value that holds its own name would otherwise double with each line.
                    variables.insert(name.into(), if value.len() <= 4096 { value.into() } else { "$".into() });
                }
                [tool, arguments @ ..] => actions.extend(action(tool.rsplit('/').next().unwrap_or(tool), arguments)),
                [] => {}
            }
        }
    }
    actions
}

fn action(tool: &str, arguments: &[&str]) -> Option<Action> {
    let action = match tool {
        "update-alternatives" if arguments.contains(&"--install") => alternative(arguments),
        _ if ACCOUNT_TOOLS.contains(&tool) => account(tool, arguments),
        _ => return None,
    };
    let is_literal = !arguments.iter().any(|word| word.contains(['$', '`']));
    Some(action.filter(|_| is_literal).unwrap_or(Action::Unreadable))
}

fn alternative(arguments: &[&str]) -> Option<Action> {
    let choice = |words: &[&str]| Choice { link: words[1].into(), name: words[2].into(), target: words[3].into() };
    let master = arguments.windows(5).find(|words| words[0] == "--install")?;
    let slaves = arguments.windows(4).filter(|words| words[0] == "--slave");
    Some(Action::Alternative {
        priority: master[4].parse().ok()?,
        choices: [master].into_iter().chain(slaves).map(choice).collect(),
    })
}

fn account(tool: &str, arguments: &[&str]) -> Option<Action> {
    let (mut options, mut names, mut words) = (HashMap::new(), Vec::new(), arguments.iter().copied());
    while let Some(word) = words.next() {
        let (option, value) = match word.split_once('=') {
            _ if !word.starts_with('-') => {
                names.push(word);
                continue;
            }
            _ if WITH_VALUE.split_whitespace().any(|option| option == word) => (word, words.next()?),
            pair => pair.unwrap_or((word, "")),
        };
        options.insert(option, value);
    }
    let option = |spellings: &[&str]| spellings.iter().find_map(|it| options.get(it)).map(|value| value.to_string());
    Some(match (tool, &names[..]) {
        ("addgroup" | "groupadd", [name]) => Action::Group(name.to_string()),
        ("adduser" | "addgroup", [user, group]) => Action::Member { user: user.to_string(), group: group.to_string() },
        (_, [name]) => {
            let has_own_group = tool == "useradd" || options.contains_key("--group");
            Action::User(NewUser {
                name: name.to_string(),
                group: option(&["--ingroup", "--gid", "-g"])
                    .unwrap_or(if has_own_group { name } else { "nogroup" }.into()),
                home: option(&["--home", "--home-dir", "-d"]),
                makes_home: match tool {
                    "useradd" => option(&["-m", "--create-home"]).is_some(),
                    _ => option(&["--no-create-home"]).is_none(),
                },
                shell: option(&["--shell", "-s"]),
            })
        }
        _ => return None,
    })
}

/// The same from a file of `sysusers.d`.
pub fn declared(text: &str) -> Vec<Action> {
    let action = |line: &str| {
        let words = shlex::split(line)?;
        let field = |index: usize| words.get(index).filter(|word| *word != "-").cloned();
        Some(match words.first()?.trim_end_matches('!') {
            "g" => Action::Group(field(1)?),
            "m" => Action::Member { user: field(1)?, group: field(2)? },
            "u" => Action::User(NewUser {
                name: field(1)?,
                group: field(1)?,
                home: field(4),
                makes_home: false,
                shell: field(5),
            }),
            _ => return None,
        })
    };
    text.lines().filter_map(action).collect()
}
