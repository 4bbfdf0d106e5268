//! Makes a new PVC from a snapshot.

use anyhow::{Result, bail, ensure};
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::change::{Change, ChangeSet, Notice};
use crate::cluster::{Cluster, STORAGE_CLASSES, if_allowed};
use crate::longhorn;
use crate::manifest::{Metadata, manifest};
use crate::name::{self, Target};
use crate::origin::Origin;
use crate::quantity;
use crate::shell::{kubectl, within};
use crate::survey::{Survey, record};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Content, Family, GroupApiVersion, Kind, Snapshot};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
pub const ALLOW_MODE_CHANGE: &str = "snapshot.storage.kubernetes.io/allow-volume-mode-change";

/// What is left out is as the snapshot's source had it.
pub struct Request {
    pub snapshot: Target,
    /// The PVC to make, which must not exist.
    pub to: String,
    pub size: Option<String>,
    pub storage_class: Option<String>,
    pub access_modes: Vec<String>,
    pub volume_mode: Option<String>,
    pub labels: Vec<(String, String)>,
}

/// What is known of the data to restore. Whatever the user may not read is left out.
struct Source {
    snapshot: Snapshot,
    content: Option<Content>,
    allows_mode_change: bool,
    /// The source PVC as `create` saw it.
    recorded: Origin,
    /// The source PVC as it is now.
    live: Origin,
    /// Each storage class's name and provisioner.
    classes: Option<Vec<(String, String)>>,
}

impl Request {
    pub async fn prepare(&self, cluster: &Cluster) -> Result<ChangeSet> {
        let source = Source::read(cluster, &self.snapshot).await?;
        let claim = cluster.id(Kind::Claim, &self.to);
        let exists = if_allowed(cluster.object(&claim).await)?.flatten().is_some();
        ensure!(!exists, "{claim} already exists, and a restore never overwrites; choose another name for --to");

        let id = &source.snapshot.meta.id;
        let (size, class) = match (self.size(&source)?, self.storage_class(&source)?) {
            (Ok(size), Ok(class)) => (size, class),
            (size, class) => {
                let needed: Vec<_> = [size.err(), class.err()].into_iter().flatten().collect();
                bail!("{id} does not tell enough of its source; pass {}", needed.join(" and "));
            }
        };
        let mut notices = Vec::new();
        let spec = json!({
            "dataSource": {"apiGroup": Family::Single.names().api_group, "kind": SNAPSHOT.name(), "name": id.name},
            "storageClassName": class,
            "volumeMode": self.volume_mode(cluster, &source, &mut notices)?,
            "accessModes": self.access_modes(&source, &mut notices),
            "resources": {"requests": {"storage": size}},
        });
        if !source.snapshot.is_ready() {
            notices.push(Notice::Warning(format!("{id} is not ready; the PVC stays Pending until it is")));
        }
        let (name, namespace) = (Some(self.to.clone()), Some(cluster.namespace.to_string()));
        let metadata = Metadata { name, namespace, labels: self.labels.clone(), generate_name: None };
        let manifest = manifest(Kind::Claim, GroupApiVersion::default(), metadata.to_json(), spec);
        Ok(ChangeSet { changes: vec![Change::Create(Kind::Claim, manifest)], notices })
    }

    /// The inner error is the flag that is needed.
    fn size(&self, source: &Source) -> Result<Result<String, String>> {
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
        let remembered = source.recorded.volume_mode.as_deref().or(source.live.volume_mode.as_deref());
        Ok(self.volume_mode.as_deref().or(enforced.map(|(_, mode)| mode)).or(remembered).unwrap_or_else(|| {
            notices.push(Notice::Note(
                "The source's volume mode is unknown, so this takes Filesystem; see --volume-mode".into(),
            ));
            "Filesystem"
        }))
    }
}

impl Source {
    async fn read(cluster: &Cluster, target: &Target) -> Result<Source> {
        let id = cluster.id(SNAPSHOT, &target.name);
        let json = if target.family == Some(Family::Group) { None } else { cluster.object(&id).await? };
        let Some(json) = json else {
            let group = cluster.id(Kind::Snapshot(Family::Group), &target.name);
            if target.family == Some(Family::Group) || matches!(cluster.object(&group).await, Ok(Some(_))) {
                let list = cluster.aim(&format!("kubectl volumesnapshot list{}", within(&id)));
                bail!("a group is restored member by member; `{list}` shows them");
            }
            bail!(cluster.not_found(&id).await);
        };
        let snapshot: Snapshot = record(SNAPSHOT, &json)?;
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
        // A PVC that was made after the cut only shares the source's name.
        let taken = snapshot.status.cut_at.map(|cut| cut.max(snapshot.meta.created));
        let is_source = |claim: &Value| {
            let created = claim["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
            taken.is_none() || created <= taken
        };
        let classes = if_allowed(cluster.list::<Value>(STORAGE_CLASSES, ListParams::default()).await)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let named = |class: &Value| (text(&class["metadata"]["name"]), text(&class["provisioner"]));
        Ok(Source {
            content,
            allows_mode_change: content_json
                .is_some_and(|json| json["metadata"]["annotations"][ALLOW_MODE_CHANGE] == "true"),
            recorded: Origin::recorded_on(&json),
            live: claim.filter(is_source).as_ref().map(Origin::of_claim).unwrap_or_default(),
            classes: classes.map(|classes| classes.iter().map(named).collect()),
            snapshot,
        })
    }
}
