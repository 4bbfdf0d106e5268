//! What users do with snapshots. Each operation takes a request and returns data: nothing here prints or parses flags.
//! They need only the API, so they work under upstream's controller too.
//!
//! A command reads the [`cluster`] into a [`domain::survey`], which is the controller's own cache, and asks the
//! controller's plan about it through [`domain::diagnosis`]. One that writes checks everything first and returns a
//! [`domain::change::ChangeSet`], which the caller applies and may then [`commands::wait`] on.

pub mod cluster;
pub mod commands;
pub mod domain;
pub mod support;
