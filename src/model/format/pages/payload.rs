//! A page's services as text: JSON under DEFLATE and base 64.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use miniz_oxide::{deflate, inflate};
use serde::{Deserialize, Serialize};

use super::listing::Listing;
use crate::model::spec::Spec;
use crate::model::{Binding, Endpoint, Place, Protocol, ServiceKey, Target, ZoneHint};

/// What remains of an instance's 5,000 characters beside the longest other attributes.
pub(super) const MAX_ENCODED: usize = 4100;
/// These two bound what a page may unpack to: in bytes, and in pairs of an address and a port.
const MAX_DECODED: usize = 256 * 1024;
const MAX_TARGETS: usize = 20_000;

/// Sorted by name.
pub(super) type Services = Vec<(ServiceKey, Arc<Listing>)>;

#[derive(Serialize, Deserialize)]
struct Service {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spec: Option<Arc<Spec>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sets: Vec<Set>,
    #[serde(default)]
    changed: u64,
}

/// Endpoints that differ only in their addresses and host names.
#[derive(Serialize, Deserialize)]
struct Set {
    /// `ADDRESS` or `ADDRESS=HOSTNAME`.
    addresses: Vec<String>,
    #[serde(flatten)]
    common: Common,
}

/// A port's name, protocol, number, target port and the endpoints' number for it.
type SetPort = (Arc<str>, Protocol, u16, Arc<str>, u16);

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Common {
    ports: Vec<SetPort>,
    ready: bool,
    serving: bool,
    terminating: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zone: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zone_id: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hint: Option<(Arc<str>, Option<Arc<str>>)>,
}

/// The text, and how much of a page it takes: above 1 it does not fit.
pub(super) fn encode(services: &Services) -> (String, f64) {
    let all: Vec<_> = services.iter().map(to_json).collect();
    // Strings, numbers and maps with string keys always serialise.
    let json = serde_json::to_vec(&all).unwrap_or_default();
    let text = BASE64.encode(deflate::compress_to_vec(&json, 6));
    let targets = services.iter().map(|(_, listing)| listing.target_count());
    let uses = [
        (text.len(), MAX_ENCODED),
        (json.len(), MAX_DECODED),
        (targets.sum(), MAX_TARGETS),
    ];
    let shares = uses.map(|(used, limit)| used as f64 / limit as f64);
    (text, shares.into_iter().fold(0.0, f64::max))
}

fn to_json((name, listing): &(ServiceKey, Arc<Listing>)) -> Service {
    let mut sets: BTreeMap<Common, Vec<String>> = BTreeMap::new();
    for Target { endpoint, bindings } in &listing.entries {
        let ports = bindings.iter().cloned();
        let ports = ports.map(|b| {
            (
                b.name,
                b.protocol,
                b.service_port,
                b.target_port,
                b.endpoint_port,
            )
        });
        let common = Common {
            ports: ports.collect(),
            ready: endpoint.ready,
            serving: endpoint.serving,
            terminating: endpoint.terminating,
            zone: endpoint.place.zone.clone(),
            zone_id: endpoint.place.zone_id.clone(),
            hint: (endpoint.place.hint.as_ref()).map(|hint| (hint.name.clone(), hint.id.clone())),
        };
        sets.entry(common)
            .or_default()
            .push(match &endpoint.place.hostname {
                Some(hostname) => format!("{}={hostname}", endpoint.address),
                None => endpoint.address.to_string(),
            });
    }
    let sets = sets.into_iter();
    Service {
        name: name.to_string(),
        spec: listing.spec.clone(),
        changed: listing.changed,
        sets: sets
            .map(|(common, addresses)| Set { addresses, common })
            .collect(),
    }
}

/// `None` if any part is not valid, or past a limit.
pub(super) fn decode(text: &str) -> Option<Services> {
    let packed = BASE64.decode(text).ok()?;
    let json = inflate::decompress_to_vec_with_limit(&packed, MAX_DECODED).ok()?;
    let all: Vec<Service> = serde_json::from_slice(&json).ok()?;
    let sets = all.iter().flat_map(|service| &service.sets);
    let targets = sets.map(|set| set.addresses.len() * set.common.ports.len().max(1));
    if targets.sum::<usize>() > MAX_TARGETS || !all.is_sorted_by(|a, b| a.name < b.name) {
        return None;
    }
    let mut shared = Bindings::new();
    let services = all.into_iter();
    services
        .map(|service| from_json(service, &mut shared))
        .collect()
}

/// One copy of each list of ports in a page.
type Bindings = BTreeMap<Vec<SetPort>, Arc<[Binding]>>;

fn to_binding((name, protocol, service_port, target_port, endpoint_port): SetPort) -> Binding {
    Binding {
        name,
        protocol,
        service_port,
        target_port,
        endpoint_port,
    }
}

fn from_json(service: Service, shared: &mut Bindings) -> Option<(ServiceKey, Arc<Listing>)> {
    let sets = service.sets;
    let mut entries = Vec::with_capacity(sets.iter().map(|set| set.addresses.len()).sum());
    for Set { addresses, common } in sets {
        let bindings = (shared.entry(common.ports))
            .or_insert_with_key(|ports| ports.iter().cloned().map(to_binding).collect());
        let place = Place {
            zone: common.zone,
            zone_id: common.zone_id,
            hint: (common.hint).and_then(|(name, id)| ZoneHint::new(&name, id.as_deref())),
            ..Place::default()
        };
        let place = place.interned();
        for text in &addresses {
            let mut parts = text.splitn(2, '=');
            let mut endpoint = Endpoint {
                address: parts.next()?.parse().ok()?,
                ready: common.ready,
                serving: common.serving,
                terminating: common.terminating,
                place: place.clone(),
            };
            if let Some(hostname) = parts.next() {
                endpoint.change_place(|place| place.hostname = Some(hostname.into()));
            }
            let bindings = bindings.clone();
            entries.push(Target { endpoint, bindings });
        }
    }
    entries.sort();
    let listing = Listing {
        spec: (service.spec).map(|spec| Arc::unwrap_or_clone(spec).interned()),
        entries,
        changed: service.changed,
    };
    let is_valid = listing.spec.as_deref().is_none_or(Spec::is_valid)
        && listing.entries.iter().all(Target::is_valid);
    is_valid.then_some((service.name.parse().ok()?, Arc::new(listing)))
}
