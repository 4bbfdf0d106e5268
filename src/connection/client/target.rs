//! What a request asks for, read from it as the API server would.

use std::time::Duration;

use http::{Method, Request, header};

/// How long the server lets a watch last at most, if it is not told.
const LONGEST_WATCH_SECONDS: u32 = 3600;

pub struct Target {
    pub verb: Verb,
    /// As roles name it, without a subresource.
    pub resource: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    /// With the time after which the server ends it.
    Watch(Duration),
    /// A followed log.
    Stream,
    /// An upgrade to WebSocket, as for an exec.
    Connect,
    Create,
    Update,
    Patch,
    Delete,
}

impl Target {
    pub fn of<B>(request: &Request<B>) -> Target {
        let segments = Vec::from_iter(request.uri().path().split('/').filter(|segment| !segment.is_empty()));
        let (resource, is_collection) = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
                ["namespaces", _, resource, rest @ ..] | [resource, rest @ ..] => (*resource, rest.is_empty()),
                [] => ("", false),
            },
            other => (other.first().copied().unwrap_or_default(), false),
        };
        let query = request.uri().query().unwrap_or_default();
        let parameter = |name| query.split('&').find_map(|pair: &str| pair.strip_prefix(name)?.strip_prefix('='));
        let verb = match *request.method() {
            _ if request.headers().contains_key(header::UPGRADE) => Verb::Connect,
            Method::GET if parameter("watch") == Some("true") => {
                let seconds = parameter("timeoutSeconds").and_then(|seconds| seconds.parse().ok());
                Verb::Watch(Duration::from_secs(seconds.unwrap_or(LONGEST_WATCH_SECONDS).into()))
            }
            Method::GET if parameter("follow") == Some("true") => Verb::Stream,
            Method::GET if is_collection => Verb::List,
            Method::GET => Verb::Get,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => Verb::Create,
        };
        Target { verb, resource: resource.into() }
    }
}

impl Verb {
    pub fn is_write(self) -> bool {
        !matches!(self, Verb::Get | Verb::List | Verb::Watch(_) | Verb::Stream)
    }

    pub fn name(self) -> &'static str {
        match self {
            Verb::Get | Verb::Stream => "get",
            Verb::List => "list",
            Verb::Watch(_) => "watch",
            Verb::Connect => "connect",
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Patch => "patch",
            Verb::Delete => "delete",
        }
    }
}
