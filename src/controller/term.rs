//! One term as the leader, under one identity: the exporter, the importer and Cloud Map's tasks.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::annotations;
use crate::config::flags::ControllerFlags;
use crate::export::{AutoExporter, Exporter};
use crate::external::ExternalEndpoints;
use crate::import::{self, Importer};
use crate::model::{Identity, KeyFilter};
use crate::worker::{Context, Reconciler, Worker};

pub(crate) struct Term {
    context: Context,
    exporter: Option<Arc<Worker<Exporter>>>,
    importer: Option<Arc<Worker<Importer>>>,
    external: Option<Arc<Worker<ExternalEndpoints>>>,
    auto_exporter: Option<Arc<Worker<AutoExporter>>>,
}

/// Runs until dropped, even for a side that is switched off.
async fn run<R: Reconciler>(worker: &Option<Arc<Worker<R>>>) {
    match worker {
        Some(worker) => worker.run().await,
        None => pending().await,
    }
}

impl Term {
    pub(crate) fn new(context: Context, flags: &ControllerFlags) -> Self {
        let settings = import::Settings {
            metadata_filter: KeyFilter {
                allow: flags.import_metadata_allow.clone(),
                deny: flags.import_metadata_deny.clone(),
            },
            failover_min_share: flags.failover_min_share,
            prefer: flags.prefer.clone(),
            takeover_grace: flags.takeover_grace_period,
            service_metadata: flags.integrations.service_metadata(),
        };
        let exporter = || Worker::new(Exporter::new(context.clone()));
        let importer = || Worker::new(Importer::new(context.clone(), settings));
        let external = || {
            let allowed = flags.integrations.external_namespaces.clone();
            Worker::new(ExternalEndpoints::new(
                context.clone(),
                allowed,
                flags.poll_interval,
            ))
        };
        let mut selector = flags.integrations.auto_export_selector.clone();
        if selector.take_if(|_| !flags.mode.exports()).is_some() {
            warn!("--auto-export-selector does nothing with --mode=import");
        }
        Self {
            external: context.local.caches.integrations.external.then(external),
            auto_exporter: selector
                .map(|selector| Worker::new(AutoExporter::new(context.clone(), selector))),
            exporter: flags.mode.exports().then(exporter),
            importer: flags.mode.imports().then(importer),
            context,
        }
    }

    /// Works until the cluster has a new identity, withdraws the old one's exports, and returns the new one.
    pub(crate) async fn run_until(&self, new_identity: impl Future<Output = Identity>) -> Identity {
        let cloud_map = &self.context.cloud_map;
        let identity = cloud_map.identity();
        let exporting = async {
            let next = tokio::select! {
                biased;
                next = new_identity => next,
                () = run(&self.exporter) => identity.clone(),
            };
            warn!(cluster = %next.cluster, clusterset = %next.clusterset, "the cluster's identity has changed");
            // Another clusterset may be a typing error, and nothing is removed for one of those.
            if next.clusterset == identity.clusterset {
                let exports = &self.context.local.caches.export.exports;
                cloud_map.leave(|key| exports.get(key).is_some()).await;
            }
            next
        };
        let staleness = self
            .context
            .api
            .freshness
            .follow(|stale| cloud_map.set_api_server_lost(stale));
        let rest = async {
            let annotations = annotations::report_problems(&self.context);
            tokio::join!(biased; annotations, staleness, run(&self.importer), run(&self.external), run(&self.auto_exporter), cloud_map.run(), self.time_first_sync())
        };
        tokio::select! {
            biased;
            next = exporting => next,
            _ = rest => identity.clone(),
        }
    }

    fn is_synced(&self) -> bool {
        // The last goes through every service.
        self.exporter.iter().all(|worker| worker.is_idle())
            && self.importer.iter().all(|worker| worker.is_idle())
            && self.context.cloud_map.has_read_all()
    }

    async fn time_first_sync(&self) {
        let started = Instant::now();
        // Twice in a row, since a request waits a moment before its queue counts it.
        let mut in_a_row = 0;
        while in_a_row < 2 {
            sleep(Duration::from_millis(100)).await;
            in_a_row = if self.is_synced() { in_a_row + 1 } else { 0 };
        }
        let seconds = started.elapsed().as_secs_f64();
        self.context.metrics.first_sync_seconds.set(seconds);
        info!(seconds, "every known service has been read and reconciled");
    }
}
