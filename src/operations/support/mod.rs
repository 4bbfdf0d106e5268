//! Small helpers that know nothing of snapshots.

pub mod age;
pub mod failure;
pub mod name;
pub mod poll;
pub mod quantity;
pub mod shell;
pub mod time;
