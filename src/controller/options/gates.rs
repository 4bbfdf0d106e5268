//! `--feature-gates`.

use std::collections::BTreeMap;

use super::values;

const GROUPS: &str = "CSIVolumeGroupSnapshot";
const RELEASE_ON_EXIT: &str = "ReleaseLeaderElectionOnExit";

/// It asks whoever calls a driver to pass on the topology of a snapshot.
const TOPOLOGY: &str = "VolumeSnapshotTopology";

#[derive(Clone, Debug, Default)]
pub(super) struct Gates(BTreeMap<String, bool>);

impl Gates {
    /// Parses `Name=bool,Name=bool`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let gate = |item: &str| {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let name = name.trim();
            let on = values::boolean(value.trim()).map_err(|_| format!("write {name}=true or {name}=false"))?;
            Ok((name.to_owned(), on))
        };
        text.split(',').filter(|item| !item.is_empty()).map(gate).collect::<Result<_, _>>().map(Self)
    }

    /// Joins the values of a repeated flag; the last word on a gate stands.
    pub fn merge(all: Vec<Self>) -> Self {
        Self(all.into_iter().flat_map(|gates| gates.0).collect())
    }

    /// Whether the gates turn groups on or off. Upstream's gate is past beta, so `AllBeta` does not reach it.
    pub fn groups(&self) -> Option<bool> {
        self.0.get(GROUPS).copied()
    }

    /// Fails for a gate that asks the driver's half for something that it does not do.
    pub fn check_for_drivers(&self) -> Result<(), String> {
        match self.0.get(TOPOLOGY) {
            Some(true) => {
                Err(format!("--feature-gates: gate {TOPOLOGY} is not supported: drop it, or use upstream's sidecar"))
            }
            _ => Ok(()),
        }
    }

    /// Upstream also takes the many gates of the Go libraries that it links, so an unknown one is no error.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(name, &on)| match name.as_str() {
            GROUPS => None,
            RELEASE_ON_EXIT => (!on).then(|| format!("gate {name}=false has no effect: leases are always released")),
            _ => Some(format!("gate {name} has no effect: the gates are {GROUPS} and {RELEASE_ON_EXIT}")),
        })
    }
}
