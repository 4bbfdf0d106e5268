//! The commands that quiesce a pod. They come from its own annotations, and from nowhere else.

use std::time::Duration;

use api::keys::annotation;
use k8s_openapi::api::core::v1::Pod;

const VELERO_FREEZE: &str = "pre.hook.backup.velero.io/";
const VELERO_THAW: &str = "post.hook.backup.velero.io/";
const SESSION: &str = "snapshot-controller/quiesce-";
const ABORT: &str = "snapshot-controller/quiesce-abort-";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Hooks {
    /// Velero's: one command freezes and ends, and another thaws.
    Pair { freeze: Command, thaw: Option<Command> },
    /// Ours: it says when it holds, and lets go when its input closes. `abort` ends one that was not seen to end well.
    Session { hold: Command, abort: Option<Command> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub container: String,
    pub words: Vec<String>,
    pub timeout: Duration,
}

impl Hooks {
    /// Ours take the place of Velero's.
    pub fn of(pod: &Pod) -> Result<Option<Hooks>, String> {
        if let Some(hold) = Command::of(pod, SESSION, None)? {
            return Ok(Some(Hooks::Session { abort: Command::of(pod, ABORT, Some(&hold.container))?, hold }));
        }
        let Some(freeze) = Command::of(pod, VELERO_FREEZE, None)? else { return Ok(None) };
        Ok(Some(Hooks::Pair { freeze, thaw: Command::of(pod, VELERO_THAW, None)? }))
    }

    /// What someone who did not start the freeze can run to end it.
    pub fn thaw(&self) -> Option<&Command> {
        let (Hooks::Pair { thaw, .. } | Hooks::Session { abort: thaw, .. }) = self;
        thaw.as_ref()
    }

    /// A command that has nothing to undo it, such as a checkpoint, leaves the application writing.
    pub fn holds(&self) -> bool {
        !matches!(self, Hooks::Pair { thaw: None, .. })
    }
}

impl Command {
    fn of(pod: &Pod, prefix: &str, usual_container: Option<&str>) -> Result<Option<Command>, String> {
        let value = |key: &str| annotation(&pod.metadata, &format!("{prefix}{key}")).filter(|text| !text.is_empty());
        let Some(command) = value("command") else { return Ok(None) };
        let words =
            if command.starts_with('[') { serde_json::from_str(command).ok() } else { Some(vec![command.into()]) };
        let words = words.filter(|words: &Vec<String>| !words.is_empty()).ok_or_else(|| {
            format!(r#"{prefix}command is no JSON array of strings; write it as in ["sh", "-c", "sync"]"#)
        })?;
        let all = pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
        let wanted = value("container").or(usual_container);
        let container = all.map(|it| &it.name).find(|name| wanted.is_none_or(|wanted| wanted == *name));
        let container = container.ok_or_else(|| format!("{prefix}container names none of its containers"))?;
        let timeout = value("timeout").map(connection::duration).transpose();
        let timeout = timeout.map_err(|cause| format!("{prefix}timeout: {cause}"))?.filter(|it| !it.is_zero());
        Ok(Some(Command { container: container.clone(), words, timeout: timeout.unwrap_or(DEFAULT_TIMEOUT) }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn hooks(annotations: Value) -> Result<Option<Hooks>, String> {
        let spec = json!({"containers": [{"name": "app"}, {"name": "tools"}]});
        Hooks::of(&serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap())
    }

    fn command(container: &str, words: &[&str], seconds: u64) -> Command {
        let words = words.iter().map(ToString::to_string).collect();
        Command { container: container.into(), words, timeout: Duration::from_secs(seconds) }
    }

    #[test]
    fn veleros_keys_are_read_as_velero_reads_them() {
        let read = hooks(json!({
            "pre.hook.backup.velero.io/command": r#"["fsfreeze", "-f", "/data"]"#,
            "pre.hook.backup.velero.io/container": "tools",
            "pre.hook.backup.velero.io/timeout": "1m",
            "post.hook.backup.velero.io/command": "/bin/thaw now",
        }));
        let (freeze, thaw) =
            (command("tools", &["fsfreeze", "-f", "/data"], 60), command("app", &["/bin/thaw now"], 30));
        assert_eq!(read, Ok(Some(Hooks::Pair { freeze, thaw: Some(thaw) })));
        assert_eq!(hooks(json!({"k8up.io/backupcommand": "pg_dump"})), Ok(None));
    }

    #[test]
    fn a_bad_thaw_is_refused_with_its_key() {
        for (key, value) in [("command", "[sync]"), ("command", "[]"), ("container", "gone"), ("timeout", "soon")] {
            let mut annotations =
                json!({"pre.hook.backup.velero.io/command": "freeze", "post.hook.backup.velero.io/command": "thaw"});
            let key = format!("post.hook.backup.velero.io/{key}");
            annotations[&key] = value.into();
            assert!(hooks(annotations).unwrap_err().starts_with(&key), "{key}: {value}");
        }
    }
}
