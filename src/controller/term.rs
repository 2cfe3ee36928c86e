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
use crate::import::{self, Dialer, Importer};
use crate::model::health::PeerList;
use crate::model::{Identity, KeyFilter};
use crate::worker::{Context, Reconciler, Worker};

/// Runs until dropped, even for a side that is switched off.
async fn run<R: Reconciler>(worker: &Option<Arc<Worker<R>>>) {
    match worker {
        Some(worker) => worker.run().await,
        None => pending().await,
    }
}

/// Works until the cluster has a new identity, withdraws the old one's exports, and returns the new one.
pub(super) async fn run_until(
    context: Context,
    (flags, dialer): (&ControllerFlags, &Dialer),
    new_identity: impl Future<Output = Identity>,
) -> Identity {
    let (caches, cloud_map) = (&context.local.caches, &context.cloud_map);
    let mut selector = flags.integrations.auto_export_selector.clone();
    if selector.take_if(|_| !flags.mode.exports()).is_some() {
        warn!("--auto-export-selector does nothing with --mode=import");
    }
    let external = caches.integrations.external.then(|| {
        let allowed = flags.integrations.external_namespaces.clone();
        let endpoints = ExternalEndpoints::new(context.clone(), allowed, flags.poll_interval);
        Worker::new(endpoints)
    });
    let automatic = selector.map(|which| Worker::new(AutoExporter::new(context.clone(), which)));
    let exporter = || Worker::new(Exporter::new(context.clone()));
    let importer = || {
        Worker::new(Importer::new(
            context.clone(),
            import_settings(flags, dialer),
        ))
    };
    let exporter = flags.mode.exports().then(exporter);
    let importer = flags.mode.imports().then(importer);

    let identity = cloud_map.identity();
    let exporting = async {
        let next = tokio::select! {
            biased;
            next = new_identity => next,
            () = run(&exporter) => identity.clone(),
        };
        warn!(cluster = %next.cluster, clusterset = %next.clusterset, "the cluster's identity has changed");
        // Another clusterset may be a typing error, and nothing is removed for one of those.
        if next.clusterset == identity.clusterset {
            let exports = &caches.export.exports;
            cloud_map.leave(|key| exports.get(key).is_some()).await;
        }
        next
    };
    let staleness = (context.api.freshness).follow(|stale| cloud_map.set_api_server_lost(stale));
    let first_sync = time_first_sync(&context, || {
        // The last goes through every service.
        exporter.iter().all(|worker| worker.is_idle())
            && importer.iter().all(|worker| worker.is_idle())
            && cloud_map.has_read_all()
    });
    let rest = async {
        let annotations = annotations::report_problems(&context);
        tokio::join!(biased; annotations, staleness, run(&importer), run(&external), run(&automatic), cloud_map.run(), first_sync)
    };
    tokio::select! {
        biased;
        next = exporting => next,
        _ = rest => identity.clone(),
    }
}

fn import_settings(flags: &ControllerFlags, dialer: &Dialer) -> import::Settings {
    import::Settings {
        metadata_filter: KeyFilter {
            allow: flags.import_metadata_allow.clone(),
            deny: flags.import_metadata_deny.clone(),
        },
        failover_min_share: flags.failover_min_share,
        prefer: flags.prefer.clone(),
        takeover_grace: flags.takeover_grace_period,
        service_metadata: flags.integrations.service_metadata(),
        peers: PeerList::joined(&flags.peer),
        dialer: flags.check_reachability.then(|| dialer.clone()),
    }
}

async fn time_first_sync(context: &Context, is_synced: impl Fn() -> bool) {
    let started = Instant::now();
    // Twice in a row, since a request waits a moment before its queue counts it.
    let mut in_a_row = 0;
    while in_a_row < 2 {
        sleep(Duration::from_millis(100)).await;
        in_a_row = if is_synced() { in_a_row + 1 } else { 0 };
    }
    let seconds = started.elapsed().as_secs_f64();
    context.metrics.first_sync_seconds.set(seconds);
    info!(seconds, "every known service has been read and reconciled");
}
