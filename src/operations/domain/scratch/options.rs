//! What users choose for the objects that we make.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const DEFAULT_IMAGE: &str = "docker.io/library/busybox:1.37";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodOptions {
    pub image: String,
    /// If not the workload's.
    pub user: Option<User>,
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
    /// For its claims too.
    pub extras: Extras,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: Option<u32>,
}

/// Labels and annotations for what we make, which a namespace's policies may demand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl Default for PodOptions {
    fn default() -> PodOptions {
        let (requests, limits, extras) = Default::default();
        PodOptions { image: DEFAULT_IMAGE.into(), user: None, requests, limits, extras }
    }
}

impl PodOptions {
    /// The flags that give these, but for the extras.
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        let image = (self.image != DEFAULT_IMAGE).then(|| ("image", self.image.clone()));
        let user = self.user.map(|user| ("run-as", user.to_string()));
        image.into_iter().chain(user).chain(pairs("requests", &self.requests)).chain(pairs("limits", &self.limits))
    }
}

impl Extras {
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        pairs("labels", &self.labels).chain(pairs("annotations", &self.annotations))
    }
}

fn pairs(flag: &'static str, map: &BTreeMap<String, String>) -> impl Iterator<Item = (&'static str, String)> {
    map.iter().map(move |(key, value)| (flag, format!("{key}={value}")))
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.uid)?;
        self.gid.map_or(Ok(()), |gid| write!(f, ":{gid}"))
    }
}
