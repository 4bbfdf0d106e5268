//! The work for one PVC, checked and not yet begun.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::checks::{self, Bound};
use super::kept;
use super::order::Order;
use super::record::{ClaimName, HOLDS, KEPT_CLAIM, KEPT_SINCE, Move, ROLLED_BACK_TO, Record, Template};
use super::restore::Restore;
use super::unfinished::{Stage, Unfinished};
use crate::cluster::json::Fields;
use crate::cluster::storage::Claim;
use crate::cluster::{Cluster, Resource};
use crate::domain::change::Notice;
use crate::domain::role::Role;
use crate::domain::scratch::SNAPSHOT_UID;
use snapshot_core::api::text::some_of;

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

impl Member {
    /// Some if the very swap that is asked for is under way, and an error if anything else is but its restore.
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
        Ok(Some(Member { claim: found.claim.clone(), work: Work::Resume(record.clone()) }))
    }

    pub(super) fn finish(cluster: &Cluster, found: &Unfinished) -> Result<Member> {
        let record = found.record().filter(|_| found.can_finish() || found.is_outdated());
        let record = record.ok_or_else(|| found.refusal(cluster, ""))?;
        Ok(Member { claim: found.claim.clone(), work: Work::Resume(record.clone()) })
    }

    pub(super) fn abort(found: &Unfinished) -> Member {
        Member { claim: found.claim.clone(), work: Work::Abort(found.clone()) }
    }

    pub(super) async fn roll_back(
        cluster: &Cluster,
        name: &ClaimName,
        snapshot: &Value,
        found: Option<&Unfinished>,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        let held = Bound::unused(cluster, name).await?;
        let restore = Restore::replacing(cluster, snapshot, &held, found, order, notices).await?;
        let plan = swap_record(cluster, &restore.expected(), &held, Some(snapshot.name()), order)?;
        Member::start(cluster, Some(restore), plan, &held, notices).await
    }

    pub(super) async fn undo(
        cluster: &Cluster,
        name: &ClaimName,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        let (held, all) = (Bound::unused(cluster, name).await?, kept::all_of(cluster, name).await?);
        let choice = match &Vec::from_iter(all.iter().map(|kept| &kept.metadata.name))[..] {
            [] => String::new(),
            names => format!(" (--kept takes {})", some_of(names)),
        };
        let kept = order.kept.as_deref().or(held.claim.annotation(KEPT_CLAIM));
        let kept = kept.with_context(|| format!("{name} has not been rolled back{choice}"))?;
        let kept = Bound::unused(cluster, &ClaimName::new(&name.namespace, kept)).await;
        let kept = kept.with_context(|| format!("the earlier volume of {name} is not at hand{choice}"))?;
        let (is, was) = (Claim::of(&held.claim)?, Claim::of(&kept.claim)?);
        ensure!(kept::is_kept_for(&was, name), "PVC {} keeps no volume of {name}{choice}", was.metadata.name);
        ensure!(
            is.spec.shape.is_block() == was.spec.shape.is_block(),
            "PVC {} has another volume mode than {name}",
            was.metadata.name
        );
        notices.push(Notice::Note(format!("PVC {} holds {}", was.metadata.name, kept::description(&was))));
        Member::start(cluster, None, swap_record(cluster, &kept, &held, None, order)?, &held, notices).await
    }

    async fn start(
        cluster: &Cluster,
        restore: Option<Restore>,
        plan: Record,
        held: &Bound,
        notices: &mut Vec<Notice>,
    ) -> Result<Member> {
        if let Some(conflict) = checks::contested_fields(&plan) {
            let force = plan.order.as_ref().is_some_and(|order| order.force);
            ensure!(force, "{conflict}. Pause the tool, pass --force, and then change the manifest to match the PVC");
            notices.push(Notice::Warning(format!("{conflict}; change the manifest first")));
        }
        checks::admission(cluster, &plan, Some(held)).await?;
        hold_off_cdi(cluster, &plan, true).await?;
        notices.extend(held.warnings());
        if let Some(Move { to, .. }) = plan.moves.first().filter(|step| step.to.expand_to.is_some()) {
            let class = cluster.class_of(&Claim::of(&to.manifest(""))?).await?;
            let warning =
                format!("{} will have {}, as that volume does: its class cannot expand it", to.name, to.size());
            notices.extend(class.filter(|class| !class.allow_volume_expansion).map(|_| Notice::Warning(warning)));
        }
        Ok(Member { claim: plan.claim.clone(), work: Work::Start { restore: restore.map(Box::new), plan } })
    }

    /// For a PVC in another namespace than `snapshot`.
    pub async fn new_claim(
        cluster: &Cluster,
        snapshot: &Value,
        manifest: &Value,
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
    let incoming = Bound::unused(cluster, &first.from.name).await?;
    if let Some(snapshot) = &plan.snapshot {
        let scratch = Claim::of(&incoming.claim)?;
        scratch.prove_volume()?;
        let is_its_copy = scratch.spec.data_source.is_some_and(|source| source.name == *snapshot)
            && scratch.metadata.annotations.get(SNAPSHOT_UID) == first.from.annotations.get(SNAPSHOT_UID);
        ensure!(is_its_copy, "another rollback of {} has begun", plan.claim);
    } else {
        ensure!(incoming.volume.name() == first.volume, "{} has got another volume meanwhile", first.from.name);
    }
    let [outgoing] = rest else {
        return Ok(Record { moves: vec![incoming.move_to(first.to.clone())], ..plan.clone() });
    };
    let held = Bound::unused(cluster, &plan.claim).await?;
    ensure!(held.volume.name() == outgoing.volume, "{} has got another volume meanwhile", plan.claim);
    let order = plan.order.clone().unwrap_or_default();
    let record = swap_record(cluster, &incoming, &held, plan.snapshot.as_deref(), &order)?;
    hold_off_cdi(cluster, &record, false).await?;
    Ok(record)
}

fn swap_record(
    cluster: &Cluster,
    incoming: &Bound,
    held: &Bound,
    snapshot: Option<&str>,
    order: &Order,
) -> Result<Record> {
    let (old, now) = (Template::of(&held.claim), format!("{:.0}", cluster.now()));
    if let Some(role) = Role::of(&held.claim) {
        bail!("{} is labelled as {}, and so belongs to another rollback", old.name, role.as_str());
    }
    let mut kept = old.kept(held.claim.uid(), &order.pod.extras).within(held.capacity());
    kept.annotations.extend([(HOLDS.into(), kept::holdings(&held.claim)), (KEPT_SINCE.into(), now.clone())]);
    let holds = match snapshot {
        Some(snapshot) => format!("the volume restored from {snapshot} at {now}"),
        None => kept::holdings(&incoming.claim),
    };
    let marks = [(KEPT_CLAIM, Some(&*kept.name.name)), (ROLLED_BACK_TO, snapshot), (HOLDS, Some(&holds))];
    let marks = marks.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())));
    let new = old.successor(marks, &incoming.claim["spec"]["storageClassName"], incoming.capacity());
    Ok(Record::new(old.name, snapshot, vec![incoming.move_to(new), held.move_to(kept)], order))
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
