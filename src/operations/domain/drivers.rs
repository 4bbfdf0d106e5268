//! Which CSI drivers the cluster has. No one object says so, as a driver need not register a CSIDriver.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, StorageClass};

use crate::cluster::{self, Cluster, if_allowed};
use crate::support::name::near;
use snapshot_core::api::Text;
use snapshot_core::api::text::some_of;

/// The kinds that name drivers.
#[derive(Clone, Copy)]
enum Listed {
    Drivers,
    StorageClasses,
    Nodes,
    Volumes,
}

impl Listed {
    const SHORTEST_FIRST: [Listed; 4] = [Listed::Drivers, Listed::StorageClasses, Listed::Nodes, Listed::Volumes];

    async fn add_to(self, known: &mut BTreeSet<String>, cluster: &Cluster) -> Result<(), cluster::Error> {
        match self {
            Listed::Drivers => cluster.api::<CSIDriver>("").names().await.map(|names| known.extend(names)),
            Listed::StorageClasses => {
                let add = |class: StorageClass| known.extend([class.provisioner]);
                cluster.api::<StorageClass>("").for_each("", add).await
            }
            Listed::Nodes => {
                let add = |node: CSINode| known.extend(node.spec.drivers.into_iter().map(|driver| driver.name));
                cluster.api::<CSINode>("").for_each("", add).await
            }
            Listed::Volumes => {
                let add = |volume: PersistentVolume| known.extend(volume.spec.and_then(|spec| Some(spec.csi?.driver)));
                cluster.api::<PersistentVolume>("").for_each("", add).await
            }
        }
    }
}

/// The names of all drivers, or None if no driver that was asked about can be unknown.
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
        for kind in Listed::SHORTEST_FIRST {
            let has_all = wanted.iter().all(|driver| known.contains(&***driver));
            if has_all || if_allowed(kind.add_to(&mut known, cluster).await)?.is_none() {
                return Ok(KnownDrivers(None));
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
