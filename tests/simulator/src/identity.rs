//! Who calls, and what they may do.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::action::is_write;
use crate::config::{DEFAULT_ACCOUNT, DEFAULT_REGION};

/// What a request says about its sender.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// Also the caller's name in the call log.
    pub access_key: String,
    pub region: String,
    /// The host that the request was addressed to; empty in process.
    pub host: String,
}

impl Caller {
    pub fn new(access_key: &str) -> Self {
        Self {
            access_key: access_key.to_owned(),
            region: DEFAULT_REGION.to_owned(),
            host: String::new(),
        }
    }

    pub fn in_region(mut self, region: &str) -> Self {
        region.clone_into(&mut self.region);
        self
    }
}

/// What stands behind an access key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub account: String,
    pub permissions: Permissions,
    pub expired: bool,
}

impl Default for Identity {
    fn default() -> Self {
        Self {
            account: DEFAULT_ACCOUNT.to_owned(),
            permissions: Permissions::All,
            expired: false,
        }
    }
}

/// An IAM role. Its account is the one in its ARN, and its sessions are logged as
/// `<access key>@<role name>`.
#[derive(Clone, Debug, Default)]
pub struct Role {
    /// When set, `AssumeRole` must present it.
    pub external_id: Option<String>,
    pub permissions: Permissions,
    /// When set, overrides `DurationSeconds`, which cannot go below 15 minutes.
    pub session_lifetime: Option<Duration>,
}

/// Actions are written `service:Action`; a bare name means `servicediscovery:`, and a final `*`
/// matches any ending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Permissions {
    #[default]
    All,
    ReadOnly,
    Deny(BTreeSet<String>),
    Only(BTreeSet<String>),
}

impl Permissions {
    pub fn deny(actions: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::Deny(
            actions
                .into_iter()
                .map(|action| action.as_ref().to_owned())
                .collect(),
        )
    }

    pub fn only(actions: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::Only(
            actions
                .into_iter()
                .map(|action| action.as_ref().to_owned())
                .collect(),
        )
    }

    pub(crate) fn allows(&self, action: &str) -> bool {
        let (service, name) = split_action(action);
        let covers = |pattern: &String| {
            let (pattern_service, pattern_name) = split_action(pattern);
            let name_matches = pattern_name
                .strip_suffix('*')
                .map_or(pattern_name == name, |prefix| name.starts_with(prefix));
            pattern == "*" || (pattern_service == service && name_matches)
        };
        match self {
            Self::All => true,
            Self::ReadOnly => !is_write(name),
            Self::Deny(patterns) => !patterns.iter().any(covers),
            Self::Only(patterns) => patterns.iter().any(covers),
        }
    }
}

pub(crate) fn split_action(action: &str) -> (&str, &str) {
    action
        .split_once(':')
        .unwrap_or(("servicediscovery", action))
}
