//! End-to-end test support: a real control plane on loopback, a scriptable CSI driver, and the built binaries.
//!
//! It links none of the product: it runs the binaries and handles objects as JSON.
//! Setting something up returns a `Result`. A step that a test relies on panics, and says what it saw.

pub mod api;
pub mod case;
mod class_terms;
pub mod cluster;
pub mod command;
pub mod deployment;
pub mod driver;
pub mod groups;
pub mod manual;
pub mod names;
pub mod node;
pub mod paths;
pub mod process;
pub mod provisioner;
pub mod proxy;
pub mod sandbox;
pub mod soak;
pub mod tools;
pub mod wait;
pub mod webhook;

/// What nearly every test imports.
pub mod prelude {
    pub use std::time::Duration;

    pub use serde_json::{Value, json};
    pub use tonic::Code;

    pub use crate::api::{Api, Fields, Handle, Kind, kind, merged};
    pub use crate::case::Need;
    pub use crate::cluster::{Account, Cluster, Crds};
    pub use crate::deployment::{Deployment, Mode, Server};
    pub use crate::driver::{ANY, Act, Driver, Profile, Rpc};
    pub use crate::names::*;
    pub use crate::provisioner::Provisioner;
    pub use crate::sandbox::{Sandbox, Volume};
    pub use crate::wait::{eventually, next_second, stays, until};
}
