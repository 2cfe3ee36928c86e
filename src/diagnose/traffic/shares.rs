//! Each exporter's share of one importer's traffic, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use serde::Serialize;

use crate::diagnose::output::joined;
use crate::model::import::merge::{Export, Shape, merge, preferences};
use crate::model::import::objects::ImportedSlice;
use crate::model::import::steer::{History, Viewpoint, has_peers, is_pinned, steer};
use crate::model::policy::{Clusters, Reason, Weight};
use crate::model::{ClusterId, IpFamily};

/// Stands for the clusters that neither export a service nor are named by its exports.
const ANY_OTHER: &str = "any-other-cluster";

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TrafficShare {
    /// The lower of the export's and the cluster's.
    pub weight: Weight,
    /// Its endpoints that get traffic.
    pub offered: usize,
    pub share_percent: f64,
    /// It gets traffic against a drain, a weight of 0 or `avoid`.
    pub overridden: bool,
    pub why: Option<String>,
}

/// What one importer does with a service.
pub(crate) struct ImporterView {
    pub importer: ClusterId,
    shape: Shape,
    /// Those that it may import.
    exports: Vec<Export>,
    avoid: Clusters,
    offered: BTreeSet<(ClusterId, IpAddr)>,
    withheld: BTreeMap<ClusterId, BTreeSet<Reason>>,
}

/// The view of each importer that the exports tell apart, and first that of any other. None of them
/// has settings of its own, or has lately fallen back.
pub(crate) fn views(
    exports: &[Export],
    failover_min_share: f64,
) -> impl Iterator<Item = ImporterView> {
    let named = exports.iter().flat_map(|export| {
        let allowed = export
            .spec
            .traffic
            .import_clusters
            .iter()
            .flat_map(Clusters::ids);
        allowed.chain([&export.cluster]).cloned()
    });
    let importers = ANY_OTHER
        .parse()
        .into_iter()
        .chain(named.collect::<BTreeSet<_>>());
    importers
        .filter_map(move |importer| ImporterView::by_policy(importer, exports, failover_min_share))
}

/// Each exporter's share in an importer that overrides its drain or weight, or else in the first
/// that may import it.
pub(crate) fn typical_shares(
    exports: &[Export],
    failover_min_share: f64,
) -> BTreeMap<ClusterId, TrafficShare> {
    let importers_differ = |export: &Export| {
        let (traffic, routing) = (&export.spec.traffic, &export.spec.routing);
        traffic.prefer.is_some() || traffic.import_clusters.is_some() || routing.node_local
    };
    let count = if exports.iter().any(importers_differ) {
        usize::MAX
    } else {
        1
    };
    let mut shares: BTreeMap<ClusterId, TrafficShare> = BTreeMap::new();
    for view in views(exports, failover_min_share).take(count) {
        for cluster in view.exports.iter().map(|export| &export.cluster) {
            let share = view.share_of(cluster);
            if shares
                .get(cluster)
                .is_none_or(|first| share.overridden && !first.overridden)
            {
                shares.insert(cluster.clone(), share);
            }
        }
    }
    shares
}

impl ImporterView {
    fn empty(importer: ClusterId, exports: &[Export], avoid: Clusters) -> Option<Self> {
        let exports = exports
            .iter()
            .filter(|export| export.is_imported_by(&importer));
        let exports = exports.map(|export| Export {
            local: export.cluster == importer,
            ..export.clone()
        });
        let exports: Vec<_> = exports.collect();
        Some(Self {
            shape: merge(&exports)?.shape,
            importer,
            exports,
            avoid,
            offered: BTreeSet::new(),
            withheld: BTreeMap::new(),
        })
    }

    fn by_policy(importer: ClusterId, exports: &[Export], failover_min_share: f64) -> Option<Self> {
        let mut view = Self::empty(importer, exports, Clusters::default())?;
        let viewpoint = Viewpoint {
            cluster: &view.importer,
            failover_min_share,
            prefer: None,
            avoid: &view.avoid,
        };
        let (routes, _) = steer(
            &view.shape,
            &view.exports,
            &viewpoint,
            &History::default(),
            Instant::now(),
        );
        for route in routes.iter().filter(|route| route.endpoint().ready) {
            let cluster = route.export.cluster.clone();
            match route.withheld {
                Some(reason) => view.withheld.entry(cluster).or_default().insert(reason),
                None => view.offered.insert((cluster, route.endpoint().address)),
            };
        }
        Some(view)
    }

    /// What the importer really does. `None` if it may import nothing.
    pub(crate) fn by_slices(
        importer: ClusterId,
        exports: &[Export],
        avoid: Clusters,
        slices: &[ImportedSlice],
    ) -> Option<Self> {
        let mut view = Self::empty(importer, exports, avoid)?;
        for content in slices.iter().map(|slice| &slice.content) {
            for (cluster, entry) in content.cluster.iter().cycle().zip(&content.endpoints) {
                let offered = entry
                    .endpoint
                    .ready
                    .then(|| (cluster.clone(), entry.endpoint.address));
                view.offered.extend(offered);
                view.withheld
                    .entry(cluster.clone())
                    .or_default()
                    .extend(entry.withheld);
            }
        }
        Some(view)
    }

    pub(crate) fn is_any_other(&self) -> bool {
        self.importer.as_str() == ANY_OTHER
    }

    pub(crate) fn share_of(&self, cluster: &ClusterId) -> TrafficShare {
        let count = |family: IpFamily, only: Option<&ClusterId>| {
            let of_family = self
                .offered
                .iter()
                .filter(|(_, address)| IpFamily::of(*address) == family);
            of_family
                .filter(|(id, _)| only.is_none_or(|only| id == only))
                .count()
        };
        // A client uses one family, so this is of the first in which the cluster gets any traffic.
        let families = self
            .shape
            .families
            .iter()
            .copied()
            .chain([IpFamily::V4, IpFamily::V6]);
        let mut counts = families.map(|family| (count(family, Some(cluster)), count(family, None)));
        let (offered, all) = counts.find(|(offered, _)| *offered > 0).unwrap_or((0, 1));
        let mut share = TrafficShare {
            offered,
            share_percent: (1000.0 * offered as f64 / all as f64).round() / 10.0,
            ..TrafficShare::default()
        };
        match self
            .exports
            .iter()
            .find(|export| export.cluster == *cluster)
        {
            Some(export) => self.explain(export, &mut share),
            None => share.why = Some("is left out by its import-clusters".into()),
        }
        share
    }

    fn explain(&self, export: &Export, share: &mut TrafficShare) {
        let (spec, has_peers) = (&export.spec, has_peers(&self.shape, export));
        let member = export.members.iter().min_by_key(|member| member.stale);
        let cluster_weight = member.map_or(spec.traffic.cluster_weight, |one| one.cluster_weight);
        share.weight = spec.traffic.weight.min(cluster_weight);
        let requests = [
            (
                Reason::Drained,
                member.is_some_and(|one| one.drained),
                spec.drained,
            ),
            (
                Reason::ZeroWeight,
                share.weight == Weight::ZERO,
                spec.traffic.weight == Weight::ZERO,
            ),
            (Reason::Avoided, self.avoid.contains(&export.cluster), false),
        ];
        let requests = || requests.iter().filter(|(_, is_made, _)| *is_made);
        let mut reasons = self
            .withheld
            .get(&export.cluster)
            .cloned()
            .unwrap_or_default();
        reasons.extend(requests().map(|(reason, ..)| *reason));
        reasons.extend(member.is_some_and(|one| one.stale).then_some(Reason::Stale));
        let should_be_out = reasons
            .first()
            .is_some_and(|first| *first < Reason::NotPreferred);
        if !matches!(share.weight, Weight::ZERO | Weight::FULL) {
            reasons.insert(Reason::Weight);
        }
        let words = reasons.iter().map(|reason| match reason {
            Reason::Weight => format!("has weight {}", share.weight),
            other => other.predicate().into(),
        });
        let mut words: Vec<_> = words.collect();
        if share.offered > 0 && should_be_out {
            let binding = requests().any(|(.., of_export)| *of_export || !has_peers);
            share.overridden = binding;
            words.push(
                if is_pinned(&self.shape, export) {
                    "but internalTrafficPolicy Local keeps its own clients on it"
                } else if has_peers && !binding {
                    "but keeps its names for publishNotReadyAddresses"
                } else {
                    "but the other clusters cannot take its traffic, or only just can"
                }
                .into(),
            );
        } else if share.offered > 0 {
            words.extend(self.standing_in_preference(export).map(Into::into));
        }
        share.why = (!words.is_empty()).then(|| joined(words));
    }

    /// For an export that gets traffic.
    fn standing_in_preference(&self, export: &Export) -> Option<&'static str> {
        let prefer = preferences(&self.exports)
            .first()
            .map(|(_, prefer)| *prefer);
        let tier =
            |export: &Export| prefer.map(|prefer| prefer.tier(&export.cluster, &self.importer));
        if self.exports.iter().any(|other| tier(other) < tier(export)) {
            return Some("is the fallback for a preferred cluster");
        }
        let mut reasons = self.withheld.values().flatten();
        reasons
            .any(|reason| *reason == Reason::NotPreferred)
            .then_some("is preferred")
    }
}
