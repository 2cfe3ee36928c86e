//! Runs the controller as a process: logs, signals, sockets and real clients.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use k8s_openapi::jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Instrument, info, info_span};

use super::lifecycle::{self, Connections};
use crate::config::connect;
use crate::config::flags::{CommonFlags, ControllerFlags, LogFlags};
use crate::import::dial;
use crate::tasks::WallClock;
use crate::telemetry::probes::{BindAddress, Readiness, health_routes, metrics_routes};
use crate::telemetry::{Metrics, logs};

pub(crate) async fn run(
    common: &CommonFlags,
    flags: &ControllerFlags,
    log: &LogFlags,
) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    logs::init(log.level(), log.format());
    let api_server = connect::kubernetes_connection(&common.kubernetes).await?;
    let aws = connect::aws(&common.cloud_map).await?;
    let (metrics, readiness) = (Arc::new(Metrics::new()?), Readiness::default());
    serve(
        &flags.metrics_bind_address,
        "--metrics-bind-address",
        metrics_routes(metrics.clone()),
    )
    .await?;
    serve(
        &flags.health_probe_bind_address,
        "--health-probe-bind-address",
        health_routes(readiness.clone()),
    )
    .await?;

    let connections = Connections {
        api_server,
        cloud_map: aws.transport(),
        dialer: Arc::new(dial),
        region: aws.region.clone(),
        clock: WallClock::starting_at(Timestamp::now()),
        metrics,
        readiness,
    };
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping. Exports and imports stay as they are");
    };
    lifecycle::run(common, flags, connections, stop).await;
    Ok(())
}

async fn serve(address: &BindAddress, flag: &str, routes: Router) -> Result<()> {
    let listener = address.bind().await;
    if let Some(listener) = listener
        .with_context(|| format!("cannot listen on the address of {flag}. Choose another"))?
    {
        tokio::spawn(
            axum::serve(listener, routes)
                .into_future()
                .instrument(info_span!("http", flag)),
        );
    }
    Ok(())
}
