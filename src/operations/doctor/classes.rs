//! Each driver's classes, and which of them KubeVirt's CDI and Velero would pick.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::finding::{Check, Finding, Level};
use crate::cluster::{Cluster, STORAGE_CLASSES, if_there};
use crate::diagnosis::Remedy;
use crate::longhorn;
use crate::shell::{kubectl, quoted};
use crate::survey::Survey;
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Class, Family, Kind, Volume};

const VELERO_LABEL: &str = "velero.io/csi-volumesnapshot-class";
const CLASS: Kind = Kind::Class(Family::Single);

pub async fn check(cluster: &Cluster, survey: &Survey) -> Result<Vec<Finding>> {
    if !survey.sees(CLASS) {
        return Ok(vec![Check::Classes.skipped("Classes, and those that CDI and Velero would pick", CLASS.resource())]);
    }
    let list = async |path: &str| if_there(cluster.list::<Value>(path, ListParams::default()).await);
    let profiles = list("/apis/cdi.kubevirt.io/v1beta1/storageprofiles").await?;
    let has_velero = if_there(cluster.get("/apis/velero.io/v1").await)?.is_some();
    let whole_classes = list(&cluster.path(&CLASS.everywhere()).await?).await?.unwrap_or_default();

    // Not every provisioner is a CSI driver, and not every CSI driver provisions.
    let storage_classes = list(STORAGE_CLASSES).await?.unwrap_or_default();
    let registered = if_there(cluster.names_at("/apis/storage.k8s.io/v1/csidrivers").await)?.unwrap_or_default();
    let provisioning = registered
        .iter()
        .map(String::as_str)
        .filter(|name| storage_classes.iter().any(|class| class["provisioner"] == *name));
    let in_use =
        survey.cache.all::<Volume>(Kind::Volume.everywhere()).filter_map(|volume| Some(&*volume.csi.as_ref()?.driver));
    let mut drivers = by_driver(survey, Family::Single);
    for driver in provisioning.chain(in_use) {
        drivers.entry(driver).or_default();
    }

    let mut findings = Vec::new();
    for (driver, classes) in &drivers {
        findings.push(defaults(Family::Single, driver, classes));
        if !classes.is_empty() {
            let of_driver = |profile: &&Value| {
                storage_classes.iter().any(|class| {
                    class["metadata"]["name"] == profile["metadata"]["name"] && class["provisioner"] == *driver
                })
            };
            findings.extend(cdi(
                driver,
                classes,
                profiles.as_ref().map(|profiles| profiles.iter().filter(of_driver).collect()),
            ));
            findings.push(velero(driver, classes, &whole_classes, has_velero));
        }
        findings.extend(classes.iter().filter_map(|class| backup_by_omission(class)));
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
    let finding = match (&defaults[..], classes.iter().find(|class| !is_longhorn_backup(class)).or(classes.first())) {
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

fn is_longhorn_backup(class: &Class) -> bool {
    matches!(longhorn_type(class), Some("" | "bak" | "bs"))
}

fn backup_by_omission(class: &Class) -> Option<Finding> {
    let id = &class.meta.id;
    let command = format!(r#"{} --type=merge -p '{{"parameters":{{"type":"snap"}}}}'"#, kubectl("patch", id));
    let remedy = Remedy::new("Set it to snap, or to bak if backups are meant", command);
    let message =
        format!("{id} sets no type, so Longhorn makes a backup for each snapshot, and fails without a backup target");
    (longhorn_type(class) == Some("")).then(|| Check::LonghornType.finds(Level::Warning, message, remedy).about(id))
}

/// CDI takes the storage profile's class, else the first default, else the first by name. No profiles means no CDI.
fn cdi(driver: &str, classes: &[&Class], profiles: Option<Vec<&Value>>) -> Vec<Finding> {
    let Some(fallback) = classes.iter().find(|class| class.is_default).or(classes.first()) else { return Vec::new() };
    let Some(profiles) = profiles.filter(|profiles| !profiles.is_empty()) else {
        return vec![
            Check::Cdi
                .says(Level::Note, format!("CDI would clone volumes of {driver} with class {}", fallback.meta.id.name)),
        ];
    };
    let judge = |profile: &Value| {
        let name = profile["metadata"]["name"].as_str().unwrap_or_default();
        let pick = profile["spec"]["snapshotClass"].as_str().unwrap_or(&fallback.meta.id.name);
        let better =
            classes.iter().find(|class| !is_longhorn_backup(class)).map_or("SNAP-CLASS", |class| &class.meta.id.name);
        let patch = quoted(&json!({"spec": {"snapshotClass": better}}).to_string());
        let remedy = Remedy::new(
            "Name a class that takes snapshots",
            format!("kubectl patch storageprofile {name} --type=merge -p {patch}"),
        );
        let message = format!("CDI clones volumes of storage class {name} with class {pick}");
        let finding = match classes.iter().find(|class| &*class.meta.id.name == pick) {
            None => Check::Cdi.finds(Level::Warning, format!("{message}, which is no class of {driver}"), remedy),
            Some(class) if is_longhorn_backup(class) => {
                Check::Cdi.finds(Level::Warning, format!("{message}, which makes a backup each time"), remedy)
            }
            Some(_) => Check::Cdi.ok(message),
        };
        Finding { object: Some(format!("StorageProfile {name}")), ..finding }
    };
    profiles.into_iter().map(judge).collect()
}

/// Unless a PVC or a backup names one, Velero takes the first class with its label, else the first that has the
/// default annotation, else the driver's only class. It reads neither mark's value.
fn velero(driver: &str, classes: &[&Class], whole_classes: &[Value], is_installed: bool) -> Finding {
    let first_with = |map: &str, key: &str| {
        let marked = whole_classes.iter().map(|class| &class["metadata"]).filter(|meta| meta[map].get(key).is_some());
        classes.iter().find(|class| marked.clone().any(|meta| meta["name"] == *class.meta.id.name))
    };
    let pick = first_with("labels", VELERO_LABEL)
        .or(first_with("annotations", Family::Single.names().default_class))
        .or(classes.first().filter(|_| classes.len() == 1));
    let (message, is_sound) = match pick {
        Some(class) => {
            let is_snap = longhorn_type(class) == Some("snap");
            let flaw =
                if is_snap { ", whose snapshots are lost with the volume unless it moves their data" } else { "" };
            (format!("Velero would back up volumes of {driver} with class {}{flaw}", class.meta.id.name), !is_snap)
        }
        None => (format!("Velero would find no class for {driver}: it has several, and none is marked"), false),
    };
    let better = classes
        .iter()
        .find(|class| longhorn_type(class) != Some("snap"))
        .map_or("BACKUP-CLASS", |class| &class.meta.id.name);
    let remedy = Remedy::new(
        "Label the one class that it should use",
        format!("kubectl label volumesnapshotclass {better} {VELERO_LABEL}=true"),
    );
    match (is_installed, is_sound) {
        (false, _) => Check::Velero.says(Level::Note, message),
        (true, true) => Check::Velero.ok(message),
        (true, false) => Check::Velero.finds(Level::Warning, message, remedy),
    }
}
