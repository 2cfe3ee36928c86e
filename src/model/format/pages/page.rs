//! A page, as the attributes of one instance. Its version is the instance's stamp.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cut::cut;
use super::index::Group;
use super::key::{Key, Keys};
use super::listing::Listing;
use super::payload::{self, Services};
use crate::model::format::attributes::{self, Attributes, Flaw};
use crate::model::format::instance::{Content, Instance, RawInstance};
use crate::model::{Identity, LocalExport, ServiceKey, Source, Writer, is_label_value};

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
}

/// A cluster's map.
pub(super) type Exports = BTreeMap<ServiceKey, Arc<Listing>>;

/// What `exports` has in `keys`.
pub(super) fn select(exports: &Exports, keys: &Keys) -> Services {
    let services = exports.range(&keys.start.service..=&keys.end.service);
    services
        .filter_map(|(name, listing)| Some((name.clone(), listing.within(name, keys)?)))
        .collect()
}

impl Page {
    /// It withdraws all that a cluster has exported.
    pub fn empty() -> Self {
        Self {
            group: Group::of_number(0),
            keys: Key::all(),
            services: Vec::new(),
        }
    }

    pub(crate) fn in_group(self, group: Group) -> Self {
        Self { group, ..self }
    }

    /// How many pages these exports take, when they are all written at once.
    pub fn count_for<'a>(
        exports: impl IntoIterator<Item = (&'a ServiceKey, &'a LocalExport)>,
    ) -> usize {
        let listed = exports
            .into_iter()
            .map(|(name, export)| (name.clone(), Arc::new(Listing::of(export))));
        cut(&listed.collect(), Key::all()).len()
    }

    /// Who an instance says wrote it, however damaged the rest of it is.
    pub fn claimed_source(all: &Attributes) -> Option<Source> {
        let uid = all.get(attributes::UID).filter(|uid| is_label_value(uid))?;
        Some(Source {
            cluster: all.get(attributes::CLUSTER)?.parse().ok()?,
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
        if get(FORMAT_KEY)
            .is_some_and(|format| format.parse::<u32>().is_ok_and(|format| format > 1))
        {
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
            is_valid.then_some(Self {
                group,
                keys,
                services,
            })
        };
        read().ok_or(Flaw::Page)
    }

    /// The instance, which has no content if there is a flaw.
    pub fn read(RawInstance { id, attributes }: &RawInstance) -> (Instance, Option<Flaw>) {
        let page = Self::decode(attributes);
        let flaw = page.as_ref().err().copied();
        let content = page.ok().map(|page| Content::Page(Arc::new(page)));
        (Instance::new(id, attributes, content), flaw)
    }
}

fn checksum(all: &Attributes) -> String {
    let mut rest = all.clone();
    rest.remove(SUM);
    format!("{:016x}", attributes::fingerprint("", &rest))
}
