//! Gathers what is known of one service, and asks the model what to write.

use std::mem::take;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::dial::Dialer;
use super::monitor::Monitor;
use super::services::{DerivedServices, NAME_CHECK_INTERVAL};
use super::state::{ImportState, LastDecision};
use crate::cluster::ExportState;
use crate::model::conditions::NOT_EXPORTED;
use crate::model::health::PeerList;
use crate::model::import::freshness::{for_import, record_versions, recorded};
use crate::model::import::goal::{Goal, ImportInputs, Policy, awaited, goal};
use crate::model::import::lifecycle::{self, READ_CHECK_INTERVAL, Unexported, WindDown, only_ours};
use crate::model::import::objects::{Existing, Manager};
use crate::model::import::plan::capabilities::Capabilities;
use crate::model::import::plan::optional_fields::without_foreign_values;
use crate::model::import::plan::{
    DesiredImport, PlanContext, Step, not_serving, plan, remove_all, remove_endpoints,
};
use crate::model::import::service_metadata::MetadataRules;
use crate::model::import::steer::Viewpoint;
use crate::model::policy::{Clusters, Preference, Reason, Setting};
use crate::model::view::{Awaited, View};
use crate::model::{IpFamily, KeyFilter, ServiceKey};
use crate::worker::Context;

/// A first read that keeps failing causes no reconcile, so it is checked on this often.
const FIRST_READ_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Settings {
    pub metadata_filter: KeyFilter,
    pub failover_min_share: f64,
    pub prefer: Option<Preference>,
    pub takeover_grace: Duration,
    pub service_metadata: MetadataRules,
    pub peers: PeerList,
    /// Absent without `--check-reachability`.
    pub dialer: Option<Dialer>,
}

#[derive(Default)]
pub(crate) struct Decision {
    pub steps: Vec<Step>,
    pub requeue_after: Option<Duration>,
    /// Whether the cluster has this family must be found out first.
    pub untried_family: Option<IpFamily>,
}

impl Decision {
    fn of(steps: Vec<Step>, requeue_after: Option<Duration>) -> Self {
        Self {
            steps,
            requeue_after,
            untried_family: None,
        }
    }
}

pub(crate) struct Planner {
    context: Context,
    settings: Settings,
    last_avoid: Mutex<Option<Clusters>>,
    /// Every import from one origin has the same message, so it is logged for one.
    logged_frozen: Mutex<Option<String>>,
}

impl Planner {
    pub(crate) fn new(context: Context, settings: Settings) -> Self {
        Self {
            context,
            settings,
            last_avoid: Mutex::default(),
            logged_frozen: Mutex::default(),
        }
    }

    /// `rejection` is why a write has just been refused, or does not last.
    pub(crate) fn decide(
        &self,
        key: &ServiceKey,
        state: &mut ImportState,
        (services, monitor): (&DerivedServices, &Monitor),
        rejection: Option<&str>,
    ) -> Decision {
        let Context {
            local, cloud_map, ..
        } = &self.context;
        let (last, next) = (take(&mut state.last), &mut state.last);
        if !key.is_valid() || !local.is_active(key.namespace()) {
            monitor.forget(key);
            return Decision::default();
        }
        let mut existing = lifecycle::reclaim(local.caches.import.existing(key));
        if local.in_scope(key.namespace()) != Some(true) {
            monitor.forget(key);
            return Decision::of(remove_all(&only_ours(existing)), None);
        }
        let foreign = existing
            .import
            .take_if(|import| import.manager == Manager::Other)
            .is_some();

        existing.remembered = take(&mut state.awaited);
        state.awaited = recorded(&existing);
        let view = cloud_map.view_or_request(key);
        let view = view.map(|view| for_import(view, &existing));
        let reads_failing = view.is_none() && cloud_map.read_error(key).is_some();
        let (place, mut own) = (cloud_map.origin(key), cloud_map.own_sources());
        let export = match self.context.export_state(key) {
            ExportState::Valid(export) => Some(export),
            // Its slices are then kept like another cluster's.
            ExportState::Unknown if reads_failing => {
                own.clear();
                None
            }
            ExportState::Unknown => return Decision::of(Vec::new(), Some(READ_CHECK_INTERVAL)),
            _ => None,
        };
        let inputs = ImportInputs {
            cluster: &cloud_map.identity().cluster,
            local: export.as_ref(),
            own_sources: &own,
            id_is_taken: cloud_map.id_conflict(key).obstacle.is_some(),
            view: view.as_ref(),
            reads_failing,
            origin: Some(&place.origin),
            frozen: self.context.frozen(key),
        };
        if let Some(why) = &inputs.frozen
            && self.logged_frozen.lock().replace(why.clone()).as_ref() != Some(why)
        {
            warn!(service = %key, "{why}");
        }
        let awaited = awaited(&inputs, &existing);
        state
            .awaited
            .retain(|(cluster, _)| view.is_none() || awaited.contains_key(cluster));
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
                avoid: &self.avoid(),
            },
            zones: &local.zones,
            history: &last.steering.history,
            now: Instant::now().into_std(),
        };
        let filter = &self.settings.metadata_filter;
        let goal = monitor.assess(key, foreign, |assessor| {
            goal(&inputs, &existing, &awaited, filter, (&policy, assessor))
        });
        let mut decision = match (goal, &view) {
            (goal, _) if foreign => {
                next.foreign = matches!(goal, Goal::Import(_));
                return Decision::of(remove_all(&only_ours(existing)), read_check);
            }
            (Goal::Import(mut desired), _) => {
                if !desired.steering.is_empty() {
                    next.steering = take(&mut desired.steering);
                }
                next.taken = last.taken;
                let wanted = &desired.per_cluster;
                next.taken
                    .retain(|name, _| wanted.iter().any(|one| one.name == *name));
                for one in wanted {
                    if local.is_users_name(&ServiceKey::unchecked(key.namespace(), &one.name)) {
                        (next.taken.entry(one.name.clone()))
                            .or_insert(Instant::now() + NAME_CHECK_INTERVAL);
                    }
                }
                let capabilities = services.learn_from(&existing);
                let mut decision =
                    self.plan_import(*desired, &existing, &capabilities, next, rejection);
                decision.requeue_after = decision.requeue_after.into_iter().chain(read_check).min();
                decision
            }
            (Goal::Nothing, Some(view)) if !existing.is_empty() => {
                next.unexported_since = last.unexported_since;
                next.left_out = lifecycle::why_left_out(view, inputs.cluster, &self.settings.peers);
                self.wind_down(key, &existing, view, next)
            }
            (Goal::Nothing | Goal::Wait, _) => Decision::of(Vec::new(), read_check),
        };
        if let Some(view) = &view {
            decision.steps = record_versions(decision.steps, view, &existing);
        }
        decision
    }

    /// The clusters to avoid. A value that does not parse keeps the last, which after a restart the
    /// slices show.
    fn avoid(&self) -> Clusters {
        let (local, mut last) = (&self.context.local, self.last_avoid.lock());
        let in_slices = || {
            let mut slices = local.caches.import.slices.all();
            slices.retain(|(_, slice)| slice.withholds(Reason::Avoided));
            let clusters = slices.iter().flat_map(|(_, slice)| &slice.content.cluster);
            clusters.cloned().collect()
        };
        match local.policy().avoid {
            Setting::Unset => last.insert(Clusters::default()),
            Setting::Good(clusters) => last.insert(clusters),
            Setting::Bad(_) => last.get_or_insert_with(in_slices),
        }
        .clone()
    }

    fn plan_import(
        &self,
        mut desired: DesiredImport,
        existing: &Existing,
        capabilities: &Capabilities,
        last: &LastDecision,
        rejection: Option<&str>,
    ) -> Decision {
        let distribution = &mut desired.shape.routing.traffic_distribution;
        distribution.take_if(|value| capabilities.refused_distributions.contains(&**value));
        // A headless Service is accepted with any family, so creating it would prove nothing.
        let is_new_headless = desired.shape.is_headless() && existing.services.is_empty();
        let untried_family = is_new_headless
            .then(|| capabilities.untried(&desired.shape.families))
            .flatten();

        let now = self.context.clock.now();
        let context = PlanContext {
            now,
            takeover_grace: self.settings.takeover_grace,
            service_metadata: &self.settings.service_metadata,
            capabilities,
            taken_names: &last.taken.keys().cloned().collect(),
            rejection,
        };
        let services = existing.services.iter();
        let retirements = services.filter_map(|service| service.content.retire_at);
        let retirement = lifecycle::next_retirement(retirements, now);
        let returns = last.steering.history.next_return().map(Instant::from_std);
        let due = returns.iter().chain(last.taken.values()).min();
        let timer = due.map(|at| at.saturating_duration_since(Instant::now()));
        let existing = without_foreign_values(existing, &desired.shape);
        Decision {
            steps: plan(&desired, &existing, &context),
            requeue_after: retirement.into_iter().chain(timer).min(),
            untried_family,
        }
    }

    fn wind_down(
        &self,
        key: &ServiceKey,
        existing: &Existing,
        view: &View,
        last: &mut LastDecision,
    ) -> Decision {
        let since = &mut last.unexported_since;
        let (cloud_map, now) = (&self.context.cloud_map, Instant::now());
        let own = cloud_map.own_sources();
        let withdrawing = own.iter().any(|source| view.share_of(source).is_some());
        let import = Unexported {
            since: since.get_or_insert(now).into_std(),
            writes_pending: view.expecting || withdrawing,
            namespace_missing: view.is_namespace_missing(),
            confirmed: view.confirmed,
        };
        let wait = match lifecycle::wind_down(&import, now.into_std()) {
            WindDown::Delete => return Decision::of(remove_all(existing), None),
            WindDown::AwaitWrites => {
                *since = None;
                READ_CHECK_INTERVAL
            }
            WindDown::Wait(wait) => wait,
            WindDown::ReadAgain => {
                cloud_map.refresh(key);
                READ_CHECK_INTERVAL / 2
            }
        };
        let mut steps = remove_endpoints(existing);
        if let (Some(import), []) = (&existing.import, &steps[..]) {
            let why = last.left_out.clone();
            let why = why.unwrap_or((NOT_EXPORTED, "No cluster exports it any more".into()));
            steps.extend(not_serving(import, &why, self.context.clock.now()));
        }
        Decision::of(steps, Some(wait))
    }
}
