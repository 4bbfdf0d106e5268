//! The command that ends a wait or, where only a person can decide, shows what to decide on.

use serde::Serialize;
use serde_json::json;

use super::verdict::Verdict;
use crate::cluster::Cluster;
use crate::domain::survey::Survey;
use crate::support::name::near;
use crate::support::shell::{kubectl, patch, quoted, within};
use snapshot_core::api::text::{is_dns_label, is_dns_subdomain, some_of};
use snapshot_core::api::{Claim, Class, Content, Family, Id, Kind, Policy, Snapshot, Text, Volume, names};
use snapshot_core::cache::Cache;
use snapshot_core::drivers;
use snapshot_core::plan::{Cause, Reason};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remedy {
    pub advice: String,
    pub command: String,
}

impl Remedy {
    pub fn new(advice: impl Into<String>, command: impl Into<String>) -> Remedy {
        Remedy { advice: advice.into(), command: command.into() }
    }

    pub fn aimed(self, cluster: &Cluster) -> Remedy {
        Remedy { command: cluster.aim(&self.command), ..self }
    }

    pub fn explain(advice: &str, snapshot: &Id) -> Remedy {
        let kind = snapshot.kind.family().pick("", "vgs/");
        Remedy::new(
            advice,
            format!(
                "kubectl volumesnapshot explain {}{}",
                quoted(&format!("{kind}{}", snapshot.name)),
                within(snapshot)
            ),
        )
    }

    pub fn retain(advice: &str, content: &Id) -> Remedy {
        Remedy::new(advice, patch(content, json!({"spec": {"deletionPolicy": "Retain"}})))
    }

    pub fn consent(advice: &str, content: &Id) -> Remedy {
        Remedy::new(
            advice,
            format!("{} {}=yes", kubectl("annotate", content), content.kind.family().names().being_deleted),
        )
    }

    pub fn undelete(advice: &str, snapshot: &Id) -> Remedy {
        let name = quoted(&format!("{}{}", snapshot.kind.family().pick("vs/", "vgs/"), snapshot.name));
        Remedy::new(advice, format!("kubectl volumesnapshot undelete {name}{} --create-namespace", within(snapshot)))
    }

    pub fn bring_back(advice: &str, snapshot: &Id, content: &Id) -> Remedy {
        // A content's reference is written by its author, and may name anything.
        let name = if is_dns_subdomain(&snapshot.name) { &snapshot.name } else { &content.name };
        let place =
            if is_dns_label(&snapshot.namespace) { within(snapshot) + " --create-namespace" } else { String::new() };
        Remedy::new(
            advice,
            format!("kubectl volumesnapshot import {} --content={}{place}", quoted(name), quoted(&content.name)),
        )
    }

    pub fn keep_one_default(classes: &[Text], family: Family) -> Remedy {
        let (kept, others) = classes.split_first().map_or(("", classes), |(kept, others)| (kept, others));
        let others = others.iter().map(|class| quoted(class)).collect::<Vec<_>>().join(" ");
        let command =
            format!("kubectl annotate {} {others} {}-", Kind::Class(family).resource(), family.names().default_class);
        Remedy::new(format!("Keep one default, such as {kept}"), command)
    }

    /// The patch fails if the list has changed since, rather than remove another finalizer.
    pub fn remove_finalizer(advice: &str, id: &Id, finalizer: &str, cache: &Cache) -> Remedy {
        let index =
            cache.object(id).and_then(|object| object.meta().finalizers.iter().position(|held| &**held == finalizer));
        let path = format!("/metadata/finalizers/{}", index.unwrap_or_default());
        Remedy::new(
            advice,
            patch(id, json!([{"op": "test", "path": path, "value": finalizer}, {"op": "remove", "path": path}])),
        )
    }

    pub fn discard_lost(id: &Id) -> Remedy {
        Remedy::new("Use a class of type bak for what must outlive its volume, and delete this", kubectl("delete", id))
    }

    pub fn check_sidecar(driver: &str) -> Remedy {
        let command = format!("kubectl get leases -A --field-selector metadata.name={}", names::driver_lease(driver));
        Remedy::new("Find the pod that should call the driver, and read its log", command)
    }

    /// None for a driver that has no objects of its own for volumes.
    pub fn show_backend_volume(advice: &str, driver: &str, volume: &str) -> Option<Remedy> {
        let (api, selector) = (drivers::profile(driver).volume_api()?, quoted(&format!("metadata.name={volume}")));
        Some(Remedy::new(advice, format!("kubectl get {api} -A --field-selector {selector} -o yaml")))
    }

    fn check_controller() -> Remedy {
        Remedy::new("If this lasts, check that a controller is running", "kubectl volumesnapshot doctor")
    }
}

impl Verdict {
    /// Best first.
    pub fn remedies(&self, id: &Id, cache: &Cache) -> Vec<Remedy> {
        match self {
            Verdict::Ready if id.kind.family() == Family::Group => Vec::new(),
            Verdict::Ready => vec![restore(id, cache)],
            Verdict::Lost(_) => vec![Remedy::discard_lost(id)],
            Verdict::Waiting(reason) => for_reason(reason, id, cache),
            Verdict::Due(_) => vec![Remedy::check_controller()],
            Verdict::Held(finalizers) => {
                let advice = "If the controller that owns it is gone for good, remove it";
                finalizers
                    .iter()
                    .take(1)
                    .map(|finalizer| Remedy::remove_finalizer(advice, id, finalizer, cache))
                    .collect()
            }
            Verdict::Reported(_) => vec![Remedy::explain("For the whole chain, have an administrator run", id)],
        }
    }
}

/// Only the user knows which PVC to make and, once the source is gone, perhaps its size and class.
fn restore(id: &Id, cache: &Cache) -> Remedy {
    if cache.readable(id).and_then(Survey::source_of).and_then(|claim| cache.object(&claim)).is_none() {
        return Remedy::new("To make a PVC from it, see", "kubectl volumesnapshot restore --help");
    }
    let stem = id.name[..id.name.floor_char_boundary(240)].trim_end_matches(['.', '-']);
    let command =
        format!("kubectl volumesnapshot restore {} --to {stem}-restored{} --dry-run=server", id.name, within(id));
    Remedy::new("To make a PVC from it, choose the name and leave out --dry-run", command)
}

fn for_reason(reason: &Reason, id: &Id, cache: &Cache) -> Vec<Remedy> {
    match reason {
        Reason::Failed(fault) => for_cause(&fault.cause, id, cache),
        Reason::Unreadable { id, .. } => vec![Remedy::new("Correct it", kubectl("edit", id))],
        Reason::ApiFailed { .. } | Reason::Contended | Reason::Relisting | Reason::WatchLag | Reason::WriteInDoubt => {
            vec![Remedy::new(
                "The controller tries again by itself; follow its events",
                kubectl("events --watch --for", id),
            )]
        }
        Reason::HoldingSource(claim) | Reason::ReleasingSource(claim) => {
            vec![
                Remedy::new("See what keeps the controller from updating the PVC", kubectl("describe", claim)),
                Remedy::check_controller(),
            ]
        }
        Reason::SourceInUse
        | Reason::BackupLimit { .. }
        | Reason::Queued { .. }
        | Reason::Cutting { .. }
        | Reason::Uploading { .. }
        | Reason::DriverBusy { .. }
        | Reason::NextCall => {
            let command = kubectl("wait", id) + " --for=jsonpath='{.status.readyToUse}'=true --timeout=1h";
            vec![Remedy::new("Nothing is wrong so far; wait for it", command)]
        }
        Reason::Untouched { driver, .. } => vec![Remedy::check_sidecar(driver)],
        Reason::DriverFailed { driver, .. } => {
            vec![Remedy {
                advice: "Mend what the error names. For more, read the log of the pod that calls the driver".into(),
                ..Remedy::check_sidecar(driver)
            }]
        }
        Reason::Group(group) | Reason::GroupLeaving(group) => {
            vec![Remedy::explain("See what the group waits for", group)]
        }
        Reason::Member(member) => vec![Remedy::explain("See what the member waits for", member)],
        Reason::Restoring { claim, .. } => vec![
            Remedy::new("See why the PVC is not bound yet", kubectl("describe", claim)),
            Remedy::new("Or give up the restore", kubectl("delete", claim)),
        ],
        Reason::Provisioning(snapshot) => vec![
            Remedy::new("Look for a Pending PVC", format!("kubectl get pvc{}", within(snapshot))),
            Remedy::remove_finalizer(
                "If there is none, remove the finalizer",
                snapshot,
                names::PROVISIONER_RESTORING,
                cache,
            ),
        ],
        Reason::Copying { driver, copy, .. } => {
            let claim = Remedy::new(
                "To give the copy up, delete the PVC that this names",
                kubectl("get", &Kind::Volume.named(copy.volume.clone())),
            );
            Remedy::show_backend_volume("See how the copy is going", driver, &copy.volume)
                .into_iter()
                .chain([claim])
                .collect()
        }
        Reason::InGroup(group) => vec![Remedy::new("Delete the group, with all its members", kubectl("delete", group))],
        Reason::GroupsOff(_) => {
            vec![Remedy::remove_finalizer(
                "If the group is gone for good, let the member go",
                id,
                names::SNAPSHOT_IN_GROUP,
                cache,
            )]
        }
        Reason::CallInDoubt { content, driver } => {
            let unmark = format!("{} {}-", kubectl("annotate", content), content.kind.family().names().being_created);
            vec![
                Remedy::check_sidecar(driver),
                Remedy::new("Or give up, which may leave a snapshot on the backend", unmark),
            ]
        }
        Reason::Deleting { content, driver } => {
            vec![Remedy::check_sidecar(driver), Remedy::retain("Or leave the snapshot on the backend", content)]
        }
        Reason::GroupsUnknown => {
            vec![Remedy::new("See what the API server says", "kubectl get volumegroupsnapshots -A")]
        }
        Reason::MemberAlive(member) => {
            vec![Remedy::new("If the member is not wanted either", kubectl("delete", member))]
        }
        Reason::Orphaned(orphan) if orphan.policy == Policy::Retain => {
            vec![Remedy::new("To forget it, and leave the backend as it is", kubectl("delete", &orphan.content))]
        }
        Reason::Orphaned(orphan) => vec![
            Remedy::consent("If no cluster needs the backend snapshot, first allow its deletion", &orphan.content),
            Remedy::new("Then delete the content", kubectl("delete", &orphan.content)),
        ],
        Reason::NoConsent(orphan) => vec![
            Remedy::retain("To let the content go, and keep the backend snapshot", &orphan.content),
            Remedy::consent("Or, if no cluster needs that, to delete it too", &orphan.content),
        ],
        Reason::InBin { .. } => Vec::from_iter(
            cache.readable::<Content>(id).map(|it| Remedy::undelete("To bring it back", &it.snapshot.id)),
        ),
        Reason::InBinWithGroup => Vec::new(),
        Reason::BadPeriod { content, .. } => {
            let class = cache.readable::<Content>(content).and_then(Content::class_id);
            let has_period = |id: &Id| cache.readable::<Class>(id).is_some_and(|class| class.undelete_for.is_some());
            let annotate = kubectl("annotate", &class.filter(has_period).unwrap_or(content.clone()));
            vec![Remedy::new("Set a period", format!("{annotate} --overwrite {}=7d", names::UNDELETE_FOR))]
        }
        Reason::SharesHandle(other) => vec![Remedy::new("See what else stands for the data", kubectl("get", other))],
        Reason::SecretInNamespace { content, .. } => {
            let key = content.kind.family().names().secret_namespace;
            let command = format!("{} --overwrite {key}=kube-system", kubectl("annotate", content));
            vec![Remedy::new("If the secret is gone, make it again in kube-system, and name that", command)]
        }
        Reason::ContentHeld(snapshot) => {
            let content = cache.readable::<Snapshot>(snapshot).map(Snapshot::content_id);
            let keep = content.map(|content| Remedy::retain("To be sure that the backend keeps the data", &content));
            keep.into_iter().chain([Remedy::new("To finish the deletion", kubectl("delete", snapshot))]).collect()
        }
    }
}

fn for_cause(cause: &Cause, id: &Id, cache: &Cache) -> Vec<Remedy> {
    let family = id.kind.family();
    let delete = |advice: &str| Remedy::new(advice, kubectl("delete", id));
    let show = |advice: &str, id: &Id| Remedy::new(advice, kubectl("get", id) + " -o yaml");
    let import_again = || {
        let advice = "Then, if the backend has the snapshot, import it by its driver and handle";
        (family == Family::Single).then(|| Remedy::new(advice, "kubectl volumesnapshot import --help"))
    };
    match cause {
        Cause::Unreadable { id, .. } | Cause::BadParameter { class: id, .. } => {
            vec![Remedy::new("Correct it", kubectl("edit", id))]
        }
        Cause::ClassMissing(_) | Cause::WrongDriver { .. } if family == Family::Group => {
            vec![delete("A group's class cannot be changed, so delete it and take it again with another")]
        }
        Cause::ClassMissing(_) => vec![name_a_class(id, source_driver(id, cache), cache)],
        Cause::WrongDriver { claims, .. } => vec![name_a_class(id, claims.first().map(|(_, driver)| driver), cache)],
        Cause::NoDefaultClass { driver } => vec![name_a_class(id, Some(driver), cache)],
        Cause::DefaultClasses { driver, classes } => {
            vec![name_a_class(id, Some(driver), cache), Remedy::keep_one_default(classes, family)]
        }
        Cause::ClaimMissing(_) => vec![
            Remedy::new("See which PVCs there are", format!("kubectl get pvc{}", within(id))),
            delete("Its source cannot be changed, so if the name is wrong, delete it and take it again"),
        ],
        Cause::ClaimsUnbound(claims) => claims
            .iter()
            .take(3)
            .map(|claim| Remedy::new("See why the PVC is not bound", kubectl("describe", claim)))
            .collect(),
        Cause::ClaimTerminating(_) | Cause::NotCsi { .. } => vec![delete("It cannot be taken, so delete it")],
        Cause::VolumeMisbound { volume, .. } => vec![show("Check the volume's claimRef", volume)],
        Cause::MixedDrivers(_) | Cause::BadSelector { .. } => {
            vec![delete("Its selector cannot be changed, so delete it and take it again with another")]
        }
        Cause::NothingSelected { .. } => {
            vec![Remedy::new(
                "Compare the PVCs' labels with the selector",
                format!("kubectl get pvc --show-labels{}", within(id)),
            )]
        }
        Cause::ContentMissing(_) | Cause::ContentTerminating(_) => {
            [delete("Delete it, which leaves the backend as it is")].into_iter().chain(import_again()).collect()
        }
        Cause::ContentMismatch(content) | Cause::ContentMisbound { content, import: true }
            if family == Family::Single =>
        {
            vec![
                delete("Delete it, which leaves the content as it is"),
                Remedy::bring_back("Then, if the content's own snapshot is gone, bring it back", id, content),
            ]
        }
        Cause::ContentMismatch(content) | Cause::ContentMisbound { content, .. } => {
            vec![show("See which snapshot the content is for", content)]
        }
    }
}

fn source_driver<'a>(id: &Id, cache: &'a Cache) -> Option<&'a Text> {
    let claim = cache.readable::<Claim>(&Survey::source_of(cache.readable(id)?)?)?;
    Some(&cache.readable::<Volume>(&claim.volume_id()?)?.csi.as_ref()?.driver)
}

fn name_a_class(id: &Id, driver: Option<&Text>, cache: &Cache) -> Remedy {
    let (family, kind) = (id.kind.family(), Kind::Class(id.kind.family()));
    let classes = cache.all::<Class>(kind.everywhere()).filter(|class| Some(&class.driver) == driver);
    let names: Vec<&str> = classes.map(|class| &*class.meta.id.name).collect();
    let typed = cache.readable::<Snapshot>(id).and_then(|snapshot| snapshot.class.as_deref());
    let likely = typed.and_then(|typed| near(typed, names.iter().copied()).first().copied());
    let Some(class) = likely.or(names.first().copied()) else {
        let advice = format!("Create a {} for the volume's driver. To see those that exist", kind.name());
        return Remedy::new(advice, format!("kubectl get {}", kind.resource()));
    };
    let field = family.pick("volumeSnapshotClassName", "volumeGroupSnapshotClassName");
    Remedy::new(
        format!("Name a class of the volume's driver ({})", some_of(&names)),
        patch(id, json!({"spec": {field: class}})),
    )
}
