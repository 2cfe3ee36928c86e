//! What the controller asks of an API server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mcs_lab::{ApiProxy, AuditedRequest, Cluster, ClusterSpec, Kind, Requests, eventually};
use tokio::time::{interval, sleep};

use super::six_hundred::NAMESPACE;
use crate::observer::Observer;
use crate::report::{Run, Target};
use crate::stage::{Stage, in_bulk, is_beacon, keys};

/// One cluster with one export, and no controller yet.
async fn small_stage(run: Run<'_>) -> Result<Stage> {
    let mut stage = Stage::start(run, 1).await?;
    stage.export(0, keys(NAMESPACE, "service", 1), 3).await?;
    Ok(stage)
}

async fn await_rest(stage: &Stage, run: Run<'_>) -> Result<()> {
    stage.await_synced(run).await?;
    stage.await_imports(run).await?;
    stage.await_no_writes(run).await.map(drop)
}

pub async fn slow_api_server(run: Run<'_>) -> Result<()> {
    const SHORT_TIMEOUT: Duration = Duration::from_secs(1);
    let mut stage = small_stage(run).await?;
    let cluster = stage.lab.a().clone();
    let (patient_proxy, hasty_proxy) = (
        ApiProxy::start(&cluster).await?,
        ApiProxy::start(&cluster).await?,
    );
    for proxy in [&patient_proxy, &hasty_proxy] {
        proxy.delay(Requests::lists(), Duration::from_secs(11));
    }
    run.progress("starting one controller with default flags, and one with a list timeout of 1 s");
    let timeout_flag = format!("--kube-api-list-timeout={SHORT_TIMEOUT:?}");
    let hasty = stage
        .launch(&cluster)
        .await?
        .user(hasty_proxy.user())
        .flag(timeout_flag)
        .spawn()?;
    let started = Instant::now();
    stage.controllers.push(
        stage
            .launch(&cluster)
            .await?
            .user(patient_proxy.user())
            .spawn()?,
    );
    let imported = stage.await_imports(run).await?;
    run.confirm(
        "default flags: starts",
        stage.controllers[0].check_probes().await.is_ok(),
    );
    run.record(
        "default flags: until the first import (s)",
        (imported - started).as_secs_f64(),
        Target::None,
    );

    sleep(Duration::from_secs(40).saturating_sub(started.elapsed())).await;
    run.confirm(
        "short timeout: the log names the flag",
        hasty.log().contains("--kube-api-list-timeout"),
    );
    let mut attempts: BTreeMap<String, Vec<Instant>> = BTreeMap::new();
    for list in hasty_proxy.seen(Requests::lists()) {
        attempts.entry(list.uri).or_default().push(list.received);
    }
    let attempts = attempts
        .into_values()
        .max_by_key(Vec::len)
        .context("the controller listed nothing")?;
    let pauses: Vec<Duration> = attempts
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).saturating_sub(SHORT_TIMEOUT))
        .collect();
    let (first, last) = pauses
        .first()
        .zip(pauses.last())
        .context("the controller did not try again")?;
    run.count(
        "short timeout: attempts at one list",
        attempts.len(),
        Target::None,
    );
    run.record(
        "short timeout: first pause (s)",
        first.as_secs_f64(),
        Target::None,
    );
    run.confirm(
        "short timeout: backs off, to pauses over 4 s",
        *last > *first && *last > Duration::from_secs(4),
    );
    Ok(())
}

pub async fn probed(run: Run<'_>) -> Result<()> {
    // Over a minute, so that what happens once a minute shows, and each watch gets a bookmark.
    const PROBES: usize = 70;
    let mut stage = small_stage(run).await?;
    let cluster = stage.lab.a().clone();
    let proxy = ApiProxy::start(&cluster).await?;
    stage.controllers.push(
        stage
            .launch(&cluster)
            .await?
            .user(proxy.user())
            .leader_elect()
            .spawn()?,
    );
    await_rest(&stage, run).await?;

    run.progress(&format!("probing and scraping every second for {PROBES} s"));
    let mark = cluster.audit_mark()?;
    let mut seconds = interval(Duration::from_secs(1));
    for _ in 0..PROBES {
        seconds.tick().await;
        stage.controllers[0].check_probes().await?;
        stage.controllers[0].metrics().await?;
    }
    record_unwanted(
        run,
        "requests other than watches and lease renewals",
        &cluster.requests_since(mark)?,
        |request| !request.is_watch() && !request.is_for_lease(),
    );

    let mark = cluster.audit_mark()?;
    let ended = proxy.end_watches(Requests::all());
    anyhow::ensure!(ended > 0, "the controller has no watch");
    let requests = eventually("the watches to resume", async || {
        let requests = cluster.requests_since(mark)?;
        anyhow::ensure!(
            count(&requests, AuditedRequest::is_watch) >= ended,
            "of {ended}, these did: {requests:#?}"
        );
        Ok(requests)
    })
    .await?;
    let from_scratch = |request: &AuditedRequest| {
        matches!(request.parameter("resourceVersion"), None | Some("" | "0"))
    };
    record_unwanted(
        run,
        "lists after the watches end",
        &requests,
        AuditedRequest::is_list,
    );
    let resumes = |request: &AuditedRequest| {
        request.parameter("allowWatchBookmarks") == Some("true") && !from_scratch(request)
    };
    run.confirm(
        "watches take bookmarks and resume",
        requests
            .iter()
            .filter(|request| request.is_watch())
            .all(resumes),
    );
    Ok(())
}

pub async fn large_cluster(run: Run<'_>) -> Result<()> {
    const BULK: &str = "unexported";
    const WINDOW: Duration = Duration::from_secs(15);
    const CHANGES: u32 = 600;
    let mut stage = small_stage(run).await?;
    let cluster = stage.lab.a().clone();
    stage.start_controllers(&[]).await?;
    await_rest(&stage, run).await?;
    let empty_mib = stage.peak_memory_mib()?;
    stage.stop_controllers().await?;

    run.progress("creating 4,000 Services with 10 endpoints each");
    cluster.create_namespace(BULK).await?;
    let services = keys(BULK, "service", 4000);
    in_bulk(services.iter().map(async |key| {
        cluster
            .create_service_with_endpoints(key, &cluster.new_endpoints(10))
            .await
    }))
    .await?;
    let mark = cluster.audit_mark()?;
    stage.start_controllers(&[]).await?;
    await_rest(&stage, run).await?;
    let requests = cluster.requests_since(mark)?;
    // An API server ignores the limit of a list at version 0.
    let unpaged = |list: &AuditedRequest| {
        list.parameter("limit").is_none() || list.parameter("resourceVersion") == Some("0")
    };
    run.count(
        "list requests",
        count(&requests, AuditedRequest::is_list),
        Target::None,
    );
    record_unwanted(run, "lists that are not paged", &requests, |request| {
        request.is_list() && unpaged(request)
    });

    run.progress(&format!(
        "{WINDOW:?} of quiet, then as long with {CHANGES} slices changing"
    ));
    let calls_mark = stage.lab.cloud_map.mark();
    sleep(WINDOW).await;
    let (quiet, calls_mark) = stage.lab.cloud_map.calls_and_mark(calls_mark);
    let mark = cluster.audit_mark()?;
    let mut pace = interval(WINDOW / CHANGES);
    for key in services.iter().take(CHANGES as usize) {
        pace.tick().await;
        cluster
            .write_slice(key, 0, &cluster.new_endpoints(10))
            .await?;
    }
    sleep(Duration::from_secs(2)).await;
    let churning = stage.lab.cloud_map.calls_since(calls_mark);
    let caused = churning.matching(|call| {
        call.namespace.as_deref() == Some(BULK) || call.is_write() && !is_beacon(call)
    });
    run.count(
        "churn: Cloud Map writes, or calls about it",
        caused.count(),
        Target::ZERO,
    );
    // The calls that go on anyway vary by a few from one window to the next.
    run.record(
        "churn: more calls a second than without",
        churning.per_second() - quiet.per_second(),
        Target::AtMost(0.5),
    );
    run.count(
        "churn: Kubernetes writes",
        cluster.writes_since(mark)?.len(),
        Target::ZERO,
    );
    run.record(
        "peak memory without those Services (MiB)",
        empty_mib,
        Target::None,
    );
    run.record(
        "peak memory above that (MiB)",
        stage.peak_memory_mib()? - empty_mib,
        Target::AtMost(25.0),
    );
    Ok(())
}

pub async fn one_side_only(run: Run<'_>) -> Result<()> {
    const FOR_BOTH: [&str; 7] = [
        "",
        "namespaces",
        "services",
        "endpointslices",
        "clusterproperties",
        "events",
        "leases",
    ];
    let mut stage = Stage::start(run, 2).await?;
    stage.export(0, keys(NAMESPACE, "service", 5), 3).await?;
    let (exporter, importer) = (stage.lab.a().clone(), stage.lab.b().clone());
    for (cluster, mode) in [(&exporter, "--mode=export"), (&importer, "--mode=import")] {
        stage
            .controllers
            .push(stage.launch(cluster).await?.flag(mode).spawn()?);
    }
    let wanted = stage.addresses().len();
    let imported = stage
        .remote()
        .until(|imported| (imported.ready_count() == wanted).then_some(()));
    stage
        .supervise(run, || "waiting for the imports".to_owned(), imported)
        .await?;
    stage.added_delay(&stage.services[0]).await?;
    stage.await_no_writes(run).await?;

    let (exporting, importing) = (exporter.requests()?, importer.requests()?);
    let foreign = |request: &AuditedRequest, own: &str| {
        request.resource != own && !FOR_BOTH.contains(&request.resource.as_str())
    };
    let imports = |request: &AuditedRequest| {
        request.is_write() && matches!(request.resource.as_str(), "services" | "endpointslices")
    };
    record_unwanted(
        run,
        "export: requests that are not its side's",
        &exporting,
        |request| foreign(request, "serviceexports") || imports(request),
    );
    record_unwanted(
        run,
        "import: requests that are not its side's",
        &importing,
        |request| foreign(request, "serviceimports"),
    );
    let private = |request: &AuditedRequest| {
        matches!(request.resource.as_str(), "pods" | "nodes" | "secrets")
    };
    run.count(
        "requests for Pods, Nodes or Secrets",
        count(&exporting, private) + count(&importing, private),
        Target::ZERO,
    );
    run.count(
        "import: Cloud Map writes",
        stage
            .lab
            .cloud_map
            .calls()
            .by(importer.name())
            .writes()
            .count(),
        Target::ZERO,
    );
    Ok(())
}

/// A third cluster gets the namespace of the stage's 600 exports, and so all their imports at once.
pub async fn burst(stage: &Stage, run: Run<'_>) -> Result<()> {
    const QPS: f64 = 20.0;
    const DEFAULT_BURST: f64 = 200.0;
    const RENEW_DEADLINE_SECONDS: f64 = 10.0;
    run.progress("starting a third cluster");
    let cluster = Cluster::start("c", 3, &ClusterSpec::fresh()).await?;
    let observer = Observer::start(&cluster);
    let controller = stage
        .launch(&cluster)
        .await?
        .leader_elect()
        .flag(format!("--kube-api-qps={QPS}"))
        .start()
        .await?;
    controller.await_synced().await?;
    let terms = async || -> Result<Vec<_>> {
        let leases = cluster.list(Kind::LEASE, "default", "").await?;
        let term = ["holderIdentity", "acquireTime", "leaseTransitions"];
        Ok(leases
            .iter()
            .map(|lease| term.map(|field| lease["spec"][field].clone()))
            .collect())
    };
    let terms_before = terms().await?;

    let started = Instant::now();
    cluster.create_namespace(NAMESPACE).await?;
    let wanted = stage.addresses().len();
    let status = || {
        format!(
            "{} of {wanted} endpoints imported",
            observer.read(|imported| imported.ready_count())
        )
    };
    stage
        .supervise(
            run,
            status,
            observer.until(|imported| (imported.ready_count() >= wanted).then_some(())),
        )
        .await?;
    run.record(
        "until all are imported (s)",
        started.elapsed().as_secs_f64(),
        Target::None,
    );

    let requests = cluster.requests()?;
    let limited = times(&requests, |request| {
        !request.is_watch() && !request.is_for_lease()
    });
    run.count("requests", limited.len(), Target::None);
    // Requests do not all take equally long to arrive, so a second's worth may bunch up.
    run.record(
        "largest burst beyond 20 a second",
        largest_burst(&limited, QPS),
        Target::AtMost(DEFAULT_BURST + QPS),
    );
    let mut renewals = times(&requests, |request| {
        request.is_for_lease() && request.is_write() && request.status < 300
    });
    renewals.extend(limited.last());
    let longest_gap = renewals
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .fold(0.0, f64::max);
    run.record(
        "longest time between lease renewals (s)",
        longest_gap,
        Target::AtMost(RENEW_DEADLINE_SECONDS),
    );
    let kept =
        !terms_before.is_empty() && terms_before == terms().await? && controller.is_running();
    run.confirm("the leader keeps its lease", kept);
    Ok(())
}

/// Counts requests that should not have been made, and shows the first few.
fn record_unwanted(
    run: Run<'_>,
    name: &str,
    requests: &[AuditedRequest],
    unwanted: impl Fn(&AuditedRequest) -> bool,
) {
    run.count(name, count(requests, &unwanted), Target::ZERO);
    for request in requests.iter().filter(|request| unwanted(request)).take(5) {
        run.progress(&format!("    {request:?}"));
    }
}

fn count(requests: &[AuditedRequest], keep: impl Fn(&AuditedRequest) -> bool) -> usize {
    requests.iter().filter(|request| keep(request)).count()
}

/// When some of the requests arrived, in seconds and in order.
fn times(requests: &[AuditedRequest], keep: impl Fn(&AuditedRequest) -> bool) -> Vec<f64> {
    let kept = requests.iter().filter(|request| keep(request));
    let mut times: Vec<f64> = kept
        .map(|request| request.received.as_microsecond() as f64 / 1e6)
        .collect();
    times.sort_by(f64::total_cmp);
    times
}

/// The size of the smallest token bucket of this rate that lets all these requests through.
fn largest_burst(times: &[f64], per_second: f64) -> f64 {
    let (mut spent, mut largest, mut previous) = (0.0_f64, 0.0_f64, f64::NEG_INFINITY);
    for &time in times {
        spent = (spent - (time - previous) * per_second).max(0.0) + 1.0;
        (largest, previous) = (largest.max(spent), time);
    }
    largest
}

#[cfg(test)]
mod tests {
    use super::largest_burst;

    #[test]
    fn a_burst_is_what_exceeds_the_rate_and_a_pause_earns_no_more_than_a_full_bucket() {
        assert_eq!(largest_burst(&[0.0, 0.5, 1.0, 1.5], 2.0), 1.0);
        assert_eq!(largest_burst(&[0.0, 0.25, 0.5, 0.75, 1.0], 2.0), 3.0);
        assert_eq!(largest_burst(&[0.0, 100.0, 100.0, 100.0, 100.0], 2.0), 4.0);
    }
}
