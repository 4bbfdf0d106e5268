//! The kinds that we serve, as kube resources. `make crds` writes the CRDs in `deploy/` from them, and their doc
//! comments are what `kubectl explain` shows.
//!
//! List and watch them as `DeserializeGuard<K>`, so that one object that cannot be decoded stops nothing. They drop
//! fields that they do not know, so change an object with a patch.

mod common;
mod crd;
mod groups;
pub mod keys;
pub mod origin;
pub mod quiesce;
mod resource;
pub mod schedule;
mod snapshots;

pub use common::*;
pub use groups::*;
pub use snapshots::*;
