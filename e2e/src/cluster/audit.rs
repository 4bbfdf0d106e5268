//! The API server's own record of what service accounts asked of it.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use jiff::Timestamp;
use serde_json::Value;

use crate::api::Fields;

pub struct Audit {
    file: PathBuf,
    /// When the API server was starting. It forbids everything until it has read its roles.
    starts: Mutex<Vec<Range<Timestamp>>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The service account's name, without its namespace.
    pub account: String,
    pub user_agent: String,
    pub verb: String,
    /// With its subresource, as in `volumesnapshots/status`. Empty for discovery.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    /// Refused by RBAC. Other causes of a 403, such as a terminating namespace, do not count.
    pub denied: bool,
    pub received: Timestamp,
}

impl Audit {
    pub(super) fn new(file: PathBuf) -> Self {
        Self { file, starts: Mutex::default() }
    }

    pub(super) fn note_start(&self, until_ready: Range<Timestamp>) {
        self.starts.lock().unwrap().push(until_ready);
    }

    /// The present end of the record.
    pub fn mark(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    /// The requests answered since `mark`. A watch counts when it starts.
    pub fn since(&self, mark: u64) -> Vec<Request> {
        let mut file = File::open(&self.file).expect("the cluster keeps an audit log");
        file.seek(SeekFrom::Start(mark)).expect("a file can be sought");
        // The first and the last line may be partial.
        let lines = BufReader::new(file).lines().map_while(Result::ok);
        lines.filter_map(|line| Request::parse(&serde_json::from_str(&line).ok()?)).collect()
    }

    /// The requests since `mark` that were refused for want of a right. A look at whether groups are allowed, which
    /// every default start takes, does not count.
    pub fn denied_since(&self, mark: u64) -> Vec<Request> {
        let starts = self.starts.lock().unwrap();
        let is_early = |request: &Request| starts.iter().any(|start| start.contains(&request.received));
        let is_look = |request: &Request| request.verb == "list" && request.resource.starts_with("volumegroupsnapshot");
        self.since(mark)
            .into_iter()
            .filter(|request| request.denied && !is_early(request) && !is_look(request))
            .collect()
    }
}

impl Request {
    fn parse(event: &Value) -> Option<Self> {
        let stage = if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" };
        if event["stage"] != stage {
            return None;
        }
        let resource = [event.text("/objectRef/resource"), event.text("/objectRef/subresource")].join("/");
        Some(Self {
            account: event.text("/user/username").rsplit(':').next()?.into(),
            user_agent: event.text("/userAgent").into(),
            verb: event.text("/verb").into(),
            resource: resource.trim_end_matches('/').into(),
            namespace: event.text("/objectRef/namespace").into(),
            name: event.text("/objectRef/name").into(),
            uri: event.text("/requestURI").into(),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default().try_into().ok()?,
            denied: event["annotations"]["authorization.k8s.io/decision"] == "forbid",
            received: event.text("/requestReceivedTimestamp").parse().ok()?,
        })
    }

    /// Asking for one's own rights is a `create` that stores nothing.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && self.resource != "selfsubjectaccessreviews"
    }

    /// Watches and leases, which go on whether or not there is work.
    pub fn is_background(&self) -> bool {
        self.verb == "watch" || self.resource == "leases"
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}: {} {} -> {}", self.account, self.verb, self.uri, self.code)
    }
}
