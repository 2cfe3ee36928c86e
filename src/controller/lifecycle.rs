//! The controller's life: start the watches, learn the cluster's identity, wait for the Lease, and
//! run one term as the leader after another.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, info, info_span, warn};

use super::{former, term};
use crate::cloudmap::wire::Transport;
use crate::cloudmap::{self, Access, CloudMap};
use crate::cluster::{ApiServer, Caches, Connection, Elector, Failure, IdentitySource, LocalState};
use crate::config::connect::{access_settings, client_limits};
use crate::config::flags::{CommonFlags, ControllerFlags, Switch};
use crate::import::Dialer;
use crate::model::format::MAX_INSTANCES;
use crate::model::policy::ClusterFlags;
use crate::model::{Identity, NamespaceScope, Origin, ZoneMap};
use crate::tasks::{Fence, WallClock};
use crate::telemetry::Metrics;
use crate::telemetry::probes::Readiness;
use crate::worker::{Context, Moves};

/// Everything outside the controller, so that a simulation can replace it.
pub struct Connections {
    pub api_server: Connection,
    pub cloud_map: Arc<dyn Transport>,
    /// Used only with `--check-reachability`.
    pub dialer: Dialer,
    pub region: String,
    pub clock: WallClock,
    pub metrics: Arc<Metrics>,
    pub readiness: Readiness,
}

struct Controller<'a> {
    common: &'a CommonFlags,
    flags: &'a ControllerFlags,
    connections: Connections,
    api: ApiServer,
    fence: Fence,
    /// Every term shares its budget.
    access: Access,
    local: Arc<LocalState>,
    identities: IdentitySource,
    /// Those that this process has had, and whose records are yet to be withdrawn.
    earlier: Mutex<Vec<Identity>>,
    elector: Option<Elector>,
}

/// Runs until `stop`, which leaves exports and imports as they are.
pub async fn run(
    common: &CommonFlags,
    flags: &ControllerFlags,
    connections: Connections,
    stop: impl Future<Output = ()>,
) {
    let controller = Controller::new(common, flags, connections);
    let (api, elector) = (&controller.api, &controller.elector);
    let (caches, identities) = (&controller.local.caches, &controller.identities);
    let lease = async {
        if let Some(elector) = elector {
            elector.run().await;
        }
    };
    let freshness = api
        .freshness
        .run(&api.metrics)
        .instrument(info_span!("freshness"));
    let work = async {
        tokio::join!(biased; caches.run(api), identities.run(api), lease, freshness, controller.serve())
    };
    tokio::select! {
        biased;
        () = stop => {}
        _ = Box::pin(work) => {}
    }
    if let Some(elector) = elector {
        elector.release().await;
    }
}

impl<'a> Controller<'a> {
    fn new(common: &'a CommonFlags, flags: &'a ControllerFlags, connections: Connections) -> Self {
        let (api_server, metrics) = (&connections.api_server, &connections.metrics);
        let (fence, limits) = (Fence::default(), client_limits(&common.kubernetes));
        let api = ApiServer::new(api_server.clone(), &limits, fence.clone(), metrics.clone());
        let elector = flags.leader_elect.then(|| {
            let namespace = flags.leader_election_namespace.as_deref();
            let namespace = namespace.unwrap_or(api.client.default_namespace());
            Elector::new(&api, &limits, namespace, fence.clone(), connections.clock)
        });
        for (quota, value) in [
            ("namespaces", common.cloud_map.namespace_quota.into()),
            (
                "instances_per_namespace",
                common.cloud_map.instance_quota.into(),
            ),
            ("instances_per_service", MAX_INSTANCES as i64),
        ] {
            metrics
                .cloud_map_quota
                .with_label_values(&[quota])
                .set(value);
        }
        let (transport, settings) = (
            connections.cloud_map.clone(),
            access_settings(&common.cloud_map),
        );
        let access = Access::new(transport, &settings, Fence::default(), metrics.clone());
        let local = LocalState {
            caches: Caches::new(flags.mode, flags.integrations.running(flags.mode)),
            layout: settings.layout,
            scope: NamespaceScope {
                selector: flags.namespace_selector.clone(),
                excluded: flags.exclude_namespaces.clone(),
            },
            zones: ZoneMap::new(&flags.zone_id),
            ignored_slice_managers: flags.ignore_slice_managers.clone(),
            flags: ClusterFlags {
                drained: flags.drained,
                weight: flags.weight,
            },
        };
        Self {
            common,
            flags,
            api,
            fence,
            access,
            local: Arc::new(local),
            identities: IdentitySource::new(
                common.identity.cluster_id.clone(),
                common.identity.clusterset_id.clone(),
            ),
            earlier: Mutex::default(),
            elector,
            connections,
        }
    }

    async fn identity_other_than(&self, known: Option<&Identity>) -> Identity {
        let next = (self.identities.next(known, &self.local.caches.namespaces)).await;
        if let Some(known) = known {
            warn!(cluster = %next.cluster, clusterset = %next.clusterset, "the cluster's identity has changed");
            let mut earlier = self.earlier.lock();
            earlier.push(known.clone());
            earlier.retain(|old| *old != next);
        }
        next
    }

    async fn serve(&self) {
        let readiness = &self.connections.readiness;
        readiness.wait_for("the first lists from the API server");
        self.local.caches.synced().await;
        readiness.wait_for("the cluster's identity");
        let mut identity = self.identity_other_than(None).await;
        readiness.set_ready();
        let Some(elector) = &self.elector else {
            return self.lead(&mut identity, &mut None).await;
        };
        // The last term's, if it ended because the API server could not be reached.
        let mut cut_off: Option<Arc<CloudMap>> = None;
        loop {
            let waiting = self.stand_by(elector, &mut identity, cut_off.take());
            let deadline = waiting.instrument(info_span!("election")).await;
            tokio::select! {
                biased;
                cause = elector.hold(deadline).instrument(info_span!("election")) => {
                    cut_off.take_if(|_| !matches!(cause, Failure::Unavailable(_)));
                }
                () = self.lead(&mut identity, &mut cut_off) => {}
            }
            self.connections.metrics.step_down();
        }
    }

    /// Waits for the Lease, and returns the deadline for its first renewal.
    ///
    /// A cluster's pods outlive an outage of its API server, in which no replica can lead. So the
    /// last leader goes on with the heartbeats of its term, `cut_off`, until some replica leads again.
    async fn stand_by(
        &self,
        elector: &Elector,
        identity: &mut Identity,
        cut_off: Option<Arc<CloudMap>>,
    ) -> Instant {
        let heartbeats = async {
            if let Some(cloud_map) = cut_off {
                let heartbeats = cloud_map.keep_heartbeat(self.access.anew(Fence::default()));
                elector.while_no_other_leads(heartbeats).await;
            }
        };
        let (mut heartbeats, mut acquired) = (pin!(heartbeats.fuse()), pin!(elector.acquire()));
        loop {
            tokio::select! {
                biased;
                next = self.identity_other_than(Some(identity)) => *identity = next,
                deadline = &mut acquired => return deadline,
                () = &mut heartbeats => {}
            }
        }
    }

    /// Runs one term for each identity, until dropped. `current` is set to each term's Cloud Map.
    async fn lead(&self, identity: &mut Identity, current: &mut Option<Arc<CloudMap>>) {
        let Connections { metrics, clock, .. } = &self.connections;
        loop {
            metrics.leader.set(1);
            let context = Context {
                local: self.local.clone(),
                cloud_map: current.insert(Arc::new(self.cloud_map(identity))).clone(),
                moves: Arc::new(Moves::new(&self.flags.confirm_move_from)),
                api: self.api.clone(),
                clock: *clock,
                metrics: metrics.clone(),
            };
            let span = info_span!("term", cluster = %identity.cluster);
            let work = term::work(context.clone(), self.flags, &self.connections.dialer);
            let term = join(work, Box::pin(self.withdraw_earlier(&context)));
            *identity = tokio::select! {
                biased;
                next = self.identity_other_than(Some(identity)) => next,
                _ = term.instrument(span) => identity.clone(),
            };
            metrics.step_down();
        }
    }

    /// Under earlier ids, and in the places of `--confirm-move-from`. Any other clusterset may be a
    /// typing error, and nothing is removed for one of those.
    async fn withdraw_earlier(&self, context: &Context) {
        let identity = context.cloud_map.identity();
        let here = Origin {
            clusterset: identity.clusterset.clone(),
            region: self.connections.region.clone(),
            layout: self.local.layout.clone(),
            account: None,
        };
        let mut renamed = self.earlier.lock().clone();
        renamed.retain(|old| old.clusterset == identity.clusterset);
        let renamed = renamed.into_iter().map(|old| (old, here.clone()));
        let moved = self.flags.confirm_move_from.iter().filter_map(|text| {
            let origin = Origin::parse(text)?;
            let clusterset = origin.clusterset.clone();
            Some((
                Identity {
                    clusterset,
                    ..identity.clone()
                },
                origin,
            ))
        });
        for (old, origin) in renamed.chain(moved).filter(|_| self.flags.mode.exports()) {
            // Its gauges would overwrite this term's.
            let Ok(metrics) = Metrics::new() else { return };
            let access =
                (context.cloud_map.access()).beside(origin.layout.clone(), Some(metrics.into()));
            let settings = cloudmap::Settings {
                create_namespaces: false,
                empty_service_ttl: Duration::ZERO,
                ..self.settings(&old)
            };
            let span = info_span!("earlier", cluster = %old.cluster, %origin);
            (former::withdraw(&origin, (access, settings), context).instrument(span)).await;
            self.earlier.lock().retain(|other| *other != old);
        }
    }

    fn cloud_map(&self, identity: &Identity) -> CloudMap {
        info!(
            version = env!("CARGO_PKG_VERSION"),
            cluster = %identity.cluster,
            clusterset = %identity.clusterset,
            region = self.connections.region,
            layout = %self.local.layout,
            "starting"
        );
        CloudMap::new(
            self.access.anew(self.fence.clone()),
            self.settings(identity),
        )
    }

    fn settings(&self, identity: &Identity) -> cloudmap::Settings {
        let (flags, connections) = (self.flags, &self.connections);
        let (local, scope) = (self.local.clone(), self.local.clone());
        cloudmap::Settings {
            identity: identity.clone(),
            mode: flags.mode,
            region: connections.region.clone(),
            format: flags.cloud_map_format,
            change_feed: flags.change_feed == Switch::On,
            poll_interval: flags.poll_interval,
            cluster_ttl: flags.cluster_ttl,
            replace_silent_cluster: flags.replace_silent_cluster,
            empty_service_ttl: flags.empty_service_ttl,
            instance_quota: self.common.cloud_map.instance_quota as usize,
            create_namespaces: flags.create_namespaces,
            tags: flags.cloud_map_tag.clone(),
            clock: connections.clock,
            stamp_clock: self.api.clock().unwrap_or(connections.clock),
            interest: Box::new(move |key| local.is_interested_in(key)),
            in_scope: Box::new(move |namespace| scope.in_scope(namespace) == Some(true)),
        }
    }
}
