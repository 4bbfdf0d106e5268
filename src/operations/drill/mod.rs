//! Drills: the verification of each PVC's newest snapshot.

pub mod record;
