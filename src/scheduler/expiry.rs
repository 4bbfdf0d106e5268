//! Deletes a namespace's expired snapshots, a batch at a time.
//!
//! The cache may be behind, so whatever a deletion rests on is read live. A batch does all its waiting first. Then it
//! reads, and sends its deletions at once: nothing stands in a queue between a read and the deletion that it licenses,
//! and no read serves a later batch.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cache::{SeriesKey, SnapshotApi};
use crate::decode::Decoded;
use crate::executor::Outcome;
use crate::plan::Deletion;
use crate::reconciler::{Reconciler, Work};
use crate::records::{Claim, Schedule, ScheduleId, Snapshot};
use api::{VolumeSnapshot, keys};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use retention::history;
use snapshot_core::api::restore::is_provisioning;
use snapshot_core::api::{Family, Text, Uid};

const SMALLEST_BATCH: usize = 20;
/// Each batch lists the namespace's PVCs, so batches grow with those: a deletion for each PVC takes so many lists.
const BATCHES: usize = 25;
/// How long a deleted snapshot is left alone, should a slow watch go on showing it.
const WATCH_DELAY: Duration = Duration::from_secs(60);

struct Candidate {
    key: SeriesKey,
    api: SnapshotApi,
    deletion: Deletion,
}

/// What the API server showed just now.
struct Facts {
    is_same_schedule: bool,
    /// The snapshots that PVCs are being restored from.
    restored: HashSet<Text>,
    /// The PVCs that have the name of a deleted one.
    namesakes: HashMap<String, history::Claim>,
    /// The members of each group, and whether something holds them.
    members: HashMap<String, Vec<(Text, bool)>>,
    replacements: HashMap<(Family, Text), Result<Option<Snapshot>>>,
}

impl Reconciler {
    pub async fn expire(self: Rc<Self>, id: Rc<ScheduleId>, namespace: Text) {
        let (began, share) = (Instant::now(), self.cache.borrow().claims_in(&namespace).count() / BATCHES);
        let batch = self.choose(&id, &namespace, share.max(SMALLEST_BATCH));
        // Each takes its turn with a read of itself. The version that it shows guards the deletion however old it is.
        let look = async |it| self.pace.run((namespace.clone(), Work::Delete), || self.look_at(it)).await;
        let (looks, mut checked) = (join_all(batch.iter().map(&look)).await, Vec::new());
        for (candidate, look) in batch.into_iter().zip(looks) {
            match look {
                Ok(Ok(seen)) => checked.push((candidate, seen)),
                Ok(Err(outcome)) => self.finish(&id, candidate, async move |_, _| Ok(outcome)),
                Err(error) => self.finish(&id, candidate, async |_, _| Err(error)),
            }
        }
        if !checked.is_empty() {
            let facts = self.read_facts(&id, &namespace, checked.iter().map(|(candidate, _)| candidate)).await;
            // The watches may have brought news while the reads were under way.
            let planned = self.planned(&id, checked.iter().map(|(candidate, _)| &candidate.key).collect());
            for (candidate, seen) in checked {
                let is_planned = planned.get(&candidate.deletion.snapshot.uid) == Some(&candidate.deletion);
                let facts = facts.as_ref().map_err(|error| anyhow!("{error:#}"));
                let is_licensed = facts.and_then(|facts| Ok(is_planned && facts.license(&candidate.deletion)?));
                self.finish(&id, candidate, async move |this, candidate| match is_licensed? {
                    true => {
                        let needs_mark = this.cache.borrow().would_leave_content(&candidate.deletion.snapshot);
                        this.executor.delete(candidate.api, seen, needs_mark).await
                    }
                    false => Ok(Outcome::Postponed),
                });
            }
        }
        // Snapshots that expire one by one are left to gather.
        sleep_until(began + self.pace.time_for(share)).await;
        self.update(&id, |progress| Some(progress.expiring.remove(&namespace)));
    }

    fn choose(&self, id: &ScheduleId, namespace: &Text, size: usize) -> Vec<Candidate> {
        let chosen = self.with_run(id, |view, run, progress| {
            let mut batch = Vec::new();
            let entries = progress.ledger.entries.range_mut(SeriesKey::of_groups(namespace)..);
            for (key, entry) in entries.take_while(|(key, _)| key.namespace == *namespace) {
                if batch.len() == size || entry.expired.values().all(|job| job.is_running) {
                    continue;
                }
                for deletion in run.series(key).map(|series| series.deletions()).unwrap_or_default() {
                    let job = entry.expired.get_mut(&deletion.snapshot.uid).filter(|job| !job.is_running);
                    let api = view.cache.snapshot_api(deletion.snapshot.marks.family);
                    if let Some((job, api)) = job.zip(api).filter(|_| batch.len() < size) {
                        job.is_running = true;
                        batch.push(Candidate { key: key.clone(), api, deletion });
                    }
                }
            }
            batch
        });
        chosen.unwrap_or_default()
    }

    fn planned(&self, id: &ScheduleId, keys: BTreeSet<&SeriesKey>) -> HashMap<Uid, Deletion> {
        let planned = self.with_run(id, |_, run, _| {
            let deletions = keys.iter().filter_map(|key| run.series(key)).flat_map(|series| series.deletions());
            deletions.map(|deletion| (deletion.snapshot.uid.clone(), deletion)).collect()
        });
        planned.unwrap_or_default()
    }

    /// Its metadata, if it is as the cache has it. Otherwise, what has become of its deletion.
    async fn look_at(&self, Candidate { key, api, deletion }: &Candidate) -> Result<Result<ObjectMeta, Outcome>> {
        let live = self.executor.snapshot(*api, &key.namespace, &deletion.name).await?;
        let Some(live) = live.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
            return Ok(Err(Outcome::Done));
        };
        Ok(if live.record.as_ref() == Some(&deletion.snapshot) { Ok(live.metadata) } else { Err(Outcome::Postponed) })
    }

    async fn read_facts(
        &self,
        id: &ScheduleId,
        namespace: &Text,
        batch: impl Iterator<Item = &Candidate>,
    ) -> Result<Facts> {
        let (mut newer, mut deleted, mut has_group) = (HashMap::new(), HashSet::new(), false);
        for Candidate { api, deletion, .. } in batch {
            let family = deletion.snapshot.marks.family;
            newer.extend(deletion.replaced_by.iter().map(|(name, _)| ((family, name.clone()), *api)));
            deleted.extend(deletion.deleted_claims.iter().map(|claim| &*claim.name));
            has_group |= family == Family::Group;
        }
        let (mut restored, mut namesakes) = (HashSet::new(), HashMap::new());
        let mut members = HashMap::<_, Vec<_>>::new();
        let claims = self.executor.list::<PersistentVolumeClaim>(namespace, |claim| {
            restored.extend(Claim::restores(&claim).map(|(_, name)| name));
            if deleted.contains(&*claim.name_any()) {
                namesakes.insert(claim.name_any(), Claim::read(&claim).identity);
            }
        });
        let note_member = |it: Decoded<VolumeSnapshot>| {
            let owners = Vec::from_iter(it.owner_references().iter().map(|owner| owner.name.clone()));
            let named = it.object.as_ref().ok().and_then(|it| it.status.as_ref()?.volume_group_snapshot_name.clone());
            // Without its status, only its owner shows whose member it is.
            let Some(group) = named.or(owners.first().filter(|_| it.lacks_status).cloned()) else { return };
            let has_other_owner = owners.iter().any(|owner| *owner != group);
            let is_pinned = keys::is_held(it.meta()) || is_provisioning(it.finalizers()) || has_other_owner;
            members.entry(group).or_default().push((it.name_any().into(), is_pinned));
        };
        let groups = async { if has_group { self.executor.list(namespace, note_member).await } else { Ok(()) } };
        let replacements = join_all(newer.into_iter().map(async |((family, name), api)| {
            let live = self.executor.snapshot(api, namespace, &name).await;
            ((family, name), live.map(|live| live?.record))
        }));
        let schedule = self.executor.get(&id.kind, &id.namespace, &id.name);
        let (claims, groups, replacements, schedule) = tokio::join!(claims, groups, replacements, schedule);
        claims.and(groups)?;
        let is_same_schedule =
            schedule?.and_then(|live| Schedule::read(id.kind, &live)).is_some_and(|it| *it.id == *id);
        Ok(Facts { is_same_schedule, restored, namesakes, members, replacements: replacements.into_iter().collect() })
    }

    /// On a task of its own, so that a deletion that hangs holds up no batch.
    fn finish(
        self: &Rc<Self>,
        id: &Rc<ScheduleId>,
        candidate: Candidate,
        end: impl AsyncFnOnce(&Reconciler, &Candidate) -> Result<Outcome> + 'static,
    ) {
        let (this, id) = (self.clone(), id.clone());
        spawn_local(async move {
            let outcome = Box::pin(end(&this, &candidate)).await;
            let (key, uid) = (candidate.key.clone(), candidate.deletion.snapshot.uid.clone());
            drop(candidate);
            if matches!(outcome, Ok(Outcome::Done)) {
                sleep(WATCH_DELAY).await;
            }
            this.conclude(&id, Some(&key), outcome, |it| it.ledger.entries.get_mut(&key)?.expired.get_mut(&uid)).await;
        });
    }
}

impl Facts {
    fn license(&self, Deletion { name, snapshot, replaced_by, deleted_claims }: &Deletion) -> Result<bool> {
        let family = snapshot.marks.family;
        for (name, cached) in replaced_by {
            match self.replacements.get(&(family, name.clone())) {
                Some(Ok(Some(live))) if live == cached => {}
                Some(Err(error)) => return Err(anyhow!("{error:#}")),
                _ => return Ok(false),
            }
        }
        let is_back =
            deleted_claims.iter().any(|of| self.namesakes.get(&*of.name).is_some_and(|it| it.mentions(&of.uid)));
        // Deleting a group deletes its members, so whatever holds one of them holds the group.
        let mut members = self.members.get(&**name).filter(|_| family == Family::Group).into_iter().flatten();
        let is_in_use =
            self.restored.contains(name) || members.any(|(name, is_pinned)| *is_pinned || self.restored.contains(name));
        Ok(self.is_same_schedule && !is_back && !is_in_use)
    }
}
