//! Records as Cloud Map attributes: the AWS controller's, and ours beside them. The format is shared
//! between clusters and releases; docs/formats.md specifies it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::api::{ServiceType, marks};
use crate::model::names::{is_dns_label, is_label_value, parse_bool, stable_hash};
use crate::model::spec::Published;
use crate::model::{
    Binding, ClustersetId, Endpoint, Identity, Protocol, Record, Source, Target, Writer, spec,
};

pub type Attributes = BTreeMap<String, String>;

const MAX_ATTRIBUTES: usize = 30;
const MAX_VALUE: usize = 1024;
const MAX_TOTAL: usize = 5000;

const IPV4: &str = "AWS_INSTANCE_IPV4";
const IPV6: &str = "AWS_INSTANCE_IPV6";
const ENDPOINT_PORT: &str = "AWS_INSTANCE_PORT";
const ENDPOINT_PORT_NAME: &str = "ENDPOINT_PORT_NAME";
const ENDPOINT_PROTOCOL: &str = "ENDPOINT_PROTOCOL";
const READY: &str = "READY";
const HOSTNAME: &str = "HOSTNAME";
const NODE: &str = "NODENAME";
pub(super) const CLUSTER: &str = "CLUSTER_ID";
const CLUSTERSET: &str = "CLUSTERSET_ID";
const PORT_NAME: &str = "SERVICE_PORT_NAME";
const PORT: &str = "SERVICE_PORT";
const TARGET_PORT: &str = "SERVICE_TARGET_PORT";
const PROTOCOL: &str = "SERVICE_PROTOCOL";
const TYPE: &str = "SERVICE_TYPE";
const CREATED: &str = "SERVICE_EXPORT_CREATION_TIMESTAMP";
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
const SPEC: &str = "MCS_SPEC";
const STAMP: &str = "MCS_STAMP";
const PLACEHOLDER: &str = "MCS_PLACEHOLDER";
const SERVING: &str = "MCS_SERVING";
const TERMINATING: &str = "MCS_TERMINATING";
const ZONE: &str = "MCS_ZONE";
const ZONE_ID: &str = "MCS_ZONE_ID";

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
        }
    }
}

pub(super) fn controller_version() -> String {
    format!("{} {}", marks::CONTROLLER, env!("CARGO_PKG_VERSION"))
}

/// `stamp` orders this write among the cluster's others.
pub fn encode(identity: &Identity, record: &Record, stamp: u64) -> Attributes {
    let mut attributes = Attributes::new();
    let mut put =
        |key: &str, value: &dyn ToString| attributes.insert(key.into(), value.to_string());
    put(CLUSTER, &identity.cluster);
    put(
        if record.visible {
            CLUSTERSET
        } else {
            HIDDEN_CLUSTERSET
        },
        &identity.clusterset,
    );
    put(TYPE, &record.service_type.as_str());
    put(CREATED, &record.created_millis);
    put(CONTROLLER, &controller_version());
    put(STAMP, &stamp);
    if let Some(Target { endpoint, binding }) = &record.target {
        put(
            if endpoint.address.is_ipv4() {
                IPV4
            } else {
                IPV6
            },
            &endpoint.address,
        );
        put(READY, &endpoint.ready);
        put(SERVING, &endpoint.serving);
        put(TERMINATING, &endpoint.terminating);
        put(HOSTNAME, &endpoint.hostname.as_deref().unwrap_or_default());
        put(NODE, &endpoint.node.as_deref().unwrap_or_default());
        for (key, zone) in [(ZONE, &endpoint.zone), (ZONE_ID, &endpoint.zone_id)] {
            if let Some(zone) = zone {
                put(key, zone);
            }
        }
        if let Some(binding) = binding {
            put(ENDPOINT_PORT, &binding.endpoint_port);
            put(ENDPOINT_PORT_NAME, &binding.name);
            put(ENDPOINT_PROTOCOL, &binding.protocol.as_str());
            put(PORT_NAME, &binding.name);
            put(PORT, &binding.service_port);
            put(TARGET_PORT, &binding.target_port);
            put(PROTOCOL, &binding.protocol.as_str());
        }
    } else {
        put(PLACEHOLDER, &true);
    }
    if let Some(published) = &record.spec {
        put_long(
            &mut attributes,
            SPEC,
            &spec::encode(&identity.uid, published),
        );
    }
    attributes
}

/// A service with DNS records refuses an instance without an address or a port. These are reserved
/// for documentation, and readers of the record ignore them.
pub fn pad_for_dns(attributes: &mut Attributes) {
    if attributes.contains_key(PLACEHOLDER) {
        attributes.insert(IPV4.into(), "192.0.2.1".into());
        attributes.insert(IPV6.into(), "2001:db8::1".into());
    }
    attributes
        .entry(ENDPOINT_PORT.into())
        .or_insert_with(|| "9".into());
}

/// Adds what others had put on the instance, as far as Cloud Map's limits allow.
pub fn keep_foreign(attributes: &mut Attributes, foreign: &[(String, String)]) {
    for (key, value) in foreign {
        if attributes.len() < MAX_ATTRIBUTES
            && size(attributes) + key.len() + value.len() <= MAX_TOTAL
        {
            attributes.insert(key.clone(), value.clone());
        }
    }
}

pub fn foreign(attributes: &Attributes) -> Vec<(String, String)> {
    let added = attributes
        .iter()
        .filter(|(key, _)| !is_digested(key) && *key != CONTROLLER);
    added
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn is_digested(key: &str) -> bool {
    key.starts_with(OUR_PREFIX) || AWS_KEYS.contains(&key)
}

/// Over the attributes as stored, so that releases which understand different fields agree on it.
pub fn fingerprint(id: &str, attributes: &Attributes) -> u64 {
    let digested = attributes.iter().filter(|(key, _)| is_digested(key));
    stable_hash(std::iter::once(id).chain(digested.flat_map(|(key, value)| [key.as_str(), value])))
}

/// 0 for an instance without one.
pub fn stamp(attributes: &Attributes) -> u64 {
    attributes
        .get(STAMP)
        .and_then(|stamp| stamp.parse().ok())
        .unwrap_or(0)
}

pub fn belongs_to(attributes: &Attributes, clusterset: &ClustersetId) -> bool {
    let named = attributes
        .get(CLUSTERSET)
        .or_else(|| attributes.get(HIDDEN_CLUSTERSET));
    named.is_some_and(|id| id == clusterset.as_str())
}

/// Whether the AWS controller's queries pass over the instance.
pub fn is_hidden(attributes: &Attributes) -> bool {
    !attributes.contains_key(CLUSTERSET)
}

/// Who an instance says wrote it, however damaged the rest of it is.
pub fn claimed_source(attributes: &Attributes) -> Option<Source> {
    let writer = match get_long(attributes, SPEC) {
        Some(text) => read_spec(&text).0,
        None if is_hidden(attributes) => Writer::Unknown,
        None => Writer::AwsController,
    };
    let cluster = attributes.get(CLUSTER)?.parse().ok()?;
    Some(Source { cluster, writer })
}

fn size(attributes: &Attributes) -> usize {
    attributes
        .iter()
        .map(|(key, value)| key.len() + value.len())
        .sum()
}

pub(super) fn is_oversized(attributes: &Attributes) -> bool {
    attributes.len() > MAX_ATTRIBUTES || size(attributes) > MAX_TOTAL
}

/// Splits ASCII text over `KEY`, `KEY_1`, `KEY_2` and so on.
pub(super) fn put_long(attributes: &mut Attributes, key: &str, text: &str) {
    for (index, part) in text.as_bytes().chunks(MAX_VALUE).enumerate() {
        let key = if index == 0 {
            key.into()
        } else {
            format!("{key}_{index}")
        };
        attributes.insert(key, String::from_utf8_lossy(part).into());
    }
}

pub(super) fn get_long(attributes: &Attributes, key: &str) -> Option<String> {
    let mut text = attributes.get(key)?.clone();
    text.extend((1..).map_while(|index| {
        attributes
            .get(&format!("{key}_{index}"))
            .map(String::as_str)
    }));
    Some(text)
}

/// Decodes the instances of one service, reading each distinct spec once.
#[derive(Default)]
pub struct Decoder {
    specs: BTreeMap<String, (Writer, Option<Arc<Published>>)>,
}

impl Decoder {
    pub fn decode(&mut self, attributes: &Attributes) -> Result<(Source, Record), Flaw> {
        if is_oversized(attributes) {
            return Err(Flaw::Size);
        }
        let get = |key: &str| attributes.get(key).map(String::as_str);
        let cluster = get(CLUSTER)
            .and_then(|id| id.parse().ok())
            .ok_or(Flaw::ClusterId)?;
        let (writer, spec) = match get_long(attributes, SPEC) {
            None => (Writer::AwsController, None),
            Some(text) => self
                .specs
                .entry(text)
                .or_insert_with_key(|text| read_spec(text))
                .clone(),
        };
        let visible = get(CLUSTERSET).is_some();
        let record = Record {
            spec,
            service_type: match get(TYPE) {
                Some("Headless") => ServiceType::Headless,
                _ => ServiceType::ClusterSetIp,
            },
            created_millis: get(CREATED)
                .and_then(|millis| millis.parse().ok())
                .ok_or(Flaw::Timestamp)?,
            target: match get(PLACEHOLDER) {
                Some(_) if !visible => None,
                _ => Some(Target {
                    endpoint: endpoint(attributes)?,
                    binding: binding(attributes, visible)?,
                }),
            },
            visible,
        };
        Ok((Source { cluster, writer }, record))
    }
}

fn read_spec(text: &str) -> (Writer, Option<Arc<Published>>) {
    let (uid, published) = spec::decode(text);
    (
        uid.map_or(Writer::Unknown, |uid| Writer::Uid(uid.into())),
        published.map(Arc::new),
    )
}

fn endpoint(attributes: &Attributes) -> Result<Endpoint, Flaw> {
    let get = |key: &str| {
        attributes
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    };
    let address = match (get(IPV4), get(IPV6)) {
        (Some(v4), _) => v4.parse().ok().map(IpAddr::V4),
        (None, v6) => v6.and_then(|v6| v6.parse().ok()).map(IpAddr::V6),
    };
    let label = |key: &str, valid: fn(&str) -> bool| {
        get(key)
            .map(|value| valid(value).then(|| value.into()).ok_or(Flaw::Label))
            .transpose()
    };
    let address = address
        .filter(|address| Endpoint::is_routable(*address))
        .ok_or(Flaw::Address)?;
    let ready = get(READY).and_then(parse_bool).ok_or(Flaw::Readiness)?;
    Ok(Endpoint {
        address,
        ready,
        serving: get(SERVING).and_then(parse_bool).unwrap_or(ready),
        terminating: get(TERMINATING).and_then(parse_bool).unwrap_or(false),
        hostname: label(HOSTNAME, is_dns_label)?,
        // Never imported: a remote node's name could match a local one's.
        node: get(NODE).map(Into::into),
        zone: label(ZONE, is_label_value)?,
        zone_id: label(ZONE_ID, is_label_value)?,
    })
}

fn binding(attributes: &Attributes, required: bool) -> Result<Option<Binding>, Flaw> {
    let get = |key: &str| attributes.get(key).map(String::as_str);
    if !required && get(PORT).is_none() {
        return Ok(None);
    }
    let number = |key: &str| {
        get(key)
            .and_then(|port| port.parse().ok())
            .filter(|port| *port != 0)
    };
    let name = get(PORT_NAME).unwrap_or_default();
    if !name.is_empty() && !is_dns_label(name) {
        return Err(Flaw::Label);
    }
    Ok(Some(Binding {
        name: name.into(),
        protocol: get(PROTOCOL).and_then(Protocol::parse).ok_or(Flaw::Port)?,
        service_port: number(PORT).ok_or(Flaw::Port)?,
        target_port: get(TARGET_PORT).unwrap_or_default().into(),
        endpoint_port: number(ENDPOINT_PORT).ok_or(Flaw::Port)?,
    }))
}
