//! The controller's life: watch, learn who we are, wait for the lead, work, and again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::cloudmap::client::wire::Transport;
use crate::cloudmap::{Access, CloudMap};
use crate::cluster::{ApiServer, Caches, Elector, IdentitySource, LocalState};
use crate::config::connect::{access_settings, client_limits};
use crate::config::flags::{CommonFlags, ControllerFlags, Switch};
use crate::export::Exporter;
use crate::import::Importer;
use crate::model::format::snapshot::MAX_INSTANCES;
use crate::model::{Identity, KeyFilter, NamespaceScope, ZoneMap};
use crate::tasks::{Fence, WallClock};
use crate::telemetry::Metrics;
use crate::telemetry::probes::Readiness;
use crate::{cloudmap, import};

/// Everything outside the controller, so that a simulation can stand in for it.
pub struct Connections {
    /// Without limits of its own.
    pub api_server: kube::Client,
    pub cloud_map: Arc<dyn Transport>,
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
    local: Arc<LocalState>,
    identities: IdentitySource,
    elector: Option<Elector>,
}

/// Runs until `stop`, and withdraws nothing then.
pub async fn run(
    common: &CommonFlags,
    flags: &ControllerFlags,
    connections: Connections,
    stop: impl Future<Output = ()>,
) {
    let controller = Controller::new(common, flags, connections);
    let Controller {
        api,
        local,
        identities,
        elector,
        ..
    } = &controller;
    let lease = async {
        if let Some(elector) = elector {
            elector.run().await;
        }
    };
    let work = async {
        tokio::join!(biased; local.caches.run(api), identities.run(api), lease, controller.serve())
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
        let Connections {
            api_server,
            metrics,
            ..
        } = &connections;
        let (fence, limits) = (Fence::default(), client_limits(&common.kubernetes));
        let client =
            |limits, fence| ApiServer::new(api_server.clone(), limits, fence, metrics.clone());
        let lease_limits = crate::cluster::ClientLimits {
            qps: 10.0,
            burst: 10,
            ..limits.clone()
        };
        let elector = flags.leader_elect.then(|| {
            let namespace = flags.leader_election_namespace.as_deref();
            let namespace = namespace.unwrap_or(api_server.default_namespace());
            Elector::new(
                &client(&lease_limits, Fence::default()),
                namespace,
                fence.clone(),
                connections.clock,
            )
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
        let local = LocalState {
            caches: Caches::new(flags.mode),
            scope: NamespaceScope {
                selector: flags.namespace_selector.clone(),
                excluded: flags.exclude_namespaces.clone(),
            },
            zones: ZoneMap::new(&flags.zone_id),
            starts_drained: flags.drained,
            confirmed_moves: flags.confirm_move_from.clone(),
        };
        Self {
            common,
            flags,
            api: client(&limits, fence.clone()),
            fence,
            local: Arc::new(local),
            identities: IdentitySource::new(
                common.identity.cluster_id.clone(),
                common.identity.clusterset_id.clone(),
            ),
            elector,
            connections,
        }
    }

    async fn identity_other_than(&self, known: Option<&Identity>) -> Identity {
        self.identities
            .next(known, &self.local.caches.namespaces)
            .await
    }

    async fn serve(&self) {
        let Connections {
            readiness, metrics, ..
        } = &self.connections;
        readiness.wait_for("the first lists from the API server");
        self.local.caches.synced().await;
        readiness.wait_for("the cluster's identity");
        let mut identity = self.identity_other_than(None).await;
        readiness.set_ready();
        let Some(elector) = &self.elector else {
            return self.lead(&mut identity).await;
        };
        loop {
            let acquired = elector.acquire();
            tokio::pin!(acquired);
            let deadline = loop {
                tokio::select! {
                    biased;
                    next = self.identity_other_than(Some(&identity)) => identity = next,
                    deadline = &mut acquired => break deadline,
                }
            };
            tokio::select! {
                biased;
                () = elector.hold(deadline) => {}
                () = self.lead(&mut identity) => {}
            }
            metrics.step_down();
        }
    }

    /// Runs until dropped.
    async fn lead(&self, identity: &mut Identity) {
        loop {
            self.connections.metrics.leader.set(1);
            *identity = self.work_as(identity).await;
            self.connections.metrics.step_down();
        }
    }

    /// Does the work until the cluster's identity changes, and returns the new one.
    async fn work_as(&self, identity: &Identity) -> Identity {
        let Connections { metrics, clock, .. } = &self.connections;
        let (flags, cloud_map) = (self.flags, Arc::new(self.cloud_map(identity)));
        let exporter = flags.mode.exports().then(|| {
            Exporter::new(
                self.local.clone(),
                cloud_map.clone(),
                self.api.clone(),
                *clock,
                metrics.clone(),
            )
        });
        let importer = flags.mode.imports().then(|| {
            let settings = import::Settings {
                metadata_filter: KeyFilter {
                    allow: flags.import_metadata_allow.clone(),
                    deny: flags.import_metadata_deny.clone(),
                },
                failover_min_share: flags.failover_min_share,
                takeover_grace: flags.takeover_grace_period,
                clock: *clock,
            };
            Importer::new(
                self.local.clone(),
                cloud_map.clone(),
                self.api.clone(),
                settings,
                metrics.clone(),
            )
        });
        let is_idle = || {
            exporter.iter().all(|side| side.is_idle()) && importer.iter().all(|side| side.is_idle())
        };
        let importing = async {
            if let Some(importer) = &importer {
                importer.run().await;
            }
        };
        let exporting = async {
            match &exporter {
                Some(exporter) => exporter.run().await,
                None => std::future::pending().await,
            }
        };
        let exporting_until_renamed = async {
            let next = tokio::select! {
                biased;
                next = self.identity_other_than(Some(identity)) => next,
                () = exporting => identity.clone(),
            };
            warn!(cluster = %next.cluster, clusterset = %next.clusterset, "the cluster's identity has changed");
            // Another clusterset may be a typing error, and nothing is removed for one of those.
            if next.clusterset == identity.clusterset {
                cloud_map.leave().await;
            }
            next
        };
        let first_sync = self.time_first_sync(|| cloud_map.has_read_all() && is_idle());
        tokio::select! {
            biased;
            next = exporting_until_renamed => next,
            _ = async { tokio::join!(biased; importing, cloud_map.run(), first_sync) } => identity.clone(),
        }
    }

    fn cloud_map(&self, identity: &Identity) -> CloudMap {
        let (flags, connections, local) = (self.flags, &self.connections, self.local.clone());
        let access = access_settings(&self.common.cloud_map);
        info!(
            version = env!("CARGO_PKG_VERSION"),
            cluster = %identity.cluster,
            clusterset = %identity.clusterset,
            region = connections.region,
            layout = %access.layout,
            "starting"
        );
        let settings = cloudmap::Settings {
            identity: identity.clone(),
            mode: flags.mode,
            region: connections.region.clone(),
            change_feed: flags.change_feed == Switch::On,
            poll_interval: flags.poll_interval,
            cluster_ttl: flags.cluster_ttl,
            empty_service_ttl: flags.empty_service_ttl,
            create_namespaces: flags.create_namespaces,
            tags: flags.cloud_map_tag.clone(),
            clock: connections.clock,
            stamp_clock: self.api.clock().unwrap_or(connections.clock),
            interest: Box::new(move |key| local.is_interested_in(key)),
        };
        let transport = connections.cloud_map.clone();
        CloudMap::new(
            Access::new(
                transport,
                &access,
                self.fence.clone(),
                connections.metrics.clone(),
            ),
            settings,
        )
    }

    async fn time_first_sync(&self, is_synced: impl Fn() -> bool) {
        let started = Instant::now();
        // Twice in a row, since a request waits a moment before its queue counts it.
        let mut in_a_row = 0;
        while in_a_row < 2 {
            sleep(Duration::from_millis(100)).await;
            in_a_row = if is_synced() { in_a_row + 1 } else { 0 };
        }
        let seconds = started.elapsed().as_secs_f64();
        self.connections.metrics.first_sync_seconds.set(seconds);
        info!(seconds, "every known service has been read and reconciled");
    }
}
