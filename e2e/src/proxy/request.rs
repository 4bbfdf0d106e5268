//! What a request asks for, as far as its method and URL tell.

use std::time::Instant;

use http::{Method, Uri};

use crate::api::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    /// An update or a patch.
    Change,
    Delete,
    /// Not a request, but one event on its way down a watch.
    Event,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: Verb,
    /// The plural, as in `volumesnapshots`. Empty for discovery.
    pub resource: String,
    /// Empty for a collection, and so for a create and for a watch event.
    pub name: String,
    pub is_status: bool,
    pub is_dry_run: bool,
    pub received: Instant,
}

impl Request {
    pub(super) fn new(method: &Method, uri: &Uri, body: &[u8]) -> Self {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let within_version = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let parts = match within_version {
            ["namespaces", _, rest @ ..] if !rest.is_empty() => rest,
            parts => parts,
        };
        let part = |index: usize| parts.get(index).copied().unwrap_or_default();
        let is_watch = uri.query().unwrap_or_default().split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"));
        let verb = match *method {
            Method::POST => Verb::Create,
            Method::PUT | Method::PATCH => Verb::Change,
            Method::DELETE => Verb::Delete,
            _ if is_watch => Verb::Watch,
            _ if part(1).is_empty() => Verb::List,
            _ => Verb::Get,
        };
        let (resource, name) = (part(0).into(), part(1).into());
        // A delete may have its options in its body.
        let options = (verb == Verb::Delete).then(|| serde_json::from_slice::<serde_json::Value>(body).ok()).flatten();
        let is_dry_run = uri.query().is_some_and(|query| query.contains("dryRun="))
            || options.is_some_and(|options| options["dryRun"][0] == "All");
        Self { verb, resource, name, is_status: part(2) == "status", is_dry_run, received: Instant::now() }
    }

    pub fn is(&self, verb: Verb, kind: Kind) -> bool {
        self.verb == verb && self.is_about(kind)
    }

    pub fn is_about(&self, kind: Kind) -> bool {
        kind.path("").rsplit('/').next() == Some(&self.resource)
    }

    pub fn is_write(&self) -> bool {
        matches!(self.verb, Verb::Create | Verb::Change | Verb::Delete)
    }
}
