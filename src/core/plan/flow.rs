//! How a rule says "this comes first": it breaks off the plan with a step or a wait.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::step::{Action, Event, Priority, Write};
use super::wait::{Reason, Wait};
use crate::api::{Object, Record};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Plan {
    Settled,
    Wait(Box<Wait>),
    Do(Box<Action>),
}

/// `Continue` if this part of the work is done, or `Break` with what must happen first.
pub type Flow<T = ()> = ControlFlow<Plan, T>;

pub const DONE: Flow = Continue(());

pub fn run<T>(action: impl Into<Action>) -> Flow<T> {
    Break(Plan::Do(Box::new(action.into())))
}

/// Waits until something that the plan reads changes.
pub fn wait<T>(reason: Reason) -> Flow<T> {
    Break(Plan::Wait(Box::new(Wait { reason, until: None })))
}

pub fn wait_until<T>(tick: Duration, reason: Reason) -> Flow<T> {
    Break(Plan::Wait(Box::new(Wait { reason, until: Some(tick) })))
}

/// Writes metadata and spec, if `edit` changes them.
pub fn update<T: Record>(record: &T, edit: impl FnOnce(&mut T)) -> Flow {
    edited(record, edit).map_or(DONE, |(from, to)| run(Write::Update { from, to }))
}

/// Writes status, if `edit` changes it.
pub fn update_status<T: Record>(record: &T, edit: impl FnOnce(&mut T)) -> Flow {
    edited(record, edit).map_or(DONE, |(from, to)| run(Write::Status { from, to }))
}

fn edited<T: Record>(record: &T, edit: impl FnOnce(&mut T)) -> Option<(Object, Object)> {
    let mut to = record.clone();
    edit(&mut to);
    (to != *record).then(|| (record.clone().into(), to.into()))
}

/// Says more about the step that a flow broke off with, if it did.
pub trait Amend: Sized {
    fn amend(self, change: impl FnOnce(&mut Action)) -> Self;

    fn new_work(self) -> Self {
        self.amend(|action| action.priority = Priority::New)
    }

    fn in_background(self) -> Self {
        self.amend(|action| action.priority = Priority::Background)
    }

    fn announcing<I: IntoIterator<Item = Event>>(self, events: impl FnOnce() -> I) -> Self {
        self.amend(|action| action.events.extend(events()))
    }
}

impl<T> Amend for Flow<T> {
    fn amend(mut self, change: impl FnOnce(&mut Action)) -> Self {
        if let Break(Plan::Do(action)) = &mut self {
            change(action);
        }
        self
    }
}
