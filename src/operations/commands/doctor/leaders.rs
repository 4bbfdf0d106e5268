//! That someone holds the controller's lease, and each driver's.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;

use super::finding::{Check, Finding, Level};
use crate::cluster::{Cluster, ObjectExt, Selector, if_allowed};
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::Survey;
use crate::support::age::age;
use snapshot_core::api::{Class, Family, Kind, Timestamp, names};

/// Those of this name, in any namespace. None if the user may not list them.
pub async fn leases(cluster: &Cluster, name: &str) -> Result<Option<Vec<Lease>>> {
    Ok(if_allowed(cluster.api("").list(Selector::fields(format!("metadata.name={name}"))).await)?)
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref()
}

pub async fn check(cluster: &Cluster, survey: &Survey) -> Result<Vec<Finding>> {
    let classes = survey.cache.all::<Class>(Kind::Class(Family::Single).everywhere());
    let drivers: BTreeSet<_> =
        classes.map(|class| &class.driver).filter(|driver| survey.drivers.unknown(driver).is_none()).collect();
    let sidecars =
        drivers.into_iter().map(|driver| (format!("The snapshotter of {driver}"), names::driver_lease(driver)));
    let mut findings = Vec::new();
    for (who, name) in [("The snapshot controller".into(), names::CONTROLLER_LEASE.into())].into_iter().chain(sidecars)
    {
        let Some(leases) = leases(cluster, &name).await? else {
            return Ok(vec![Check::Leader.skipped("Leaders", "leases")]);
        };
        findings.push(Finding { object: Some(format!("Lease {name}")), ..judge(&who, &name, &leases, cluster.now()) });
    }
    Ok(findings)
}

/// `leases` are those called `name`, in any namespace.
pub fn judge(who: &str, name: &str, leases: &[Lease], now: Timestamp) -> Finding {
    let renewed = |lease: &Lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0);
    let leader = |lease: &Lease| {
        let spec = lease.spec.as_ref()?;
        let is_live = now.duration_since(renewed(lease)?).as_secs() <= spec.lease_duration_seconds?.into();
        let holder = spec.holder_identity.as_ref().filter(|holder| is_live && !holder.is_empty())?;
        Some(format!("{holder} in {}", lease.namespace()))
    };
    let leaders: Vec<_> = leases.iter().filter_map(leader).collect();
    match (&leaders[..], leases.iter().max_by_key(|lease| renewed(lease))) {
        ([leader], _) => Check::Leader.ok(format!("{who} has a live leader, {leader}")),
        ([], None) => {
            let message = format!("{who} has no lease: it is not installed, or runs without leader election");
            Check::Leader.finds(Level::Warning, message, Remedy::new("Look for its pod", "kubectl get pods -A"))
        }
        ([], Some(last)) => {
            let since = renewed(last).map_or_else(|| "never".into(), |at| format!("last {} ago", age(at, now)));
            let remedy =
                Remedy::new("Find out why its pods do not run", format!("kubectl get pods -n {}", last.namespace()));
            Check::Leader.finds(Level::Fault, format!("{who} has no leader: its lease was renewed {since}"), remedy)
        }
        (many, _) => {
            let command = format!("kubectl get leases -A --field-selector metadata.name={name}");
            let remedy = Remedy::new("Remove all but one installation, or give them one lease namespace", command);
            Check::Leader.finds(Level::Fault, format!("{who} has several leaders at once: {}", many.join(", ")), remedy)
        }
    }
}
