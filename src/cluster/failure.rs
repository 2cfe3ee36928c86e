//! What a failed request means for the work that sent it.

use crate::telemetry::logs::describe;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) enum Failure {
    /// The cache was behind, or the namespace is terminating. The watch will catch up.
    Outdated(String),
    /// Validation, a webhook, a quota or RBAC refused this one object.
    Rejected(String),
    /// The API server is down, slow or shedding load.
    Unavailable(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            return Self::Unavailable(describe(&error));
        };
        let message = crate::model::printable(&status.message);
        match status.code {
            404 | 409 => Self::Outdated(message),
            403 if message.contains("because it is being terminated") => Self::Outdated(message),
            422 if message.contains("metadata.uid") => Self::Outdated(message),
            500 if message.contains("webhook") => Self::Rejected(message),
            401 | 429 | 500.. => Self::Unavailable(format!("{} {message}", status.code)),
            _ => Self::Rejected(message),
        }
    }
}
