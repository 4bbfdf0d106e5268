//! Go's `flag` syntax, rewritten into the `--name=value` form that clap reads in the same way.

use std::ffi::OsString;

use clap::Command;

pub(super) struct CommandLine {
    pub flags: Vec<OsString>,
    /// What follows the flags. Go stops parsing there, so a manifest that works with upstream may have some.
    pub rest: Vec<OsString>,
}

pub(super) fn rewrite(command: &Command, args: impl Iterator<Item = OsString>) -> CommandLine {
    let mut args = args.peekable();
    let mut flags = Vec::new();
    while let Some(arg) = args.next_if(|arg| matches!(arg.as_encoded_bytes(), [b'-', _, ..])) {
        let mut flag = OsString::new();
        match arg.as_encoded_bytes() {
            b"--" => break,
            b"-h" | b"--h" => flag.push("--help"),
            [b'-', b'-', ..] => flag.push(arg),
            _ => flag.extend(["-".into(), arg]),
        }
        // The next word is the value even if it looks like a flag, as in `--kube-api-qps -1`.
        if let Some(value) = args.next_if(|_| lacks_value(command, &flag)) {
            flag.extend(["=".into(), value]);
        }
        flags.push(flag);
    }
    CommandLine { flags, rest: args.collect() }
}

fn lacks_value(command: &Command, flag: &OsString) -> bool {
    let name = flag.to_str().and_then(|flag| flag.strip_prefix("--"));
    command.get_arguments().any(|arg| name.is_some() && arg.get_long() == name && !arg.is_require_equals_set())
}
