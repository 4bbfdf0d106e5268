//! What a plan can ask for. Each step is one request.

use std::fmt;
use std::sync::Arc;

use crate::api::{CreateRequest, Family, Id, List, Meta, Object, Reference, Scope, SecretName, Text, Uid};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Action {
    pub step: Step,
    pub priority: Priority,
    /// The slot at the driver to get first. The key keeps it for as long as its next step asks for the same.
    pub slot: Option<CallSlot>,
    /// Sent once the step has succeeded.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// A live read, which no cache answers.
    Read(Id),
    List(Scope),
    /// Lists this driver's own volume objects, for the copies that they show.
    ListCopies(Text),
    /// Asks the API server's recent history how a snapshot looked when it was removed.
    ReadHistory(Reference),
    Write(Write),
    /// Fetches the secret for this call. Its data never enters a plan.
    ReadSecret(Call),
    Call(Call),
}

/// All but a create apply only to the version that the plan saw.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    Create(Object),
    /// Of metadata and spec.
    Update {
        from: Object,
        to: Object,
    },
    Status {
        from: Object,
        to: Object,
    },
    Delete(Meta),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The content that the call is for.
    pub content: Meta,
    pub driver: Text,
    pub secret: Option<SecretName>,
    pub rpc: Rpc,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rpc {
    Create {
        request: Arc<CreateRequest>,
        volumes: List<Text>,
    },
    /// ListSnapshots or GetVolumeGroupSnapshot.
    Get {
        handle: Text,
        members: List<Text>,
    },
    Delete {
        handle: Text,
        members: List<Text>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Create,
    Get,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Priority {
    /// Someone waits for this, and it goes on with work that has begun.
    InProgress,
    /// Someone waits for this, and more steps follow from it.
    New,
    /// Nobody waits for it.
    Background,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CallSlot {
    pub driver: Text,
    /// The volumes that no other create may be cutting.
    pub volumes: List<Text>,
    pub attempt: Attempt,
}

/// Who goes first at a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Attempt {
    First,
    Repeat,
    AfterTimeout,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub about: Id,
    pub uid: Uid,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    Normal,
    Warning,
}

impl Event {
    pub fn normal(about: &Meta, reason: &'static str, message: impl ToString) -> Event {
        let (uid, message) = (about.uid.clone(), message.to_string());
        Event { about: about.id.clone(), uid, severity: Severity::Normal, reason, message }
    }

    pub fn warning(about: &Meta, reason: &'static str, message: impl ToString) -> Event {
        Event { severity: Severity::Warning, ..Event::normal(about, reason, message) }
    }
}

impl Step {
    /// The one object that this step reads or writes.
    pub fn target(&self) -> Option<&Id> {
        match self {
            Step::Read(id) => Some(id),
            Step::Write(write) => Some(&write.meta().id),
            Step::List(_) | Step::ListCopies(_) | Step::ReadHistory(_) | Step::ReadSecret(_) | Step::Call(_) => None,
        }
    }
}

/// For logs, as an order: "read ...", "delete ...".
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Read(id) => write!(f, "read {id}"),
            Step::ReadHistory(snapshot) => write!(f, "look up how {} went", snapshot.id),
            Step::List(scope) => write!(f, "list {}", scope.kind.resource()),
            Step::ListCopies(driver) => write!(f, "list the volumes of driver {driver}"),
            Step::Write(write @ Write::Create(_)) => write!(f, "create {}", write.meta().id),
            Step::Write(write @ Write::Update { .. }) => write!(f, "update {}", write.meta().id),
            Step::Write(write @ Write::Status { .. }) => write!(f, "write the status of {}", write.meta().id),
            Step::Write(Write::Delete(meta)) => write!(f, "delete {}", meta.id),
            Step::ReadSecret(_) => f.write_str("read the secret for a call"),
            Step::Call(Call { driver, rpc, .. }) => match rpc {
                Rpc::Create { request, .. } => write!(f, "have {driver} create {}", request.name),
                Rpc::Get { handle, .. } => write!(f, "ask {driver} about {handle}"),
                Rpc::Delete { handle, .. } => write!(f, "have {driver} delete {handle}"),
            },
        }
    }
}

impl Write {
    pub fn meta(&self) -> &Meta {
        match self {
            Write::Create(object) | Write::Update { from: object, .. } | Write::Status { from: object, .. } => {
                object.meta()
            }
            Write::Delete(meta) => meta,
        }
    }
}

impl Call {
    pub fn family(&self) -> Family {
        self.content.family()
    }
}

impl Rpc {
    pub fn verb(&self) -> Verb {
        match self {
            Rpc::Create { .. } => Verb::Create,
            Rpc::Get { .. } => Verb::Get,
            Rpc::Delete { .. } => Verb::Delete,
        }
    }
}

impl From<Step> for Action {
    fn from(step: Step) -> Action {
        Action { step, priority: Priority::InProgress, slot: None, events: Vec::new() }
    }
}

impl From<Write> for Action {
    fn from(write: Write) -> Action {
        Step::Write(write).into()
    }
}
