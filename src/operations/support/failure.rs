//! An error that comes with commands to paste.

use crate::cluster::Cluster;
use crate::domain::diagnosis::Remedy;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    pub remedies: Vec<Remedy>,
}

impl Failure {
    pub fn new(cluster: &Cluster, message: impl Into<String>, remedies: impl IntoIterator<Item = Remedy>) -> Failure {
        let remedies = remedies.into_iter().map(|remedy| remedy.aimed(cluster)).collect();
        Failure { message: message.into(), remedies }
    }

    /// `error` and then what has come of it, with its own remedies before `more`.
    pub fn after(
        cluster: &Cluster,
        error: anyhow::Error,
        outcome: &str,
        more: impl IntoIterator<Item = Remedy>,
    ) -> Failure {
        let message = format!("{}. {outcome}", format!("{error:#}").trim_end_matches('.'));
        let mut failure = Failure::new(cluster, message, more);
        failure.remedies.splice(..0, error.downcast::<Failure>().map(|own| own.remedies).unwrap_or_default());
        failure
    }
}
