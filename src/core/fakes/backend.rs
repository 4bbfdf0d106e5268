//! The model driver, and the ledger of what its backend holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::{CreateRequest, Family, List, Member, Text, Timestamp, Uid};
use crate::plan::{Answer, Call, Failure, Found, Rpc};

/// In the text of each error that the driver is to blame for.
pub const DRIVER_ERROR: &str = "rpc error";

#[derive(Clone, Default, Hash)]
pub struct Backend {
    /// By handle. Deleted ones stay, so that cutting one anew shows.
    pub cuts: BTreeMap<Text, Cut>,
}

/// A snapshot or a group on the backend.
#[derive(Clone, Default, Hash)]
pub struct Cut {
    /// The call that made it and that call's content, unless it was there from the start.
    pub origin: Option<(Arc<CreateRequest>, Uid)>,
    /// The volumes of a group.
    pub volumes: List<Text>,
    pub ready: bool,
    pub deleted: bool,
    /// Another cluster on this backend made it, and has a snapshot for it.
    pub is_foreign: bool,
}

pub fn handle_for(request: &CreateRequest) -> Text {
    format!("cut-{}", request.name).into()
}

pub fn failure(failure: Failure) -> Answer {
    Answer::Failed(failure, DRIVER_ERROR.into())
}

impl Backend {
    pub fn holds(&self, handle: &str) -> bool {
        self.cuts.get(handle.split('/').next().unwrap()).is_some_and(|cut| !cut.deleted)
    }

    /// With `uploads`, a snapshot is ready only the second time that someone asks.
    pub fn serve(&mut self, call: &Call, uploads: bool) -> Answer {
        match &call.rpc {
            Rpc::Create { request, volumes } if !self.holds(&handle_for(request)) => {
                let origin = Some((request.clone(), call.content.uid.clone()));
                let volumes = if call.family() == Family::Group { volumes.clone() } else { List::default() };
                self.cuts.insert(handle_for(request), Cut { origin, volumes, ready: !uploads, ..Cut::default() });
                self.describe(&handle_for(request))
            }
            Rpc::Create { request, .. } => self.poll(&handle_for(request)),
            Rpc::Get { handle, .. } if self.holds(handle) => self.poll(handle),
            Rpc::Get { .. } => failure(Failure::Final),
            Rpc::Delete { handle, .. } => {
                self.cuts.entry(handle.clone()).and_modify(|cut| cut.deleted = true);
                Answer::Deleted
            }
        }
    }

    /// What a driver leaves behind a final error is not promised, so this one says so only when it holds nothing.
    pub fn refuse(&self, call: &Call) -> Answer {
        let has_cut = matches!(&call.rpc, Rpc::Create { request, .. } if self.holds(&handle_for(request)));
        failure(if has_cut { Failure::Open } else { Failure::Final })
    }

    fn poll(&mut self, handle: &Text) -> Answer {
        self.cuts.entry(handle.split('/').next().unwrap().into()).and_modify(|cut| cut.ready = true);
        self.describe(handle)
    }

    /// A member's handle is its group's, a slash and its volume.
    fn describe(&self, handle: &Text) -> Answer {
        let group = handle.split_once('/').map(|(group, _)| group);
        let cut = &self.cuts[group.unwrap_or(handle)];
        let (ready, cut_at, size) = (cut.ready, Timestamp::from_second(1_700_000_000).ok(), Some(1024));
        let member = |volume: &Text| Member {
            volume: volume.clone(),
            handle: member_handle(handle, volume),
            cut_at,
            size,
            ready,
        };
        let members = cut.volumes.iter().filter(|_| group.is_none()).map(member).collect();
        let size = size.filter(|_| group.is_some() || cut.volumes.is_empty());
        Answer::Found(Found {
            handle: handle.clone(),
            ready,
            cut_at,
            size,
            group_handle: group.map(Text::from),
            members,
        })
    }
}

pub fn member_handle(group: &str, volume: &str) -> Text {
    format!("{group}/{volume}").into()
}
