//! What a failed request means, and whether it may have taken effect.

use kube::core::Status;
use kube::core::response::reason;

/// In characters, of a message from the server.
const MESSAGE_LIMIT: usize = 1024;

/// Each text is the server's message. Only a request that is `InDoubt` can have had an effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The object, or the namespace for a new one.
    #[error("{0}")]
    Missing(String),
    /// A 404 that names no object. It is about the kind, or is a proxy's, and does not show that anything was deleted.
    #[error("{0}")]
    Unserved(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Exists(String),
    /// The object has changed since it was read.
    #[error("{0}")]
    Conflict(String),
    /// The server no longer has the version that was asked for.
    #[error("{0}")]
    Expired(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Throttled(String),
    /// For any other reason, by the server or before it was sent.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    InDoubt(Doubt),
    #[error("not sent, as the lease was not renewed in time")]
    NotLeader,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("{0}")]
    ServerError(String),
    #[error("no usable answer from the API server: the request timed out")]
    TimedOut,
    #[error("no usable answer from the API server: {0}")]
    NoAnswer(String),
    #[error("no usable answer from the API server: {0}")]
    Undecodable(String),
}

impl ApiError {
    pub fn no_answer(cause: impl Into<anyhow::Error>) -> ApiError {
        ApiError::InDoubt(Doubt::NoAnswer(format!("{:#}", cause.into())))
    }
}

/// Use this before showing any error of kube's, which may quote a reply.
impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> ApiError {
        let undecodable = |why| ApiError::InDoubt(Doubt::Undecodable(why));
        match error {
            kube::Error::Api(status) => of_status(*status),
            kube::Error::Service(error) => match (error.downcast_ref::<ApiError>(), error.to_string()) {
                (Some(ours), _) => ours.clone(),
                (None, text) => error.downcast::<kube::Error>().map_or(no_answer(text), |inner| (*inner).into()),
            },
            kube::Error::ReadEvents(error) => {
                error.downcast::<kube::Error>().map_or_else(ApiError::no_answer, Into::into)
            }
            // serde's other messages quote the value, which may be a secret's.
            kube::Error::SerdeError(error) if error.to_string().starts_with("missing field") => {
                undecodable(error.to_string())
            }
            kube::Error::SerdeError(error) => {
                undecodable(format!("it is not the JSON that we expect, at {}:{}", error.line(), error.column()))
            }
            kube::Error::FromUtf8(_) => undecodable("it is not UTF-8 text".into()),
            kube::Error::BuildRequest(error) => ApiError::Refused(error.to_string()),
            kube::Error::HttpError(error) => ApiError::Refused(error.to_string()),
            error => no_answer(error.to_string()),
        }
    }
}

fn no_answer(why: String) -> ApiError {
    ApiError::InDoubt(Doubt::NoAnswer(why))
}

fn of_status(status: Status) -> ApiError {
    let message = status.message.chars().take(MESSAGE_LIMIT).collect();
    match status.code {
        401 => ApiError::Unauthorized(message),
        403 => ApiError::Forbidden(message),
        404 if status.details.is_some_and(|details| !details.name.is_empty()) => ApiError::Missing(message),
        404 => ApiError::Unserved(message),
        409 if status.reason == reason::ALREADY_EXISTS => ApiError::Exists(message),
        409 => ApiError::Conflict(message),
        410 => ApiError::Expired(message),
        422 => ApiError::Invalid(message),
        429 => ApiError::Throttled(message),
        300..=407 | 411..=499 => ApiError::Refused(message),
        _ => ApiError::InDoubt(Doubt::ServerError(message)),
    }
}

/// None if the object is missing. `Api::get_opt` would take any 404 for that.
pub fn optional<T>(result: Result<T, impl Into<ApiError>>) -> Result<Option<T>, ApiError> {
    match result.map_err(Into::into) {
        Err(ApiError::Missing(_)) => Ok(None),
        result => result.map(Some),
    }
}
