//! No change, no write; and calls that do not grow with the number of services.

use std::time::Duration;

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault};
use mcs_lab::{Controller, Lab, eventually};
use serde_json::Value;
use tokio::time::{interval, sleep};

use crate::support::*;

#[tokio::test]
async fn at_rest_and_probed_it_only_watches_logs_nothing_and_makes_two_calls_a_second_at_most()
-> Result<()> {
    // Longer than a heartbeat, a round of listings and the timeout of a request.
    const SECONDS: usize = 20;
    let (lab, controllers) = clusterset(2).await?;
    // Polling these would take five calls a second.
    let services = export_many(lab.a(), 30).await?;
    await_many(lab.b(), &services).await?;
    await_rest(&lab, &controllers).await?;

    // The other cluster's first heartbeat is news, and can come after the exports.
    for controller in &controllers {
        controller.await_log("a cluster is live").await?;
    }
    let logs: Vec<String> = controllers.iter().map(Controller::log).collect();
    let audit_marks = [lab.a().audit_mark()?, lab.b().audit_mark()?];
    let mark = lab.cloud_map.mark();
    let mut seconds = interval(Duration::from_secs(1));
    for _ in 0..=SECONDS {
        seconds.tick().await;
        for controller in &controllers {
            controller.check_probes().await?;
            assert_eq!(controller.metric("cloudmap_mcs_polling", &[]).await?, 0.0);
        }
    }

    let calls = lab.cloud_map.calls_since(mark);
    assert!(
        record_writes(&calls).is_empty() && calls.failed().is_empty(),
        "{calls}"
    );
    for (cluster, audit_mark) in lab.clusters().iter().zip(audit_marks) {
        let calls = calls.by(cluster.name());
        assert!(!calls.is_empty() && calls.per_second() <= 2.0, "{calls}");
        ensure_only_renewed_watches(&cluster.requests_since(audit_mark)?)?;
    }
    for (controller, log) in controllers.iter().zip(logs) {
        assert_eq!(controller.log(), log);
        assert!(!log.is_empty());
        for line in log.lines() {
            let entry: Value = serde_json::from_str(line)?;
            assert!(
                entry["level"] == "INFO"
                    && entry["timestamp"].is_string()
                    && entry["message"].is_string(),
                "{line}"
            );
        }
    }

    // A change then comes by a page, so the mirror is read only by the sweep.
    let mark = lab.cloud_map.mark();
    let (key, endpoints) = (&services[17].0, lab.a().new_endpoints(1));
    lab.a().write_slice(key, 0, &endpoints).await?;
    lab.await_ready(key, &endpoints).await?;
    let reads = lab
        .cloud_map
        .calls_since(mark)
        .by("b")
        .namespace(NAMESPACE)
        .operation("DiscoverInstances");
    assert!(
        reads.count() as u64 <= 2 + reads.span().as_secs() / 2,
        "{reads}"
    );
    Ok(())
}

#[tokio::test]
async fn sigterm_withdraws_nothing_and_a_restart_writes_nothing_but_the_beacon() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let mut pods = lab.a().export_service(WEB, 2).await?;
    pods.extend(lab.b().export_service(WEB, 1).await?);
    let headless =
        export_one_pod(lab.a(), "shop/db", serde_json::json!({"clusterIP": "None"})).await?;
    lab.a().export_service("shop/empty", 0).await?;
    lab.a().export("shop/invalid").await?;
    lab.await_ready(WEB, &pods).await?;
    lab.await_ready("shop/db", [&headless]).await?;
    pods[0].set_ready(false).await?;
    lab.await_ready(WEB, &pods[1..]).await?;
    await_rest(&lab, &controllers).await?;

    ensure_no_writes(&lab, async {
        for controller in &controllers {
            assert_eq!(controller.terminate().await?.code(), Some(0));
        }
        await_beacons(&lab, &["a", "b"]).await?;
        for controller in &controllers {
            controller.restart().await?;
        }
        await_rest(&lab, &controllers).await
    })
    .await??;

    // What changed while it was down is caught up with.
    controllers[0].terminate().await?;
    pods[0].set_ready(true).await?;
    pods[1].remove().await?;
    lab.a().unexport("shop/db").await?;
    controllers[0].restart().await?;
    lab.await_ready(WEB, [&pods[0], &pods[2]]).await?;
    lab.await_no_import("shop/db").await
}

#[tokio::test]
async fn churn_in_services_that_are_not_exported_causes_no_call_and_no_write() -> Result<()> {
    let (lab, controllers) = clusterset(1).await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    await_rest(&lab, &controllers).await?;

    let (mark, audit_mark) = (lab.cloud_map.mark(), lab.a().audit_mark()?);
    ensure_no_writes(&lab, async {
        for number in 0..20 {
            let key = format!("{NAMESPACE}/private-{number}");
            lab.a()
                .create_service_with_endpoints(&key, &lab.a().new_endpoints(10))
                .await?;
            for _ in 0..3 {
                lab.a()
                    .write_slice(&key, 0, &lab.a().new_endpoints(10))
                    .await?;
            }
            if number % 2 == 0 {
                lab.a().delete_service(&key).await?;
            }
        }
        sleep(A_WHILE).await;
        anyhow::Ok(())
    })
    .await??;

    let calls = lab.cloud_map.calls_since(mark);
    let named = calls.matching(|call| {
        call.service
            .as_ref()
            .is_some_and(|name| name.starts_with("private"))
    });
    assert!(named.is_empty(), "{named}");
    // A short window may hold a heartbeat and a round of listings whole.
    assert!(
        calls.count() as u64 <= 4 + 2 * calls.span().as_secs(),
        "{calls}"
    );
    ensure_only_renewed_watches(&lab.a().requests_since(audit_mark)?)
}

#[tokio::test]
async fn the_metrics_count_every_attempt_that_cloud_map_saw_and_show_where_time_goes() -> Result<()>
{
    const REQUESTS: &str = "cloudmap_mcs_cloud_map_requests_total";
    let lab = Lab::start(1).await?;
    // Pages and retries are attempts too.
    lab.cloud_map.configure(|config| config.page_size = 2);
    for number in 0..5 {
        lab.cloud_map
            .admin()
            .create_service(&format!("other-{number}"), "theirs");
    }
    let faults = [
        (Effect::Throttle, "RegisterInstance"),
        (Effect::Throttle, "DiscoverInstances"),
        (Effect::ServerError, "CreateService"),
        (Effect::Disconnect, "ListNamespaces"),
    ]
    .map(|(effect, operation)| {
        lab.cloud_map
            .inject(Fault::new(effect).operation(operation).times(1))
    });
    let controller = lab.controller(lab.a()).start().await?;
    let pods = lab.a().export_service(WEB, 3).await?;
    lab.await_ready(WEB, &pods).await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    controller.await_synced().await?;
    assert_eq!(faults.map(|fault| lab.cloud_map.fault_hits(fault)), [1; 4]);
    // An export that came before the first read of the pages is no change, and is not timed.
    lab.a().export_service("shop/later", 1).await?;

    // The two agree whenever no call is under way.
    eventually("the counter to agree with the simulator", async || {
        let (metrics, calls) = (controller.metrics().await?, lab.cloud_map.calls());
        let agree = |labels: &[(&str, &str)], seen: usize| {
            let counted = metrics.get(REQUESTS, labels);
            ensure!(
                counted == Some(seen as f64),
                "{labels:?}: counted {counted:?}, seen {seen}"
            );
            Ok(())
        };
        for (operation, seen) in calls.per_operation() {
            agree(&[("operation", &operation)], seen)?;
        }
        agree(&[("outcome", "success")], calls.succeeded().count())?;
        agree(&[("outcome", "throttled")], calls.throttled().count())?;
        agree(&[], calls.count())
    })
    .await?;

    let timings: [(&str, &[(&str, &str)]); 6] = [
        ("reconcile_duration", &[("controller", "export")]),
        ("reconcile_duration", &[("controller", "import")]),
        (
            "cloud_map_budget_wait",
            &[("operation", "RegisterInstance")],
        ),
        (
            "cloud_map_request_duration",
            &[("operation", "RegisterInstance")],
        ),
        ("kubernetes_request_duration", &[]),
        ("export_confirmation", &[]),
    ];
    for (name, labels) in timings {
        controller
            .await_metric(
                &format!("cloudmap_mcs_{name}_seconds_count"),
                labels,
                |count| count > 0.0,
            )
            .await?;
    }
    let metrics = controller.metrics().await?;
    let prefixed = |name: &&str| name.starts_with("cloudmap_mcs_") || name.starts_with("process_");
    assert!(
        metrics.names().iter().all(prefixed),
        "{:?}",
        metrics.names()
    );
    Ok(())
}
