//! The next step in getting rid of a scratch claim, from nothing but the objects as they are. It does no I/O.
//!
//! Deleting a claim releases its volume, which destroys one with the policy `Delete`. So a volume that was not made for
//! the claim is taken from it first, and set free again once the claim is gone. Its policy is never touched.

use crate::cluster::ObjectExt;
use crate::cluster::storage::{ClaimExt, Pv, Pvc, VolumeExt};
use crate::domain::binding::{prove_volume, provisioner, was_provisioned_for};
use crate::domain::role::ROLE;

/// The volume that a claim names, or that names the claim.
#[derive(Clone, Copy)]
pub enum Sight<'a> {
    Forbidden,
    None,
    Of(&'a Pv),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Gives our own volume the policy `Delete`.
    SetDelete,
    /// Reserves somebody's volume for a name that no claim has.
    Detach,
    Delete,
    /// For the binder, which may be half way through binding it to a volume that cannot be seen yet.
    Wait,
    /// It has somebody's volume, which this user cannot take from it.
    Leave,
    /// Its volume is part of a swap.
    Refuse,
}

/// `is_idle` says that the binder is leaving the claim alone until a pod uses it.
pub fn next(claim: &Pvc, volume: Sight, is_idle: bool) -> Step {
    match volume {
        Sight::Of(volume) if volume.label(ROLE).is_some() => Step::Refuse,
        Sight::Of(volume) if was_provisioned_for(volume.name(), claim) => {
            if volume.is_bound_to(claim) && volume.is_retained() { Step::SetDelete } else { Step::Delete }
        }
        // The binder gives a volume with no `claimRef` back to the claim that names it.
        Sight::Of(volume) if volume.is_bound_to(claim) || volume.claim_ref().is_none() => Step::Detach,
        Sight::Forbidden if prove_volume(claim).is_err() => Step::Leave,
        _ if claim.volume_name().is_some() || provisioner(claim).is_some() || is_idle => Step::Delete,
        _ => Step::Wait,
    }
}
