//! What this cluster's API server has turned out to accept.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::IpFamily;
use crate::model::import::objects::Existing;

#[derive(Clone, Default)]
pub(crate) struct Capabilities {
    pub accepted_families: BTreeSet<IpFamily>,
    pub refused_families: BTreeSet<IpFamily>,
    /// Values of `trafficDistribution` that are newer than this cluster.
    pub refused_distributions: BTreeSet<Arc<str>>,
    /// Older CRDs prune `status.endpointSliceObjects`.
    pub keeps_slice_objects: bool,
}

impl Capabilities {
    pub(crate) fn learn_from(&mut self, existing: &Existing) {
        let ips = existing.services.iter().flat_map(|service| &service.ips);
        self.accepted_families
            .extend(ips.map(|ip| IpFamily::of(*ip)));
        let import = existing.import.as_ref();
        self.keeps_slice_objects |=
            import.is_some_and(|import| import.status.endpoint_slice_objects.is_some());
    }

    /// A family to probe for, unless one of these is known to work.
    pub(crate) fn untried(&self, families: &[IpFamily]) -> Option<IpFamily> {
        let mut families = families.iter().copied();
        if families
            .clone()
            .any(|family| self.accepted_families.contains(&family))
        {
            return None;
        }
        families.find(|family| !self.refused_families.contains(family))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::IpFamily::{V4, V6};

    #[test]
    fn families_are_probed_until_one_works_or_all_are_refused() {
        for (accepted, refused, expected) in [
            (vec![], vec![], Some(V6)),
            (vec![], vec![V6], Some(V4)),
            (vec![], vec![V4, V6], None),
            (vec![V4], vec![], None),
        ] {
            let known = Capabilities {
                accepted_families: accepted.into_iter().collect(),
                refused_families: refused.into_iter().collect(),
                ..Capabilities::default()
            };
            assert_eq!(known.untried(&[V6, V4]), expected);
        }
    }
}
