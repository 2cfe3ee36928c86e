//! A set of Kubernetes namespaces in a fixed 128 bits, for the beacon: a Bloom filter.

use std::ops::BitOr;

use crate::model::names::stable_hash;

/// It contains every name that was put in, and now and then another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceFilter(u128);

impl NamespaceFilter {
    pub fn of(namespace: &str) -> Self {
        let [first, second, third, ..] = stable_hash([namespace]).to_be_bytes();
        Self(1 << (first % 128) | 1 << (second % 128) | 1 << (third % 128))
    }

    pub fn contains(self, other: Self) -> bool {
        self | other == self
    }

    /// `None` for the empty set.
    pub fn encode(self) -> Option<String> {
        (self.0 != 0).then(|| format!("{:x}", self.0))
    }

    pub fn decode(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self)
    }
}

impl BitOr for NamespaceFilter {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_its_names_and_few_others_and_its_text_is_stable() {
        let name = |n| NamespaceFilter::of(&format!("team-{n}"));
        let ten = (0..10)
            .map(name)
            .fold(NamespaceFilter::default(), BitOr::bitor);
        assert_eq!(NamespaceFilter::decode(&ten.encode().unwrap()), Some(ten));
        assert!((0..10).all(|n| ten.contains(name(n))));
        assert!((10..1010).filter(|n| ten.contains(name(*n))).count() < 25);
        assert_eq!(
            NamespaceFilter::of("shop").encode().unwrap(),
            "800000000000000000000000180000"
        );
    }
}
