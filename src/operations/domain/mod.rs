//! What the commands know about snapshots, claims and volumes, and the steps that several of them share.

pub mod application;
pub mod bin;
pub(crate) mod binding;
pub mod change;
pub mod copies;
pub mod cuts;
pub mod diagnosis;
pub mod drivers;
pub(crate) mod filling;
pub mod lineage;
pub mod longhorn;
pub(crate) mod managers;
pub mod orphans;
pub(crate) mod owners;
pub mod provenance;
pub(crate) mod restarters;
pub mod role;
pub mod scratch;
pub(crate) mod secrets;
pub mod selection;
pub mod source;
pub mod survey;
pub mod thaws;
pub(crate) mod workload;
