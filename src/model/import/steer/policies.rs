//! What an import records of its exports' policies, for a leader that cannot read those.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::candidates::weight_of;
use crate::api::marks;
use crate::model::ClusterId;
use crate::model::import::merge::{Export, Shape};
use crate::model::import::objects::Existing;
use crate::model::import::routes::Route;
use crate::model::policy::{Preference, Reason, Weight};

/// One cluster's. A drain and a weight of 0 are left out while its slices show them, which saves a write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ExportPolicy {
    #[serde(skip_serializing_if = "Weight::is_full")]
    pub weight: Weight,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// With the export's creation time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefer: Option<(i64, Preference)>,
}

/// By cluster id. Absent if no policy applies.
#[derive(Debug, Default)]
pub(crate) struct Policies(Option<BTreeMap<String, ExportPolicy>>);

impl Policies {
    /// What the import records of these clusters.
    pub(crate) fn of(existing: &Existing, clusters: &BTreeSet<ClusterId>) -> Self {
        let recorded = existing.annotation(marks::POLICIES);
        let recorded = recorded.and_then(|text| serde_json::from_str(text).ok());
        let mut all = recorded.or_else(|| inferred(existing, clusters.first()?));
        if let Some(all) = &mut all {
            all.retain(|id, _| clusters.iter().any(|cluster| cluster.as_str() == id));
        }
        Self(all)
    }

    pub(crate) fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn get(&self, cluster: &ClusterId) -> ExportPolicy {
        let policy = self.0.as_ref().and_then(|all| all.get(cluster.as_str()));
        policy.cloned().unwrap_or_default()
    }

    /// The annotation, with the policies of `exports`, whose `routes` have been steered.
    pub(crate) fn record(
        self,
        (shape, exports, routes): (&Shape, &[Export], &[Route]),
    ) -> Option<String> {
        let is_cut = |one: &Route| one.withheld >= Some(Reason::NotPreferred);
        let is_needed = self.0.is_some() || routes.iter().any(is_cut);
        let mut all = self.0.unwrap_or_default();
        for Export { cluster, spec, .. } in exports {
            if let Some(prefer) = spec.traffic.prefer.clone() {
                all.entry(cluster.to_string()).or_default().prefer = Some((spec.created, prefer));
            }
        }
        // A rebuilt cluster does not inherit its predecessor's.
        let is_current = |one: &&Route| one.export.lost || !one.member.owner.heartbeat.is_stale();
        for route in routes.iter().filter(is_current) {
            let drained = route.member.drained && route.withheld != Some(Reason::Drained);
            let weight = match route.withheld {
                Some(Reason::ZeroWeight) => Weight::FULL,
                _ => weight_of(shape, route),
            };
            if drained || !weight.is_full() {
                let policy = all.entry(route.export.cluster.to_string()).or_default();
                (policy.weight, policy.drained) =
                    (policy.weight.min(weight), policy.drained || drained);
            }
        }
        let text = (is_needed || !all.is_empty()).then(|| serde_json::to_string(&all));
        text?.ok()
    }
}

/// Release 0.2.0 recorded none, so these are the policies that would withhold what its slices do.
/// The preference counts as that of `stating`, and gives way to one that is known.
fn inferred(existing: &Existing, stating: &ClusterId) -> Option<BTreeMap<String, ExportPolicy>> {
    let (mut all, mut serving) = (BTreeMap::<_, ExportPolicy>::new(), Vec::new());
    let contents = existing.slices.iter().map(|slice| &slice.content);
    for cluster in BTreeSet::from_iter(contents.flat_map(|content| &content.cluster)) {
        let entries = || (existing.slices_of(cluster)).flat_map(|one| &one.content.endpoints);
        let offered = entries().filter(|one| one.endpoint.ready).count();
        let cut = entries().filter(|one| one.withheld == Some(Reason::Weight));
        let ready = offered + cut.count();
        if offered < ready {
            let percent = u8::try_from(100 * offered / ready).ok()?.max(1);
            all.entry(cluster.to_string()).or_default().weight = percent.try_into().ok()?;
        }
        let gives_way = entries().any(|one| one.withheld == Some(Reason::NotPreferred));
        let serves = offered > 0 && !gives_way;
        serving.extend(serves.then(|| (100 * ready / entries().count(), cluster.as_str())));
    }
    if (existing.slices.iter()).any(|slice| slice.withholds(Reason::NotPreferred)) {
        // Of the tiers that serve, only the last is healthy.
        serving.sort();
        let tiers = Vec::from_iter(serving.into_iter().map(|(_, id)| id)).join(",");
        all.entry(stating.to_string()).or_default().prefer = Some((i64::MAX, tiers.parse().ok()?));
    }
    (!all.is_empty()).then_some(all)
}
