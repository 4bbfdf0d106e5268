//! The rules, one file for each job.
//!
//! | Reconciler | Starts in | Goes on in |
//! |---|---|---|
//! | Snapshot, alive | [`snapshot`] | [`template`], [`backup_limit`], [`origin`], [`members`], [`status`] |
//! | Snapshot, deleted | [`removal`] | [`consent`], [`holds`], [`bin`], [`copies`], [`leftovers`] |
//! | Content | [`content`] | [`bin`], [`consent`], [`holds`], [`copies`] |
//! | Claim | [`claim`] | [`template`] |
//! | Backend | [`backend`] | [`backend_deletion`], [`call`], [`copies`], [`leftovers`] |
//!
//! A backend snapshot is deleted only if it gets past both [`consent::give_up`] and [`backend_deletion::release`].

mod backend;
mod backend_deletion;
mod backup_limit;
mod bin;
mod call;
mod claim;
mod consent;
mod content;
mod copies;
mod holds;
mod leftovers;
mod members;
mod origin;
mod removal;
mod snapshot;
mod status;
mod template;
#[cfg(test)]
mod tests;
pub mod wake;

pub use consent::history_may_tell;
pub use holds::by_restore as restore_hold;

use super::flow::{Flow, Plan, run, wait_until};
use super::key::Reconciler;
use super::step::Step;
use super::view::View;
use crate::api::Snapshot;

pub fn plan(view: &View) -> Plan {
    flow(view).break_value().unwrap_or(Plan::Settled)
}

fn flow(view: &View) -> Flow {
    let (state, id) = (view.key_state(), &view.key.id);
    if let Some(backoff) = state.backoff.as_ref().filter(|backoff| backoff.retry_at > view.now.tick) {
        return wait_until(backoff.retry_at, backoff.reason.clone());
    }
    if let Some(outdated) = &state.outdated {
        return run(Step::Read(outdated.clone()));
    }
    match view.key.reconciler {
        Reconciler::Snapshot => match view.get::<Snapshot>(id)? {
            Some(deleted) if deleted.meta.is_terminating() => removal::plan(view, deleted)?,
            Some(alive) => snapshot::plan(view, alive)?,
            None => {}
        },
        Reconciler::Content => view.get(id)?.into_iter().try_for_each(|content| content::plan(view, content))?,
        Reconciler::Claim => view.get(id)?.into_iter().try_for_each(|claim| claim::plan(view, claim))?,
        Reconciler::Backend => view.get(id)?.into_iter().try_for_each(|content| backend::plan(view, content))?,
    }
    view.keep_state_while_writes_are_pending()
}
