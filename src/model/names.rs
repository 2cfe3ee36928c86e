//! Names that are checked once, into types that cannot be wrong.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error(
        "a cluster id must be one DNS label: 1 to 63 lower-case letters, digits and dashes, with no dash at either end"
    )]
    Cluster,
    #[error("a clusterset id must be 1 to 128 ASCII characters without spaces")]
    Clusterset,
    #[error("write NAMESPACE/NAME, both of them DNS labels")]
    Service,
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

pub(crate) fn is_label_value(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || text.len() <= 63
            && text
                .chars()
                .all(|c| alphanumeric(c) || matches!(c, '-' | '_' | '.'))
            && text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
}

/// The form of label keys, annotation keys and `appProtocol`.
pub(crate) fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(p, name)| (Some(p), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Go's spellings, which the AWS controller's flags and records use.
pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Outside text as one bounded line that cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    const LONGEST: usize = 900;
    let mut line = String::new();
    for c in text.chars() {
        if line.len() >= LONGEST {
            line.push_str("...");
            break;
        }
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// The first 64 bits of SHA-256 over the parts, each followed by a zero byte. Stored names and
/// digests depend on it, so it never changes.
pub(crate) fn stable_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hasher
        .finalize()
        .iter()
        .take(8)
        .fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// Twelve hexadecimal digits of [`stable_hash`], for use in names.
pub(crate) fn short_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    format!("{:012x}", stable_hash(parts) >> 16)
}

macro_rules! checked_name {
    ($name:ident, $valid:expr, $error:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                $valid(text).then(|| Self(text.into())).ok_or($error)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

fn is_clusterset_id(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

checked_name!(ClusterId, is_dns_label, InvalidName::Cluster);
checked_name!(ClustersetId, is_clusterset_id, InvalidName::Clusterset);

/// A service of the clusterset, held as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct ServiceKey(Arc<str>);

impl ServiceKey {
    pub fn new(namespace: &str, name: &str) -> Option<Self> {
        (is_dns_label(namespace) && is_dns_label(name)).then(|| Self::unchecked(namespace, name))
    }

    /// For an object that the API server admitted, whose name may yet be no Service's.
    pub fn unchecked(namespace: &str, name: &str) -> Self {
        Self(format!("{namespace}/{name}").into())
    }

    pub fn is_valid(&self) -> bool {
        is_dns_label(self.namespace()) && is_dns_label(self.name())
    }

    pub fn namespace(&self) -> &str {
        self.0
            .split_once('/')
            .map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ServiceKey {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let (namespace, name) = text.split_once('/').ok_or(InvalidName::Service)?;
        Self::new(namespace, name).ok_or(InvalidName::Service)
    }
}

impl fmt::Display for ServiceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_id_is_one_dns_label() {
        for good in ["a", "123", "eu-1", &"a".repeat(63)] {
            assert!(good.parse::<ClusterId>().is_ok(), "{good}");
        }
        for bad in ["", "A", "a.b", "-a", "a-", "a_b", "é", &"a".repeat(64)] {
            assert_eq!(bad.parse::<ClusterId>(), Err(InvalidName::Cluster), "{bad}");
        }
    }

    #[test]
    fn printable_text_has_no_control_characters_and_a_bounded_length() {
        assert_eq!(
            printable("a\n\u{1b}[31m\u{202e}é"),
            "a\\n\\u{1b}[31m\\u{202e}é"
        );
        assert_eq!(printable(&"x".repeat(5000)).len(), 903);
    }
}
