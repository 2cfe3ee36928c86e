//! The settings that list clusters. Each is stored in its plain text form.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::annotations::{MAX_UNKNOWN, quoted};
use crate::model::ClusterId;

const SAME_CLUSTER: &str = "SameCluster";
/// With the longest ids, both lists together still fit a spec.
const MAX_TIERS: usize = 16;
const MAX_CLUSTERS: usize = 32;

/// Splits at commas and spaces, in any letter case, and drops repeats.
fn list<T: PartialEq>(
    text: &str,
    max: usize,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>, String> {
    let mut items = Vec::new();
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    for word in words.filter(|word| !word.is_empty()) {
        let item = parse(&word.to_ascii_lowercase()).ok_or_else(|| {
            let word = quoted(word);
            format!("{word} is no cluster id; write {expected}, separated by commas")
        })?;
        if !items.contains(&item) {
            items.push(item);
        }
        if items.len() > max {
            return Err(format!("list at most {max} clusters"));
        }
    }
    Ok(items)
}

/// A sentence for each id that a setting names and no `known` cluster has, with the nearest that does.
pub(crate) fn unknown_clusters(
    named: &[(&str, &ClusterId)],
    known: &BTreeSet<ClusterId>,
) -> Vec<String> {
    let explain = |(setting, id): &(&str, &ClusterId)| {
        let distance =
            |other: &&ClusterId| strsim::damerau_levenshtein(id.as_str(), other.as_str());
        let nearest = known.iter().min_by_key(distance);
        let nearest =
            String::from_iter(nearest.map(|other| format!(" The nearest is \"{other}\".")));
        format!(
            "{setting} names \"{id}\", which matches no known cluster.{nearest} A cluster that only imports is not known"
        )
    };
    let unknown = named.iter().filter(|(_, id)| !known.contains(id));
    unknown.take(MAX_UNKNOWN).map(explain).collect()
}

/// A set of clusters.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Clusters(Arc<[ClusterId]>);

impl Clusters {
    pub fn ids(&self) -> &[ClusterId] {
        &self.0
    }

    pub fn contains(&self, cluster: &ClusterId) -> bool {
        self.0.contains(cluster)
    }

    fn words(&self) -> Vec<&str> {
        self.0.iter().map(ClusterId::as_str).collect()
    }
}

impl FromIterator<ClusterId> for Clusters {
    fn from_iter<I: IntoIterator<Item = ClusterId>>(ids: I) -> Self {
        let ids: BTreeSet<_> = ids.into_iter().collect();
        Self(ids.into_iter().collect())
    }
}

impl FromStr for Clusters {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ids = list(text, MAX_CLUSTERS, "cluster ids", |word| word.parse().ok())?;
        Ok(ids.into_iter().collect())
    }
}

/// The clusters that get traffic first, in order. `None` stands for the importer's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Preference(Arc<[Option<ClusterId>]>);

impl Preference {
    /// The number of tiers before the last, which has all other clusters.
    pub fn tiers(&self) -> usize {
        self.0.len()
    }

    /// The cluster's tier, from where `importer` stands. The first is 0.
    pub fn tier(&self, cluster: &ClusterId, importer: &ClusterId) -> usize {
        let mut tiers = self.0.iter().map(|id| id.as_ref().unwrap_or(importer));
        tiers.position(|id| id == cluster).unwrap_or(self.0.len())
    }

    /// The clusters that it names by id.
    pub fn ids(&self) -> impl Iterator<Item = &ClusterId> {
        self.0.iter().flatten()
    }

    fn words(&self) -> Vec<&str> {
        let tiers = self.0.iter().map(Option::as_ref);
        tiers
            .map(|id| id.map_or(SAME_CLUSTER, ClusterId::as_str))
            .collect()
    }
}

impl FromStr for Preference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tier = |word: &str| match word.eq_ignore_ascii_case(SAME_CLUSTER) {
            true => Some(None),
            false => word.parse().ok().map(Some),
        };
        let tiers = list(text, MAX_TIERS, "SameCluster or cluster ids", tier)?;
        Ok(Self(tiers.into()))
    }
}

macro_rules! as_text {
    ($list:ident) => {
        impl fmt::Display for $list {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.words().join(","))
            }
        }

        impl From<$list> for String {
            fn from(list: $list) -> Self {
                list.to_string()
            }
        }

        impl TryFrom<String> for $list {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    };
}

as_text!(Clusters);
as_text!(Preference);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        let prefer = |text: &str| text.parse::<Preference>().map(String::from);
        assert_eq!(
            prefer(" samecluster , West,east west,").unwrap(),
            "SameCluster,west,east"
        );
        assert_eq!(prefer("").unwrap(), "");
        assert_eq!("b, A\na".parse::<Clusters>().unwrap().to_string(), "a,b");
        for (text, named) in [
            ("a;b", "\"a;b\""),
            ("[a, b]", "\"[a\""),
            ("a,us_east", "\"us_east\""),
        ] {
            assert!(prefer(text).unwrap_err().starts_with(named), "{text}");
        }
        let many = Vec::from_iter((0..20_000).map(|number| format!("c{number}"))).join(",");
        assert_eq!(prefer(&many).unwrap_err(), "list at most 16 clusters");
        assert_eq!(
            many.parse::<Clusters>().unwrap_err(),
            "list at most 32 clusters"
        );
    }

    #[test]
    fn each_importer_has_its_own_tiers() {
        let prefer: Preference = "SameCluster,b".parse().unwrap();
        let tiers = |importer: &str| {
            ["a", "b", "c"].map(|id| prefer.tier(&id.parse().unwrap(), &importer.parse().unwrap()))
        };
        assert_eq!(
            [tiers("a"), tiers("b"), tiers("c")],
            [[0, 1, 2], [2, 0, 2], [2, 1, 0]]
        );
    }
}
