//! Each driver's classes, and which of them KubeVirt's CDI and Velero would pick.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use serde::Deserialize;
use serde_json::json;

use super::finding::{Check, Finding, Level};
use crate::cluster::{Cluster, ObjectExt, if_there};
use crate::domain::diagnosis::{Hint, Remedy};
use crate::domain::longhorn;
use crate::domain::survey::Survey;
use crate::support::shell::{kubectl, patch, quoted};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Class, Family, Kind, Record, Volume};

const VELERO_LABEL: &str = "velero.io/csi-volumesnapshot-class";
const CLASS: Kind = Kind::Class(Family::Single);

/// CDI's settings for the storage class of the same name.
#[derive(Clone, Deserialize)]
struct StorageProfile {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: StorageProfileSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StorageProfileSpec {
    snapshot_class: Option<String>,
}

pub async fn check(cluster: &Cluster, survey: &Survey) -> Result<Vec<Finding>> {
    // A tenant may read classes, but can neither tell which drivers are in use nor mend a class.
    if let Some(hidden) = [CLASS, Kind::Volume].into_iter().find(|kind| !survey.sees(*kind)) {
        return Ok(vec![
            Check::Classes.skipped("Classes, and those that CDI and Velero would pick", hidden.resource()),
        ]);
    }
    let profile = ApiResource::from_gvk(&GroupVersionKind::gvk("cdi.kubevirt.io", "v1beta1", "StorageProfile"));
    let profiles = if_there(cluster.api_with::<DynamicObject>(&profile, "").list_as::<StorageProfile>("").await)?;
    let has_velero = if_there(cluster.discover("velero.io/v1").await)?.is_some();
    let whole_classes = if_there(cluster.of_kind(CLASS, "").await?.list("").await)?.unwrap_or_default();

    // Not every provisioner is a CSI driver, and not every CSI driver provisions.
    let storage_classes = if_there(cluster.api::<StorageClass>("").list("").await)?.unwrap_or_default();
    let registered = if_there(cluster.api::<CSIDriver>("").names().await)?.unwrap_or_default();
    let provisioning = registered
        .iter()
        .map(String::as_str)
        .filter(|name| storage_classes.iter().any(|class| class.provisioner == *name));
    let in_use =
        survey.cache.all::<Volume>(Kind::Volume.everywhere()).filter_map(|volume| Some(&*volume.csi.as_ref()?.driver));
    let mut drivers = by_driver(survey, Family::Single);
    for driver in provisioning.chain(in_use) {
        drivers.entry(driver).or_default();
    }

    let mut findings =
        Vec::from_iter(survey.cache.objects().filter_map(Class::of).filter_map(|class| unknown_driver(class, survey)));
    drivers.retain(|driver, _| survey.drivers.unknown(driver).is_none());
    for (driver, classes) in &drivers {
        findings.push(defaults(Family::Single, driver, classes));
        if !classes.is_empty() {
            let of_driver = |profile: &&StorageProfile| {
                storage_classes.iter().any(|it| it.metadata.name == profile.metadata.name && it.provisioner == *driver)
            };
            findings.extend(cdi(
                driver,
                classes,
                profiles.as_ref().map(|profiles| profiles.iter().filter(of_driver).collect()),
            ));
            findings.push(velero(driver, classes, &whole_classes, has_velero));
        }
        findings.extend(classes.iter().filter_map(|class| bad_longhorn_type(class)));
    }
    findings.extend(
        by_driver(survey, Family::Group).iter().map(|(driver, classes)| defaults(Family::Group, driver, classes)),
    );
    Ok(findings)
}

/// Each driver's are in order of name.
fn by_driver(survey: &Survey, family: Family) -> BTreeMap<&str, Vec<&Class>> {
    let mut drivers = BTreeMap::<_, Vec<_>>::new();
    for class in survey.cache.all::<Class>(Kind::Class(family).everywhere()) {
        drivers.entry(&*class.driver).or_default().push(class);
    }
    drivers
}

fn defaults(family: Family, driver: &str, classes: &[&Class]) -> Finding {
    let noun = family.noun();
    let defaults: Vec<_> =
        classes.iter().filter(|class| class.is_default).map(|class| class.meta.id.name.clone()).collect();
    let finding = match (&defaults[..], classes.iter().find(|class| takes_snapshots(class)).or(classes.first())) {
        ([], None) => {
            let remedy = Remedy::new(
                "If the driver has snapshots, create a class as its manual says",
                "kubectl explain volumesnapshotclass",
            );
            Check::Classes.finds(
                Level::Warning,
                format!("Driver {driver} has no {noun} class, so its volumes cannot have snapshots"),
                remedy,
            )
        }
        ([], Some(class)) => {
            let command =
                format!("{} {}=true", kubectl("annotate --overwrite", &class.meta.id), family.names().default_class);
            let message = format!("Driver {driver} has no default {noun} class, so each {noun} must name one");
            Check::Classes.finds(Level::Note, message, Remedy::new("To choose one", command))
        }
        ([class], _) => Check::Classes.ok(format!("Driver {driver} has one default {noun} class, {class}")),
        (many, _) => {
            let message = format!(
                "Driver {driver} has {} default {noun} classes ({}), so a {noun} that names none fails",
                many.len(),
                some_of(many)
            );
            Check::Classes.finds(Level::Fault, message, Remedy::keep_one_default(many, family))
        }
    };
    Finding { object: Some(format!("CSIDriver {driver}")), ..finding }
}

fn longhorn_type(class: &Class) -> Option<&str> {
    (&*class.driver == longhorn::DRIVER).then(|| class.parameters.get("type").map_or("", String::as_str))
}

/// What a Longhorn class makes in place of a quick snapshot.
fn longhorn_copy(class: &Class) -> Option<&'static str> {
    match longhorn_type(class)? {
        "" | "bak" | "bs" => Some("a backup"),
        "bi" => Some("a backing image"),
        _ => None,
    }
}

fn takes_snapshots(class: &Class) -> bool {
    matches!(longhorn_type(class), None | Some("snap"))
}

/// What a Longhorn class makes that is lost with the cluster or sooner, and so is no backup.
fn longhorn_local(class: &Class) -> Option<&'static str> {
    match longhorn_type(class)? {
        "snap" => Some("snapshots are lost with the volume"),
        "bi" => Some("backing images are lost with the cluster"),
        _ => None,
    }
}

fn bad_longhorn_type(class: &Class) -> Option<Finding> {
    let id = &class.meta.id;
    let (level, flaw) = match longhorn_type(class)? {
        "snap" | "bak" | "bs" | "bi" => return None,
        "" => (
            Level::Warning,
            "sets no type, so Longhorn makes a backup for each snapshot, and fails without a backup target".into(),
        ),
        other => (Level::Fault, format!("has type {other}, which Longhorn refuses; it knows snap, bak and bi")),
    };
    let remedy = Remedy::new(
        "Set it to snap, or to bak if backups are meant",
        patch(id, json!({"parameters": {"type": "snap"}})),
    );
    Some(Check::LonghornType.finds(level, format!("{id} {flaw}"), remedy).about(id))
}

fn unknown_driver(class: &Class, survey: &Survey) -> Option<Finding> {
    let Hint { text, remedies } = Hint::unknown_driver(&class.meta.id, &class.driver, survey)?;
    Some(Check::Classes.finds(Level::Warning, text, remedies.into_iter().next()?).about(&class.meta.id))
}

/// Only the user knows what else a new class needs, so this shows those that exist.
fn create_class(longhorn_type: &str) -> Remedy {
    Remedy::new(
        format!("Create a class with the parameter type: {longhorn_type}, after the pattern of these"),
        "kubectl get volumesnapshotclasses -o yaml",
    )
}

/// CDI takes the storage profile's class, else the first default, else the first by name. No profiles means no CDI.
fn cdi(driver: &str, classes: &[&Class], profiles: Option<Vec<&StorageProfile>>) -> Vec<Finding> {
    let Some(fallback) = classes.iter().find(|class| class.is_default).or(classes.first()) else { return Vec::new() };
    let Some(profiles) = profiles.filter(|profiles| !profiles.is_empty()) else {
        return vec![
            Check::Cdi
                .says(Level::Note, format!("CDI would clone volumes of {driver} with class {}", fallback.meta.id.name)),
        ];
    };
    let judge = |profile: &StorageProfile| {
        let name = profile.metadata.name.as_deref().unwrap_or_default();
        let pick = profile.spec.snapshot_class.as_deref().unwrap_or(&fallback.meta.id.name);
        let remedy = classes.iter().find(|class| takes_snapshots(class)).map_or_else(
            || create_class("snap"),
            |better| {
                let patch = quoted(&json!({"spec": {"snapshotClass": better.meta.id.name}}).to_string());
                Remedy::new(
                    "Name a class that takes snapshots",
                    format!("kubectl patch storageprofile {name} --type=merge -p {patch}"),
                )
            },
        );
        let message = format!("CDI clones volumes of storage class {name} with class {pick}");
        let finding = match classes.iter().find(|class| &*class.meta.id.name == pick).map(|class| longhorn_copy(class))
        {
            None => Check::Cdi.finds(Level::Warning, format!("{message}, which is no class of {driver}"), remedy),
            Some(Some(copy)) => {
                Check::Cdi.finds(Level::Warning, format!("{message}, which makes {copy} each time"), remedy)
            }
            Some(None) => Check::Cdi.ok(message),
        };
        Finding { object: Some(format!("StorageProfile {name}")), ..finding }
    };
    profiles.into_iter().map(judge).collect()
}

/// Unless a PVC or a backup names one, Velero takes the first class with its label, else the first that has the
/// default annotation, else the driver's only class. It reads neither mark's value.
fn velero(driver: &str, classes: &[&Class], whole_classes: &[DynamicObject], is_installed: bool) -> Finding {
    let first_with = |has_mark: &dyn Fn(&DynamicObject) -> bool| {
        classes.iter().find(|class| whole_classes.iter().any(|it| it.name() == &*class.meta.id.name && has_mark(it)))
    };
    let labelled = first_with(&|class| class.label(VELERO_LABEL).is_some());
    let pick = labelled
        .or(first_with(&|class| class.annotation(Family::Single.names().default_class).is_some()))
        .or(classes.first().filter(|_| classes.len() == 1));
    let (message, is_sound) = match pick {
        Some(class) => {
            let flaw = longhorn_local(class).map(|flaw| format!(", whose {flaw} unless it moves their data"));
            let (name, is_sound) = (&class.meta.id.name, flaw.is_none());
            (
                format!("Velero would back up volumes of {driver} with class {name}{}", flaw.unwrap_or_default()),
                is_sound,
            )
        }
        None => (format!("Velero would find no class for {driver}: it has several, and none is marked"), false),
    };
    let remedy = match (classes.iter().find(|class| longhorn_local(class).is_none()), labelled) {
        (None, _) => create_class("bak"),
        // It would go on winning over a second labelled class.
        (Some(_), Some(wrong)) => {
            Remedy::new("Take its label off", format!("{} {VELERO_LABEL}-", kubectl("label", &wrong.meta.id)))
        }
        (Some(better), None) => Remedy::new(
            "Label the one class that it should use",
            format!("{} {VELERO_LABEL}=true", kubectl("label", &better.meta.id)),
        ),
    };
    match (is_installed, is_sound) {
        (false, _) => Check::Velero.says(Level::Note, message),
        (true, true) => Check::Velero.ok(message),
        (true, false) => Check::Velero.finds(Level::Warning, message, remedy),
    }
}
