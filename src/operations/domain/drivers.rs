//! Which CSI drivers the cluster has. No one object says so, as a driver need not register a CSIDriver.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::{Cluster, STORAGE_CLASSES, Selector, if_allowed};
use crate::support::name::near;
use snapshot_core::api::Text;
use snapshot_core::api::text::some_of;

/// The lists that name drivers, the shortest first, each with where its items do.
const LISTS: [(&str, &str); 4] = [
    ("/apis/storage.k8s.io/v1/csidrivers", "/metadata/name"),
    (STORAGE_CLASSES, "/provisioner"),
    ("/apis/storage.k8s.io/v1/csinodes", "/spec/drivers"),
    ("/api/v1/persistentvolumes", "/spec/csi/driver"),
];

/// Holds None unless a driver that was asked about is missing from every list.
#[derive(Clone, Debug, Default)]
pub struct KnownDrivers(Option<BTreeSet<String>>);

pub struct UnknownDriver<'a> {
    name: &'a str,
    known: Vec<&'a str>,
}

impl KnownDrivers {
    /// Reads only as far as it takes to find the `wanted`. To a user who may not read a list, no driver is unknown.
    pub async fn read(cluster: &Cluster, wanted: impl IntoIterator<Item = &Text>) -> Result<KnownDrivers> {
        let (wanted, mut known): (BTreeSet<_>, _) = (wanted.into_iter().collect(), BTreeSet::<String>::new());
        for (path, pointer) in LISTS {
            if wanted.iter().all(|driver| known.contains(&***driver)) {
                return Ok(KnownDrivers(None));
            }
            let items = if_allowed(cluster.list::<Box<RawValue>>(path, Selector::ALL).await)?;
            let Some(items) = items else { return Ok(KnownDrivers(None)) };
            for item in items {
                match serde_json::from_str::<Value>(item.get())?.pointer(pointer) {
                    Some(Value::String(name)) => known.extend([name.clone()]),
                    Some(Value::Array(drivers)) => {
                        known.extend(drivers.iter().filter_map(|driver| driver["name"].as_str().map(String::from)))
                    }
                    _ => {}
                }
            }
        }
        Ok(KnownDrivers(Some(known)))
    }

    pub fn unknown<'a>(&'a self, name: &'a str) -> Option<UnknownDriver<'a>> {
        let known = self.0.as_ref().filter(|known| !known.contains(name))?;
        Some(UnknownDriver { name, known: known.iter().map(String::as_str).collect() })
    }
}

impl UnknownDriver<'_> {
    /// The known driver that its name may be a slip for.
    pub fn nearest(&self) -> Option<&str> {
        near(self.name, self.known.iter().copied()).first().copied()
    }
}

impl fmt::Display for UnknownDriver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no such driver as {} is known in this cluster", self.name)?;
        match self.nearest() {
            Some(nearest) => write!(f, "; the nearest is {nearest}"),
            None if self.known.is_empty() => Ok(()),
            None => write!(f, ", which has {}", some_of(&self.known)),
        }
    }
}
