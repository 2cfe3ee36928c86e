//! One term as the leader, under one identity: the exporter, the importer and Cloud Map's tasks.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::annotations;
use crate::config::flags::ControllerFlags;
use crate::export::{AutoExporter, Exporter, SelectorWriter};
use crate::external::ExternalEndpoints;
use crate::import::{self, Dialer, Importer};
use crate::model::KeyFilter;
use crate::model::health::PeerList;
use crate::model::import::lifecycle::{REMOVE_IMPORTS, unfollowed};
use crate::model::import::objects::Manager;
use crate::worker::{Context, Reconciler, Worker};

/// Runs until dropped, even for a side that is switched off.
async fn run<R: Reconciler>(worker: &Option<Arc<Worker<R>>>) {
    match worker {
        Some(worker) => worker.run().await,
        None => pending().await,
    }
}

/// Runs until dropped.
pub(super) async fn work(context: Context, flags: &ControllerFlags, dialer: &Dialer) {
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
    let automatic =
        (selector.clone()).map(|which| Worker::new(AutoExporter::new(context.clone(), which)));
    let selectors =
        (caches.integrations.selectors).then(|| Worker::new(SelectorWriter(context.clone())));
    let exporter = || Worker::new(Exporter::new(context.clone()));
    let importer = || {
        Worker::new(Importer::new(
            context.clone(),
            import_settings(flags, dialer),
        ))
    };
    let exporter = flags.mode.exports().then(exporter);
    let importer = flags.mode.imports().then(importer);

    let derived = caches.import.services.all();
    let left = derived.iter().filter(|(_, one)| one.manager == Manager::Us);
    if let (false, left @ 1..) = (flags.mode.imports(), left.count()) {
        warn!("{}. {REMOVE_IMPORTS}", unfollowed(left));
    }
    drop(derived);

    let staleness = (context.api.freshness).follow(|stale| cloud_map.set_api_server_lost(stale));
    let first_sync = time_first_sync(&context, || {
        // The last goes through every service.
        exporter.iter().all(|worker| worker.is_idle())
            && importer.iter().all(|worker| worker.is_idle())
            && cloud_map.has_read_all()
    });
    tokio::join!(
        biased;
        run(&exporter),
        annotations::report_problems(&context, flags.prefer.as_ref()),
        annotations::report_misplaced(&context, selector.as_ref()),
        staleness,
        run(&importer),
        run(&external),
        run(&automatic),
        run(&selectors),
        cloud_map.run(),
        first_sync,
    );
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
