//! How new a cluster's share of a service is. Slices record it, so that no older read replaces them.

use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// The newest write that it reflects; 0 if the writer sets no stamps.
    pub stamp: u64,
    /// Present if it was read from pages.
    pub pages: Option<Versions>,
}

/// A service can span pages, so each version holds from its key on. The first key is the spec's, and
/// 0 stands for unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Versions(Vec<(Option<IpAddr>, u64)>);

impl Versions {
    /// The same for every key.
    pub(crate) fn of(version: u64) -> Self {
        Self(vec![(None, version)])
    }

    /// Keys must come in order.
    pub(crate) fn push(&mut self, from: Option<IpAddr>, version: u64) {
        self.0.pop_if(|(last, _)| *last == from);
        if self.0.last().is_none_or(|(_, last)| *last != version) {
            self.0.push((from, version));
        }
    }

    fn at(&self, key: Option<IpAddr>) -> u64 {
        let next = self.0.partition_point(|(from, _)| *from <= key);
        next.checked_sub(1).map_or(0, |index| self.0[index].1)
    }

    pub(crate) fn of_spec(&self) -> u64 {
        self.at(None)
    }

    pub(crate) fn newest(&self) -> u64 {
        self.0
            .iter()
            .map(|(_, version)| *version)
            .max()
            .unwrap_or(0)
    }

    /// Whether no key is older than in `other`. Versions above `max_version` do not count there.
    pub(crate) fn reaches(&self, other: &Self, max_version: u64) -> bool {
        let mut keys = self.0.iter().chain(&other.0);
        keys.all(|(key, _)| self.at(*key) >= other.at(*key) || other.at(*key) > max_version)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        let mut all = vec![(None, parts.next()?.parse().ok()?)];
        for part in parts {
            let (address, version) = part.split_once('=')?;
            all.push((Some(address.parse().ok()?), version.parse().ok()?));
        }
        all.is_sorted_by(|a, b| a.0 < b.0).then_some(Self(all))
    }
}

/// `VERSION`, and then `,ADDRESS=VERSION` for each further page.
impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(from, version)| match from {
            Some(address) => write!(f, ",{address}={version}"),
            None => write!(f, "{version}"),
        })
    }
}
