//! What users do with snapshots. Each operation takes a request and returns data: nothing here prints or parses flags.
//! They need only the API, so they work under upstream's controller too.
//!
//! An operation reads the [`cluster`] into a [`survey`], which is the controller's own cache, and asks the controller's
//! plan about it through [`diagnosis`]. One that writes checks everything first and returns a [`change::ChangeSet`],
//! which the caller applies and may then [`wait`] on.

// The operations.
pub mod check;
pub mod create;
pub mod doctor;
pub mod drill;
pub mod explain;
pub mod hold;
pub mod import;
pub mod list;
pub mod orphans;
pub mod prune;
pub mod restore;
pub mod rollback;
pub mod schedule;
pub mod status;
pub mod verify;
pub mod wait;

// What they share.
pub mod age;
mod binding;
pub mod change;
pub mod cluster;
pub mod copies;
pub mod diagnosis;
pub mod drivers;
pub mod evidence;
pub mod failure;
mod filling;
mod json;
pub mod lineage;
pub mod longhorn;
mod managers;
pub mod manifest;
pub mod name;
mod namespace;
pub mod object;
pub mod origin;
mod owners;
pub mod poll;
pub mod provenance;
pub mod quantity;
pub mod role;
pub mod scratch;
mod secrets;
pub mod shell;
pub mod source;
pub mod survey;
mod workload;
