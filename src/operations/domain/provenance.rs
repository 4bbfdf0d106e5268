//! Where an imported snapshot came from, and all else that the cluster still knows of its source.

use std::collections::BTreeMap;

use anyhow::Result;
use api::VolumeSnapshotContent;
use api::origin::Origin;
use serde::Serialize;

use crate::cluster::storage::{Pv, VolumeExt};
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::bin::{self, SourceClaim};
use crate::domain::longhorn;
use crate::domain::survey::{Survey, draft, record};
use crate::support::quantity;
use snapshot_core::api::{Content, Family, Kind, Snapshot, Text, Timestamp, encode};
use snapshot_core::cache::Index;

// Annotations on an import's snapshot and content. They are a stored format: see docs/stored-format.md.
pub(crate) const NAMESPACE: &str = "snapshot-controller/original-namespace";
const NAME: &str = "snapshot-controller/original-name";
pub(crate) const CLAIM: &str = "snapshot-controller/source-pvc";
const VOLUME: &str = "snapshot-controller/source-volume-handle";
const TIME: &str = "snapshot-controller/taken-at";

const CONTENT: Kind = Kind::Content(Family::Single);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    /// Of the first VolumeSnapshot that stood for this data.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub pvc: Option<String>,
    pub volume_handle: Option<String>,
    pub taken_at: Option<Timestamp>,
}

/// All that is known of the past of a backend snapshot.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub origin: Origin,
    pub provenance: Provenance,
}

/// The objects that may remember a snapshot's source. What the user may not read is left out.
pub struct Histories {
    /// Every content.
    pub contents: Survey,
    /// Every CSI PV, by driver and volume handle.
    volumes: BTreeMap<(Text, Text), (Origin, Option<String>)>,
}

impl Provenance {
    pub fn recorded_on(object: &impl ObjectExt) -> Provenance {
        let annotation = |key: &str| object.annotation(key).map(String::from);
        Provenance {
            namespace: annotation(NAMESPACE),
            name: annotation(NAME),
            pvc: annotation(CLAIM),
            volume_handle: annotation(VOLUME),
            taken_at: annotation(TIME).and_then(|time| time.parse().ok()),
        }
    }

    fn or(self, other: Provenance) -> Provenance {
        Provenance {
            namespace: self.namespace.or(other.namespace),
            name: self.name.or(other.name),
            pvc: self.pvc.or(other.pvc),
            volume_handle: self.volume_handle.or(other.volume_handle),
            taken_at: self.taken_at.or(other.taken_at),
        }
    }
}

impl History {
    pub fn record_on(&self, object: &mut impl ObjectExt) {
        self.origin.record_on(object.meta_mut());
        let Provenance { namespace, name, pvc, volume_handle, taken_at } = &self.provenance;
        let time = taken_at.map(|time| format!("{time:.0}"));
        for (key, value) in [(NAMESPACE, namespace), (NAME, name), (CLAIM, pvc), (VOLUME, volume_handle), (TIME, &time)]
        {
            if let Some(value) = value {
                object.annotate(key, value);
            }
        }
    }

    fn recorded_on(object: &impl ObjectExt) -> History {
        History { origin: Origin::recorded_on(object.meta()), provenance: Provenance::recorded_on(object) }
    }

    fn or(self, other: History) -> History {
        History { origin: self.origin.or(other.origin), provenance: self.provenance.or(other.provenance) }
    }

    /// What a content's own fields and annotations tell.
    fn of_content(content: &Content, object: &impl ObjectExt) -> History {
        let snapshot = Some(&content.snapshot.id).filter(|_| content.snapshot.uid.is_some());
        let size = content.status.size.map(|size| encode::quantity(size).to_string());
        let size = size.filter(|size| quantity::bytes(size).is_some());
        let origin =
            Origin { size, volume_mode: content.volume_mode.as_deref().map(String::from), ..Origin::default() };
        let provenance = Provenance {
            namespace: snapshot.map(|id| id.namespace.to_string()),
            name: snapshot.map(|id| id.name.to_string()),
            pvc: None,
            volume_handle: content.volumes().first().map(ToString::to_string),
            // A driver that cannot look a snapshot up has an import say the time of the import.
            taken_at: content.status.cut_at.filter(|_| !content.is_import()),
        };
        let claim = bin::source_claim(object).map(|SourceClaim { name, origin }| History {
            origin,
            provenance: Provenance { pvc: Some(name), ..Provenance::default() },
        });
        // Its snapshot's owner could write anything, so only the content itself says where it came from.
        let of_snapshot = Origin::recorded_on(&bin::snapshot_metadata(object).metadata);
        let recorded = History::recorded_on(object).or(History { origin: of_snapshot, ..History::default() });
        recorded.or(claim.unwrap_or_default()).or(History { origin, provenance })
    }
}

impl Histories {
    pub async fn read(cluster: &Cluster) -> Result<Histories> {
        let mut histories = Histories::volumes(cluster).await?;
        histories.contents.list(cluster, CONTENT.everywhere()).await?;
        Ok(histories)
    }

    /// Without the contents, so that [`Self::history`] sends no request.
    pub async fn volumes(cluster: &Cluster) -> Result<Histories> {
        let mut histories = Histories { contents: Survey::default(), volumes: BTreeMap::new() };
        let keep = |volume: Pv| {
            let Some(csi) = volume.csi() else { return };
            let claim = volume.claim_ref().and_then(|claim| claim.name.clone());
            let key = (csi.driver.as_str().into(), csi.volume_handle.as_str().into());
            histories.volumes.insert(key, (Origin::of_volume(&volume), claim));
        };
        if_allowed(cluster.api::<Pv>("").for_each("", keep).await)?;
        Ok(histories)
    }

    /// From a content, which need not exist yet; then from the others with its handle and their snapshots; then from
    /// the source's PV, which comes last as it may have grown since.
    pub async fn history(&self, cluster: &Cluster, object: &VolumeSnapshotContent) -> Result<History> {
        let content: Content = draft(CONTENT, object)?;
        let mut history = History::of_content(&content, object);
        for other in self.sharers(&content) {
            if let Some(found) = if_allowed(cluster.find(&other.snapshot.id).await)?.flatten()
                && let Ok(snapshot) = record::<Snapshot>(other.snapshot.id.kind, &found)
                && snapshot.is_bound_to(other)
            {
                history = history.or(History::recorded_on(&found));
                let pvc = Survey::source_of(&snapshot).map(|claim| claim.name.to_string());
                history.provenance.pvc = history.provenance.pvc.or(pvc);
            }
            if let Some(found) = if_allowed(cluster.find(&other.meta.id).await)?.flatten() {
                history = history.or(History::of_content(other, &found));
            }
        }
        let named = || longhorn::source_volume(&content).map(String::from);
        history.provenance.volume_handle = history.provenance.volume_handle.or_else(named);
        let volume = history.provenance.volume_handle.as_deref().map(|handle| (content.driver.clone(), handle.into()));
        let Some((origin, pvc)) = volume.and_then(|volume| self.volumes.get(&volume)).cloned() else {
            return Ok(history);
        };
        Ok(history.or(History { origin, provenance: Provenance { pvc, ..Provenance::default() } }))
    }

    /// The other contents with this one's handle.
    pub fn sharers<'a>(&'a self, content: &'a Content) -> impl Iterator<Item = &'a Content> {
        let index = |handle: &Text| Index::Handle {
            family: Family::Single,
            driver: content.driver.clone(),
            handle: handle.clone(),
        };
        let all =
            content.handle().map(index).into_iter().flat_map(|index| self.contents.cache.indexed::<Content>(index));
        all.filter(|other| other.meta.id != content.meta.id)
    }
}
