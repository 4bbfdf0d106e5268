//! The first half of a rollback: a snapshot is restored into a scratch claim, and tried there.

use anyhow::{Context, Result, bail, ensure};
use api::VolumeSnapshot;
use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolumeClaimSpec, PodSpec};

use super::checks::Bound;
use super::order::{ORDER, Order};
use super::placement;
use super::record::ClaimName;
use super::unfinished::{Stage, Unfinished};
use crate::cluster::manifest::json;
use crate::cluster::storage::{ClaimExt, Pv, Pvc, StorageClass, VolumeExt, amount, binds_late, set_size};
use crate::cluster::{Cluster, ObjectExt};
use crate::commands::verify::{Verified, was_found_empty};
use crate::domain::binding::SELECTED_NODE;
use crate::domain::change::Notice;
use crate::domain::scratch::{EMPTY, Mount, Scratch, ScratchPod, WrongSize, has_data};
use crate::domain::secrets::{self, Fate};
use crate::domain::selection::claim_of;
use crate::domain::source::{DataSource, Overrides};
use crate::domain::{lineage, workload};
use crate::support::poll::Poll;
use crate::support::quantity;
use crate::support::time::local;
use snapshot_core::drivers;

const FOLDER: &str = "/data";

pub(super) struct Restore {
    pub run: Scratch,
    pub claim: Pvc,
    /// By an earlier run.
    pub is_made: bool,
    pod: Option<ScratchPod>,
    /// The snapshot's own size, if the claim asks for more.
    least: Option<String>,
    /// Where the volume has to be.
    place: Option<NodeSelector>,
    /// Whether its last verification found it empty, which nobody has said is right.
    pub is_known_empty: bool,
    /// The end of its sentence in the plan.
    about: String,
}

/// What the user has to know of a volume that was restored.
pub(super) enum Finding {
    Nothing,
    Empty,
    /// With the words for a warning.
    CopyUnseen(String),
}

impl Restore {
    /// Of a volume to take the place of `current`'s.
    pub async fn replacing(
        cluster: &Cluster,
        snapshot: &VolumeSnapshot,
        current: &Bound,
        found: Option<&Unfinished>,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Restore> {
        let (name, source) = (ClaimName::of(&current.claim), DataSource::read_ready(cluster, snapshot).await?);
        let run =
            Scratch::once_for(current.claim.uid(), &cluster.namespace, &format!("{}/{}", name.namespace, name.name));
        let spec = fitting_spec(cluster, &source, current, order, notices)?;
        let mut restore = Restore::new(run, &name, spec, snapshot, order);
        let class = cluster.class_of(&restore.claim).await?.unwrap_or_default();
        restore.choose_size(&source, current, &class);
        let mut annotations = current.claim.annotations().clone();
        annotations.extend(source.annotations());
        let is_in_place = name.namespace == snapshot.namespace();
        let fate = if is_in_place { Fate::Renamed } else { Fate::LeavesNamespace };
        secrets::provide(cluster, &mut restore.claim, &annotations, fate).await?;
        if (order.no_verify || !binds_late(&class))
            && let Some(node) = placement::node_for(cluster, current, &class, order.force).await?
        {
            restore.claim.annotate(SELECTED_NODE, node);
        }
        restore.go_on_from(cluster, found)?;
        if !order.force {
            restore.place = current.volume.nodes().cloned();
        }

        // `restore` copies what the snapshot has, and has no flag to allow that.
        let may_be_empty = order.allow_empty || order.replace || source.may_be_empty();
        restore.is_known_empty = was_found_empty(snapshot) && !may_be_empty;
        if !order.no_verify && (is_in_place || binds_late(&class)) {
            let mut workload = workload::pod_spec(cluster, &name.namespace, &name.name).await?;
            // Where the old volume is, the workload can run, beside its other volumes.
            if let Some(nodes) = current.volume.nodes().filter(|_| binds_late(&class) || !order.force) {
                let affinity = workload.affinity.insert(Default::default()).node_affinity.get_or_insert_default();
                affinity.required_during_scheduling_ignored_during_execution = Some(nodes.clone());
            }
            restore.mount(cluster, order, &workload, !may_be_empty && !restore.is_known_empty).await?;
        }
        notices.extend(crate::commands::quiesce::verdict(cluster, snapshot).await?);
        let risks = [
            match Verified::recorded_on(snapshot).filter(|verified| !verified.passed) {
                Some(_) if was_found_empty(snapshot) => {
                    (!may_be_empty).then_some("restored empty when it was last verified")
                }
                failed => failed.map(|_| "failed its last verification"),
            },
            drivers::profile(&class.provisioner).restore_caveat(&class.parameters.clone().unwrap_or_default()),
        ];
        notices.extend(
            risks.into_iter().flatten().map(|risk| Notice::Warning(format!("snapshot {} {risk}", snapshot.name()))),
        );
        if is_in_place
            && claim_of(snapshot) == Some(&name.name)
            && lineage::is_of_namesake(cluster, snapshot, &current.claim).await?
        {
            restore.about += ". It is from an earlier PVC of this name";
        }
        Ok(restore)
    }

    /// Of a volume for a PVC in another namespace, as `manifest` has it.
    pub async fn for_new_claim(
        cluster: &Cluster,
        snapshot: &VolumeSnapshot,
        manifest: &Pvc,
        found: Option<&Unfinished>,
        order: &Order,
    ) -> Result<Restore> {
        let name = ClaimName::of(manifest);
        let run = Scratch::new(&cluster.namespace, &format!("{}/{}", name.namespace, name.name));
        let mut restore = Restore::new(run, &name, manifest.spec.clone().unwrap_or_default(), snapshot, order);
        secrets::provide(cluster, &mut restore.claim, manifest.annotations(), Fate::LeavesNamespace).await?;
        restore.go_on_from(cluster, found)?;
        if cluster.class_of(manifest).await?.as_ref().is_some_and(binds_late) {
            restore.mount(cluster, order, &PodSpec::default(), false).await?;
        }
        Ok(restore)
    }

    fn new(
        run: Scratch,
        name: &ClaimName,
        spec: PersistentVolumeClaimSpec,
        snapshot: &VolumeSnapshot,
        order: &Order,
    ) -> Restore {
        let run = run.with(&order.pod.extras);
        let mut claim = run.copy(&name.name, spec, snapshot.uid());
        claim.annotate(ORDER, json(order).to_string());
        let cut = lineage::cut_at(snapshot).map_or("is ready".into(), |cut| format!("was cut at {}", local(cut)));
        let about = match Verified::recorded_on(snapshot) {
            Some(verified) => format!("{cut}, and {} its verification at {}", verified.word(), local(verified.at)),
            None => format!("{cut}, and has not been verified"),
        };
        Restore { run, claim, is_made: false, pod: None, least: None, place: None, is_known_empty: false, about }
    }

    /// Several drivers restore only at the snapshot's size, and some of them claim to have made more. So a volume that
    /// can be expanded afterwards is restored at that size, and any other only once the driver has refused more.
    fn choose_size(&mut self, source: &DataSource, current: &Bound, class: &StorageClass) {
        let is_below = |least: &str, size: &str| quantity::bytes(least) < quantity::bytes(size);
        let Some(least) = source.least_size().filter(|least| is_below(least, self.claim.size())) else { return };
        if class.allow_volume_expansion == Some(true) && is_below(least, current.claim.size()) {
            set_size(self.claim.spec.get_or_insert_default(), least);
        } else {
            self.least = Some(least.into());
        }
    }

    /// Takes over the scratch claim of an earlier run, which may have taken hours to fill.
    fn go_on_from(&mut self, cluster: &Cluster, found: Option<&Unfinished>) -> Result<()> {
        let Some(found @ Unfinished { stage: Stage::Restoring(earlier), .. }) = found else { return Ok(()) };
        // Admission gives a claim without one the default attributes class.
        let is_same = earlier.class_name() == self.claim.class_name()
            && earlier.access_modes() == self.claim.access_modes()
            && ["", earlier.attributes_class()].contains(&self.claim.attributes_class());
        ensure!(is_same, found.refusal(cluster, ", of another kind of volume"));
        if let Some(run) = Scratch::of(&**earlier) {
            self.run = run.with(self.run.extras());
        }
        (self.claim, self.is_made) = (Pvc::clone(earlier), true);
        Ok(())
    }

    /// A PVC is bound before some drivers have copied the data, but it cannot be mounted until they have.
    async fn mount(&mut self, cluster: &Cluster, order: &Order, workload: &PodSpec, needs_data: bool) -> Result<()> {
        let mount = Mount { claim: &self.claim, path: FOLDER.into() };
        let command = if needs_data { has_data(&[FOLDER.into()]) } else { vec!["true".into()] };
        let pod = ScratchPod::new(&self.run, &order.pod, workload, &[mount], &command);
        self.pod = Some(pod.admitted(cluster).await.context("the pod that tries the new volume is refused")?);
        Ok(())
    }

    pub fn snapshot(&self) -> &str {
        self.claim.data_source().unwrap_or_default()
    }

    /// The scratch claim with a volume that is yet to be made.
    pub fn expected(&self) -> Bound {
        let mut volume = Pv::default();
        volume.metadata.name = self.claim.metadata.name.clone();
        volume.spec.get_or_insert_default().capacity = Some(amount(self.claim.size()));
        Bound { claim: self.claim.clone().into(), volume }
    }

    pub fn step(&self) -> String {
        let (snapshot, claim, size) = (self.snapshot(), self.claim.name(), self.claim.size());
        let mount = if self.pod.is_some() { ", and mount it once" } else { "" };
        format!("Restore snapshot {snapshot} into the scratch PVC {claim} ({size}){mount}. The snapshot {}", self.about)
    }

    pub async fn complete(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Finding> {
        let Restore { run, pod, .. } = self;
        if self.is_made {
            // It may have had another image, or have been evicted.
            run.remove_pods(cluster, poll).await?;
        }
        let unseen =
            match (run.provision(cluster, std::slice::from_ref(&self.claim), pod.as_ref(), poll).await, &self.least) {
                (Err(error), Some(least)) if error.is::<WrongSize>() && least != self.claim.size() => {
                    poll.observer.progress("Provisioning", &format!("{error}. Trying the snapshot's size, {least}"));
                    run.remove(cluster, poll).await?;
                    run.provision(cluster, &[run.again_at(&self.claim, least)], pod.as_ref(), poll).await?
                }
                (outcome, _) => outcome?,
            };
        let made = Bound::read(cluster, &ClaimName::of(&self.claim)).await?;
        ensure!(
            self.place.as_ref().zip(made.volume.nodes()).is_none_or(|(old, new)| placement::overlap(old, new)),
            "the new volume, {}, was made in another zone than the PVC's. Take this back, and run it as someone who \
             may list nodes; or pass --force to let the PVC move",
            made.volume.name()
        );
        let Some(pod) = pod else { return Ok(unseen.map_or(Finding::Nothing, Finding::CopyUnseen)) };
        let code = pod.run(cluster, poll).await?;
        run.remove_pods(cluster, poll).await?;
        match code {
            0 => Ok(Finding::Nothing),
            EMPTY => Ok(Finding::Empty),
            code => bail!("the pod that mounts the new volume ended with exit code {code}"),
        }
    }
}

/// The scratch claim's spec. If a StatefulSet or a GitOps tool makes the PVC again in the swap, it takes the new volume
/// only if that fits its manifest, and gets an empty one otherwise.
fn fitting_spec(
    cluster: &Cluster,
    source: &DataSource,
    current: &Bound,
    order: &Order,
    notices: &mut Vec<Notice>,
) -> Result<PersistentVolumeClaimSpec> {
    let (wanted, id) = (&*current.claim, &source.snapshot.meta.id);
    let mode = wanted.volume_mode();
    if let Some(other) = source.volume_mode().filter(|other| *other != mode) {
        bail!("{id} is of a {other} volume, and {} is {mode}", ClaimName::of(wanted));
    }
    let size = source.least_size().into_iter().chain([current.volume.capacity()]).max_by_key(|it| quantity::bytes(it));
    let class = Some(wanted.class_name()).filter(|name| !name.is_empty());
    let overrides = Overrides {
        size: size.filter(|_| source.exact_size.is_none()).map(String::from),
        storage_class: order.overrides.storage_class.as_deref().or(class).map(String::from),
        access_modes: wanted.access_modes().into(),
        volume_mode: Some(mode.into()),
    };
    let volume_attributes_class_name = current.claim.raw_spec.typed().volume_attributes_class_name;
    Ok(PersistentVolumeClaimSpec { volume_attributes_class_name, ..source.spec(cluster, &overrides, notices)? })
}
