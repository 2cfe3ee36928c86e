//! Whether a service is being rebuilt: Cloud Map lacks wanted endpoints that importers may still
//! hold. Its digest must then not make them drop anything.

use std::collections::BTreeSet;

use crate::model::EndpointKey;
use crate::model::format::{Content, Write};

pub struct Remaining<'a> {
    /// Registrations that are planned and not yet sent.
    pub unsent: Vec<&'a Write>,
    /// Endpoints that the quotas leave no room for.
    pub unplaced: &'a [EndpointKey],
    /// Endpoints whose instances somebody deleted, or whose registration may yet land.
    pub held_by_importers: BTreeSet<EndpointKey>,
    /// An earlier leader may have registered instances that our reads do not show.
    pub may_miss_earlier_writes: bool,
    pub within_startup_lag: bool,
}

impl Remaining<'_> {
    pub fn is_rebuild(&self) -> bool {
        let adding = self.unsent.iter().any(|write| write.adds)
            || self.within_startup_lag && !self.unplaced.is_empty();
        let contents = self.unsent.iter().flat_map(|write| &write.content);
        let mut missing = contents
            .flat_map(Content::keys)
            .chain(self.unplaced.iter().cloned());
        self.may_miss_earlier_writes && adding
            || !self.held_by_importers.is_empty()
                && missing.any(|key| self.held_by_importers.contains(&key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Priority;
    use crate::model::fixtures::{spec, target};
    use crate::model::format::tests::fixtures::record;

    #[test]
    fn only_a_missing_endpoint_that_importers_may_hold_makes_a_rebuild() {
        let keys =
            |hosts: &[u8]| Vec::from_iter(hosts.iter().map(|host| target(*host, true).key()));
        let add_1 = Write {
            priority: Priority::Change,
            id: "1".into(),
            content: Some(Content::Record(record(
                &spec(1, &[]),
                1,
                Some(target(1, true)),
            ))),
            adds: true,
        };
        for (unsent, unplaced, held, new_leader, rebuild) in [
            (vec![&add_1], keys(&[]), keys(&[2]), false, false),
            (vec![&add_1], keys(&[]), keys(&[1]), false, true),
            (vec![], keys(&[2]), keys(&[2]), false, true),
            (vec![&add_1], keys(&[]), keys(&[]), true, true),
            (vec![], keys(&[2]), keys(&[]), true, true),
            (vec![], keys(&[]), keys(&[1]), true, false),
        ] {
            let remaining = Remaining {
                unsent,
                unplaced: &unplaced,
                held_by_importers: held.iter().cloned().collect(),
                may_miss_earlier_writes: new_leader,
                within_startup_lag: new_leader,
            };
            assert_eq!(
                remaining.is_rebuild(),
                rebuild,
                "{unplaced:?} {held:?} {new_leader}"
            );
        }
    }
}
