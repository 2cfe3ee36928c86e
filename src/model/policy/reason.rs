//! Why an endpoint is withheld, and the annotations of a slice that say so of its endpoints.

use std::collections::BTreeMap;
use std::net::IpAddr;

macro_rules! reasons {
    ($($name:ident, $word:literal, $predicate:literal;)*) => {
        /// In the order in which the rules apply.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Reason {
            $($name),*
        }

        impl Reason {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            /// In annotations and the labels of metrics.
            pub(crate) fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => $word),*
                }
            }

            /// As the reason of a condition.
            pub(crate) fn as_condition(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name)),*
                }
            }

            /// Completes a sentence that starts with a cluster.
            pub(crate) fn predicate(self) -> &'static str {
                match self {
                    $(Self::$name => $predicate),*
                }
            }
        }
    };
}

reasons! {
    Unlisted, "unlisted", "is not listed in --peer (the chart's peers)";
    NodeLocal, "node_local", "exports an address that AWS serves on every node";
    OutOfRange, "out_of_range", "exports an address outside its ranges in --peer (the chart's peers)";
    LocalService, "local_service", "exports the IP of a Service of this cluster";
    LocalPod, "local_pod", "exports the address of a pod of this cluster";
    Reused, "reused", "is silent, and has lost an address to another cluster";
    Down, "down", "is silent, and has pods that have stopped accepting connections";
    Stale, "stale", "is stale";
    Unreachable, "unreachable", "is unreachable";
    Drained, "drained", "is drained";
    ZeroWeight, "zero_weight", "has weight 0";
    Avoided, "avoided", "is avoided";
    NotPreferred, "not_preferred", "is not preferred";
    Weight, "weight", "has a weight";
}

impl Reason {
    /// Whether the address may lead to somebody else, and is never served.
    pub(crate) fn is_refusal(self) -> bool {
        self <= Self::Reused
    }

    /// Whether users have asked for it.
    pub(crate) fn is_policy(self) -> bool {
        self >= Self::Drained
    }
}

/// As `drained=10.0.0.1,10.0.0.2 weight=10.0.0.3`. `None` if there is no address.
pub(crate) fn encode_addresses<T: Copy + Ord>(
    all: impl Iterator<Item = (IpAddr, T)>,
    word: fn(T) -> &'static str,
) -> Option<String> {
    let mut by_kind: BTreeMap<T, Vec<String>> = BTreeMap::new();
    for (address, kind) in all {
        by_kind.entry(kind).or_default().push(address.to_string());
    }
    let lists = by_kind.iter();
    let lists = lists.map(|(kind, all)| format!("{}={}", word(*kind), all.join(",")));
    (!by_kind.is_empty()).then(|| lists.collect::<Vec<_>>().join(" "))
}

/// Skips what it cannot read.
pub(crate) fn decode_addresses<T: Copy>(
    text: Option<&str>,
    kinds: &[T],
    word: fn(T) -> &'static str,
) -> BTreeMap<IpAddr, T> {
    let lists = text.unwrap_or_default().split(' ').filter_map(|list| {
        let (name, addresses) = list.split_once('=')?;
        let kind = *kinds.iter().find(|known| word(**known) == name)?;
        Some((addresses.split(',')).filter_map(move |one| Some((one.parse().ok()?, kind))))
    });
    lists.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_is_read_back_and_damage_is_skipped() {
        let addresses = (1..).map(|host| IpAddr::from([0xfd00, 0, 0, 0, 0, 0, 0, host]));
        let withheld: BTreeMap<_, _> = addresses.zip(Reason::ALL.repeat(2)).collect();
        let text = encode_addresses(withheld.clone().into_iter(), Reason::as_str).unwrap();
        assert!(
            text.contains(" stale=fd00::8,fd00::16 unreachable="),
            "{text}"
        );
        let damaged = format!("new=10.0.0.1 {text},x =");
        assert_eq!(
            decode_addresses(Some(&damaged), Reason::ALL, Reason::as_str),
            withheld
        );
        assert_eq!(encode_addresses(std::iter::empty(), Reason::as_str), None);
    }
}
