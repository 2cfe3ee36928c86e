//! The rules for names, ids and attributes. Lengths of names are checked as they are read.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::admin::{Attributes, NamespaceKind, ServiceSpec};
use crate::error::{Answer, ApiError};

const MAX_ATTRIBUTES: usize = 30;
const MAX_KEY: usize = 255;
const MAX_VALUE: usize = 1_024;
const MAX_TOTAL: usize = 5_000;

const IPV4: &str = "AWS_INSTANCE_IPV4";
const IPV6: &str = "AWS_INSTANCE_IPV6";
const PORT: &str = "AWS_INSTANCE_PORT";
const CNAME: &str = "AWS_INSTANCE_CNAME";
pub const INITIAL_HEALTH: &str = "AWS_INIT_HEALTH_STATUS";
const KNOWN_KEYS: [&str; 7] = [
    IPV4,
    IPV6,
    PORT,
    CNAME,
    INITIAL_HEALTH,
    "AWS_ALIAS_DNS_NAME",
    "AWS_EC2_INSTANCE_ID",
];

fn check(holds: bool, message: impl FnOnce() -> String) -> Answer<()> {
    if holds {
        Ok(())
    } else {
        Err(ApiError::invalid(message()))
    }
}

fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn is_label(label: &str) -> bool {
    (1..=63).contains(&label.len())
        && label
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label != "_"
}

fn is_host_label(label: &str) -> bool {
    is_label(label) && !label.contains('_')
}

pub fn namespace_name(name: &str, kind: NamespaceKind) -> Answer<()> {
    check(is_printable(name) && !name.starts_with("arn:"), || {
        format!(
            "The namespace name {name:?} must be printable ASCII without spaces, and not start with arn:"
        )
    })?;
    let is_domain = name.contains('.') && name.split('.').all(is_host_label);
    check(kind != NamespaceKind::PublicDns || is_domain, || {
        format!("{name:?} is not a domain name")
    })
}

pub fn service_name(name: &str) -> Answer<()> {
    check(name.split('.').all(is_label), || {
        format!(
            "The service name {name:?} must be dot-separated labels of 1 to 63 of [a-zA-Z0-9_-]"
        )
    })
}

pub fn instance_id(id: &str) -> Answer<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_/:.@-".contains(&byte);
    check(id.bytes().all(allowed), || {
        format!("The instance id {id:?} must match [0-9a-zA-Z_/:.@-]+")
    })
}

pub fn instance_id_as_dns_label(id: &str) -> Answer<()> {
    check(is_host_label(id), || {
        format!("The instance id {id:?} must be one DNS label in a service with SRV records")
    })
}

/// The format of each pair, which also binds the parameters of a query.
pub fn pairs(attributes: &Attributes) -> Answer<()> {
    attributes.iter().try_for_each(|(key, value)| {
        check((1..=MAX_KEY).contains(&key.len()) && is_printable(key), || {
            format!("The attribute key {key:?} must be 1 to {MAX_KEY} printable ASCII characters without spaces")
        })?;
        let characters_fit =
            value.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t')) && !value.starts_with([' ', '\t']);
        check(value.len() <= MAX_VALUE && characters_fit, || {
            format!("The value of {key} must be at most {MAX_VALUE} printable ASCII characters, the first not blank")
        })
    })
}

pub fn attributes(attributes: &Attributes, strict_keys: bool) -> Answer<()> {
    pairs(attributes)?;
    let counted = attributes
        .keys()
        .filter(|key| strict_keys || !KNOWN_KEYS.contains(&key.as_str()))
        .count();
    check(counted <= MAX_ATTRIBUTES, || {
        format!("An instance can have at most {MAX_ATTRIBUTES} custom attributes")
    })?;
    let total: usize = attributes
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum();
    check(total <= MAX_TOTAL, || {
        format!("Attribute keys and values together cannot exceed {MAX_TOTAL} characters")
    })?;
    attributes.iter().try_for_each(|(key, value)| {
        let valid = match key.as_str() {
            IPV4 => value.parse::<Ipv4Addr>().is_ok(),
            IPV6 => value.parse::<Ipv6Addr>().is_ok(),
            PORT => value.parse::<u16>().is_ok(),
            INITIAL_HEALTH => matches!(value.as_str(), "HEALTHY" | "UNHEALTHY"),
            key => !strict_keys || !key.starts_with("AWS_") || KNOWN_KEYS.contains(&key),
        };
        check(valid, || {
            format!("{key}={value:?} is not a valid AWS_ attribute")
        })
    })
}

/// Whether the attributes give the service's DNS records what they need.
pub fn dns_attributes(attributes: &Attributes, service: &ServiceSpec) -> Answer<()> {
    let has = |key: &str| attributes.contains_key(key);
    service.dns_records.keys().try_for_each(|record| {
        let (present, needed) = match record.as_str() {
            "A" => (has(IPV4), IPV4),
            "AAAA" => (has(IPV6), IPV6),
            "CNAME" => (has(CNAME), CNAME),
            _ if !has(PORT) => (false, PORT),
            _ => (
                has(IPV4) || has(IPV6),
                "AWS_INSTANCE_IPV4 or AWS_INSTANCE_IPV6",
            ),
        };
        check(present, || {
            format!("A service with {record} records needs the attribute {needed}")
        })
    })
}
