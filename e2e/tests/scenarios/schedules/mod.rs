//! The scheduler, beside a running controller. Its clock is moved a day at a time.

mod faults;
mod promises;
mod site;
mod spec;

use crate::runner::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    [promises::scenarios(), faults::scenarios(), spec::scenarios()].into_iter().flatten().collect()
}
