//! Who is measured.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use e2e::deployment::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
pub enum Contender {
    /// A bare client that makes only the five writes that readiness needs.
    Floor,
    /// Our controller, calling the driver itself.
    Direct,
    /// Our controller and our sidecar.
    Pair,
    /// Upstream's controller and sidecar, with a rate limit of 5,000 requests a second.
    UpstreamTuned,
    /// The same at their default of 5. It gets one round, as its burst takes a quarter of an hour.
    UpstreamDefault,
}

impl Contender {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Floor => "Floor",
            Self::Direct => "Direct mode",
            Self::Pair => "Our pair",
            Self::UpstreamTuned => "Upstream tuned",
            Self::UpstreamDefault => "Upstream default",
        }
    }

    /// The floor has no processes.
    pub(super) fn mode(self) -> Option<Mode> {
        match self {
            Self::Floor => None,
            Self::Direct => Some(Mode::Direct),
            Self::Pair => Some(Mode::Pair),
            Self::UpstreamTuned | Self::UpstreamDefault => Some(Mode::Upstream),
        }
    }

    pub fn needs_peer(self) -> bool {
        self.mode().is_some_and(Mode::needs_peer)
    }

    /// The silence before each single snapshot. It lets a rate limit's bucket fill up again.
    pub(super) fn rest(self) -> Duration {
        Duration::from_millis(if self == Self::UpstreamDefault { 2000 } else { 100 })
    }
}
