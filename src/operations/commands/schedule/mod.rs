//! Schedules, as their users see them.

pub mod control;
pub mod create;
pub mod stored;
