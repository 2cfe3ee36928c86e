//! The controller's life: start the watches, learn the cluster's identity, wait for the Lease, and
//! run one term as the leader after another.

use std::sync::Arc;

use tracing::{Instrument, info, info_span};

use super::connections::Connections;
use super::term::Term;
use crate::cloudmap;
use crate::cloudmap::{Access, CloudMap};
use crate::cluster::{ApiServer, Caches, Elector, IdentitySource, LocalState};
use crate::config::connect::{access_settings, client_limits};
use crate::config::flags::{CommonFlags, ControllerFlags, Switch};
use crate::model::format::MAX_INSTANCES;
use crate::model::{Identity, NamespaceScope, ZoneMap};
use crate::tasks::Fence;
use crate::worker::Context;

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

/// Runs until `stop`, which leaves exports and imports as they are.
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
            ignored_slice_managers: flags.ignore_slice_managers.clone(),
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
            let acquired = elector.acquire().instrument(info_span!("election"));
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
                () = elector.hold(deadline).instrument(info_span!("election")) => {}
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
        let context = Context {
            local: self.local.clone(),
            cloud_map: Arc::new(self.cloud_map(identity)),
            api: self.api.clone(),
            clock: self.connections.clock,
            metrics: self.connections.metrics.clone(),
        };
        let term = Term::new(context, self.flags);
        let span = info_span!("term", cluster = %identity.cluster);
        term.run_until(self.identity_other_than(Some(identity)))
            .instrument(span)
            .await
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
            replace_silent_cluster: flags.replace_silent_cluster,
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
}
