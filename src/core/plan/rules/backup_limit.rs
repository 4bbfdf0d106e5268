//! Holds a new backup back while its volume has as many under way as its driver can follow.

use std::time::Duration;

use super::template::ContentTemplate;
use crate::api::Text;
use crate::drivers;
use crate::plan::flow::{DONE, Flow, wait_until};
use crate::plan::{Reason, View};

/// An older backup does not count. The wait delays a cut, and an upload can take hours or be stuck for good.
const COUNTS_FOR: Duration = Duration::from_secs(120);
/// No change wakes those who wait: that would cost each of a long queue a plan for every write of those ahead.
const POLL: Duration = Duration::from_secs(1);

pub fn wait_for_turn(view: &View, ContentTemplate { class, sources, .. }: &ContentTemplate) -> Flow {
    let Some(limit) = drivers::profile(&class.driver).backup_limit(&class.parameters) else { return DONE };
    match sources.iter().find(|source| under_way(view, &source.csi.handle) >= limit) {
        Some(source) => {
            wait_until(view.now.tick + POLL, Reason::BackupLimit { claim: source.claim.meta.id.clone(), limit })
        }
        None => DONE,
    }
}

fn under_way(view: &View, volume: &Text) -> usize {
    let since = view.server_time().checked_sub(COUNTS_FOR).unwrap_or_default();
    let being_made = view.leader.iter().flat_map(|leader| leader.creating.values()).filter(|of| of.contains(volume));
    view.cache.under_way(volume, since.into()).count() + being_made.count()
}
