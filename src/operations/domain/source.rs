//! The snapshot that a new volume is filled from, and the claim that fits it.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::json::Fields;
use crate::cluster::{CLAIMS, CLASSES, Cluster, Resource, SNAPSHOTS, if_allowed, if_there};
use crate::domain::change::Notice;
use crate::domain::diagnosis::Remedy;
use crate::domain::origin::Origin;
use crate::domain::provenance::{self, Provenance};
use crate::domain::survey::{Survey, record};
use crate::domain::{lineage, longhorn};
use crate::support::failure::Failure;
use crate::support::name::{self, Target};
use crate::support::quantity;
use crate::support::shell::{kubectl, quoted};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Content, Family, Kind, Snapshot};
use snapshot_core::drivers::{self, RestoreSize};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const GROUP: Kind = Kind::Snapshot(Family::Group);
const SNAPSHOT_CLASSES: Resource = Resource(SNAPSHOTS.0, "volumesnapshotclasses");
pub const ALLOW_MODE_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";
const ATTRIBUTES_CLASSES: Resource = Resource("/apis/storage.k8s.io/v1", "volumeattributesclasses");
/// An annotation or a label with the value `true`, on a PVC that is empty on purpose. This is a stored format.
pub const MAY_BE_EMPTY: &str = "snapshot-controller/may-be-empty";

/// The snapshot or the group does not exist, or the PVC has none that is ready.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSnapshot(String);

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    Named(Target),
    /// The ready snapshot of this PVC that was cut last.
    Latest(String),
}

/// One snapshot, or a group's.
pub struct Selected {
    pub group: Option<Value>,
    pub snapshots: Vec<Value>,
    /// For a PVC's latest snapshot: that of an earlier PVC of the same name, which may be the one that is meant.
    rival: Option<Value>,
}

/// What is left out is as the snapshot's source had it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overrides {
    pub size: Option<String>,
    pub storage_class: Option<String>,
    pub access_modes: Vec<String>,
    pub volume_mode: Option<String>,
}

/// What is known of the data to restore. Whatever the user may not read is left out.
pub struct Source {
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
    /// Each storage class's name and provisioner.
    classes: Option<Vec<(String, String)>>,
}

/// The name of the PVC that a snapshot was taken of. An import may have recorded one, which counts in its own namespace.
pub fn claim_of(snapshot: &Value) -> Option<&str> {
    let is_home = snapshot.annotation(provenance::NAMESPACE) == Some(snapshot.namespace());
    let recorded = snapshot.annotation(provenance::CLAIM).filter(|_| is_home);
    snapshot["spec"]["source"]["persistentVolumeClaimName"]
        .as_str()
        .or(recorded)
        .filter(|name| name::name(name).is_ok())
}

impl Selection {
    pub async fn resolve(&self, cluster: &Cluster) -> Result<Selected> {
        let all = async || -> Result<Vec<(Snapshot, Value)>> {
            let all = cluster.of(SNAPSHOTS, &cluster.namespace).list("").await?;
            Ok(all.into_iter().filter_map(|json| Some((record(SNAPSHOT, &json).ok()?, json))).collect())
        };
        let target = match self {
            Selection::Named(target) => target,
            Selection::Latest(claim) => {
                let mut all = all().await?;
                all.retain(|(it, json)| claim_of(json) == Some(claim) && it.is_ready() && !it.meta.is_terminating());
                let cut = |(it, json): &(Snapshot, Value)| {
                    let recorded = Provenance::recorded_on(json).taken_at;
                    let cut = recorded.unwrap_or(it.status.cut_at.unwrap_or(it.meta.created).into());
                    // Times are whole seconds. Within one, the later snapshot is the one that was written later.
                    (cut, it.meta.created, it.meta.version)
                };
                all.sort_by_cached_key(cut);
                return Selected::latest(cluster, claim, all.into_iter().map(|(_, json)| json).collect()).await;
            }
        };
        let (id, group_id) = (cluster.id(SNAPSHOT, &target.name), cluster.id(GROUP, &target.name));
        if target.family != Some(Family::Group)
            && let Some(json) = cluster.object(&id).await?
        {
            return Ok(Selected { group: None, snapshots: vec![json], rival: None });
        }
        let json = match target.family {
            Some(Family::Single) => None,
            Some(Family::Group) => cluster.object(&group_id).await?,
            None => if_there(cluster.object(&group_id).await)?.flatten(),
        };
        let Some(json) = json else {
            bail!(NoSnapshot(
                cluster.not_found(if target.family == Some(Family::Group) { &group_id } else { &id }).await
            ));
        };
        let group: Snapshot = record(GROUP, &json)?;
        ensure!(!group.meta.is_terminating(), "{group_id} is being deleted, so no restore from it can start");
        ensure!(group.is_ready(), "{group_id} is not ready, so its members are not all known");
        let members = all().await?.into_iter().filter(|(member, _)| member.belongs_to(&group));
        let mut snapshots = Vec::from_iter(members.map(|(_, json)| json));
        ensure!(!snapshots.is_empty(), "{group_id} has no members");
        snapshots.sort_by(|a, b| claim_of(a).cmp(&claim_of(b)));
        Ok(Selected { group: Some(json), snapshots, rival: None })
    }
}

impl Selected {
    /// Of a PVC's ready snapshots, oldest first.
    async fn latest(cluster: &Cluster, name: &str, all: Vec<Value>) -> Result<Selected> {
        let claim = if_allowed(cluster.of(CLAIMS, &cluster.namespace).get(name).await)?.flatten();
        let (mut own, mut earlier) = lineage::split(cluster, all, claim.as_ref()).await?;
        // A PVC that was restored from one of them has taken their place.
        let source = claim.as_ref().map(|claim| claim.text("/spec/dataSource/name"));
        let is_heir = earlier.iter().any(|snapshot| Some(snapshot.name()) == source);
        let none = || NoSnapshot(format!("{} has no ready snapshot", cluster.id(Kind::Claim, name)));
        let latest = own.pop().or_else(|| std::mem::take(&mut earlier).pop()).ok_or_else(none)?;
        Ok(Selected { group: None, snapshots: vec![latest], rival: earlier.pop().filter(|_| !is_heir) })
    }

    /// For a command that puts the data to use. `command` gives the one that names a snapshot.
    pub fn ensure_unambiguous(&self, cluster: &Cluster, command: impl Fn(&str) -> String) -> Result<()> {
        let (Some(rival), [latest]) = (&self.rival, &self.snapshots[..]) else { return Ok(()) };
        let choice = |whose: &str, snapshot: &Value| {
            let cut = lineage::cut_at(snapshot).map(|cut| format!(", cut at {cut:.0}")).unwrap_or_default();
            let command = format!("{} -n {}", command(&quoted(snapshot.name())), cluster.namespace);
            Remedy::new(format!("For the latest of the {whose} PVC{cut}"), command)
        };
        let name = claim_of(latest).unwrap_or_default();
        let message = format!("two different PVCs have had the name {name}, and both have snapshots. Which is meant?");
        bail!(Failure::new(cluster, message, [choice("earlier", rival), choice("later", latest)]))
    }
}

impl Source {
    pub async fn read(cluster: &Cluster, json: &Value) -> Result<Source> {
        let snapshot: Snapshot = record(SNAPSHOT, json)?;
        let id = &snapshot.meta.id;
        ensure!(!snapshot.meta.is_terminating(), "{id} is being deleted, so no restore from it can start");

        let content_id = snapshot.content_id();
        let content_json = if_allowed(cluster.object(&content_id).await)?.flatten();
        let content = content_json.as_ref().map(|json| record::<Content>(content_id.kind, json)).transpose()?;
        let content = content.filter(|content| snapshot.is_bound_to(content));
        if let Some(content) = &content
            && let Some(volume) = longhorn::lost_volume(cluster, content).await?
        {
            bail!("{id} cannot be restored: {}", longhorn::loss(&volume));
        }
        let claim = match Survey::source_of(&snapshot) {
            Some(claim) => if_allowed(cluster.object(&claim).await)?.flatten(),
            None => None,
        };
        let live = match claim {
            Some(claim) if !lineage::is_of_namesake(cluster, json, &claim).await? => Origin::of_claim(&claim),
            _ => Origin::default(),
        };
        let exact_size = match (restore_size(cluster, &snapshot, content.as_ref()).await?, &content) {
            (RestoreSize::Any, _) => None,
            (RestoreSize::OfSnapshot, _) => snapshot
                .status
                .size
                .as_deref()
                .filter(|size| snapshot.is_ready() && quantity::bytes(size).is_some())
                .map(String::from),
            (RestoreSize::OfHostVolume, Some(content)) => longhorn::host_size(cluster, content).await?,
            // To a user of one namespace, the PVC tells the size.
            (RestoreSize::OfHostVolume, None) => live.size.clone(),
        };
        let mut recorded = Origin::recorded_on(json);
        if let (Some(group), Some(claim)) = (snapshot.group_id(), claim_of(json))
            && let Some(Some(group)) = if_there(cluster.object(&group).await)?
        {
            recorded = Origin::recorded_on_group(&group, claim).unwrap_or(recorded);
        }
        let mut attributes_class = recorded.volume_attributes_class.clone().or(live.volume_attributes_class.clone());
        if let Some(name) = &attributes_class
            && if_there(cluster.of(ATTRIBUTES_CLASSES, "").get(name).await)? == Some(None)
        {
            attributes_class = None;
        }
        let classes = if_allowed(cluster.of(CLASSES, "").list("").await)?;
        let named = |class: &Value| (class.name().to_owned(), class.text("/provisioner").to_owned());
        Ok(Source {
            content,
            allows_mode_change: content_json.is_some_and(|json| json.annotation(ALLOW_MODE_CHANGE) == Some("true")),
            recorded,
            live,
            attributes_class,
            exact_size,
            classes: classes.map(|classes| classes.iter().map(named).collect()),
            snapshot,
        })
    }

    pub async fn read_ready(cluster: &Cluster, json: &Value) -> Result<Source> {
        let source = Source::read(cluster, json).await?;
        let explain = cluster.aim(&format!("kubectl volumesnapshot explain {} -n {}", json.name(), json.namespace()));
        ensure!(source.snapshot.is_ready(), "{} is not ready; see `{explain}`", source.snapshot.meta.id);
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
    pub fn spec(&self, cluster: &Cluster, overrides: &Overrides, notices: &mut Vec<Notice>) -> Result<Value> {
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
        Ok(json!({
            "volumeAttributesClassName": self.attributes_class,
            "dataSource": {"apiGroup": Family::Single.names().api_group, "kind": SNAPSHOT.name(), "name": id.name},
            "storageClassName": class,
            "volumeMode": overrides.volume_mode(cluster, self, notices)?,
            "accessModes": overrides.access_modes(self, notices),
            "resources": {"requests": {"storage": size}},
        }))
    }
}

async fn restore_size(cluster: &Cluster, snapshot: &Snapshot, content: Option<&Content>) -> Result<RestoreSize> {
    #[derive(Deserialize)]
    struct Class {
        driver: String,
        #[serde(default)]
        parameters: BTreeMap<String, String>,
    }
    if let Some((content, handle)) = content.and_then(|content| Some((content, content.handle()?))) {
        return Ok(content.profile().restore_size(Some(handle), &BTreeMap::new()));
    }
    let name = snapshot.class.as_deref().unwrap_or_default();
    let class: Option<Class> = if_there(cluster.of(SNAPSHOT_CLASSES, "").read(name).await)?.flatten();
    Ok(class.map_or(RestoreSize::Any, |class| drivers::profile(&class.driver).restore_size(None, &class.parameters)))
}

impl Overrides {
    /// The inner error is the flag that is needed.
    fn size(&self, source: &Source) -> Result<Result<String, String>> {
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
    fn storage_class(&self, source: &Source) -> Result<Result<String, String>> {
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
        let provisioner = |name: &str| classes.iter().find(|class| class.0 == name).map(|class| class.1.as_str());
        // A built-in provisioner's name may stand for the CSI driver that replaced it.
        let fits = |provisioner: &str| {
            driver.is_none_or(|driver| driver == provisioner) || provisioner.starts_with("kubernetes.io/")
        };
        let names = classes.iter().map(|class| class.0.as_str());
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

    fn access_modes<'a>(&'a self, source: &'a Source, notices: &mut Vec<Notice>) -> Vec<&'a str> {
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

    fn volume_mode<'a>(&'a self, cluster: &Cluster, source: &'a Source, notices: &mut Vec<Notice>) -> Result<&'a str> {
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
