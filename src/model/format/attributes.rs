//! The attributes of a Cloud Map instance: their names, their limits, and what every format reads
//! of them. docs/formats.md specifies them.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::api::marks;
use crate::model::ClustersetId;
use crate::model::names::stable_hash;

pub type Attributes = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawInstance {
    pub id: String,
    pub attributes: Attributes,
}

const MAX_ATTRIBUTES: usize = 30;
pub(super) const MAX_VALUE: usize = 1024;
const MAX_TOTAL: usize = 5000;

pub(super) const IPV4: &str = "AWS_INSTANCE_IPV4";
pub(super) const IPV6: &str = "AWS_INSTANCE_IPV6";
pub(super) const ENDPOINT_PORT: &str = "AWS_INSTANCE_PORT";
pub(super) const ENDPOINT_PORT_NAME: &str = "ENDPOINT_PORT_NAME";
pub(super) const ENDPOINT_PROTOCOL: &str = "ENDPOINT_PROTOCOL";
pub(super) const READY: &str = "READY";
pub(super) const HOSTNAME: &str = "HOSTNAME";
pub(super) const NODE: &str = "NODENAME";
pub(super) const CLUSTER: &str = "CLUSTER_ID";
pub(super) const CLUSTERSET: &str = "CLUSTERSET_ID";
pub(super) const PORT_NAME: &str = "SERVICE_PORT_NAME";
pub(super) const PORT: &str = "SERVICE_PORT";
pub(super) const TARGET_PORT: &str = "SERVICE_TARGET_PORT";
pub(super) const PROTOCOL: &str = "SERVICE_PROTOCOL";
pub(super) const TYPE: &str = "SERVICE_TYPE";
pub(super) const CREATED: &str = "SERVICE_EXPORT_CREATION_TIMESTAMP";
/// Not part of equality or of digests: an upgrade must not rewrite every instance.
pub(super) const CONTROLLER: &str = "K8S_CONTROLLER";
const AWS_KEYS: [&str; 16] = [
    IPV4,
    IPV6,
    ENDPOINT_PORT,
    ENDPOINT_PORT_NAME,
    ENDPOINT_PROTOCOL,
    READY,
    HOSTNAME,
    NODE,
    CLUSTER,
    CLUSTERSET,
    PORT_NAME,
    PORT,
    TARGET_PORT,
    PROTOCOL,
    TYPE,
    CREATED,
];

const OUR_PREFIX: &str = "MCS_";
/// In place of `CLUSTERSET_ID`, to stay out of the AWS controller's queries.
pub(super) const HIDDEN_CLUSTERSET: &str = "MCS_CLUSTERSET_ID";
/// Of a beacon or a page: the UID of its cluster's `kube-system`.
pub(super) const UID: &str = "MCS_UID";
pub(super) const SPEC: &str = "MCS_SPEC";
pub(super) const STAMP: &str = "MCS_STAMP";
pub(super) const PLACEHOLDER: &str = "MCS_PLACEHOLDER";
pub(super) const SERVING: &str = "MCS_SERVING";
pub(super) const TERMINATING: &str = "MCS_TERMINATING";
pub(super) const ROUTABLE: &str = "MCS_ROUTABLE";
pub(super) const ZONE: &str = "MCS_ZONE";
pub(super) const HINT: &str = "MCS_HINT";
pub(super) const ZONE_ID: &str = "MCS_ZONE_ID";

/// The part of a record that made us skip it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    Address,
    Port,
    ClusterId,
    Label,
    Readiness,
    Timestamp,
    Size,
    /// Only the spec is skipped: the plain attributes count.
    Spec,
    Beacon,
    Page,
    /// A later release wrote the page.
    PageVersion,
    /// Its cluster's pages hold too much.
    PageLimit,
}

impl Flaw {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Port => "port",
            Self::ClusterId => "cluster_id",
            Self::Label => "label",
            Self::Readiness => "readiness",
            Self::Timestamp => "timestamp",
            Self::Size => "size",
            Self::Spec => "spec",
            Self::Beacon => "beacon",
            Self::Page => "page",
            Self::PageVersion => "page_version",
            Self::PageLimit => "page_limit",
        }
    }
}

pub(super) fn controller_version() -> String {
    format!("{} {}", marks::CONTROLLER, env!("CARGO_PKG_VERSION"))
}

/// Adds what others had put on the instance, as far as Cloud Map's limits allow.
pub(crate) fn keep_foreign(attributes: &mut Attributes, foreign: &[(String, String)]) {
    for (key, value) in foreign {
        if attributes.len() < MAX_ATTRIBUTES
            && size(attributes) + key.len() + value.len() <= MAX_TOTAL
        {
            attributes
                .entry(key.clone())
                .or_insert_with(|| value.clone());
        }
    }
}

pub(crate) fn foreign(attributes: &Attributes) -> Vec<(String, String)> {
    let added = attributes.iter().filter(|(key, _)| !is_ours(key));
    added
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

pub(super) fn is_ours(key: &str) -> bool {
    is_digested(key) || key == CONTROLLER
}

fn is_digested(key: &str) -> bool {
    key.starts_with(OUR_PREFIX) || AWS_KEYS.contains(&key)
}

/// Over the attributes as stored, so that releases which understand different fields agree on it.
pub(crate) fn fingerprint(id: &str, attributes: &Attributes) -> u64 {
    let digested = attributes.iter().filter(|(key, _)| is_digested(key));
    stable_hash(std::iter::once(id).chain(digested.flat_map(|(key, value)| [key.as_str(), value])))
}

/// `None` if the attribute is absent, or does not parse.
pub(super) fn parsed<T: FromStr>(attributes: &Attributes, key: &str) -> Option<T> {
    attributes.get(key)?.parse().ok()
}

/// 0 for an instance without one.
pub(crate) fn stamp(attributes: &Attributes) -> u64 {
    parsed(attributes, STAMP).unwrap_or(0)
}

pub(crate) fn names_a_clusterset(attributes: &Attributes) -> bool {
    attributes.contains_key(CLUSTERSET) || attributes.contains_key(HIDDEN_CLUSTERSET)
}

pub(crate) fn belongs_to(attributes: &Attributes, clusterset: &ClustersetId) -> bool {
    let named = attributes
        .get(CLUSTERSET)
        .or_else(|| attributes.get(HIDDEN_CLUSTERSET));
    named.is_some_and(|id| id == clusterset.as_str())
}

/// Whether the AWS controller's queries pass over the instance.
pub(crate) fn is_hidden(attributes: &Attributes) -> bool {
    !attributes.contains_key(CLUSTERSET)
}

pub(super) fn size(attributes: &Attributes) -> usize {
    attributes
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum()
}

pub(super) fn is_oversized(attributes: &Attributes) -> bool {
    attributes.len() > MAX_ATTRIBUTES || size(attributes) > MAX_TOTAL
}

/// The attributes that hold a long text: `KEY`, `KEY_1`, `KEY_2` and so on.
fn piece_keys(key: &str) -> impl Iterator<Item = String> {
    std::iter::once(key.into()).chain((1..).map(move |index| format!("{key}_{index}")))
}

/// `text` must be ASCII.
pub(super) fn put_long(attributes: &mut Attributes, key: &str, text: &str) {
    for (key, piece) in piece_keys(key).zip(text.as_bytes().chunks(MAX_VALUE)) {
        attributes.insert(key, String::from_utf8_lossy(piece).into());
    }
}

pub(super) fn get_long(attributes: &Attributes, key: &str) -> Option<String> {
    let pieces = piece_keys(key).map_while(|key| attributes.get(&key).cloned());
    pieces.reduce(|text, piece| text + &piece)
}
