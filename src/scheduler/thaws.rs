//! Runs the thaws that others owe: an earlier leader, a plugin that was killed, or a job of ours whose thaw failed.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use quiesce::{Record, Recovery};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::plan::Job;
use crate::quiescing::HOLDER;
use crate::reconciler::Reconciler;

const PERIOD: Duration = Duration::from_secs(1);

impl Reconciler {
    /// Never ends. It needs no schedule, and no other kind to have been listed.
    pub async fn finish_thaws(self: &Rc<Self>) {
        // For each record and holder, the job, unless it is at work.
        let mut jobs = HashMap::<_, Rc<Cell<Option<Job>>>>::new();
        loop {
            sleep(PERIOD).await;
            let (now, mut old) = (self.now(), std::mem::take(&mut jobs));
            for (key, record) in &self.cache.borrow().thaws {
                let recovery = record.recovery(now, record.holder.starts_with(HOLDER));
                if recovery == Recovery::Wait || self.holders.borrow().contains(&record.holder) {
                    continue;
                }
                let key = (key.clone(), record.holder.clone());
                let slot = old.remove(&key).unwrap_or_else(|| Rc::new(Cell::new(Some(Job::default()))));
                if let Some(mut job) = slot.take() {
                    let (this, record, slot) = (self.clone(), record.clone(), slot.clone());
                    spawn_local(async move {
                        sleep(this.thaw(&record, recovery, &mut job).await).await;
                        slot.set(Some(job));
                    });
                }
                jobs.insert(key, slot);
            }
        }
    }

    /// Returns how long to pause.
    async fn thaw(&self, record: &Record, recovery: Recovery, job: &mut Job) -> Duration {
        let Record { namespace, pod, holder, .. } = record;
        match self.try_thaw(record, recovery).await {
            Ok(true) => {
                tracing::warn!(namespace, pod, holder, "ran a thaw that was owed");
                job.succeeded().max(record.settles_in(self.now()))
            }
            Ok(false) => PERIOD,
            Err(error) => {
                let error = format!("{error:#}").into();
                if job.error.as_ref() != Some(&error) {
                    tracing::warn!(namespace, pod, holder, "a thaw is owed, but {error}; trying again");
                }
                job.got_nowhere(Some(error))
            }
        }
    }

    async fn try_thaw(&self, record: &Record, recovery: Recovery) -> Result<bool> {
        let client = &self.executor.patient;
        ensure!(quiesce::may_thaw(client, &record.namespace).await?, "the scheduler may not exec in this namespace");
        quiesce::recover(client, record, recovery).await
    }
}
