//! Gathers what is known of one service, and asks the model what to write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::services::DerivedServices;
use super::traffic::TrafficState;
use crate::api::ServiceType;
use crate::cluster::ExportState;
use crate::model::import::freshness::{record_versions, recorded};
use crate::model::import::goal::{Goal, ImportInputs, Policy, awaited, goal};
use crate::model::import::lifecycle::{self, READ_CHECK_INTERVAL, Unexported, WindDown, only_ours};
use crate::model::import::objects::{Existing, Manager, Recorded};
use crate::model::import::plan::optional_fields::without_foreign_values;
use crate::model::import::plan::{
    DesiredImport, PlanContext, Step, plan, remove_all, remove_endpoints,
};
use crate::model::import::service_metadata::MetadataRules;
use crate::model::import::steer::Viewpoint;
use crate::model::policy::Preference;
use crate::model::view::{Awaited, View};
use crate::model::{ClusterId, IpFamily, KeyFilter, ServiceKey};
use crate::worker::Context;

/// A first read that keeps failing causes no reconcile, so it is checked on this often.
const FIRST_READ_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Settings {
    pub metadata_filter: KeyFilter,
    pub failover_min_share: f64,
    pub prefer: Option<Preference>,
    pub takeover_grace: Duration,
    pub service_metadata: MetadataRules,
}

#[derive(Default)]
pub(crate) struct Decision {
    pub steps: Vec<Step>,
    pub requeue_after: Option<Duration>,
    /// Whether the cluster has this family must be found out first.
    pub untried_family: Option<IpFamily>,
    /// So must whether this name of a per-cluster Service is still taken.
    pub name_to_check: Option<Arc<str>>,
}

impl Decision {
    fn of(steps: Vec<Step>, requeue_after: Option<Duration>) -> Self {
        Self {
            steps,
            requeue_after,
            ..Self::default()
        }
    }
}

pub(crate) struct Planner {
    context: Context,
    settings: Settings,
    services: Arc<DerivedServices>,
    pub traffic: TrafficState,
    /// Since when no cluster has exported a service that still has an import.
    unexported_since: Mutex<BTreeMap<ServiceKey, Instant>>,
    /// What imports have recorded, until reads reach it. It outlasts their deletion, and their namespace's.
    awaited: Mutex<BTreeMap<ServiceKey, Recorded>>,
    /// Exported services whose ServiceImport belongs to another controller.
    foreign: Mutex<BTreeSet<ServiceKey>>,
    /// Every import from one origin has the same message, so it is logged for one.
    logged_frozen: Mutex<Option<String>>,
}

impl Planner {
    pub(crate) fn new(
        context: Context,
        settings: Settings,
        services: Arc<DerivedServices>,
    ) -> Self {
        Self {
            context,
            settings,
            services,
            traffic: TrafficState::default(),
            unexported_since: Mutex::default(),
            awaited: Mutex::default(),
            foreign: Mutex::default(),
            logged_frozen: Mutex::default(),
        }
    }

    pub(crate) fn is_foreign(&self, key: &ServiceKey) -> bool {
        self.foreign.lock().contains(key)
    }

    pub(crate) fn foreign(&self) -> Vec<ServiceKey> {
        self.foreign.lock().iter().cloned().collect()
    }

    /// `rejection` is why a write has just been refused, or does not last.
    pub(crate) fn decide(&self, key: &ServiceKey, rejection: Option<&str>) -> Decision {
        let Context {
            local, cloud_map, ..
        } = &self.context;
        self.foreign.lock().remove(key);
        let unexported_since = self.unexported_since.lock().remove(key);
        let (last, mut taken) = (self.traffic.take(key), self.services.taken.take(key));
        if !key.is_valid() || !local.is_active(key.namespace()) {
            return Decision::default();
        }
        let mut existing = lifecycle::reclaim(local.caches.import.existing(key));
        if local.in_scope(key.namespace()) != Some(true) {
            return Decision::of(remove_all(&only_ours(existing)), None);
        }
        let foreign = existing
            .import
            .take_if(|import| import.manager == Manager::Other)
            .is_some();

        existing.remembered = self.awaited.lock().remove(key).unwrap_or_default();
        let view = cloud_map.view_or_request(key);
        let export = match self.context.export_state(key) {
            ExportState::Valid(export) => Some(export),
            ExportState::Unknown => {
                self.remember(key, &existing, |_| true);
                return Decision::of(Vec::new(), Some(READ_CHECK_INTERVAL));
            }
            _ => None,
        };
        let (place, own) = (cloud_map.origin(key), cloud_map.own_sources());
        let inputs = ImportInputs {
            name: key.name(),
            cluster: &cloud_map.identity().cluster,
            local: export.as_ref(),
            own_sources: &own,
            id_is_taken: cloud_map.id_conflict(key).obstacle.is_some(),
            view: view.as_ref(),
            reads_failing: view.is_none() && cloud_map.read_error(key).is_some(),
            origin: &place.origin,
            frozen: local.frozen(key, &place),
        };
        if let Some(why) = &inputs.frozen
            && self.logged_frozen.lock().replace(why.clone()).as_ref() != Some(why)
        {
            warn!(service = %key, "{why}");
        }
        let awaited = awaited(&inputs, &existing);
        self.remember(key, &existing, |cluster| {
            view.is_none() || awaited.contains_key(cluster)
        });
        if awaited.values().any(|what| *what == Awaited::Service) {
            cloud_map.poll(key);
        }
        let read_check = match view {
            None => Some(FIRST_READ_CHECK_INTERVAL),
            // Reads that catch up without a change cause no reconcile.
            Some(_) => (!awaited.is_empty()).then_some(READ_CHECK_INTERVAL * 2),
        };

        let policy = Policy {
            viewpoint: Viewpoint {
                cluster: inputs.cluster,
                failover_min_share: self.settings.failover_min_share,
                prefer: self.settings.prefer.as_ref(),
                avoid: &self.traffic.avoid(local),
            },
            zones: &local.zones,
            history: &last.history,
            now: Instant::now().into_std(),
        };
        let mut decision = match (
            goal(
                &inputs,
                &existing,
                &awaited,
                &self.settings.metadata_filter,
                &policy,
            ),
            &view,
        ) {
            (goal, _) if foreign => {
                if matches!(goal, Goal::Import(_)) {
                    self.foreign.lock().insert(key.clone());
                }
                return Decision::of(remove_all(&only_ours(existing)), read_check);
            }
            (Goal::Import(desired), _) => {
                self.traffic.keep(key, &desired.steering);
                taken.retain(|name, _| {
                    desired
                        .per_cluster
                        .iter()
                        .any(|wanted| wanted.name == *name)
                });
                let decision = self.plan_import(*desired, &existing, &taken, rejection, read_check);
                self.services.taken.put_back(key, taken);
                decision
            }
            (Goal::Nothing, Some(view)) if !existing.is_empty() => {
                self.wind_down(key, &existing, view, unexported_since)
            }
            (Goal::Nothing | Goal::Wait, _) => Decision::of(Vec::new(), read_check),
        };
        if let Some(view) = &view {
            decision.steps = record_versions(decision.steps, view, &existing);
        }
        decision
    }

    fn remember(
        &self,
        key: &ServiceKey,
        existing: &Existing,
        is_awaited: impl Fn(&ClusterId) -> bool,
    ) {
        let mut recorded = recorded(existing);
        recorded.retain(|(cluster, _)| is_awaited(cluster));
        if !recorded.is_empty() {
            self.awaited.lock().insert(key.clone(), recorded);
        }
    }

    fn plan_import(
        &self,
        mut desired: DesiredImport,
        existing: &Existing,
        taken: &BTreeMap<Arc<str>, Instant>,
        rejection: Option<&str>,
        read_check: Option<Duration>,
    ) -> Decision {
        self.services.learn_from(existing);
        let capabilities = self.services.capabilities();
        let distribution = &mut desired.shape.routing.traffic_distribution;
        distribution.take_if(|value| capabilities.refused_distributions.contains(&**value));
        // A headless Service is accepted with any family, so creating it would prove nothing.
        let is_new_headless =
            desired.shape.service_type == ServiceType::Headless && existing.services.is_empty();
        let untried_family = is_new_headless
            .then(|| capabilities.untried(&desired.shape.families))
            .flatten();

        let now = self.context.clock.now();
        let context = PlanContext {
            now,
            takeover_grace: self.settings.takeover_grace,
            service_metadata: &self.settings.service_metadata,
            unsupported_families: &capabilities.refused_families,
            keeps_slice_objects: capabilities.keeps_slice_objects,
            taken_names: &taken.keys().cloned().collect(),
            rejection,
        };
        let services = existing.services.iter();
        let retirements = services.filter_map(|service| service.content.retire_at);
        let retirement = lifecycle::next_retirement(retirements, now);
        let now = Instant::now();
        let returns = desired
            .steering
            .history
            .next_return()
            .map(Instant::from_std);
        let timer = returns
            .iter()
            .chain(taken.values())
            .min()
            .map(|at| at.saturating_duration_since(now));
        let due = taken.iter().find(|(_, at)| **at <= now);
        Decision {
            steps: plan(
                &desired,
                &without_foreign_values(existing, &desired.shape),
                &context,
            ),
            requeue_after: [retirement, read_check, timer].into_iter().flatten().min(),
            untried_family,
            name_to_check: due.map(|(name, _)| name.clone()),
        }
    }

    fn wind_down(
        &self,
        key: &ServiceKey,
        existing: &Existing,
        view: &View,
        since: Option<Instant>,
    ) -> Decision {
        let (cloud_map, now) = (&self.context.cloud_map, Instant::now());
        let (since, own) = (since.unwrap_or(now), cloud_map.own_sources());
        let withdrawing = own.iter().any(|source| view.share_of(source).is_some());
        let import = Unexported {
            since: since.into_std(),
            writes_pending: view.expecting || withdrawing,
            namespace_missing: view.is_namespace_missing(),
            confirmed: view.confirmed,
        };
        let next = lifecycle::wind_down(&import, now.into_std());
        if next != WindDown::AwaitWrites {
            self.unexported_since.lock().insert(key.clone(), since);
        }
        let wait = match next {
            WindDown::Delete => return Decision::of(remove_all(existing), None),
            WindDown::AwaitWrites => READ_CHECK_INTERVAL,
            WindDown::Wait(wait) => wait,
            WindDown::ReadAgain => {
                cloud_map.refresh(key);
                READ_CHECK_INTERVAL / 2
            }
        };
        Decision::of(remove_endpoints(existing), Some(wait))
    }
}
