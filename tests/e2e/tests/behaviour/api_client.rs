//! How the controller treats an API server: pages, timeouts, the rate limit and watches.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcs_lab::{
    ApiProxy, AuditedRequest, Kind, Lab, PATIENCE, Requests, eventually, throughout, within,
};

use crate::support::*;

#[tokio::test]
async fn every_list_is_paged_and_happens_only_to_start_a_watch() -> Result<()> {
    let lab = Lab::start(1).await?;
    lab.create_namespace(NAMESPACE).await?;
    let services = export_many(lab.a(), 10).await?;
    let controllers = lab
        .start_controllers_with(&["--kube-api-page-size=3"])
        .await?;
    await_many(lab.a(), &services).await?;
    await_rest(&lab, &controllers).await?;

    let requests = lab.a().requests()?;
    let lists: Vec<&AuditedRequest> = requests
        .iter()
        .filter(|request| request.is_list())
        .collect();
    for list in &lists {
        // An API server ignores the limit of a list at version 0.
        let limit = list
            .parameter("limit")
            .and_then(|limit| limit.parse::<u32>().ok());
        assert!(
            matches!(limit, Some(1..=3)) && list.parameter("resourceVersion") != Some("0"),
            "{list:?}"
        );
    }
    for resource in ["serviceexports", "services", "endpointslices"] {
        let pages = lists.iter().filter(|list| list.resource == resource);
        let (later, first): (Vec<&&AuditedRequest>, Vec<_>) =
            pages.partition(|list| list.parameter("continue").is_some());
        let watches = requests
            .iter()
            .filter(|request| request.is_watch() && request.resource == resource);
        assert!(later.len() >= 3, "{later:#?}");
        assert!(first.len() == 1 && watches.count() >= 1, "{first:#?}");
    }
    let resources: BTreeSet<&str> = requests
        .iter()
        .map(|request| request.resource.as_str())
        .collect();
    assert!(
        resources.is_disjoint(&BTreeSet::from(["pods", "nodes", "secrets"])),
        "{resources:?}"
    );
    Ok(())
}

#[tokio::test]
async fn it_starts_with_default_flags_when_each_list_takes_eleven_seconds() -> Result<()> {
    let lab = Lab::start(1).await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    proxy.delay(Requests::lists(), Duration::from_secs(11));
    let controller = lab.controller(lab.a()).user(proxy.user()).spawn()?;
    within(2 * PATIENCE, "the controller to be ready", async || {
        controller.check_probes().await
    })
    .await?;
    lab.await_ready(WEB, &pods).await?;

    let lists = proxy.seen(Requests::lists());
    let distinct: BTreeSet<&str> = lists.iter().map(|list| list.uri.as_str()).collect();
    assert_eq!(
        lists.len(),
        distinct.len(),
        "a list was given up and repeated: {lists:#?}"
    );
    assert_eq!(complaints(&controller), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_list_timeout_that_is_too_short_is_named_and_backed_off_from_and_cuts_no_watch()
-> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let lab = Lab::start(1).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    let lists = Requests::lists().of("services");
    proxy.delay(lists.clone().times(5), Duration::from_secs(11));
    let launch = lab.controller(lab.a()).user(proxy.user());
    let controller = launch
        .flag(format!("--kube-api-list-timeout={TIMEOUT:?}"))
        .spawn()?;
    controller.await_log("--kube-api-list-timeout").await?;
    within(2 * PATIENCE, "the controller to be ready", async || {
        controller.check_probes().await
    })
    .await?;

    let attempts = proxy.seen(lists);
    let pause = |index: usize| {
        (attempts[index + 1].received - attempts[index].received).saturating_sub(TIMEOUT)
    };
    assert!(
        pause(4) > pause(0) && pause(4) > Duration::from_secs(3),
        "{:?}",
        [0, 1, 2, 3, 4].map(pause)
    );

    let watches = || proxy.seen(Requests::watches().of("services")).len();
    eventually("a watch of Services", async || {
        (watches() > 0).then_some(()).context("there is none")
    })
    .await?;
    throughout(3 * TIMEOUT, "that watch to stay open", async || {
        ensure!(watches() == 1, "there were {}", watches());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_write_that_gets_no_answer_is_given_up_and_repeated() -> Result<()> {
    let lab = Lab::start(1).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    proxy.delay(
        Requests::writes().of("endpointslices").times(1),
        Duration::from_secs(3600),
    );
    let launch = lab.controller(lab.a()).user(proxy.user());
    let controller = launch.flag("--kube-api-timeout=2s").start().await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    controller.await_log("--kube-api-timeout").await.map(drop)
}

#[tokio::test]
async fn a_burst_of_imports_stays_within_the_rate_limit_and_the_leader_keeps_its_lease()
-> Result<()> {
    const QPS: f64 = 8.0;
    const BURST: f64 = 4.0;
    // Requests do not all take equally long to arrive, so some bunch up.
    const BUNCHING: f64 = 2.0 * QPS;
    let lab = Lab::start(2).await?;
    lab.a().create_namespace(NAMESPACE).await?;
    let services = export_many(lab.a(), 25).await?;
    let _exporter = lab
        .controller(lab.a())
        .flag("--mode=export")
        .start()
        .await?;
    let limit = [
        format!("--kube-api-qps={QPS}"),
        format!("--kube-api-burst={BURST}"),
    ];
    let importer = lab
        .controller(lab.b())
        .flags(limit)
        .leader_elect()
        .start()
        .await?;
    importer.await_synced().await?;
    for (key, _) in &services {
        lab.a().await_condition(key, "Ready=True").await?;
    }
    let term = async || {
        let leases = lab.b().list(Kind::LEASE, "default", "").await?;
        let spec = &leases.first().context("there is no Lease")?["spec"];
        anyhow::Ok(
            ["holderIdentity", "acquireTime", "leaseTransitions"].map(|field| spec[field].clone()),
        )
    };
    let (term_before, mark) = (term().await?, lab.b().audit_mark()?);

    lab.b().create_namespace(NAMESPACE).await?;
    await_many(lab.b(), &services).await?;

    let requests = lab.b().requests_since(mark)?;
    let (renewals, limited): (Vec<_>, Vec<_>) =
        requests.iter().partition(|request| request.is_for_lease());
    let times = sorted(limited.iter().map(|request| request.received));
    assert!(times.len() >= 3 * services.len());
    for (index, start) in times.iter().enumerate() {
        for (count, end) in times[index..].iter().enumerate() {
            let seconds = end.duration_since(*start).as_secs_f64();
            assert!(
                count as f64 <= BURST + BUNCHING + QPS * seconds,
                "{count} requests in {seconds} s"
            );
        }
    }
    assert!(
        renewals.iter().filter(|request| request.is_write()).count() >= 2,
        "{renewals:#?}"
    );
    assert_eq!(term().await?, term_before);
    assert_eq!(complaints(&importer), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn few_services_wait_for_an_address_at_once_and_endpoints_do_not_wait_for_them() -> Result<()>
{
    let lab = Lab::start(1).await?;
    lab.create_namespace(NAMESPACE).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    let launch = lab.controller(lab.a()).user(proxy.user());
    let _controller = launch.flag("--kube-api-timeout=10m").start().await?;
    let endpoints = lab.a().new_endpoints(2);
    lab.a()
        .create_service_with_endpoints(WEB, &endpoints[..1])
        .await?;
    lab.a().export(WEB).await?;
    lab.await_ready(WEB, &endpoints[..1]).await?;

    let creations = || Requests::verbs(&["create"]).of("services");
    let before = proxy.seen(creations()).len();
    let waiting = || proxy.seen(creations()).len() - before;
    proxy.delay(creations(), Duration::from_secs(600));
    for (key, _) in export_many(lab.a(), 10).await? {
        eventually("the import", async || lab.a().import(&key).await).await?;
    }
    eventually("four creations", async || {
        ensure!(waiting() >= 4);
        Ok(())
    })
    .await?;

    lab.a().write_slice(WEB, 0, &endpoints).await?;
    lab.await_ready(WEB, &endpoints).await?;
    assert_eq!(waiting(), 4);
    Ok(())
}

#[tokio::test]
async fn a_watch_that_ends_resumes_without_a_list_and_an_expired_one_misses_no_deletion()
-> Result<()> {
    let lab = Lab::start(1).await?;
    lab.create_namespace(NAMESPACE).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    let controllers = [lab.controller(lab.a()).user(proxy.user()).start().await?];
    let endpoints = lab.a().new_endpoints(3);
    lab.a()
        .create_service_with_endpoints(WEB, &endpoints[..1])
        .await?;
    lab.a().export(WEB).await?;
    lab.await_ready(WEB, &endpoints[..1]).await?;
    await_rest(&lab, &controllers).await?;

    let mark = lab.a().audit_mark()?;
    for (number, finish) in [
        (1, ApiProxy::end_watches as fn(&ApiProxy, Requests) -> usize),
        (2, ApiProxy::cut_watches),
    ] {
        let before = proxy.seen(Requests::watches()).len();
        let ended = finish(&proxy, Requests::all());
        assert!(ended >= 4);
        lab.a()
            .write_slice(WEB, number, &endpoints[number..=number])
            .await?;
        lab.await_instances(WEB, number + 1).await?;
        eventually("every watch to resume", async || {
            let resumed = proxy.seen(Requests::watches()).len() - before;
            ensure!(resumed >= ended, "{resumed} of {ended} have");
            Ok(())
        })
        .await?;
    }
    lab.await_ready(WEB, &endpoints).await?;
    for request in lab.a().requests_since(mark)? {
        assert!(!request.is_list(), "{request:?}");
        if request.is_watch() {
            assert_eq!(
                request.parameter("allowWatchBookmarks"),
                Some("true"),
                "{request:?}"
            );
            assert!(
                !matches!(request.parameter("resourceVersion"), None | Some("" | "0")),
                "{request:?}"
            );
        }
    }

    let slices = Requests::watches().of("endpointslices");
    proxy.hold_watches(slices.clone());
    lab.a().delete(Kind::SLICE, NAMESPACE, "web-2").await?;
    assert!(proxy.expire_watches(slices) > 0);
    proxy.heal();
    lab.await_instances(WEB, 2).await?;
    lab.await_ready(WEB, &endpoints[..2]).await
}
