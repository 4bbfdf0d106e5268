//! What a driver said, and what that makes of a content's status.

use super::fault::ERROR_LIMIT;
use super::step::Verb;
use crate::api::text::{fit, some_of};
use crate::api::{Content, ContentStatus, Family, List, Member, Text, Timestamp, time};

/// A driver that answers with more handles than this for one snapshot is broken.
const MOST_HANDLES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Found(Found),
    Deleted,
    /// With the cause, in upstream's words.
    Failed(Failure, Text),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Found {
    pub handle: Text,
    pub ready: bool,
    pub cut_at: Option<Timestamp>,
    pub size: Option<i64>,
    pub group_handle: Option<Text>,
    pub members: List<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Failure {
    /// The driver itself said that the operation is over.
    Final,
    /// The operation may be going on, or may have succeeded.
    Open,
    /// The same, and the driver said that it is working on it.
    Aborted,
    /// The same, and it took up a slot at the driver for the whole timeout.
    TimedOut,
}

impl Found {
    /// Whether this answer's handle can be the content's. Some drivers name a snapshot one way while they are cutting
    /// it, and another once it is ready. A group's handle, and an import's, cannot be changed.
    pub fn fits(&self, content: &Content) -> bool {
        let can_change = content.meta.family() == Family::Single && content.is_cut_by_call() && !content.is_ready();
        let has_room = content.answered_handles.len() < MOST_HANDLES || content.answered_handles.contains(&self.handle);
        content.handle().is_none_or(|known| *known == self.handle || (can_change && has_room))
    }

    /// Whether it is of a group whose members are cut one by one, and lists only those that are cut so far.
    fn is_partial(&self, content: &Content) -> bool {
        content.is_dynamic_group()
            && !self.ready
            && self.members.iter().all(|member| content.volumes().contains(&member.volume))
            && self.members.len() < content.volumes().len()
    }
}

impl Answer {
    /// What is wrong, be it an error or an answer that does not fit the content.
    pub fn problem(&self, content: &Content) -> Option<Text> {
        let found = match self {
            Answer::Found(found) => found,
            Answer::Deleted => return None,
            Answer::Failed(_, cause) => return Some(cause.clone()),
        };
        if let Some(known) = content.handle().filter(|_| !found.fits(content)) {
            let other = &found.handle;
            return Some(format!("the driver answered with snapshot {other} for {known}; take a new snapshot, and remove {other} from the backend").into());
        }
        let has_no_list = content.meta.family() == Family::Single || content.is_import();
        if has_no_list || content.is_covered_by(&found.members) || found.is_partial(content) {
            return None;
        }
        let listed: Vec<_> = found.members.iter().map(|member| member.volume.clone()).collect();
        let absent = |from: &[Text], these: &[Text]| {
            some_of(&these.iter().filter(|volume| !from.contains(volume)).collect::<Vec<_>>())
        };
        let (missing, strangers) = (absent(&listed, content.volumes()), absent(content.volumes(), &listed));
        Some(format!("the driver's answer must have one snapshot per volume; missing: [{missing}], not asked for: [{strangers}]").into())
    }

    /// The content's status with this answer in it.
    pub fn status(&self, verb: Verb, content: &Content, now: Timestamp) -> ContentStatus {
        let mut status = content.status.clone();
        let problem = self.problem(content);
        if let Answer::Found(found) = self
            && found.fits(content)
        {
            // Even a flawed answer gives its handles: they are what the clean-up needs.
            status.handle = Some(found.handle.clone());
            status.group_handle = found.group_handle.clone().or(status.group_handle);
            if !content.is_import() && (status.members.is_empty() || !is_same_progress(&status.members, &found.members))
            {
                status.members.clone_from(&found.members);
            }
            if found.is_partial(content) {
                // With no time of cut, at which a hook would thaw.
                status.ready = status.ready.or(Some(false));
            } else if problem.is_none() {
                take_progress(&mut status, found, content.meta.family(), now);
            }
        }
        match problem {
            Some(cause) => with_error(status, verb, content, &cause),
            None => ContentStatus { error: None, ..status },
        }
    }
}

/// Some drivers give the present time on every poll, which is no news.
fn is_same_progress(old: &[Member], new: &[Member]) -> bool {
    let progress = |member: &Member| (member.volume.clone(), member.handle.clone(), member.ready);
    old.iter().map(progress).eq(new.iter().map(progress))
}

fn take_progress(status: &mut ContentStatus, found: &Found, family: Family, now: Timestamp) {
    let stored = |at: Timestamp| if family == Family::Group { time::whole_seconds(at) } else { at };
    let cut_at = found.cut_at.map(stored);
    if found.ready {
        status.cut_at = cut_at.or(status.cut_at).or(Some(stored(now)));
        status.size = found.size.or(status.size);
    } else {
        // An answer with no time is from before the cut, and its size is a guess. Upstream's controller would keep it.
        status.cut_at = status.cut_at.or(cut_at);
        status.size = status.size.or(found.size.filter(|_| cut_at.is_some()));
    }
    status.ready = Some(found.ready || status.ready == Some(true));
}

/// `status` with an error. One that only repeats the last is left as it is.
pub fn with_error(mut status: ContentStatus, verb: Verb, content: &Content, cause: &str) -> ContentStatus {
    let noun = content.meta.family().noun();
    let [first, later, delete] =
        [format!("create {noun}"), format!("check and update {noun} content"), format!("delete {noun}")]
            .map(|what| fit(&format!("Failed to {what}: {cause}"), ERROR_LIMIT));
    status.error = Some(match verb {
        Verb::Delete => delete,
        Verb::Create if content.status == ContentStatus::default() || status.error.as_ref() == Some(&first) => first,
        Verb::Create | Verb::Get => later,
    });
    // Upstream's controller passes an error on promptly only if readiness is there too.
    status.ready.get_or_insert(false);
    status
}

/// Upstream's event reason for an error that goes into this content's status.
pub fn event_reason(verb: Verb, content: &Content) -> &'static str {
    let (single, group) = match verb {
        Verb::Delete => ("SnapshotDeleteError", "GroupSnapshotDeleteError"),
        Verb::Create if content.status == ContentStatus::default() => {
            ("SnapshotCreationFailed", "GroupSnapshotCreationFailed")
        }
        Verb::Create | Verb::Get => ("SnapshotContentCheckandUpdateFailed", "GroupSnapshotContentCheckandUpdateFailed"),
    };
    content.meta.family().pick(single, group)
}
