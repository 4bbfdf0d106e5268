//! The snapshot API as Rust types, from which `make crds` writes `deploy/crds/`.
//!
//! The doc comments on the types are what `kubectl explain` shows. The programs do not link this crate: they decode
//! only the fields that they read.

#![cfg(test)]

mod common;
mod definition;
mod groups;
mod rules;
mod schema;
mod snapshots;
mod tests;
