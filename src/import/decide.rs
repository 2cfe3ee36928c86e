//! Gathers what is known of one service, and has the model say what to write.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::Importer;
use crate::api::ServiceType;
use crate::cluster::Offer;
use crate::model::import::goal::{Goal, ImportInputs, goal, is_behind};
use crate::model::import::objects::{Existing, Manager};
use crate::model::import::plan::{
    DesiredImport, PlanContext, Step, plan, remove_all, remove_endpoints,
};
use crate::model::import::routes::Policy;
use crate::model::view::View;
use crate::model::{IpFamily, ServiceKey};

/// An import outlives its last export by this, so that its IP survives a handover between clusters.
const VACANCY: Duration = Duration::from_secs(5);
/// A namespace that is reported missing may only be lagging.
const VACANCY_WITHOUT_NAMESPACE: Duration = Duration::from_secs(15);
/// A read that changes nothing tells nobody, so whoever waits for one has to look.
const AWAIT_READ: Duration = Duration::from_secs(1);
/// Nor is anybody told when a wait turns out to be an outage.
const AWAIT_FIRST_READ: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Decision {
    pub steps: Vec<Step>,
    pub look_again: Option<Duration>,
    /// Whether the cluster has this family must be found out first.
    pub untried_family: Option<IpFamily>,
}

impl Decision {
    fn of(steps: Vec<Step>, look_again: Option<Duration>) -> Self {
        Self {
            steps,
            look_again,
            untried_family: None,
        }
    }
}

fn only_ours(mut existing: Existing) -> Existing {
    existing
        .import
        .take_if(|import| import.manager != Manager::Us);
    existing
        .services
        .retain(|service| service.manager == Manager::Us);
    existing.slices.retain(|slice| slice.manager == Manager::Us);
    existing
}

impl Importer {
    pub(super) fn decide(&self, key: &ServiceKey, rejection: Option<&str>) -> Decision {
        let vacant_since = self.note(key, |notes| {
            notes.foreign = false;
            notes.vacant_since.take()
        });
        if !key.is_valid() || !self.local.is_open(key.namespace()) {
            return Decision::default();
        }
        let mut existing = self.existing(key);
        if self.local.in_scope(key.namespace()) != Some(true) {
            return Decision::of(remove_all(&only_ours(existing)), None);
        }
        let foreign = existing
            .import
            .take_if(|import| import.manager == Manager::Other)
            .is_some();

        let view = self.cloud_map.view(key);
        let local = match self.local.offer(key) {
            Offer::Valid(local) if self.cloud_map.rivalry(view.as_deref()).obstacle.is_none() => {
                Some(local)
            }
            _ => None,
        };
        let (place, own) = (self.cloud_map.place(key), self.cloud_map.own_sources());
        let knowledge = ImportInputs {
            cluster: &self.cloud_map.identity().cluster,
            local: local.as_ref(),
            own_sources: &own,
            view: view.as_deref(),
            reads_failing: view.is_none() && self.cloud_map.trouble(key).is_some(),
            origin: &place.origin,
            frozen: self.local.frozen(key, &place),
        };
        if let Some(why) = &knowledge.frozen
            && self.told_frozen.lock().replace(why.clone()).as_ref() != Some(why)
        {
            warn!(service = %key, "{why}");
        }
        let awaiting = if view.is_none() {
            Some(AWAIT_FIRST_READ)
        } else if is_behind(&knowledge, &existing) {
            self.cloud_map.read_at(key, Instant::now() + AWAIT_READ);
            Some(AWAIT_READ * 2)
        } else {
            None
        };

        let policy = Policy {
            failover_min_share: self.settings.failover_min_share,
            zones: &self.local.zones,
        };
        match (
            goal(
                &knowledge,
                &existing,
                &self.settings.metadata_filter,
                &policy,
            ),
            view,
        ) {
            (goal, _) if foreign => {
                self.note(key, |notes| notes.foreign = matches!(goal, Goal::Import(_)));
                Decision::of(remove_all(&only_ours(existing)), awaiting)
            }
            (Goal::Import(wanted), _) => self.pursue(*wanted, &existing, rejection, awaiting),
            (Goal::Nothing, Some(view)) if !existing.is_empty() => {
                self.wind_down(key, &existing, &view, vacant_since)
            }
            (Goal::Nothing | Goal::Wait, _) => Decision::of(Vec::new(), awaiting),
        }
    }

    /// An import that has lost all our marks is still ours if it owns a Service of ours.
    fn existing(&self, key: &ServiceKey) -> Existing {
        let mut existing = self.local.caches.import.existing(key);
        if let Some(import) = existing
            .import
            .as_mut()
            .filter(|import| import.manager == Manager::Other)
            && existing
                .services
                .iter()
                .any(|s| s.manager == Manager::Us && s.content.owner == import.uid)
        {
            Arc::make_mut(import).manager = Manager::Us;
        }
        existing
    }

    fn pursue(
        &self,
        mut wanted: DesiredImport,
        existing: &Existing,
        rejection: Option<&str>,
        awaiting: Option<Duration>,
    ) -> Decision {
        let mut abilities = self.abilities.lock();
        abilities.learn_from(existing);
        let distribution = &mut wanted.shape.routing.traffic_distribution;
        distribution.take_if(|value| abilities.refused_distributions.contains(&**value));
        // A headless Service is accepted with any family, so creating it would prove nothing.
        let is_new_headless =
            wanted.shape.service_type == ServiceType::Headless && existing.services.is_empty();
        let untried_family = is_new_headless
            .then(|| abilities.untried(&wanted.shape.families))
            .flatten();

        let now = self.settings.clock.now();
        let around = PlanContext {
            now,
            takeover_grace: self.settings.takeover_grace,
            unsupported_families: &abilities.refused_families,
            keeps_slice_objects: abilities.keeps_slice_objects,
            rejection,
        };
        let retirements = existing
            .services
            .iter()
            .filter_map(|service| service.content.retire_at);
        let waits =
            retirements.map(|at| Duration::try_from(at.duration_since(now)).unwrap_or_default());
        // An edit can put that time beyond what a timer holds.
        let waits = waits.map(|wait| wait.clamp(AWAIT_READ, Duration::from_secs(3600)));
        Decision {
            steps: plan(&wanted, existing, &around),
            look_again: waits.chain(awaiting).min(),
            untried_family,
        }
    }

    /// The endpoints go at once, and the rest when reads have shown no exporter for a while.
    fn wind_down(
        &self,
        key: &ServiceKey,
        existing: &Existing,
        view: &View,
        vacant_since: Option<Instant>,
    ) -> Decision {
        let own = self.cloud_map.own_sources();
        if view.expecting
            || own
                .iter()
                .any(|source| !view.instances_of(source).is_empty())
        {
            return Decision::of(remove_endpoints(existing), Some(AWAIT_READ));
        }
        let since = vacant_since.unwrap_or_else(Instant::now);
        self.note(key, |notes| notes.vacant_since = Some(since));
        let due = since
            + if view.namespace_missing {
                VACANCY_WITHOUT_NAMESPACE
            } else {
                VACANCY
            };
        if Instant::from_std(view.last_read) >= due {
            return Decision::of(remove_all(existing), None);
        }
        let wait = due.saturating_duration_since(Instant::now());
        if wait.is_zero() {
            self.cloud_map.read_at(key, Instant::now());
        }
        Decision::of(
            remove_endpoints(existing),
            Some(if wait.is_zero() { AWAIT_READ / 2 } else { wait }),
        )
    }
}
