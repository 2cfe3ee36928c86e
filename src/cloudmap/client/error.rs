//! Cloud Map's errors, by what can be done about them.

use std::fmt;

use super::operation::Operation;
use crate::model::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Throttled,
    Denied,
    Unavailable,
    Timeout,
    Quota,
    NotFound,
    Conflict,
    Invalid,
}

impl ErrorKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Denied => "denied",
            Self::Unavailable => "unavailable",
            Self::Timeout => "timeout",
            Self::Quota => "quota",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::Invalid => "invalid",
        }
    }

    /// By the code alone: AWS's statuses differ from its model's. Codes in capitals are those of failed operations.
    fn of(code: &str) -> Self {
        match code {
            "ThrottlingException"
            | "Throttling"
            | "RequestLimitExceeded"
            | "TooManyRequestsException"
            | "THROTTLED_REQUEST" => Self::Throttled,
            "ResourceLimitExceeded" => Self::Quota,
            "DuplicateRequest"
            | "ResourceInUse"
            | "NamespaceAlreadyExists"
            | "ServiceAlreadyExists" => Self::Conflict,
            "InvalidInput" | "ValidationException" | "TooManyTagsException" => Self::Invalid,
            "UnrecognizedClientException"
            | "InvalidClientTokenId"
            | "InvalidSignatureException"
            | "MissingAuthenticationTokenException"
            | "EXPIRED_TOKEN" => Self::Denied,
            _ if Error::is_code_of_denial(code) || code.starts_with("ExpiredToken") => Self::Denied,
            // Only Cloud Map's own codes: a proxy's "NotFound" must not read as an empty service.
            "NamespaceNotFound"
            | "ServiceNotFound"
            | "InstanceNotFound"
            | "OperationNotFound"
            | "NAMESPACE_NOT_FOUND"
            | "SERVICE_NOT_FOUND"
            | "INSTANCE_NOT_FOUND" => Self::NotFound,
            _ => Self::Unavailable,
        }
    }
}

/// It prints as the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub operation: Operation,
    /// Empty if Cloud Map did not answer.
    pub code: String,
    pub detail: String,
    /// The operation, namespace or service that a conflict names.
    pub reference: Option<String>,
    /// A write may have been applied all the same.
    pub uncertain: bool,
    /// `detail` is a whole message of our own.
    explained: bool,
}

impl Error {
    /// An error that Cloud Map answered with.
    pub fn answered(operation: Operation, code: &str, message: &str) -> Self {
        let kind = ErrorKind::of(code);
        Self {
            code: printable(code),
            uncertain: kind == ErrorKind::Unavailable,
            ..Self::unanswered(operation, kind, message)
        }
    }

    pub fn unanswered(operation: Operation, kind: ErrorKind, detail: &str) -> Self {
        let uncertain = kind != ErrorKind::Denied;
        Self {
            kind,
            operation,
            code: String::new(),
            detail: printable(detail),
            reference: None,
            uncertain,
            explained: false,
        }
    }

    /// A reply that claims success and lacks `member`, which a real one always has.
    pub fn incomplete(operation: Operation, member: &str) -> Self {
        Self::bad_reply(operation, &format!("has no {member}"))
    }

    /// A reply that claims success and cannot be right. A write may have been applied or not.
    pub fn bad_reply(operation: Operation, flaw: &str) -> Self {
        let message = format!(
            "The reply to {operation} {flaw}, so the call counts as failed. Check AWS's status, and any proxy on the way to Cloud Map"
        );
        Self {
            uncertain: true,
            ..Self::ours(operation, ErrorKind::Unavailable, &message)
        }
    }

    /// An error that the controller raises itself. `message` has the cause and the remedy.
    pub fn ours(operation: Operation, kind: ErrorKind, message: &str) -> Self {
        Self {
            uncertain: false,
            explained: true,
            ..Self::unanswered(operation, kind, message)
        }
    }

    /// Whether trying again soon may help.
    pub fn is_transient(&self) -> bool {
        !matches!(
            self.kind,
            ErrorKind::Denied | ErrorKind::Quota | ErrorKind::Invalid
        )
    }

    /// The credentials are good, and IAM does not allow them this call.
    pub fn is_permission_denied(&self) -> bool {
        Self::is_code_of_denial(&self.code)
    }

    /// Whether AWS answers with this code where IAM does not allow a call.
    pub fn is_code_of_denial(code: &str) -> bool {
        code.starts_with("AccessDenied") || ["NotAuthorized", "ACCESS_DENIED"].contains(&code)
    }

    /// There are no credentials, or AWS does not accept them.
    pub fn is_about_credentials(&self) -> bool {
        self.kind == ErrorKind::Denied && !self.is_permission_denied()
    }

    pub fn is_outage(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Denied | ErrorKind::Unavailable | ErrorKind::Timeout
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            operation,
            code,
            detail,
            ..
        } = self;
        match self.kind {
            _ if self.explained => f.write_str(detail),
            ErrorKind::Throttled => write!(
                f,
                "Cloud Map throttles {operation}. Other callers in this account use up its rate; the controller slows down and retries"
            ),
            ErrorKind::Denied if code.is_empty() && detail.contains("sts:TagSession") => write!(
                f,
                "STS refuses the role for Cloud Map ({detail}). EKS Pod Identity passes its session tags on, so allow \
                 sts:TagSession beside sts:AssumeRole, both in the pod role's policy and in that role's trust policy"
            ),
            ErrorKind::Denied if code.is_empty() && detail.contains("sts:AssumeRole") => write!(
                f,
                "STS refuses the role for Cloud Map ({detail}). Check the role's ARN, its trust policy and any external id"
            ),
            ErrorKind::Denied if code.is_empty() => write!(
                f,
                "No AWS credentials for Cloud Map could be had ({detail}). Set up IRSA, EKS Pod Identity or another source of credentials"
            ),
            ErrorKind::Denied if self.is_about_credentials() => write!(
                f,
                "AWS rejects the credentials for Cloud Map ({code}: {detail}). Renew them or repair their source, such as IRSA or \
                 EKS Pod Identity, and check the node's clock"
            ),
            ErrorKind::Denied => write!(
                f,
                "Cloud Map denied {operation} ({code}: {detail}). Allow servicediscovery:{operation} in the IAM policy"
            ),
            ErrorKind::Unavailable => write!(
                f,
                "Cloud Map is unavailable for {operation} ({code}{}{detail}). Check AWS's status and the network path to its endpoint",
                if code.is_empty() || detail.is_empty() { "" } else { ": " }
            ),
            ErrorKind::Timeout => write!(
                f,
                "Cloud Map did not answer {operation} in time. Check the network path to its endpoint, or raise --cloud-map-timeout"
            ),
            ErrorKind::Quota if *operation == Operation::CreateHttpNamespace => f.write_str(
                "The Cloud Map quota \"Namespaces per Region\" is used up. Raise it in Service Quotas, remove empty namespaces \
                 with `cloudmap-mcs prune --empty --yes`, or use --cloud-map-namespace or --cloud-map-format=packed, which need only one",
            ),
            ErrorKind::Quota if *operation == Operation::RegisterInstance => f.write_str(
                "The Cloud Map quota \"Instances per namespace\" (or the fixed \"Instances per service\") is used up, so some \
                 endpoints are not registered. Raise the quota in Service Quotas, export fewer endpoints or ports, or use \
                 --cloud-map-format=packed, which keeps a whole cluster in a few instances",
            ),
            ErrorKind::Quota => write!(f, "A Cloud Map quota stops {operation} ({detail}). Raise it in Service Quotas"),
            ErrorKind::Invalid => write!(
                f,
                "Cloud Map rejected {operation} ({code}: {detail}). If the service has DNS records, they must suit its endpoints' addresses"
            ),
            ErrorKind::NotFound | ErrorKind::Conflict => write!(f, "Cloud Map answers {operation} with {code} ({detail}); the controller retries"),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_session_tag_gets_advice_of_its_own() {
        let refusal = "AccessDenied: User: arn:aws:sts::1:assumed-role/pod/x is not authorized to perform: sts:TagSession on resource: arn:aws:iam::2:role/mesh";
        let error = Error::unanswered(Operation::ListNamespaces, ErrorKind::Denied, refusal);
        assert!(
            error
                .to_string()
                .contains("allow sts:TagSession beside sts:AssumeRole, both"),
            "{error}"
        );
    }

    fn answered(code: &str) -> Error {
        Error::answered(Operation::DiscoverInstances, code, "the reason")
    }

    #[test]
    fn only_a_missing_permission_is_blamed_on_iam() {
        for (code, iam) in [
            ("AccessDeniedException", true),
            ("ACCESS_DENIED", true),
            ("ExpiredTokenException", false),
            ("EXPIRED_TOKEN", false),
            ("UnrecognizedClientException", false),
            ("InvalidSignatureException", false),
        ] {
            let error = answered(code);
            assert_eq!(error.to_string().contains("IAM"), iam, "{error}");
            assert_eq!(error.is_about_credentials(), !iam, "{error}");
        }
    }

    #[test]
    fn a_message_keeps_what_cloud_map_said() {
        for code in [
            "InternalFailure",
            "ResourceInUse",
            "ServiceNotFound",
            "InvalidInput",
            "ExpiredToken",
        ] {
            let message = answered(code).to_string();
            assert!(
                message.contains(code) && message.contains("the reason"),
                "{message}"
            );
        }
    }

    #[test]
    fn only_cloud_map_can_say_that_something_does_not_exist() {
        assert_eq!(answered("ServiceNotFound").kind, ErrorKind::NotFound);
        for code in ["NotFound", "RouteNotFound", "NOT_FOUND"] {
            assert_eq!(answered(code).kind, ErrorKind::Unavailable);
        }
    }
}
