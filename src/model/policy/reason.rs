//! Why an endpoint is withheld, and the annotation of a slice that records it.

use std::collections::BTreeMap;
use std::net::IpAddr;

/// In the order in which the rules apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reason {
    Stale,
    Drained,
    ZeroWeight,
    Avoided,
    NotPreferred,
    /// It is beyond its cluster's weight.
    Weight,
}

impl Reason {
    const ALL: [Self; 6] = [
        Self::Stale,
        Self::Drained,
        Self::ZeroWeight,
        Self::Avoided,
        Self::NotPreferred,
        Self::Weight,
    ];

    /// In annotations and the labels of metrics.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::Drained => "drained",
            Self::ZeroWeight => "zero_weight",
            Self::Avoided => "avoided",
            Self::NotPreferred => "not_preferred",
            Self::Weight => "weight",
        }
    }

    /// Completes a sentence that starts with a cluster.
    pub(crate) fn predicate(self) -> &'static str {
        match self {
            Self::Stale => "is stale",
            Self::Drained => "is drained",
            Self::ZeroWeight => "has weight 0",
            Self::Avoided => "is avoided",
            Self::NotPreferred => "is not preferred",
            Self::Weight => "has a weight",
        }
    }

    /// As `drained=10.0.0.1,10.0.0.2 weight=10.0.0.3`. `None` if nothing is withheld.
    pub(crate) fn encode(withheld: impl Iterator<Item = (IpAddr, Self)>) -> Option<String> {
        let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (address, reason) in withheld {
            by_reason
                .entry(reason)
                .or_default()
                .push(address.to_string());
        }
        let lists = by_reason.iter();
        let lists = lists.map(|(reason, all)| format!("{}={}", reason.as_str(), all.join(",")));
        (!by_reason.is_empty()).then(|| lists.collect::<Vec<_>>().join(" "))
    }

    /// Skips what it cannot read.
    pub(crate) fn decode(text: &str) -> BTreeMap<IpAddr, Self> {
        let lists = text.split(' ').filter_map(|list| {
            let (name, addresses) = list.split_once('=')?;
            let reason = Self::ALL.into_iter().find(|known| known.as_str() == name)?;
            Some(
                addresses
                    .split(',')
                    .filter_map(move |one| Some((one.parse().ok()?, reason))),
            )
        });
        lists.flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_is_read_back_and_damage_is_skipped() {
        let addresses = (1..).map(|host| IpAddr::from([0xfd00, 0, 0, 0, 0, 0, 0, host]));
        let withheld: BTreeMap<_, _> = addresses.zip(Reason::ALL.repeat(2)).collect();
        let text = Reason::encode(withheld.clone().into_iter()).unwrap();
        assert!(text.starts_with("stale=fd00::1,fd00::7 drained="), "{text}");
        assert_eq!(
            Reason::decode(&format!("new=10.0.0.1 {text},x =")),
            withheld
        );
        assert_eq!(Reason::encode(std::iter::empty()), None);
    }
}
