//! The errors that callers see.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

/// The code of a call that got no answer. Over HTTP the connection is closed.
pub const CONNECTION_LOST: &str = "ConnectionLost";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub code: String,
    pub message: String,
    pub status: u16,
    /// The error's own members, such as `DuplicateOperationId`.
    pub members: BTreeMap<&'static str, String>,
}

pub(crate) type Answer<T = Value> = Result<T, ApiError>;

impl ApiError {
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        let status = match code {
            "InternalFailure" => 500,
            "ServiceUnavailable" => 503,
            _ => 400,
        };
        Self {
            code: code.to_owned(),
            message: message.into(),
            status,
            members: BTreeMap::new(),
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidInput", message)
    }

    pub(crate) fn not_found(kind: &str, name: &str) -> Self {
        Self::new(
            &format!("{kind}NotFound"),
            format!("{kind} {name:?} was not found"),
        )
    }

    pub(crate) fn duplicate(operation_id: &str) -> Self {
        Self::new(
            "DuplicateRequest",
            "Another operation on this resource is in progress",
        )
        .with("DuplicateOperationId", operation_id)
    }

    pub(crate) fn connection_lost() -> Self {
        Self::new(
            CONNECTION_LOST,
            "The connection closed before an answer came",
        )
    }

    pub(crate) fn with(mut self, member: &'static str, value: &str) -> Self {
        self.members.insert(member, value.to_owned());
        self
    }

    pub(crate) fn use_model_status(&mut self) {
        self.status = match self.code.as_str() {
            "DuplicateRequest" | "ResourceInUse" => 409,
            "RequestLimitExceeded" => 429,
            code if code.ends_with("NotFound") || code == "ResourceNotFoundException" => 404,
            _ => self.status,
        };
    }

    pub fn is_connection_lost(&self) -> bool {
        self.code == CONNECTION_LOST
    }

    /// The error as awsJson1.1 sends it.
    pub fn body(&self) -> Value {
        let mut body = json!({ "__type": self.code, "Message": self.message });
        for (member, value) in &self.members {
            body[*member] = json!(value);
        }
        body
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for ApiError {}
