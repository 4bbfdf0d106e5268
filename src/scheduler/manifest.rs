//! The snapshot or group that a schedule makes.

use api::keys::ROLE;
use api::origin::Origin;
use api::schedule::{self, Operator, Spec};
use api::{GroupSource, GroupSpec, GroupVersion, SnapshotSource, SnapshotSpec, VolumeGroupSnapshot, VolumeSnapshot};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::{DynamicObject, ObjectMeta};
use serde_json::json;

use crate::cache::SnapshotApi;
use crate::plan::NewSnapshot;

#[derive(Clone)]
pub enum Manifest {
    Single(VolumeSnapshot),
    Group(GroupVersion, VolumeGroupSnapshot),
}

impl Manifest {
    pub fn metadata(&mut self) -> &mut ObjectMeta {
        match self {
            Manifest::Single(snapshot) => &mut snapshot.metadata,
            Manifest::Group(_, group) => &mut group.metadata,
        }
    }

    pub fn to_dynamic(&self) -> DynamicObject {
        let (types, metadata, spec) = match self {
            Manifest::Single(it) => (&it.types, &it.metadata, json!(it.spec)),
            Manifest::Group(_, it) => (&it.types, &it.metadata, json!(it.spec)),
        };
        DynamicObject { types: Some(types.clone()), metadata: metadata.clone(), data: json!({"spec": spec}) }
    }

    /// `claims` are those of its marks.
    pub fn new(spec: &Spec, api: SnapshotApi, new: &NewSnapshot, claims: &[PersistentVolumeClaim]) -> Manifest {
        let (mut metadata, own) = (new.marks.metadata(new.slot), spec.snapshot_metadata.clone().unwrap_or_default());
        metadata.labels.get_or_insert_default().extend(own.labels);
        metadata.annotations.get_or_insert_default().extend(own.annotations);
        let SnapshotApi::Group(version) = api else {
            claims.iter().for_each(|claim| Origin::of_claim(claim).record_on(&mut metadata));
            let persistent_volume_claim_name = new.marks.only_claim().map(|claim| claim.name.to_string());
            let spec = SnapshotSpec {
                source: SnapshotSource { persistent_volume_claim_name, ..SnapshotSource::default() },
                volume_snapshot_class_name: spec.volume_snapshot_class_name.clone(),
            };
            return Manifest::Single(VolumeSnapshot::new(metadata, spec));
        };
        if !Origin::record_on_group(claims.iter(), &mut metadata) {
            tracing::warn!(
                name = metadata.name,
                "a group's PVCs are too many to record their labels, classes and sizes"
            );
        }
        let selector = selector(spec.claims.selector.clone().unwrap_or_default(), new.skips_claims);
        let spec = GroupSpec {
            source: GroupSource { selector: Some(selector), ..GroupSource::default() },
            volume_group_snapshot_class_name: spec.volume_group_snapshot_class_name.clone(),
        };
        Manifest::Group(version, VolumeGroupSnapshot::new(version, metadata, spec))
    }
}

fn selector(mut own: schedule::LabelSelector, skips_roles: bool) -> LabelSelector {
    let no_role = schedule::Expression { key: ROLE.into(), operator: Operator::DoesNotExist, values: Vec::new() };
    own.match_expressions.extend(skips_roles.then_some(no_role));
    let requirements = Vec::from_iter(own.match_expressions.into_iter().map(|it| LabelSelectorRequirement {
        key: it.key,
        operator: format!("{:?}", it.operator),
        values: Some(it.values).filter(|values| !values.is_empty()),
    }));
    LabelSelector {
        match_labels: Some(own.match_labels).filter(|labels| !labels.is_empty()),
        match_expressions: Some(requirements).filter(|requirements| !requirements.is_empty()),
    }
}
