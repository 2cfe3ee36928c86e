//! The call log.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::action::is_write;

/// The result of a call that succeeded.
pub const OK: &str = "OK";
/// The result of a call that succeeded, but whose sender never heard so.
pub const RESPONSE_LOST: &str = "ResponseLost";
/// The result of a call that was answered with an empty body, and not served.
pub const EMPTY_REPLY: &str = "EmptyReply";

/// One attempt, whether it was served or refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Since the simulator was made.
    pub at: Duration,
    pub account: String,
    pub region: String,
    /// The access key, or `<access key>@<role name>` under an assumed role.
    pub caller: String,
    pub host: String,
    pub operation: String,
    /// By name, even when the call gave an id; the id itself if it names nothing.
    pub namespace: Option<String>,
    pub service: Option<String>,
    pub instance: Option<String>,
    /// [`OK`], [`RESPONSE_LOST`], [`EMPTY_REPLY`] or the error code.
    pub result: String,
    /// A discovery call that was not refused at the door.
    pub billable: bool,
}

impl Call {
    pub fn is_ok(&self) -> bool {
        self.result == OK
    }

    pub fn is_write(&self) -> bool {
        is_write(&self.operation)
    }

    pub fn is_throttled(&self) -> bool {
        matches!(
            self.result.as_str(),
            "ThrottlingException" | "RequestLimitExceeded"
        )
    }

    /// Whether `caller` made it, under an assumed role or not.
    pub fn is_by(&self, caller: &str) -> bool {
        self.caller
            .strip_prefix(caller)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('@'))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.namespace, &self.service, &self.instance];
        let target: Vec<&str> = parts
            .into_iter()
            .filter_map(|part| part.as_deref())
            .collect();
        let line = format!(
            "{:9.3} {} {} {} {} {} {} {}",
            self.at.as_secs_f64(),
            self.account,
            self.region,
            self.host,
            self.caller,
            self.operation,
            target.join("/"),
            self.result
        );
        // Callers chose most of these words.
        write!(f, "{}", line.escape_debug())
    }
}

/// A position in the log. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub(crate) index: usize,
    pub(crate) at: Duration,
}

/// A stretch of the log, narrowed by chaining: `calls.by("east").writes().count()`.
#[derive(Clone, Debug)]
pub struct Calls {
    pub(crate) calls: Vec<Arc<Call>>,
    pub(crate) span: Duration,
}

impl Calls {
    pub fn matching(&self, keep: impl Fn(&Call) -> bool) -> Self {
        Self {
            calls: self
                .calls
                .iter()
                .filter(|call| keep(call))
                .cloned()
                .collect(),
            span: self.span,
        }
    }

    pub fn by(&self, caller: &str) -> Self {
        self.matching(|call| call.is_by(caller))
    }

    pub fn operation(&self, operation: &str) -> Self {
        self.matching(|call| call.operation == operation)
    }

    pub fn namespace(&self, name: &str) -> Self {
        self.matching(|call| call.namespace.as_deref() == Some(name))
    }

    pub fn service(&self, name: &str) -> Self {
        self.matching(|call| call.service.as_deref() == Some(name))
    }

    pub fn result(&self, code: &str) -> Self {
        self.matching(|call| call.result == code)
    }

    pub fn succeeded(&self) -> Self {
        self.matching(Call::is_ok)
    }

    pub fn failed(&self) -> Self {
        self.matching(|call| !call.is_ok())
    }

    pub fn writes(&self) -> Self {
        self.matching(Call::is_write)
    }

    pub fn throttled(&self) -> Self {
        self.matching(Call::is_throttled)
    }

    pub fn billable(&self) -> Self {
        self.matching(|call| call.billable)
    }

    pub fn count(&self) -> usize {
        self.calls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// The time from the mark to the moment that the log was read.
    pub fn span(&self) -> Duration {
        self.span
    }

    pub fn per_second(&self) -> f64 {
        if self.is_empty() {
            0.0
        } else {
            self.count() as f64 / self.span.as_secs_f64()
        }
    }

    pub fn per_operation(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for call in self.iter() {
            *counts.entry(call.operation.clone()).or_default() += 1;
        }
        counts
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls.iter().map(Arc::as_ref)
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|call| writeln!(f, "{call}"))
    }
}
