//! The work for one PVC, checked and not yet begun.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::checks::{self, Bound};
use super::record::{ClaimName, KEPT_CLAIM, Move, ROLLED_BACK_TO, Record, Template};
use super::request::Request;
use super::unfinished::{Stage, Unfinished};
use crate::binding::SELECTED_NODE;
use crate::change::Notice;
use crate::cluster::{CLASSES, Cluster, Resource, if_allowed};
use crate::failure::Failure;
use crate::json::Fields;
use crate::role::Role;
use crate::scratch::{Mount, Pod, PodOptions, Scratch};
use crate::source::{Overrides, Source};
use crate::{quantity, workload};

const DATA_VOLUMES: Resource = Resource("/apis/cdi.kubevirt.io/v1beta1", "datavolumes");
const PRE_POPULATED: &str = "cdi.kubevirt.io/storage.prePopulated";

pub struct Member {
    pub claim: ClaimName,
    pub(super) work: Work,
}

pub(super) enum Work {
    /// The record shows the plan. The one that counts is made when the swap begins.
    Start {
        restore: Option<Box<Restore>>,
        plan: Record,
    },
    Resume(Record),
    Abort(Unfinished),
}

pub(super) struct Restore {
    pub run: Scratch,
    pub claim: Value,
    /// By an earlier run.
    pub is_made: bool,
    pub pod: Option<Pod>,
}

impl Member {
    /// Some if a swap to `snapshot` is under way, and an error if anything else is but its restore.
    pub fn resume(cluster: &Cluster, found: Option<&Unfinished>, snapshot: Option<&str>) -> Result<Option<Member>> {
        let Some(found) = found else { return Ok(None) };
        ensure!(
            !found.is_aborted() && found.snapshot() == snapshot && found.source_namespace() == &*cluster.namespace,
            Failure::new(cluster, found.message(), found.remedies())
        );
        let Stage::Swapping(record) = &found.stage else { return Ok(None) };
        Ok(Some(Member { claim: found.claim.clone(), work: Work::Resume(record.clone()) }))
    }

    pub(super) fn abort(found: &Unfinished) -> Member {
        Member { claim: found.claim.clone(), work: Work::Abort(found.clone()) }
    }

    pub(super) async fn roll_back(
        cluster: &Cluster,
        name: &ClaimName,
        snapshot: &Value,
        found: Option<&Unfinished>,
        request: &Request,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        let (storage_class, pod) = (request.storage_class.as_deref(), request.pod.as_ref());
        let source = Source::read_ready(cluster, snapshot).await?;
        let held = Bound::unused(cluster, name).await?;
        let purpose = format!("{}/{}", name.namespace, name.name);
        let run = Scratch::once_for(held.claim.uid(), &name.namespace, &purpose);
        let spec = fitting_spec(cluster, &source, &held, storage_class, notices)?;
        let mut restore = Restore::new(run, name, spec, snapshot.uid(), found);
        let created = |object: &Value| object.text("/metadata/creationTimestamp").to_owned();
        if let Some(found) = found.filter(|_| created(&restore.claim) < created(snapshot)) {
            let message = format!("{}, from an earlier snapshot of that name", found.message());
            bail!(Failure::new(cluster, message, found.remedies().pop()));
        }

        let class = class_of(cluster, &restore.claim).await?;
        if let Some(options) = pod {
            let mut workload = workload::pod_spec(cluster, &name.namespace, &name.name).await?;
            // Where the old volume is, the workload can run, beside its other volumes.
            if let Some(nodes) = held.volume.pointer("/spec/nodeAffinity/required") {
                workload["affinity"] =
                    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes}});
            }
            restore.mount(cluster, options, &workload).await?;
        } else if binds_late(&class) {
            let node = held.claim.annotation(SELECTED_NODE);
            let node = node.context("this StorageClass makes a volume only for a pod, so --no-verify cannot work")?;
            restore.claim["metadata"]["annotations"][SELECTED_NODE] = node.into();
        }

        if class["parameters"]["cloneMode"] == "linked-clone" {
            let warning = "the new volume is a linked clone: neither the kept one nor the snapshot can go before it";
            notices.push(Notice::Warning(warning.into()));
        }
        let plan = swap_record(&restore.expected(), &held, Some(snapshot.name()))?;
        Member::start(cluster, Some(restore), plan, &held, request.force, notices).await
    }

    pub(super) async fn undo(
        cluster: &Cluster,
        name: &ClaimName,
        force: bool,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        let held = Bound::unused(cluster, name).await?;
        let kept = held.claim.annotation(KEPT_CLAIM).with_context(|| format!("{name} has not been rolled back"))?;
        let kept = Bound::unused(cluster, &ClaimName::new(&name.namespace, kept)).await;
        let kept = kept.with_context(|| format!("the earlier volume of {name} is not at hand"))?;
        ensure!(Role::of(&kept.claim) == Some(Role::Kept), "PVC {} is no longer labelled as kept", kept.claim.name());
        Member::start(cluster, None, swap_record(&kept, &held, None)?, &held, force, notices).await
    }

    async fn start(
        cluster: &Cluster,
        restore: Option<Restore>,
        plan: Record,
        held: &Bound,
        force: bool,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        if let Some(conflict) = checks::contested_fields(&plan) {
            ensure!(force, "{conflict}. Pause the tool, pass --force, and then change the manifest to match the PVC");
            notices.push(Notice::Warning(format!("{conflict}; change the manifest first")));
        }
        checks::admission(cluster, &plan, Some(held)).await?;
        hold_off_cdi(cluster, &plan, true).await?;
        notices.extend(held.warnings());
        if let Some(Move { to, .. }) =
            plan.moves.first().filter(|step| step.to.spec["resources"] != held.claim["spec"]["resources"])
        {
            let size = to.spec.text("/resources/requests/storage");
            notices.push(Notice::Warning(format!(
                "{} will have {size}, as that volume does; expand it afterwards",
                to.name
            )));
        }
        Ok(Member { claim: plan.claim.clone(), work: Work::Start { restore: restore.map(Box::new), plan } })
    }

    /// For a PVC in another namespace than the snapshot that `manifest` names.
    pub async fn new_claim(
        cluster: &Cluster,
        manifest: &Value,
        snapshot_uid: &str,
        found: Option<&Unfinished>,
        pod: &PodOptions,
    ) -> Result<Member> {
        let name = ClaimName::of(manifest);
        let run = Scratch::new(&cluster.namespace, &format!("{}/{}", name.namespace, name.name));
        let mut restore = Restore::new(run, &name, manifest["spec"].clone(), snapshot_uid, found);
        if binds_late(&class_of(cluster, manifest).await?) {
            restore.mount(cluster, pod, &Value::Null).await?;
        }
        let plan = Record {
            claim: name.clone(),
            snapshot: Some(manifest.text("/spec/dataSource/name").into()),
            aborted: false,
            moves: vec![restore.expected().move_to(Template::plain(manifest))],
        };
        checks::admission(cluster, &plan, None).await?;
        Ok(Member { claim: name, work: Work::Start { restore: Some(Box::new(restore)), plan } })
    }
}

impl Restore {
    fn new(run: Scratch, name: &ClaimName, spec: Value, snapshot_uid: &str, found: Option<&Unfinished>) -> Restore {
        match found.map(|found| &found.stage) {
            Some(Stage::Restoring(claim)) => {
                Restore { run: Scratch::of(claim).unwrap_or(run), claim: claim.clone(), is_made: true, pod: None }
            }
            _ => Restore { claim: run.copy(&name.name, spec, snapshot_uid), run, is_made: false, pod: None },
        }
    }

    /// A PVC is bound before some drivers have copied the data, but it cannot be mounted until they have.
    async fn mount(&mut self, cluster: &Cluster, options: &PodOptions, workload: &Value) -> Result<()> {
        let mount = Mount { claim: &self.claim, path: "/data".into() };
        let pod = Pod::new(&self.run, options, workload, &[mount], &["true".into()]);
        self.pod = Some(pod.admitted(cluster).await.context("the pod that tries the new volume is refused")?);
        Ok(())
    }

    /// The scratch claim with a volume that is yet to be made.
    fn expected(&self) -> Bound {
        let capacity = &self.claim["spec"]["resources"]["requests"];
        let volume = json!({"metadata": {"name": self.claim.name()}, "spec": {"capacity": capacity}});
        Bound { claim: self.claim.clone(), volume }
    }
}

/// The record that `plan` stands for, from the objects as they are now.
pub(super) async fn begin(cluster: &Cluster, plan: &Record) -> Result<Record> {
    let [first, rest @ ..] = &plan.moves[..] else { bail!("there is no volume to move") };
    let incoming = Bound::unused(cluster, &first.from.name).await?;
    if plan.snapshot.is_some() {
        crate::cluster::storage::Claim::of(&incoming.claim)?.prove_volume()?;
    }
    let source = incoming.claim.text("/spec/dataSource/name");
    ensure!(plan.snapshot.as_ref().is_none_or(|wanted| wanted == source), "another rollback, to {source}, has begun");
    let [outgoing] = rest else {
        return Ok(Record { moves: vec![incoming.move_to(first.to.clone())], ..plan.clone() });
    };
    let held = Bound::unused(cluster, &plan.claim).await?;
    ensure!(held.volume.name() == outgoing.volume, "{} has got another volume meanwhile", plan.claim);
    let record = swap_record(&incoming, &held, plan.snapshot.as_deref())?;
    hold_off_cdi(cluster, &record, false).await?;
    Ok(record)
}

fn swap_record(incoming: &Bound, held: &Bound, snapshot: Option<&str>) -> Result<Record> {
    let old = Template::of(&held.claim);
    if let Some(role) = Role::of(&held.claim) {
        bail!("{} is labelled as {}, and so belongs to another rollback", old.name, role.as_str());
    }
    let kept = old.kept(held.claim.uid()).within(held.capacity());
    let marks = [(KEPT_CLAIM, Some(&*kept.name.name)), (ROLLED_BACK_TO, snapshot)];
    let marks = marks.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())));
    let new = old.successor(marks, &incoming.claim["spec"]["storageClassName"], incoming.capacity());
    let moves = vec![incoming.move_to(new), held.move_to(kept)];
    Ok(Record { claim: old.name, snapshot: snapshot.map(String::from), aborted: false, moves })
}

/// A volume that a claim made again from the PVC's manifest would accept. It would take an empty one otherwise.
fn fitting_spec(
    cluster: &Cluster,
    source: &Source,
    held: &Bound,
    class: Option<&str>,
    notices: &mut Vec<Notice>,
) -> Result<Value> {
    let (wanted, id) = (&held.claim["spec"], &source.snapshot.meta.id);
    let mode = wanted.text("/volumeMode");
    if let Some(other) = source.volume_mode().filter(|other| *other != mode) {
        bail!("{id} is of a {other} volume, and {} is {mode}", ClaimName::of(&held.claim));
    }
    let sizes = [Some(held.capacity()), source.snapshot.status.size.as_deref(), source.recorded.size.as_deref()];
    let size = sizes.into_iter().flatten().max_by_key(|size| quantity::bytes(size));
    let overrides = Overrides {
        size: size.filter(|_| source.exact_size.is_none()).map(String::from),
        storage_class: class.or(wanted["storageClassName"].as_str()).filter(|name| !name.is_empty()).map(String::from),
        access_modes: wanted.items("/accessModes").iter().map(|mode| mode.text("").into()).collect(),
        volume_mode: Some(mode.into()),
    };
    let mut spec = source.spec(cluster, &overrides, notices)?;
    spec["volumeAttributesClassName"] = wanted["volumeAttributesClassName"].clone();
    Ok(spec)
}

/// Null if the user may not read it.
async fn class_of(cluster: &Cluster, claim: &Value) -> Result<Value> {
    let class = cluster.of(CLASSES, "").get(claim.text("/spec/storageClassName")).await;
    Ok(if_allowed(class)?.flatten().unwrap_or_default())
}

fn binds_late(class: &Value) -> bool {
    class["volumeBindingMode"] == "WaitForFirstConsumer"
}

/// A DataVolume whose PVC vanishes makes a new one and imports again, unless it is marked as populated.
async fn hold_off_cdi(cluster: &Cluster, record: &Record, is_dry_run: bool) -> Result<()> {
    let Some(owner) = record.moves.first().and_then(|step| step.to.data_volume()) else { return Ok(()) };
    let volumes = cluster.of(DATA_VOLUMES, &record.claim.namespace);
    let volumes = if is_dry_run { volumes.dry_run() } else { volumes };
    let why = || format!("DataVolume {owner} owns {}, and would import again unless it is marked", record.claim);
    let phase = volumes.get(owner).await.with_context(why)?.unwrap_or_default()["status"]["phase"].take();
    ensure!(phase == "Succeeded", "DataVolume {owner} owns {}, and has not finished filling it", record.claim);
    volumes
        .patch(owner, &json!({"metadata": {"annotations": {PRE_POPULATED: record.claim.name}}}))
        .await
        .with_context(why)
}
