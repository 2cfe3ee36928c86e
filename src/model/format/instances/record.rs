//! A record: one endpoint at one port, as the attributes of one instance. They are the AWS
//! controller's, with ours beside them. docs/formats.md specifies it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::api::ServiceType;
use crate::model::format::attributes::{
    Attributes, CLUSTER, CLUSTERSET, CONTROLLER, CREATED, ENDPOINT_PORT, ENDPOINT_PORT_NAME,
    ENDPOINT_PROTOCOL, Flaw, HIDDEN_CLUSTERSET, HINT, HOSTNAME, IPV4, IPV6, NODE, PLACEHOLDER,
    PORT, PORT_NAME, PROTOCOL, READY, ROUTABLE, SERVING, SPEC, STAMP, TARGET_PORT, TERMINATING,
    TYPE, ZONE, ZONE_ID, controller_version, get_long, is_hidden, is_oversized, parsed, put_long,
};
use crate::model::format::spec_text;
use crate::model::spec::Published;
use crate::model::{
    Binding, Description, Endpoint, EndpointKey, Identity, Place, PortTarget, Protocol, Source,
    Writer, ZoneHint, is_dns_label, is_label_value, parse_bool,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Absent if the AWS controller wrote the record, or if the spec cannot be read.
    pub spec: Option<Arc<Published>>,
    pub service_type: ServiceType,
    pub created_millis: i64,
    /// Absent from a placeholder.
    pub target: Option<PortTarget>,
    /// Whether the AWS controller's queries return it.
    pub visible: bool,
    /// Whether AWS clients should use it. Absent unless the export is meant for them.
    pub routable: Option<bool>,
}

impl Record {
    pub fn key(&self) -> EndpointKey {
        self.target.as_ref().and_then(PortTarget::key)
    }

    pub fn is_ready(&self) -> bool {
        self.target
            .as_ref()
            .is_some_and(|target| target.endpoint.ready)
    }

    /// The attributes that the export asks for.
    pub fn custom(&self) -> Option<&Attributes> {
        self.spec.as_ref()?.spec.offer.attributes.as_ref()
    }

    pub fn description(&self) -> Description {
        let basic = Description::Basic {
            created: self.created_millis,
            service_type: self.service_type,
        };
        self.spec.clone().map_or(basic, Description::Full)
    }
}

/// `stamp` orders this write among the cluster's others.
pub(crate) fn encode(identity: &Identity, record: &Record, stamp: u64) -> Attributes {
    let mut attributes = record.custom().cloned().unwrap_or_default();
    let mut put =
        |key: &str, value: &dyn ToString| attributes.insert(key.into(), value.to_string());
    put(CLUSTER, &identity.cluster);
    match record.visible {
        true => put(CLUSTERSET, &identity.clusterset),
        false => put(HIDDEN_CLUSTERSET, &identity.clusterset),
    };
    put(TYPE, &record.service_type.as_str());
    put(CREATED, &record.created_millis);
    put(CONTROLLER, &controller_version());
    put(STAMP, &stamp);
    if let Some(routable) = record.routable {
        put(ROUTABLE, &routable);
    }
    if let Some(PortTarget { endpoint, binding }) = &record.target {
        match endpoint.address {
            IpAddr::V4(address) => put(IPV4, &address),
            IpAddr::V6(address) => put(IPV6, &address),
        };
        put(READY, &endpoint.ready);
        put(SERVING, &endpoint.serving);
        put(TERMINATING, &endpoint.terminating);
        let place = &endpoint.place;
        put(HOSTNAME, &place.hostname.as_deref().unwrap_or_default());
        put(NODE, &place.node.as_deref().unwrap_or_default());
        for (key, zone) in [(ZONE, &place.zone), (ZONE_ID, &place.zone_id)] {
            if let Some(zone) = zone {
                put(key, zone);
            }
        }
        match place.hint.as_deref() {
            Some(ZoneHint { name, id: Some(id) }) => put(HINT, &format!("{name}/{id}")),
            Some(ZoneHint { name, id: None }) => put(HINT, name),
            None => None,
        };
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
        let text = spec_text::encode(&identity.uid, published);
        put_long(&mut attributes, SPEC, &text);
    }
    attributes
}

/// Who an instance says wrote it, however damaged the rest of it is.
pub(crate) fn claimed_source(attributes: &Attributes) -> Option<Source> {
    let writer = match get_long(attributes, SPEC) {
        Some(text) => read_spec(&text).0,
        None if is_hidden(attributes) => Writer::Unknown,
        None => Writer::AwsController,
    };
    let cluster = parsed(attributes, CLUSTER)?;
    Some(Source { cluster, writer })
}

/// Decodes the instances of one service, reading each distinct spec once.
#[derive(Default)]
pub(crate) struct Decoder {
    specs: BTreeMap<String, (Writer, Option<Arc<Published>>)>,
}

impl Decoder {
    pub(crate) fn decode(&mut self, attributes: &Attributes) -> Result<(Source, Record), Flaw> {
        if is_oversized(attributes) {
            return Err(Flaw::Size);
        }
        let get = |key: &str| attributes.get(key).map(String::as_str);
        let cluster = parsed(attributes, CLUSTER).ok_or(Flaw::ClusterId)?;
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
            created_millis: parsed(attributes, CREATED).ok_or(Flaw::Timestamp)?,
            target: match get(PLACEHOLDER) {
                Some(_) if !visible => None,
                _ => Some(PortTarget {
                    endpoint: endpoint(attributes)?,
                    binding: binding(attributes, visible)?,
                }),
            },
            visible,
            routable: get(ROUTABLE).and_then(parse_bool),
        };
        Ok((Source { cluster, writer }, record))
    }
}

fn read_spec(text: &str) -> (Writer, Option<Arc<Published>>) {
    let (uid, published) = spec_text::decode(text);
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
        place: Place {
            hostname: label(HOSTNAME, is_dns_label)?,
            // Never imported: a remote node's name could match a local one's.
            node: get(NODE).map(Into::into),
            zone: label(ZONE, is_label_value)?,
            zone_id: label(ZONE_ID, is_label_value)?,
            // Releases that know no hints import such a record, so a bad hint does not spoil it.
            hint: get(HINT).and_then(|hint| match hint.split_once('/') {
                Some((name, id)) => ZoneHint::new(name, Some(id)),
                None => ZoneHint::new(hint, None),
            }),
        }
        .interned(),
    })
}

fn binding(attributes: &Attributes, required: bool) -> Result<Option<Binding>, Flaw> {
    let get = |key: &str| attributes.get(key).map(String::as_str);
    if !required && get(PORT).is_none() {
        return Ok(None);
    }
    let number = |key: &str| parsed(attributes, key).filter(|port| *port != 0);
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
