//! `--peer`: the only clusters that are imported, and the ranges that their pods are in.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use crate::model::ClusterId;
use crate::model::policy::quoted;

/// An empty list admits every cluster, and a cluster without ranges every address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerList(BTreeMap<ClusterId, Vec<IpNet>>);

impl PeerList {
    pub(crate) fn joined(lists: &[Self]) -> Self {
        let mut all = Self::default();
        for (id, ranges) in lists.iter().flat_map(|list| &list.0) {
            all.0.entry(id.clone()).or_default().extend(ranges);
        }
        all
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &ClusterId> {
        self.0.keys()
    }

    /// The importer `own` need not list itself.
    pub(crate) fn admits(&self, cluster: &ClusterId, own: &ClusterId) -> bool {
        self.0.is_empty() || cluster == own || self.0.contains_key(cluster)
    }

    pub(crate) fn is_in_range(&self, cluster: &ClusterId, address: IpAddr) -> bool {
        let ranges = self.0.get(cluster).filter(|ranges| !ranges.is_empty());
        ranges.is_none_or(|ranges| ranges.iter().any(|range| range.contains(&address)))
    }
}

/// `ID[=CIDR,...]`, once or several times. Commas, semicolons and spaces all separate.
impl FromStr for PeerList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let explain = |word: &str, what: &str| {
            let example = "write a cluster's id and then its pods' ranges, as in blue=10.1.0.0/16";
            format!("{} {what}; {example}", quoted(word))
        };
        let spaced = text.replace('=', " = ");
        let words = spaced.split(|c: char| matches!(c, ',' | ';') || c.is_whitespace());
        let mut peers: Vec<(ClusterId, Vec<IpNet>)> = Vec::new();
        let mut needs_range = false;
        for word in words.filter(|word| !word.is_empty()) {
            let range = (word.parse()).or_else(|_| word.parse::<IpAddr>().map(IpNet::from));
            match (range, peers.last_mut()) {
                (Ok(range), Some((_, ranges))) => ranges.push(range),
                (Ok(_), None) => return Err(explain(word, "follows no cluster id")),
                _ if needs_range => return Err(explain(word, "is no range of addresses")),
                (_, Some(_)) if word == "=" => {}
                _ => match word.to_ascii_lowercase().parse() {
                    Ok(id) => peers.push((id, Vec::new())),
                    Err(_) => return Err(explain(word, "is neither a cluster id nor a range")),
                },
            }
            needs_range = word == "=";
        }
        if needs_range {
            return Err(explain(text, "lacks a range"));
        }
        let lists = peers.into_iter().map(|peer| Self([peer].into()));
        Ok(Self::joined(&Vec::from_iter(lists)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> ClusterId {
        text.parse().unwrap()
    }

    #[test]
    fn a_list_is_read_however_it_is_separated() {
        let clean: PeerList = "a=10.1.0.0/16,fd00:1::/64;b".parse().unwrap();
        for text in [
            " A = 10.1.0.0/16, fd00:1::/64  B ",
            "b,a=10.1.0.0/16,fd00:1::/64",
            "a=10.1.0.0/16 b a=fd00:1::/64;",
        ] {
            assert_eq!(text.parse(), Ok(clean.clone()), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("10.1.0.0/16", "follows no cluster id"),
            ("a=10.1.0.0/33", "\"10.1.0.0/33\" is no range"),
            ("a=b", "\"b\" is no range"),
            ("a=", "lacks a range"),
            ("a=10.1.0.0/16,10.2/16", "\"10.2/16\" is neither"),
        ] {
            let error = text.parse::<PeerList>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn only_listed_clusters_are_admitted_and_only_within_their_ranges() {
        let list: PeerList = "a=10.1.2.3/16,10.9.0.1 b".parse().unwrap();
        let admitted = ["a", "b", "c", "own"].map(|one| list.admits(&id(one), &id("own")));
        assert_eq!(admitted, [true, true, false, true]);
        assert!(PeerList::default().admits(&id("c"), &id("own")));
        for (cluster, address, is_in_range) in [
            ("a", "10.1.9.9", true),
            ("a", "10.9.0.1", true),
            ("a", "10.2.0.1", false),
            ("a", "fd00::1", false),
            ("b", "10.2.0.1", true),
        ] {
            let found = list.is_in_range(&id(cluster), address.parse().unwrap());
            assert_eq!(found, is_in_range, "{cluster} {address}");
        }
    }
}
