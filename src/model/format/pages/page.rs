//! A page, as the attributes of one instance. Its version is the instance's stamp.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::group::Group;
use super::key::{Key, Keys};
use super::listing::Listing;
use super::payload::{self, Services};
use crate::model::format::attributes::{self, Attributes, Flaw};
use crate::model::{Identity, ServiceKey, Source, Writer, is_label_value};

const FORMAT: &str = "1";

const FORMAT_KEY: &str = "MCS_PAGE";
const FROM: &str = "MCS_FROM";
const TO: &str = "MCS_TO";
const DATA: &str = "MCS_DATA";
/// DEFLATE has no checksum, and a damaged bound would empty the ranges of other pages.
const SUM: &str = "MCS_SUM";

/// All that a range of keys held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub(super) group: Group,
    pub(super) keys: Keys,
    pub(super) services: Services,
    /// The namespaces whose services were left out, since this cluster has no use for them.
    omitted: BTreeSet<Arc<str>>,
}

/// Whether this cluster has a use for the services of a namespace.
pub(crate) type InScope<'a> = &'a dyn Fn(&str) -> bool;

impl Page {
    pub(super) fn new(group: Group, keys: Keys, services: Services) -> Self {
        Self {
            group,
            keys,
            services,
            omitted: BTreeSet::new(),
        }
    }

    /// It withdraws all that a cluster has exported.
    pub fn empty() -> Self {
        Self::new(Group::of_number(0), Key::all(), Vec::new())
    }

    pub(crate) fn in_group(self, group: Group) -> Self {
        Self { group, ..self }
    }

    /// Leaves out the services of the other namespaces.
    pub(super) fn restrict(mut self, in_scope: InScope) -> Self {
        let unused = (self.services).extract_if(.., |(name, _)| !in_scope(name.namespace()));
        self.omitted = unused.map(|(name, _)| name.namespace().into()).collect();
        self.services.shrink_to_fit();
        self
    }

    pub(super) fn omits(&self, namespace: &str) -> bool {
        self.omitted.contains(namespace)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.omitted.is_empty()
    }

    /// How many services, endpoints and omitted namespaces it holds.
    pub(super) fn size(&self) -> usize {
        let sizes = self.services.iter().map(|(_, listing)| listing.size());
        sizes.sum::<usize>() + self.omitted.len()
    }

    /// Who an instance says wrote it, however damaged the rest of it is.
    pub fn claimed_source(all: &Attributes) -> Option<Source> {
        let uid = all.get(attributes::UID).filter(|uid| is_label_value(uid))?;
        Some(Source {
            cluster: attributes::parsed(all, attributes::CLUSTER)?,
            writer: Writer::Uid(uid.as_str().into()),
        })
    }

    /// What it has in `keys`.
    pub(super) fn select<'a>(
        &'a self,
        keys: &'a Keys,
    ) -> impl Iterator<Item = (&'a ServiceKey, Arc<Listing>)> {
        let first = (self.services).partition_point(|(name, _)| *name < keys.start.service);
        let services = self.services.iter().skip(first);
        services
            .take_while(|(name, _)| *name <= keys.end.service)
            .filter_map(|(name, listing)| Some((name, listing.within(name, keys)?)))
    }

    pub fn encode(&self, identity: &Identity, version: u64) -> Attributes {
        let mut all: Attributes = [
            (FORMAT_KEY, FORMAT.to_owned()),
            (attributes::CLUSTER, identity.cluster.to_string()),
            (
                attributes::HIDDEN_CLUSTERSET,
                identity.clusterset.to_string(),
            ),
            (attributes::UID, identity.uid.to_string()),
            (attributes::CONTROLLER, attributes::controller_version()),
            (attributes::STAMP, version.to_string()),
            (Group::ATTRIBUTE, self.group.to_string()),
        ]
        .map(|(key, value)| (key.to_owned(), value))
        .into();
        let (Keys { start, end }, whole) = (&self.keys, Key::all());
        all.extend((*start != whole.start).then(|| (FROM.into(), start.to_string())));
        all.extend((*end != whole.end).then(|| (TO.into(), end.to_string())));
        attributes::put_long(&mut all, DATA, &payload::encode(&self.services).0);
        all.insert(SUM.into(), checksum(&all));
        all
    }

    pub fn decode(all: &Attributes) -> Result<Self, Flaw> {
        let get = |key: &str| all.get(key).map(String::as_str);
        if attributes::parsed::<u32>(all, FORMAT_KEY).is_some_and(|format| format > 1) {
            return Err(Flaw::PageVersion);
        }
        let read = || {
            let is_intact = !attributes::is_oversized(all)
                && get(FORMAT_KEY) == Some(FORMAT)
                && get(SUM) == Some(&checksum(all));
            is_intact.then_some(())?;
            let whole = Key::all();
            let start = get(FROM).map_or(Some(whole.start), Key::parse)?;
            let keys = start..get(TO).map_or(Some(whole.end), Key::parse)?;
            let services = payload::decode(&attributes::get_long(all, DATA)?)?;
            let is_inside = |(name, listing): &(ServiceKey, Arc<Listing>)| {
                listing.within(name, &keys).as_ref() == Some(listing)
            };
            let is_valid = keys.start < keys.end && services.iter().all(is_inside);
            let group = Group::of(all)?;
            is_valid.then(|| Self::new(group, keys, services))
        };
        read().ok_or(Flaw::Page)
    }
}

fn checksum(all: &Attributes) -> String {
    let mut rest = all.clone();
    rest.remove(SUM);
    format!("{:016x}", attributes::fingerprint("", &rest))
}
