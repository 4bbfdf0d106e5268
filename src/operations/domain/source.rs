//! The snapshot that a new volume is filled from, and the claim that fits it.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use api::keys::MAY_BE_EMPTY;
use api::origin::Origin;
use api::{VolumeSnapshot, VolumeSnapshotClass};
use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, TypedLocalObjectReference};
use k8s_openapi::api::storage::v1::VolumeAttributesClass;
use kube::Resource;
use serde::{Deserialize, Serialize};

use crate::cluster::storage::{Pvc, StorageClass, set_size};
use crate::cluster::{Cluster, ObjectExt, if_allowed, if_there};
use crate::domain::change::Notice;
use crate::domain::selection::claim_of;
use crate::domain::survey::record;
use crate::domain::{lineage, longhorn};
use crate::support::shell::kubectl;
use crate::support::{name, quantity};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Content, Family, Kind, Snapshot};
use snapshot_core::drivers::{self, RestoreSize};

pub const ALLOW_MODE_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";

/// What is left out is as the snapshot's source had it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overrides {
    pub size: Option<String>,
    pub storage_class: Option<String>,
    pub access_modes: Vec<String>,
    pub volume_mode: Option<String>,
}

/// What is known of the data to restore. Whatever the user may not read is left out.
pub struct DataSource {
    pub snapshot: Snapshot,
    content: Option<Content>,
    allows_mode_change: bool,
    /// The source PVC as `create` saw it.
    pub recorded: Origin,
    /// The source PVC as it is now.
    live: Origin,
    /// The source's VolumeAttributesClass, unless that is gone.
    attributes_class: Option<String>,
    /// The only size at which the driver restores it, if it is that strict.
    pub exact_size: Option<String>,
    classes: Option<Vec<StorageClass>>,
}

impl DataSource {
    pub async fn read(cluster: &Cluster, object: &VolumeSnapshot) -> Result<DataSource> {
        let snapshot: Snapshot = record(Kind::Snapshot(Family::Single), object)?;
        let id = &snapshot.meta.id;
        ensure!(!object.is_terminating(), "{id} is being deleted, so no restore from it can start");

        let content_id = snapshot.content_id();
        let found = if_allowed(cluster.find(&content_id).await)?.flatten();
        let content = found.as_ref().map(|found| record::<Content>(content_id.kind, found)).transpose()?;
        let content = content.filter(|content| snapshot.is_bound_to(content));
        if let Some(content) = &content
            && let Some(volume) = longhorn::lost_volume(cluster, content).await?
        {
            bail!("{id} cannot be restored: {}", longhorn::loss(&volume));
        }
        let claim = cluster.api::<Pvc>(object.namespace()).get(object.claim_name().unwrap_or_default()).await;
        let live = match if_allowed(claim)?.flatten() {
            Some(claim) if !lineage::is_of_namesake(cluster, object, &claim).await? => Origin::of_claim(&claim),
            _ => Origin::default(),
        };
        let exact_size = match (restore_size(cluster, &snapshot, content.as_ref()).await?, &content) {
            (RestoreSize::Any, _) => None,
            (RestoreSize::OfSnapshot, _) => {
                let size = snapshot.status.size.as_deref();
                size.filter(|size| snapshot.is_ready() && quantity::bytes(size).is_some()).map(String::from)
            }
            (RestoreSize::OfHostVolume, Some(content)) => longhorn::host_size(cluster, content).await?,
            // To a user of one namespace, the PVC tells the size.
            (RestoreSize::OfHostVolume, None) => live.size.clone(),
        };
        let mut recorded = Origin::recorded_on(&object.metadata);
        if let (Some(group), Some(claim)) = (snapshot.group_id(), claim_of(object))
            && let Some(Some(group)) = if_there(cluster.find(&group).await)?
        {
            recorded = Origin::recorded_on_group(&group.metadata, claim).unwrap_or(recorded);
        }
        let mut attributes_class = recorded.volume_attributes_class.clone().or(live.volume_attributes_class.clone());
        if let Some(name) = &attributes_class
            && if_there(cluster.api::<VolumeAttributesClass>("").get(name).await)? == Some(None)
        {
            attributes_class = None;
        }
        Ok(DataSource {
            content,
            allows_mode_change: found.is_some_and(|found| found.annotation(ALLOW_MODE_CHANGE) == Some("true")),
            recorded,
            live,
            attributes_class,
            exact_size,
            classes: if_allowed(cluster.api::<StorageClass>("").list("").await)?,
            snapshot,
        })
    }

    pub async fn read_ready(cluster: &Cluster, snapshot: &VolumeSnapshot) -> Result<DataSource> {
        let source = DataSource::read(cluster, snapshot).await?;
        let explain = format!("kubectl volumesnapshot explain {} -n {}", snapshot.name(), snapshot.namespace());
        ensure!(
            source.snapshot.is_ready(),
            "{} is not ready; see `{}`",
            source.snapshot.meta.id,
            cluster.aim(&explain)
        );
        Ok(source)
    }

    pub fn volume_mode(&self) -> Option<&str> {
        let enforced = self.content.as_ref().and_then(|content| content.volume_mode.as_deref());
        enforced.or(self.recorded.volume_mode.as_deref()).or(self.live.volume_mode.as_deref())
    }

    /// The source PVC's, as they were at the cut where that is known.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        self.live.annotations.clone().into_iter().chain(self.recorded.annotations.clone()).collect()
    }

    pub fn may_be_empty(&self) -> bool {
        let marks = [&self.live, &self.recorded].into_iter().flat_map(|origin| [&origin.labels, &origin.annotations]);
        marks.filter_map(|marks| marks.get(MAY_BE_EMPTY)).any(|value| value == "true")
    }

    /// The size of the volume at the cut. Some drivers report less than that.
    pub fn least_size(&self) -> Option<&str> {
        let sizes = [self.snapshot.status.size.as_deref(), self.recorded.size.as_deref()].into_iter().flatten();
        let known = sizes.filter(|size| quantity::bytes(size).is_some()).max_by_key(|size| quantity::bytes(size));
        self.exact_size.as_deref().or(known)
    }

    /// The spec of a PVC that is restored from it.
    pub fn spec(
        &self,
        cluster: &Cluster,
        overrides: &Overrides,
        notices: &mut Vec<Notice>,
    ) -> Result<PersistentVolumeClaimSpec> {
        let id = &self.snapshot.meta.id;
        let (size, class) = match (overrides.size(self)?, overrides.storage_class(self)?) {
            (Ok(size), Ok(class)) => (size, class),
            (size, class) => {
                let needed: Vec<_> = [size.err(), class.err()].into_iter().flatten().collect();
                bail!("{id} does not tell enough of its source; pass {}", needed.join(" and "));
            }
        };
        if let Some(gone) = self.recorded.volume_attributes_class.as_ref().filter(|_| self.attributes_class.is_none()) {
            notices
                .push(Notice::Warning(format!("the source's VolumeAttributesClass {gone} is gone, and is left out")));
        }
        let mut spec = PersistentVolumeClaimSpec {
            volume_attributes_class_name: self.attributes_class.clone(),
            data_source: Some(TypedLocalObjectReference {
                api_group: Some(VolumeSnapshot::group(&()).into()),
                kind: VolumeSnapshot::kind(&()).into(),
                name: id.name.to_string(),
            }),
            storage_class_name: Some(class),
            volume_mode: Some(overrides.volume_mode(cluster, self, notices)?.into()),
            access_modes: Some(overrides.access_modes(self, notices).into_iter().map(String::from).collect()),
            ..Default::default()
        };
        set_size(&mut spec, &size);
        Ok(spec)
    }
}

async fn restore_size(cluster: &Cluster, snapshot: &Snapshot, content: Option<&Content>) -> Result<RestoreSize> {
    if let Some((content, handle)) = content.and_then(|content| Some((content, content.handle()?))) {
        return Ok(content.profile().restore_size(Some(handle), &BTreeMap::new()));
    }
    let class = cluster.api::<VolumeSnapshotClass>("").get(snapshot.class.as_deref().unwrap_or_default()).await;
    Ok(if_there(class)?.flatten().map_or(RestoreSize::Any, |class| {
        drivers::profile(&class.driver).restore_size(None, &class.parameters.unwrap_or_default())
    }))
}

impl Overrides {
    /// The inner error is the flag that is needed.
    fn size(&self, source: &DataSource) -> Result<Result<String, String>> {
        if let Some(exact) = &source.exact_size {
            ensure!(
                self.size.as_deref().is_none_or(|size| quantity::bytes(size) == quantity::bytes(exact)),
                "the driver restores this snapshot only at {exact}; leave --size out, and expand the PVC later"
            );
            return Ok(Ok(exact.clone()));
        }
        let sized = |size: Option<&str>| size.and_then(|size| Some((quantity::bytes(size)?, size.to_owned())));
        let least = sized(source.snapshot.status.size.as_deref());
        if let (Some((asked, size)), Some((needed, least))) = (sized(self.size.as_deref()), &least) {
            ensure!(
                asked >= *needed,
                "--size {size} is less than the snapshot's {least}, so the PVC would never be bound"
            );
        }
        // Some drivers report less than the volume held. The live PVC comes last, as it may have grown since.
        let known = least.max(sized(source.recorded.size.as_deref())).or(sized(source.live.size.as_deref()));
        Ok(self.size.clone().or(known.map(|(_, size)| size)).ok_or_else(|| "--size".into()))
    }

    /// The inner error is the flag that is needed.
    fn storage_class(&self, source: &DataSource) -> Result<Result<String, String>> {
        let mut remembered = [&source.recorded.storage_class, &source.live.storage_class].into_iter().flatten();
        let Some(classes) = &source.classes else {
            return Ok(self
                .storage_class
                .as_ref()
                .or(remembered.next())
                .cloned()
                .ok_or_else(|| "--storage-class".into()));
        };
        let driver = source.content.as_ref().map(|content| &*content.driver);
        let provisioner =
            |name: &str| classes.iter().find(|class| class.name() == name).map(|class| &*class.provisioner);
        // A built-in provisioner's name may stand for the CSI driver that replaced it.
        let fits = |provisioner: &str| {
            driver.is_none_or(|driver| driver == provisioner) || provisioner.starts_with("kubernetes.io/")
        };
        let names = classes.iter().map(StorageClass::name);
        let usable: Vec<_> = names.filter(|name| driver.is_none() || provisioner(name) == driver).collect();
        if let Some(name) = &self.storage_class {
            let Some(provisioner) = provisioner(name) else {
                bail!("StorageClass \"{name}\" not found.{}", name::suggestion(name, &usable));
            };
            let driver = driver.unwrap_or_default();
            ensure!(
                fits(provisioner),
                "StorageClass {name} is for {provisioner}, which cannot restore a snapshot of {driver}"
            );
            return Ok(Ok(name.clone()));
        }
        Ok(match (remembered.find(|name| provisioner(name).is_some_and(fits)), &usable[..]) {
            (Some(name), _) => Ok(name.clone()),
            (None, [only]) if driver.is_some() => Ok((*only).into()),
            (None, []) => Err("--storage-class (create one for the snapshot's driver first)".into()),
            (None, usable) => Err(format!("--storage-class ({})", some_of(usable))),
        })
    }

    fn access_modes<'a>(&'a self, source: &'a DataSource, notices: &mut Vec<Notice>) -> Vec<&'a str> {
        match source.recorded.access_modes.as_ref().or(source.live.access_modes.as_ref()) {
            _ if !self.access_modes.is_empty() => self.access_modes.iter().map(String::as_str).collect(),
            Some(modes) => modes.split(',').map(str::trim).collect(),
            None => {
                notices.push(Notice::Note(
                    "The source's access modes are unknown, so this takes ReadWriteOnce; see --access-modes".into(),
                ));
                vec!["ReadWriteOnce"]
            }
        }
    }

    fn volume_mode<'a>(
        &'a self,
        cluster: &Cluster,
        source: &'a DataSource,
        notices: &mut Vec<Notice>,
    ) -> Result<&'a str> {
        let enforced =
            source.content.as_ref().and_then(|content| Some((&content.meta.id, content.volume_mode.as_deref()?)));
        if let (Some(asked), Some((content, mode))) = (&self.volume_mode, enforced) {
            let allow = cluster.aim(&format!("{} {ALLOW_MODE_CHANGE}=true", kubectl("annotate --overwrite", content)));
            ensure!(
                asked == mode || source.allows_mode_change,
                "the snapshot is of a {mode} volume. An administrator can allow the change: `{allow}`"
            );
        }
        Ok(self.volume_mode.as_deref().or(source.volume_mode()).unwrap_or_else(|| {
            notices.push(Notice::Note(
                "The source's volume mode is unknown, so this takes Filesystem; see --volume-mode".into(),
            ));
            "Filesystem"
        }))
    }
}
