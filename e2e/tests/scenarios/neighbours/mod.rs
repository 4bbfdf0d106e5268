//! What other projects do with snapshots, replayed step by step.

mod cdi;
mod longhorn;
mod provisioner;
mod status_readers;
mod velero;

use crate::runner::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    let modules =
        [cdi::scenarios, longhorn::scenarios, provisioner::scenarios, status_readers::scenarios, velero::scenarios];
    modules.into_iter().flat_map(|module| module()).collect()
}
