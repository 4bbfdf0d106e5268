//! One module for each thing that a user can ask for. Each takes a request and returns data.

pub mod check;
pub mod cp;
pub mod create;
pub mod doctor;
pub mod drill;
pub mod empty_bin;
pub mod exec;
pub mod explain;
pub mod hold;
pub mod import;
pub mod list;
pub mod prune;
pub mod quiesce;
pub mod restore;
pub mod rollback;
pub mod schedule;
pub mod status;
pub mod verify;
pub mod wait;
