//! Installing our CRDs, or upstream's.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Cluster;
use crate::api::{Fields, read_manifests};
use crate::paths;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crds {
    None,
    Ours,
    /// A version, such as `v8.2.0`, in the folder that `UPSTREAM` names.
    Upstream(&'static str),
}

impl Crds {
    /// Ours, unless `E2E_CRDS` names a version of upstream's.
    pub fn from_env() -> Self {
        let version = std::env::var("E2E_CRDS").ok().filter(|version| !version.is_empty());
        version.map_or(Self::Ours, |version| Self::Upstream(version.leak()))
    }

    fn files(self) -> Result<Vec<PathBuf>> {
        match self {
            Self::None => Ok(Vec::new()),
            Self::Ours => Ok(["snapshots.yaml", "groups.yaml"]
                .map(|file| paths::repository().join("deploy/crds").join(file))
                .into()),
            Self::Upstream(version) => {
                let folder = paths::upstream().context("UPSTREAM is not set")?.join(version).join("crds");
                let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
                entries.map(|entry| Ok(entry?.path())).collect()
            }
        }
    }
}

impl Cluster {
    /// Applies the snapshot CRDs, and the group CRDs if `groups`, and waits until they are served.
    pub async fn install_crds(&self, crds: Crds, groups: bool) -> Result<()> {
        let mut lists = Vec::new();
        for file in crds.files()? {
            for crd in read_manifests(&file)?.iter().filter(|crd| crd["kind"] == "CustomResourceDefinition") {
                let (group, plural) = (crd.text("/spec/group"), crd.text("/spec/names/plural"));
                if groups || !group.starts_with("groupsnapshot.") {
                    self.api.apply(crd).await?;
                    let served = crd.items("/spec/versions").iter().filter(|version| version["served"] == true);
                    lists.extend(served.map(|version| format!("/apis/{group}/{}/{plural}", version.text("/name"))));
                }
            }
        }
        for list in lists {
            self.answers(&self.api_server, &list).await?;
        }
        Ok(())
    }
}
