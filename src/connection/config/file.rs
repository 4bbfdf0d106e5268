//! Kubeconfig files, read as kubectl reads them.
//!
//! kube's reader refuses files that kubectl takes, such as one with a context that has no cluster. As in Go, a field
//! that is missing, null or empty means the same here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// All that some files say. The first file to give a name, or the current context, wins.
#[derive(Default)]
pub struct Kubeconfig {
    pub(super) current_context: Option<String>,
    pub(super) contexts: BTreeMap<String, Context>,
    pub(super) clusters: BTreeMap<String, Cluster>,
    pub(super) users: BTreeMap<String, User>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: Text,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: Text,
    context: Option<Context>,
    cluster: Option<Cluster>,
    user: Option<User>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    pub cluster: Text,
    pub user: Text,
    pub namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub server: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Option<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub proxy_url: Text,
    pub extensions: Option<Vec<Value>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
    pub r#as: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub name: Text,
    pub config: Option<BTreeMap<String, Text>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    pub install_hint: Text,
    pub interactive_mode: Text,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Variable {
    pub name: String,
    pub value: Text,
}

/// Never `Some` of an empty string.
#[derive(Clone, Default)]
pub(super) struct Text(pub Option<String>);

impl From<Option<String>> for Text {
    fn from(text: Option<String>) -> Text {
        Text(text.filter(|text| !text.is_empty()))
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        Option::deserialize(deserializer).map(Text::from)
    }
}

impl Text {
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// A relative path starts at the folder of the file that has it.
    fn resolve(&mut self, folder: &Path) {
        self.0 = self.get().map(|path| folder.join(path).to_string_lossy().into());
    }
}

impl Kubeconfig {
    pub fn read(paths: &[PathBuf]) -> Result<Kubeconfig> {
        let mut merged = Kubeconfig::default();
        for path in paths {
            merged.add(path).with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
        }
        Ok(merged)
    }

    pub fn contexts(&self) -> impl Iterator<Item = &str> {
        self.contexts.keys().map(String::as_str)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        // A snippet would quote the file, tokens and all.
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
        let bytes = std::fs::read(path)?;
        let first_document = serde_saphyr::read_with_options(&mut bytes.as_slice(), options).next();
        let file: File = first_document.transpose().map_err(|error| anyhow!("{error}"))?.unwrap_or_default();

        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        self.current_context = self.current_context.take().or(file.current_context.0);
        for Entry { name, context, .. } in file.contexts.into_iter().flatten() {
            self.contexts.entry(name.0.unwrap_or_default()).or_insert(context.unwrap_or_default());
        }
        for Entry { name, cluster, .. } in file.clusters.into_iter().flatten() {
            let mut cluster = cluster.unwrap_or_default();
            cluster.certificate_authority.resolve(folder);
            self.clusters.entry(name.0.unwrap_or_default()).or_insert(cluster);
        }
        for Entry { name, user, .. } in file.users.into_iter().flatten() {
            let mut user = user.unwrap_or_default();
            // A bare command is looked for on PATH.
            let command = user.exec.as_mut().map(|exec| &mut exec.command);
            let command =
                command.filter(|command| command.get().is_some_and(|text| text.contains(std::path::is_separator)));
            let paths = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
            paths.into_iter().chain(command).for_each(|path| path.resolve(folder));
            self.users.entry(name.0.unwrap_or_default()).or_insert(user);
        }
        Ok(())
    }
}
