//! The work for one PVC, checked and not yet begun.

use anyhow::{Context, Result, bail, ensure};
use api::VolumeSnapshot;
use kube::core::{ApiResource, GroupVersionKind, Object};
use serde::Deserialize;
use serde_json::json;

use super::checks::{self, Bound};
use super::kept;
use super::order::Order;
use super::record::{
    ClaimName, GROUP, KEPT_CLAIM, KEPT_SINCE, Move, Peer, ROLLED_BACK_TO, Record, Template, VOLUME_ORIGIN,
};
use super::restore::Restore;
use super::unfinished::{Stage, Unfinished};
use crate::cluster::storage::{ClaimExt, Pv, Pvc, VolumeExt};
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::binding::prove_volume;
use crate::domain::change::Notice;
use crate::domain::scratch::SNAPSHOT_UID;
use snapshot_core::api::text::some_of;

const PRE_POPULATED: &str = "cdi.kubevirt.io/storage.prePopulated";

#[derive(Clone, Debug, Default, Deserialize)]
struct DataVolumeStatus {
    phase: Option<String>,
}

pub struct Member {
    pub claim: ClaimName,
    pub(super) work: Work,
}

pub(super) enum Work {
    /// `plan` is only shown: the record is made anew when the swap begins, which may be hours later.
    Start {
        restore: Option<Box<Restore>>,
        plan: Record,
    },
    Resume(Record),
    Abort(Unfinished),
}

impl Member {
    /// Some if the swap that is asked for is under way, and None if at most its restore has begun. It is an error if
    /// another one is unfinished.
    pub fn resume(
        cluster: &Cluster,
        found: Option<&Unfinished>,
        snapshot: Option<&str>,
        order: &Order,
    ) -> Result<Option<Member>> {
        let Some(found) = found else { return Ok(None) };
        let is_same = found.snapshot() == snapshot && found.source_namespace() == &*cluster.namespace;
        ensure!(found.can_finish() && is_same, found.refusal(cluster, ""));
        ensure!(found.order().is_none_or(|it| it.has_same_result(order)), found.refusal(cluster, ", with other flags"));
        let Stage::Swapping(record) = &found.stage else { return Ok(None) };
        let skipped_trial = snapshot.is_some() && !order.no_verify && found.order().is_some_and(|it| it.no_verify);
        ensure!(!skipped_trial, found.refusal(cluster, ", and it is too late to mount the new volume first"));
        Ok(Some(Member { claim: found.claim.clone(), work: Work::Resume(Record::clone(record)) }))
    }

    pub(super) fn finish(cluster: &Cluster, found: &Unfinished) -> Result<Member> {
        let record = found.record().filter(|_| found.can_finish() || found.is_outdated());
        let record = record.ok_or_else(|| found.refusal(cluster, ""))?;
        Ok(Member { claim: found.claim.clone(), work: Work::Resume(record.clone()) })
    }

    /// For a PVC that a swap names as its peer, and was interrupted before it recorded it. Its volume is ready.
    pub(super) async fn join(cluster: &Cluster, peer: &Peer, order: &Order) -> Result<Member> {
        let volume = cluster.api::<Pv>("").get(&peer.volume).await?;
        let name = volume.as_ref().and_then(Pv::claim_ref).and_then(|it| it.namespace.as_ref().zip(it.name.as_ref()));
        let (namespace, name) =
            name.with_context(|| format!("the new volume of {} is gone; pass --abort", peer.claim))?;
        let incoming = Bound::read(cluster, &ClaimName::new(namespace, name)).await?;
        ensure!(incoming.claim.role().is_some(), "PVC {name} has taken the new volume of {}; pass --abort", peer.claim);
        let current = Bound::read(cluster, &peer.claim).await?;
        let plan = swap_record(cluster, &incoming, &current, peer.snapshot.as_deref(), order)?;
        Ok(Member { claim: peer.claim.clone(), work: Work::Start { restore: None, plan } })
    }

    pub(super) fn order(&self) -> Option<Order> {
        match &self.work {
            Work::Start { plan: record, .. } | Work::Resume(record) => record.order.clone(),
            Work::Abort(found) => found.order(),
        }
    }

    pub(super) fn abort(found: &Unfinished) -> Member {
        Member { claim: found.claim.clone(), work: Work::Abort(found.clone()) }
    }

    pub async fn roll_back(
        cluster: &Cluster,
        name: &ClaimName,
        snapshot: &VolumeSnapshot,
        found: Option<&Unfinished>,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        let current = Bound::unused(cluster, name, order.workloads()).await?;
        let restore = Restore::replacing(cluster, snapshot, &current, found, order, notices).await?;
        let plan = swap_record(cluster, &restore.expected(), &current, Some(snapshot.name()), order)?;
        Member::start(cluster, Some(restore), plan, &current, notices).await
    }

    pub(super) async fn undo(
        cluster: &Cluster,
        name: &ClaimName,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        let (current, all) =
            (Bound::unused(cluster, name, order.workloads()).await?, kept::all_of(cluster, name).await?);
        let choice = match &Vec::from_iter(all.iter().map(Pvc::name))[..] {
            [] => String::new(),
            names => format!(" (--kept takes {})", some_of(names)),
        };
        let kept = order.kept.as_deref().or(current.claim.annotation(KEPT_CLAIM));
        let kept = kept.with_context(|| format!("{name} has not been rolled back{choice}"))?;
        let kept = Bound::unused(cluster, &ClaimName::new(&name.namespace, kept), &[]).await;
        let kept = kept.with_context(|| format!("the earlier volume of {name} is not at hand{choice}"))?;
        let other = kept.claim.name();
        ensure!(kept::is_kept_for(&kept.claim, name), "PVC {other} keeps no volume of {name}{choice}");
        ensure!(
            current.claim.volume_mode() == kept.claim.volume_mode(),
            "PVC {other} has another volume mode than {name}"
        );
        notices.push(Notice::Note(format!("PVC {other} holds {}", kept::description(&kept.claim))));
        Member::start(cluster, None, swap_record(cluster, &kept, &current, None, order)?, &current, notices).await
    }

    async fn start(
        cluster: &Cluster,
        restore: Option<Restore>,
        plan: Record,
        current: &Bound,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        let order = plan.order.clone().unwrap_or_default();
        if let Some(conflict) = checks::contested_fields(&plan) {
            ensure!(
                order.force,
                "{conflict}. Pause the tool, pass --force, and then change the manifest to match the PVC"
            );
            notices.push(Notice::Warning(format!("{conflict}; change the manifest first")));
        }
        checks::admission(cluster, &plan, Some(current)).await?;
        mark_data_volume(cluster, &plan, true).await?;
        notices.extend(current.warnings(&order));
        if let Some(Move { to, .. }) = plan.moves.first().filter(|step| step.to.expand_to.is_some()) {
            let class = cluster.class_of(&to.spec.typed()).await?;
            let warning =
                format!("{} will have {}, as that volume does: its class cannot expand it", to.name, to.size());
            notices.extend(
                class.filter(|class| class.allow_volume_expansion != Some(true)).map(|_| Notice::Warning(warning)),
            );
        }
        Ok(Member { claim: plan.claim.clone(), work: Work::Start { restore: restore.map(Box::new), plan } })
    }

    /// For a PVC in another namespace than `snapshot`.
    pub async fn new_claim(
        cluster: &Cluster,
        snapshot: &VolumeSnapshot,
        manifest: &Pvc,
        found: Option<&Unfinished>,
        order: &Order,
    ) -> Result<Member> {
        let restore = Restore::for_new_claim(cluster, snapshot, manifest, found, order).await?;
        let moves = vec![restore.expected().move_to(Template::plain(manifest))];
        let plan = Record::new(ClaimName::of(manifest), Some(snapshot.name()), moves, order);
        checks::admission(cluster, &plan, None).await?;
        Ok(Member { claim: plan.claim.clone(), work: Work::Start { restore: Some(Box::new(restore)), plan } })
    }
}

/// The record that `plan` stands for, from the objects as they are now.
pub(super) async fn begin(cluster: &Cluster, plan: &Record) -> Result<Record> {
    let [first, rest @ ..] = &plan.moves[..] else { bail!("there is no volume to move") };
    let incoming = Bound::unused(cluster, &first.from.name, &[]).await?;
    if let Some(snapshot) = &plan.snapshot {
        prove_volume(&incoming.claim)?;
        let is_its_copy = incoming.claim.data_source() == Some(snapshot)
            && incoming.claim.annotations().get(SNAPSHOT_UID) == first.from.annotations.get(SNAPSHOT_UID);
        ensure!(is_its_copy, "another rollback of {} has begun", plan.claim);
    } else {
        ensure!(incoming.volume.name() == first.volume, "{} has got another volume meanwhile", first.from.name);
    }
    let [outgoing] = rest else {
        return Ok(Record { moves: vec![incoming.move_to(first.to.clone())], ..plan.clone() });
    };
    let order = plan.order.clone().unwrap_or_default();
    // The swap of an application looks for the claim's users itself, before it stops anything.
    let current = match order.scope {
        Some(_) => Bound::read(cluster, &plan.claim).await?,
        None => Bound::unused(cluster, &plan.claim, &[]).await?,
    };
    ensure!(current.volume.name() == outgoing.volume, "{} has got another volume meanwhile", plan.claim);
    let record = swap_record(cluster, &incoming, &current, plan.snapshot.as_deref(), &order)?;
    mark_data_volume(cluster, &record, false).await?;
    Ok(record)
}

fn swap_record(
    cluster: &Cluster,
    incoming: &Bound,
    current: &Bound,
    snapshot: Option<&str>,
    order: &Order,
) -> Result<Record> {
    let (old, now) = (Template::of(&current.claim), format!("{:.0}", cluster.now()));
    if let Some(role) = current.claim.role() {
        bail!("{} is labelled as {}, and so belongs to another rollback", old.name, role.as_str());
    }
    let mut kept = old.kept(current.claim.uid(), &order.pod.extras).within(current.volume.capacity());
    kept.annotations
        .extend([(VOLUME_ORIGIN.into(), kept::volume_origin(&current.claim)), (KEPT_SINCE.into(), now.clone())]);
    let origin = match snapshot {
        Some(snapshot) => format!("the volume restored from {snapshot} at {now}"),
        None => kept::volume_origin(&incoming.claim),
    };
    let marks = [
        (KEPT_CLAIM, Some(&*kept.name.name)),
        (ROLLED_BACK_TO, snapshot),
        (VOLUME_ORIGIN, Some(&origin)),
        (GROUP, snapshot.and(order.group.as_deref())),
    ];
    let marks = marks.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())));
    let new = old.successor(marks, incoming.claim.raw_spec.typed().storage_class_name, incoming.volume.capacity());
    Ok(Record::new(old.name, snapshot, vec![incoming.move_to(new), current.move_to(kept)], order))
}

/// A DataVolume whose PVC vanishes makes a new one and imports again, unless it is marked as populated.
async fn mark_data_volume(cluster: &Cluster, record: &Record, is_dry_run: bool) -> Result<()> {
    let Some(owner) = record.moves.first().and_then(|step| step.to.data_volume()) else { return Ok(()) };
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("cdi.kubevirt.io", "v1beta1", "DataVolume"));
    let volumes =
        cluster.api_with::<Object<Option<kube::core::NotUsed>, DataVolumeStatus>>(&kind, &record.claim.namespace);
    let why = || format!("DataVolume {owner} owns {}, and would import again unless it is marked", record.claim);
    let phase = volumes.get(owner).await.with_context(why)?.and_then(|volume| volume.status?.phase);
    ensure!(
        phase.as_deref() == Some("Succeeded"),
        "DataVolume {owner} owns {}, and has not finished filling it",
        record.claim
    );
    let mark = json!({"metadata": {"annotations": {PRE_POPULATED: record.claim.name}}});
    volumes.dry_run_if(is_dry_run).patch(owner, &mark).await.map(drop).with_context(why)
}
