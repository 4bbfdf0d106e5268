//! The first half of a rollback: a snapshot is restored into a scratch claim, and tried there.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::checks::Bound;
use super::order::{ORDER, Order};
use super::placement::{self, Place};
use super::record::ClaimName;
use super::unfinished::{Stage, Unfinished};
use crate::cluster::Cluster;
use crate::cluster::json::Fields;
use crate::cluster::storage::{Claim, StorageClass};
use crate::commands::verify::{Verified, was_found_empty};
use crate::domain::binding::SELECTED_NODE;
use crate::domain::change::Notice;
use crate::domain::scratch::{EMPTY, Mount, Pod, Scratch, WrongSize, has_data};
use crate::domain::secrets::{self, Fate};
use crate::domain::source::{Overrides, Source};
use crate::domain::{lineage, workload};
use crate::support::poll::Poll;
use crate::support::quantity;
use snapshot_core::drivers;

const FOLDER: &str = "/data";

pub(super) struct Restore {
    pub run: Scratch,
    pub claim: Value,
    /// By an earlier run.
    pub is_made: bool,
    pod: Option<Pod>,
    /// The snapshot's own size, if the claim asks for more.
    least: Option<String>,
    /// Where the volume has to be.
    place: Place,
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
    /// Of a volume to take the place of `held`'s.
    pub async fn replacing(
        cluster: &Cluster,
        snapshot: &Value,
        held: &Bound,
        found: Option<&Unfinished>,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Restore> {
        let (name, source) = (ClaimName::of(&held.claim), Source::read_ready(cluster, snapshot).await?);
        let run = Scratch::once_for(held.claim.uid(), &name.namespace, &format!("{}/{}", name.namespace, name.name));
        let spec = fitting_spec(cluster, &source, held, order, notices)?;
        let mut restore = Restore::new(run, &name, spec, snapshot, order);
        let class = cluster.class_of(&Claim::of(&restore.claim)?).await?.unwrap_or_default();
        restore.choose_size(&source, held, &class);
        let mut annotations = Claim::of(&held.claim)?.metadata.annotations;
        annotations.extend(source.annotations());
        secrets::provide(cluster, &mut restore.claim, &annotations, Fate::Renamed).await?;
        if (order.no_verify || !class.binds_late())
            && let Some(node) = placement::node_for(cluster, held, &class, order.force).await?
        {
            restore.claim["metadata"]["annotations"][SELECTED_NODE] = node.into();
        }
        restore.go_on_from(cluster, found)?;
        if !order.force {
            restore.place = Place::of(&held.volume);
        }

        let may_be_empty = order.allow_empty || source.may_be_empty();
        let is_known_empty = was_found_empty(snapshot);
        if !order.no_verify {
            let mut workload = workload::pod_spec(cluster, &name.namespace, &name.name).await?;
            // Where the old volume is, the workload can run, beside its other volumes.
            if let Some(nodes) = held.volume.pointer("/spec/nodeAffinity/required")
                && (class.binds_late() || !order.force)
            {
                workload["affinity"] =
                    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes}});
            }
            restore.mount(cluster, order, &workload, !may_be_empty && !is_known_empty).await?;
        }
        let risks = [
            match Verified::recorded_on(snapshot).filter(|verified| !verified.passed) {
                Some(_) if is_known_empty => (!may_be_empty).then_some("restored empty when it was last verified"),
                failed => failed.map(|_| "failed its last verification"),
            },
            drivers::profile(&class.provisioner).restore_caveat(&class.parameters),
        ];
        notices.extend(
            risks.into_iter().flatten().map(|risk| Notice::Warning(format!("snapshot {} {risk}", snapshot.name()))),
        );
        if crate::domain::source::claim_of(snapshot) == Some(&name.name)
            && lineage::is_of_namesake(cluster, snapshot, &held.claim).await?
        {
            restore.about += " from an earlier PVC of this name";
        }
        Ok(restore)
    }

    /// Of a volume for a PVC in another namespace, as `manifest` has it.
    pub async fn for_new_claim(
        cluster: &Cluster,
        snapshot: &Value,
        manifest: &Value,
        found: Option<&Unfinished>,
        order: &Order,
    ) -> Result<Restore> {
        let (name, wanted) = (ClaimName::of(manifest), Claim::of(manifest)?);
        let run = Scratch::new(&cluster.namespace, &format!("{}/{}", name.namespace, name.name));
        let mut restore = Restore::new(run, &name, manifest["spec"].clone(), snapshot, order);
        secrets::provide(cluster, &mut restore.claim, &wanted.metadata.annotations, Fate::LeavesNamespace).await?;
        restore.go_on_from(cluster, found)?;
        if cluster.class_of(&wanted).await?.is_some_and(|class| class.binds_late()) {
            restore.mount(cluster, order, &Value::Null, false).await?;
        }
        Ok(restore)
    }

    fn new(run: Scratch, name: &ClaimName, spec: Value, snapshot: &Value, order: &Order) -> Restore {
        let run = run.with(&order.pod.extras);
        let mut claim = run.copy(&name.name, spec, snapshot.uid());
        claim["metadata"]["annotations"][ORDER] = json!(order).to_string().into();
        let cut = lineage::cut_at(snapshot).map(|cut| format!(", and was cut at {cut:.0}"));
        let about = format!("is ready{}", cut.unwrap_or_default());
        Restore { run, claim, is_made: false, pod: None, least: None, place: Place::default(), about }
    }

    /// Several drivers restore only at the snapshot's size, and some of them claim to have made more. So a volume that
    /// can be expanded afterwards is restored at that size, and any other only once the driver has refused more.
    fn choose_size(&mut self, source: &Source, held: &Bound, class: &StorageClass) {
        let is_below = |least: &str, size: &str| quantity::bytes(least) < quantity::bytes(size);
        let Some(least) = source.least_size().filter(|least| is_below(least, self.size())) else { return };
        if class.allow_volume_expansion && is_below(least, held.claim.text("/spec/resources/requests/storage")) {
            self.claim["spec"]["resources"]["requests"]["storage"] = least.into();
        } else {
            self.least = Some(least.into());
        }
    }

    /// Takes over the scratch claim of an earlier run, which may have taken hours to fill.
    fn go_on_from(&mut self, cluster: &Cluster, found: Option<&Unfinished>) -> Result<()> {
        let Some(found @ Unfinished { stage: Stage::Restoring(earlier), .. }) = found else { return Ok(()) };
        let (is, wanted) = (Claim::of(earlier)?.spec.shape, Claim::of(&self.claim)?.spec.shape);
        // Admission gives a claim without one the default attributes class.
        let is_same = is.storage_class_name == wanted.storage_class_name
            && is.access_modes == wanted.access_modes
            && ["", &is.volume_attributes_class_name].contains(&&*wanted.volume_attributes_class_name);
        ensure!(is_same, found.refusal(cluster, ", of another kind of volume"));
        if let Some(run) = Scratch::of(earlier) {
            self.run = run.with(self.run.extras());
        }
        (self.claim, self.is_made) = (earlier.clone(), true);
        Ok(())
    }

    /// A PVC is bound before some drivers have copied the data, but it cannot be mounted until they have.
    async fn mount(&mut self, cluster: &Cluster, order: &Order, workload: &Value, needs_data: bool) -> Result<()> {
        let mount = Mount { claim: &self.claim, path: FOLDER.into() };
        let command = if needs_data { has_data(&[FOLDER.into()]) } else { vec!["true".into()] };
        let pod = Pod::new(&self.run, &order.pod, workload, &[mount], &command);
        self.pod = Some(pod.admitted(cluster).await.context("the pod that tries the new volume is refused")?);
        Ok(())
    }

    pub fn snapshot(&self) -> &str {
        self.claim.text("/spec/dataSource/name")
    }

    fn size(&self) -> &str {
        self.claim.text("/spec/resources/requests/storage")
    }

    /// The scratch claim with a volume that is yet to be made.
    pub fn expected(&self) -> Bound {
        let volume = json!({"metadata": {"name": self.claim.name()}, "spec": {"capacity": {"storage": self.size()}}});
        Bound { claim: self.claim.clone(), volume }
    }

    pub fn step(&self) -> String {
        let (snapshot, claim, size) = (self.snapshot(), self.claim.name(), self.size());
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
                (Err(error), Some(least)) if error.is::<WrongSize>() && least != self.size() => {
                    poll.observer.progress("Provisioning", &format!("{error}. Trying the snapshot's size, {least}"));
                    run.remove(cluster, poll).await?;
                    run.provision(cluster, &[run.again_at(&self.claim, least)?], pod.as_ref(), poll).await?
                }
                (outcome, _) => outcome?,
            };
        let made = Bound::read(cluster, &ClaimName::of(&self.claim)).await?;
        ensure!(
            self.place.overlaps(&Place::of(&made.volume)),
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

/// A volume that a claim made again from the PVC's manifest would accept. It would take an empty one otherwise.
fn fitting_spec(
    cluster: &Cluster,
    source: &Source,
    held: &Bound,
    order: &Order,
    notices: &mut Vec<Notice>,
) -> Result<Value> {
    let (wanted, id) = (Claim::of(&held.claim)?.spec.shape, &source.snapshot.meta.id);
    let mode = wanted.volume_mode.unwrap_or_default();
    if let Some(other) = source.volume_mode().filter(|other| *other != mode) {
        bail!("{id} is of a {other} volume, and {} is {mode}", ClaimName::of(&held.claim));
    }
    let size = [Some(held.capacity()), source.least_size()].into_iter().flatten().max_by_key(|it| quantity::bytes(it));
    let class = Some(wanted.storage_class_name).filter(|name| !name.is_empty());
    let overrides = Overrides {
        size: size.filter(|_| source.exact_size.is_none()).map(String::from),
        storage_class: order.overrides.storage_class.clone().or(class),
        access_modes: wanted.access_modes,
        volume_mode: Some(mode),
    };
    let mut spec = source.spec(cluster, &overrides, notices)?;
    spec["volumeAttributesClassName"] = held.claim["spec"]["volumeAttributesClassName"].clone();
    Ok(spec)
}
