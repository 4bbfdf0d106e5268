//! Takes a snapshot of a PVC, or a group snapshot of several.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::change::{Change, ChangeSet, Notice};
use crate::cluster::Cluster;
use crate::diagnosis::{Forecast, Verdict};
use crate::manifest::{Metadata, manifest};
use crate::origin::Origin;
use crate::survey::{Survey, record};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Claim, Class, Family, GroupApiVersion, Kind, Snapshot};
use snapshot_core::plan::{Cause, Reason};

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const GROUP: Kind = Kind::Snapshot(Family::Group);

pub struct Request {
    pub metadata: Metadata,
    pub pvc: Option<String>,
    pub content: Option<String>,
    pub class: Option<String>,
    /// Turns each refusal into a warning.
    pub force: bool,
}

pub struct GroupRequest {
    pub metadata: Metadata,
    /// A label selector, as a manifest holds it.
    pub selector: Value,
    pub class: Option<String>,
    /// Turns each refusal into a warning.
    pub force: bool,
}

impl Request {
    /// Unchecked, for a dry run without a cluster.
    pub fn manifest(&self) -> Value {
        let source = json!({"persistentVolumeClaimName": self.pvc, "volumeSnapshotContentName": self.content});
        let spec = json!({"source": source, "volumeSnapshotClassName": self.class});
        manifest(SNAPSHOT, GroupApiVersion::default(), self.metadata.to_json(), spec)
    }

    pub async fn prepare(&self, cluster: &Cluster) -> Result<ChangeSet> {
        let (mut manifest, mut notices) = (self.manifest(), Vec::new());
        let (snapshot, survey) = check(cluster, SNAPSHOT, &manifest, self.force, &mut notices).await?;
        if let Some(claim) = Survey::source_of(&snapshot).and_then(|id| survey.cache.readable::<Claim>(&id)) {
            Origin::of_claim(&serde_json::from_str(&claim.json)?).record_on(&mut manifest);
        }
        Ok(ChangeSet { changes: vec![Change::Create(SNAPSHOT, manifest)], notices })
    }
}

impl GroupRequest {
    /// Unchecked, for a dry run without a cluster.
    pub fn manifest(&self, version: GroupApiVersion) -> Value {
        let spec = json!({"source": {"selector": self.selector}, "volumeGroupSnapshotClassName": self.class});
        manifest(GROUP, version, self.metadata.to_json(), spec)
    }

    /// Known without a cluster, and so not among the notices of [`Self::prepare`].
    pub fn selector_warning(&self) -> Option<Notice> {
        let warning = "upstream's controller heeds only the KEY=VALUE parts of a selector, and would take more PVCs";
        self.selector.get("matchExpressions").map(|_| Notice::Warning(warning.into()))
    }

    pub async fn prepare(&self, cluster: &Cluster) -> Result<ChangeSet> {
        let (manifest, mut notices) = (self.manifest(cluster.groups().await?.unwrap_or_default()), Vec::new());
        let (group, survey) = check(cluster, GROUP, &manifest, self.force, &mut notices).await?;
        let claims: Vec<_> = survey.selected(&group).map(|claim| &claim.meta.id.name).collect();
        if !claims.is_empty() {
            notices.push(Notice::Note(format!("Selected PVCs: {}", some_of(&claims))));
        }
        Ok(ChangeSet { changes: vec![Change::Create(GROUP, manifest)], notices })
    }
}

/// Surveys what a new snapshot would need and, unless `force`, refuses one that the controller could not take.
async fn check(
    cluster: &Cluster,
    kind: Kind,
    manifest: &Value,
    force: bool,
    notices: &mut Vec<Notice>,
) -> Result<(Snapshot, Survey)> {
    let mut draft = manifest.clone();
    draft["metadata"]["namespace"] = json!(cluster.namespace);
    draft["metadata"]["resourceVersion"] = "1".into();
    let snapshot: Snapshot = record(kind, &draft)?;
    let survey = Survey::around(cluster, snapshot.clone().into()).await?;
    match obstacle(cluster, &snapshot, &survey, notices).await {
        Some(obstacle) if force => notices.push(Notice::Warning(obstacle)),
        Some(obstacle) => bail!("{obstacle} Nothing was created; --force creates it anyway."),
        None => {}
    }
    Ok((snapshot, survey))
}

async fn obstacle(
    cluster: &Cluster,
    snapshot: &Snapshot,
    survey: &Survey,
    notices: &mut Vec<Notice>,
) -> Option<String> {
    let named = if snapshot.is_import() {
        [Some(snapshot.content_id()), None]
    } else {
        [Survey::source_of(snapshot), snapshot.class_id()]
    };
    if let Some(missing) = named.into_iter().flatten().find(|id| survey.lacks(id)) {
        return Some(cluster.not_found(&missing).await);
    }
    let verdict = Verdict::of(&snapshot.meta.id, survey, &mut Forecast::new(survey, cluster.now()));
    let Verdict::Waiting(Reason::Failed(fault)) = &verdict else { return None };
    let classes = |driver: &str| {
        let classes = survey.cache.all::<Class>(Kind::Class(fault.family).everywhere());
        let names: Vec<_> = classes.filter(|class| &*class.driver == driver).map(|class| &class.meta.id.name).collect();
        if names.is_empty() {
            format!(" Driver {driver} has no class.")
        } else {
            format!(" For --class there is: {}.", some_of(&names))
        }
    };
    let hint = match &fault.cause {
        Cause::ClaimsUnbound(_) => {
            notices.push(Notice::Warning(verdict.message()));
            return None;
        }
        Cause::NothingSelected { namespace } => {
            return Some(format!("the selector matches no PVC in namespace {namespace}."));
        }
        Cause::NoDefaultClass { driver } => classes(driver),
        Cause::WrongDriver { claims, .. } => claims.first().map(|(_, driver)| classes(driver)).unwrap_or_default(),
        Cause::ContentMismatch(_) | Cause::ContentMisbound { .. } => {
            " To bring back a retained content, use `kubectl volumesnapshot import --content`.".into()
        }
        _ => String::new(),
    };
    Some(format!("{}.{hint}", verdict.message()))
}
