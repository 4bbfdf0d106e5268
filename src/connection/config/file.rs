//! Kubeconfig files. kube reads what they say, and merges them.
//!
//! Its own `read_from` refuses files that kubectl takes: one with a key given twice, with many aliases, or with an
//! entry that lacks a part. So it gets their YAML from here, as Go would see it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// All that some files say. The first file to give a name, or the current context, wins. No field is an empty string.
#[derive(Default)]
pub struct Kubeconfig(pub(super) kube::config::Kubeconfig);

impl Kubeconfig {
    pub fn read(paths: &[PathBuf]) -> Result<Kubeconfig> {
        paths.iter().try_fold(Kubeconfig::default(), |Kubeconfig(earlier), path| {
            let merged = read(path).and_then(|file| Ok(earlier.merge(file)?));
            merged.map(Kubeconfig).with_context(|| format!("cannot read the kubeconfig {}", path.display()))
        })
    }

    pub fn contexts(&self) -> impl Iterator<Item = &str> {
        self.0.contexts.iter().map(|context| context.name.as_str())
    }
}

fn read(path: &Path) -> Result<kube::config::Kubeconfig> {
    // A snippet would quote the file, tokens and all.
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    let bytes = std::fs::read(path)?;
    let first_document = serde_saphyr::read_with_options(&mut bytes.as_slice(), options).next();
    let yaml: Option<Value> = first_document.transpose().map_err(|error| anyhow!("{error}"))?;
    let Some(mut yaml) = yaml.filter(|yaml| !yaml.is_null()) else { return Ok(Default::default()) };
    tidy("", &mut yaml, std::path::absolute(path)?.parent().unwrap_or(path));
    serde_path_to_error::deserialize(yaml).map_err(|error| {
        // What comes before "expected" quotes the value.
        let why = error.inner().to_string();
        anyhow!("at {}: {}", error.path(), why.rfind("expected ").map_or(&*why, |start| &why[start..]))
    })
}

/// To Go, a field that is missing, null or empty is the same. A relative path starts at the file's folder.
fn tidy(key: &str, value: &mut Value, folder: &Path) {
    match (key, value) {
        ("extension" | "as-user-extra", _) => {}
        (_, Value::Array(items)) => items.iter_mut().for_each(|item| tidy(key, item, folder)),
        (_, Value::Object(fields)) => {
            fields.retain(|_, value| !value.is_null() && value != "");
            fields.iter_mut().for_each(|(key, value)| tidy(key, value, folder));
            let required: &[&str] = match key {
                "clusters" | "contexts" | "users" | "auth-provider" => &["name"],
                "extensions" => &["name", "extension"],
                "context" => &["cluster"],
                _ => &[],
            };
            required.iter().for_each(|field| _ = fields.entry(*field).or_insert("".into()));
        }
        // A bare command is looked for on PATH.
        ("command", Value::String(name)) if !name.contains(std::path::is_separator) => {}
        (
            "command" | "certificate-authority" | "client-certificate" | "client-key" | "tokenFile",
            Value::String(path),
        ) => {
            *path = folder.join(&path).to_string_lossy().into();
        }
        _ => {}
    }
}
