//! A request that failed, in words for the user.

use connection::{ApiError, Doubt};

use super::Cluster;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Forbidden(String),
    /// The object, or the namespace for a new one.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Exists(String),
    /// The object has changed since it was read.
    #[error("{0}")]
    Conflict(String),
    #[error("the cluster does not serve {0}; install the CRDs, which the command doctor checks")]
    Unserved(String),
    /// A write may have taken effect.
    #[error("{0}")]
    InDoubt(String),
    #[error("{0}")]
    Other(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// None if the user's rights forbid it.
pub fn if_allowed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Forbidden(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// None if it is forbidden or does not exist.
pub fn if_there<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Missing(_) | Error::Unserved(_)) => Ok(None),
        outcome => if_allowed(outcome),
    }
}

impl Cluster {
    pub fn error(&self, error: kube::Error) -> Error {
        let server = &self.server;
        let unanswered = |why: &str| Error::InDoubt(format!("no answer from the API server at {server}: {why}"));
        match ApiError::from(error) {
            ApiError::Forbidden(message) => Error::Forbidden(message),
            ApiError::Missing(message) => Error::Missing(message),
            ApiError::Exists(message) => Error::Exists(message),
            ApiError::Conflict(message) => Error::Conflict(message),
            ApiError::Unserved(_) => Error::Unserved("this kind".into()),
            ApiError::Unauthorized(message) => {
                Error::Other(format!("the server does not accept your credentials ({message}); log in again"))
            }
            ApiError::InDoubt(Doubt::ServerError(message)) => Error::InDoubt(message),
            ApiError::InDoubt(Doubt::TimedOut) => unanswered("timed out; see --request-timeout"),
            ApiError::InDoubt(Doubt::NoAnswer(why)) => unanswered(&why),
            ApiError::InDoubt(Doubt::Undecodable(why)) => {
                Error::InDoubt(format!("{server} did not answer as an API server: {why}"))
            }
            error => Error::Other(error.to_string()),
        }
    }
}

impl Error {
    pub(super) fn of_write(self) -> Error {
        match self {
            Error::InDoubt(why) => Error::InDoubt(format!("{why}. The request may have taken effect")),
            error => error,
        }
    }
}
