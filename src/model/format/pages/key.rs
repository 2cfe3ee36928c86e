//! The keys of a cluster's map, and ranges of them.

use std::fmt;
use std::net::IpAddr;
use std::ops::Range;

use crate::model::ServiceKey;

/// A service's spec comes first, and then its endpoints by address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub service: ServiceKey,
    /// Absent for the spec.
    pub address: Option<IpAddr>,
}

pub(super) type Keys = Range<Key>;

impl Key {
    pub(super) fn spec_of(service: ServiceKey) -> Self {
        let address = None;
        Self { service, address }
    }

    /// Its bounds are no service's names.
    pub(super) fn all() -> Keys {
        Self::spec_of(ServiceKey::unchecked("", ""))..Self::spec_of(ServiceKey::unchecked("~", ""))
    }

    pub(super) fn all_of(service: &ServiceKey) -> Keys {
        let next = ServiceKey::unchecked(service.namespace(), &format!("{} ", service.name()));
        Self::spec_of(service.clone())..Self::spec_of(next)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (service, address) = match text.split_once('@') {
            Some((service, address)) => (service, Some(address.parse().ok()?)),
            None => (text, None),
        };
        let service = service.parse().ok()?;
        Some(Self { service, address })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(f, "{}@{address}", self.service),
            None => write!(f, "{}", self.service),
        }
    }
}
