//! The share of a cluster's ready endpoints that are offered.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::Socket;
use crate::model::names::stable_hash;

const REMEDY: &str = "write a whole number from 0 to 100";

/// A percentage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Weight(u8);

impl Weight {
    pub const ZERO: Self = Self(0);
    pub const FULL: Self = Self(100);

    pub fn percent(self) -> u8 {
        self.0
    }

    pub fn is_full(&self) -> bool {
        *self == Self::FULL
    }

    /// The share of the endpoints that this weight is of `highest`, rounded up. Each `chooser` has its
    /// own fixed order of all endpoints and takes the first, so a higher weight only adds, and churn
    /// moves few.
    pub(crate) fn select(
        self,
        highest: Self,
        chooser: impl AsRef<str>,
        ready: impl IntoIterator<Item = Socket>,
    ) -> BTreeSet<Socket> {
        let ready: BTreeSet<_> = ready.into_iter().collect();
        let count = (ready.len() * usize::from(self.0)).div_ceil(highest.0.max(1).into());
        if count >= ready.len() {
            return ready;
        }
        let mut ranked = Vec::from_iter(ready);
        ranked.sort_by_cached_key(|(address, _)| {
            stable_hash([chooser.as_ref(), &address.to_string()])
        });
        ranked.into_iter().take(count).collect()
    }
}

impl Default for Weight {
    fn default() -> Self {
        Self::FULL
    }
}

impl TryFrom<u8> for Weight {
    type Error = &'static str;

    fn try_from(percent: u8) -> Result<Self, Self::Error> {
        (percent <= 100).then_some(Self(percent)).ok_or(REMEDY)
    }
}

impl FromStr for Weight {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let number = text.strip_suffix('%').unwrap_or(text).trim_end();
        number.parse::<u8>().map_err(|_| REMEDY)?.try_into()
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(percent: u8, chooser: &str, hosts: impl Iterator<Item = u8>) -> BTreeSet<Socket> {
        let sockets = hosts.map(|host| ([10, 0, 0, host].into(), 80));
        Weight(percent).select(Weight::FULL, chooser, sockets)
    }

    #[test]
    fn a_weight_is_read_as_people_write_it() {
        for text in ["10", " 10 ", "10%", "10 %", "010"] {
            assert_eq!(text.parse(), Ok(Weight(10)), "{text}");
        }
        for text in ["", "%", "101", "-1", "0.1", "1O", "10%%", "ten", "1000"] {
            assert_eq!(text.parse::<Weight>(), Err(REMEDY), "{text}");
        }
        assert!(serde_json::from_str::<Weight>("101").is_err());
    }

    #[test]
    fn the_share_is_rounded_up_and_raising_it_only_adds() {
        let mut before = BTreeSet::new();
        for percent in 0..=100 {
            let chosen = select(percent, "a", 0..30);
            assert_eq!(
                chosen.len() as f64,
                (f64::from(percent) * 30.0 / 100.0).ceil()
            );
            assert!(chosen.is_superset(&before));
            before = chosen;
        }
    }

    #[test]
    fn one_more_or_fewer_endpoint_moves_at_most_one() {
        for count in 1..40 {
            let (fewer, more) = (select(30, "a", 0..count), select(30, "a", 0..count + 1));
            assert!((&fewer - &more).len() <= 1 && (&more - &fewer).len() <= 1);
        }
    }

    #[test]
    fn importers_choose_different_endpoints() {
        let chosen = ["a", "b", "c", "d", "e"].map(|chooser| select(10, chooser, 0..50));
        assert!(chosen.iter().flatten().collect::<BTreeSet<_>>().len() >= 15);
    }
}
