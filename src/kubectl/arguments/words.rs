//! A command line word by word, for what clap does not tell: where a half-typed line stands, and what was repeated.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, Command};

pub struct Words<'a> {
    /// The innermost subcommand.
    pub command: &'a Command,
    /// Each flag that was given, with its one or two words.
    pub flags: Vec<(&'a Arg, Vec<&'a str>)>,
    /// The last word, if it is a flag that still needs its value. It is not among `flags`.
    pub open_flag: Option<&'a Arg>,
    pub positionals: Vec<&'a str>,
}

impl<'a> Words<'a> {
    /// `root` must be built, so that its subcommands know the global flags.
    pub fn scan(root: &'a Command, words: &'a [String]) -> Words<'a> {
        let mut scan = Words { command: root, flags: Vec::new(), open_flag: None, positionals: Vec::new() };
        // The rest is a command for a pod.
        let mut words = words.iter().map(String::as_str).take_while(|word| *word != "--");
        while let Some(word) = words.next() {
            let is_bare = !word.contains('=') && (word.starts_with("--") || word.len() == 2);
            match (scan.flag(word), scan.command.find_subcommand(word)) {
                (Some(flag), _) if is_bare && flag.get_action().takes_values() && !flag.is_require_equals_set() => {
                    match words.next() {
                        Some(value) => scan.flags.push((flag, vec![word, value])),
                        None => scan.open_flag = Some(flag),
                    }
                }
                (Some(flag), _) => scan.flags.push((flag, vec![word])),
                (None, Some(subcommand)) => scan.command = subcommand,
                (None, None) => scan.positionals.push(word),
            }
        }
        scan
    }

    pub fn flag(&self, word: &str) -> Option<&'a Arg> {
        let name = word.split('=').next()?.strip_prefix('-')?;
        self.command.get_arguments().find(|flag| match name.strip_prefix('-') {
            Some(long) => flag.get_long() == Some(long),
            None => flag.get_short().is_some_and(|short| name.starts_with(short)),
        })
    }

    /// The long names of the flags that hold one value and were given several.
    pub fn repeated(&self) -> BTreeSet<&'a str> {
        let single = self.flags.iter().filter(|(flag, _)| matches!(flag.get_action(), ArgAction::Set));
        let mut seen = BTreeSet::new();
        single.filter_map(|(flag, _)| flag.get_long()).filter(|long| !seen.insert(*long)).collect()
    }
}
