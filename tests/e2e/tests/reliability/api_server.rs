//! An API server that restarts, forgets, throttles or rejects.

use anyhow::{Context, Result, ensure};
use mcs_lab::api::{elements, name_of};
use mcs_lab::port::Port;
use mcs_lab::{
    ApiProxy, Cluster, ClusterSpec, Controller, Kind, Lab, Requests, eventually, quick_cloud_map,
    throughout, within,
};
use serde_json::{Value, json};

use crate::support::{
    Exported, Sentry, await_converged, await_converged_within, ensure_mentions, ensure_no_calls,
    registered, seconds, service_writes,
};

const WEB: &str = "shop/web";
const RELISTS: &str = "cloudmap_mcs_kubernetes_relists_total";
const EXPORT_CRD: &str = "serviceexports.multicluster.x-k8s.io";
const WEBHOOK: Kind = Kind::new(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);

#[tokio::test]
async fn a_restart_of_the_api_server_drops_nothing_and_is_caught_up_with() -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers().await?;
    let mut web_a = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let mut web_b = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web_a, &web_b.steady()]).await?;

    let mark = lab.cloud_map.mark();
    lab.a().stop_api_server()?;
    web_b.roll().await?;
    throughout(seconds(6), "green probes", async || {
        controllers[0].check_probes().await
    })
    .await?;
    lab.a().start_api_server().await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    ensure_no_calls(&service_writes(&lab, mark).by("a"))?;

    web_a.grow(1).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn objects_deleted_while_a_watch_was_down_are_noticed() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (proxy, _controllers) = start_with_proxy(&lab, &[]).await?;
    let web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let unexported = Exported::create(&lab, lab.a(), "shop/unexported", 2).await?;
    let deleted = Exported::create(&lab, lab.a(), "shop/deleted", 2).await?;
    let remote = Exported::create(&lab, lab.b(), "shop/remote", 2).await?;
    let mut wider = web.clone();
    let more = lab.a().new_endpoints(2);
    lab.a().write_slice(WEB, 1, &more).await?;
    wider.endpoints.extend(more);
    await_converged(&lab, [&wider, &unexported, &deleted, &remote]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web]).await?;

    proxy.hold_watches(Requests::all());
    let a = lab.a();
    a.delete(Kind::SLICE, "shop", "web-1").await?;
    a.force_delete(Kind::EXPORT, "shop", "unexported").await?;
    a.delete_service(&deleted.key).await?;
    for slice in a.imported_slices(&remote.key).await? {
        a.delete(Kind::SLICE, "shop", name_of(&slice)).await?;
    }
    assert!(proxy.expire_watches(Requests::all()) > 0);
    proxy.heal();

    await_converged(&lab, [&web, &remote]).await?;
    a.await_condition(&deleted.key, "Valid=False/NoService")
        .await?;
    lab.await_no_import(&unexported.key).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_change_behind_a_silent_watch_is_exported_within_a_minute() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (proxy, controllers) = start_with_proxy(&lab, &[]).await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    await_converged(&lab, [&web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web]).await?;

    proxy.hold_watches(Requests::all());
    web.grow(1).await?;
    await_converged_within(seconds(65), &lab, [&web]).await?;
    let silent = [("reason", "silent")];
    assert!(controllers[0].metric(RELISTS, &silent).await? > 0.0);
    sentry.finish().await
}

#[tokio::test]
async fn after_etcd_is_restored_its_older_state_and_later_changes_are_exported() -> Result<()> {
    let lab = Lab::start_with(&[ClusterSpec::fresh()], quick_cloud_map()).await?;
    let controllers = lab.start_controllers().await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    await_converged(&lab, [&web]).await?;
    lab.a().back_up_etcd().await?;
    let mut later = web.clone();
    // More revisions than the API server uses up by starting.
    for number in 0..100 {
        lab.a().create_namespace(&format!("later-{number}")).await?;
    }
    later.grow(2).await?;
    await_converged(&lab, [&later]).await?;

    lab.a().restore_etcd().await?;
    lab.await_instances(WEB, 2).await?;
    web.grow(1).await?;
    await_converged(&lab, [&web]).await?;
    assert!(controllers[0].metric(RELISTS, &[]).await? > 0.0);
    Ok(())
}

#[tokio::test]
async fn answers_of_429_slow_it_down_and_lose_nothing() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (proxy, controllers) = start_with_proxy(&lab, &[]).await?;
    let mut web_a = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let mut web_b = Exported::create(&lab, lab.b(), WEB, 2).await?;
    await_converged(&lab, [&web_a, &web_b]).await?;
    let sentry = Sentry::keeping(lab.clusters(), &[web_a.steady(), web_b.steady()]).await?;

    let before = proxy.seen(Requests::all()).len();
    proxy.fail(Requests::all(), 429);
    let watches = proxy.cut_watches(Requests::all());
    web_a.roll().await?;
    web_b.roll().await?;
    throughout(seconds(10), "green probes", async || {
        controllers[0].check_probes().await
    })
    .await?;
    // Each answer asks for a pause of a second: of every watch, and of the one import that changed.
    let refused = proxy.seen(Requests::all()).len() - before;
    assert!(refused <= 10 * (watches + 1), "{refused} requests");
    let counted = controllers[0]
        .metric("cloudmap_mcs_kubernetes_requests_total", &[("code", "429")])
        .await?;
    assert!(counted > 0.0);

    proxy.heal();
    await_converged(&lab, [&web_a, &web_b]).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_list_that_fails_never_counts_as_empty() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (proxy, controllers) = start_with_proxy(&lab, &["--kube-api-page-size=2"]).await?;
    let mut exports = Exported::create_many(&lab, lab.a(), "shop/web", 4).await?;
    exports.push(Exported::create(&lab, lab.b(), "shop/remote", 2).await?);
    await_converged(&lab, &exports).await?;
    let sentry = Sentry::keeping(lab.clusters(), &exports).await?;
    let mark = lab.cloud_map.mark();

    // The first page arrives, so the controller holds a part of each list.
    let later_pages = |resource: &str| Requests::lists().of(resource).containing("continue=");
    let await_failures = async |resource: &str| {
        let before = proxy.seen(later_pages(resource)).len();
        eventually(&format!("lists of {resource} to fail"), async || {
            let failed = proxy.seen(later_pages(resource)).len() - before;
            ensure!(failed >= 3, "{failed} have");
            Ok(())
        })
        .await
    };
    for resource in ["serviceexports", "services", "endpointslices"] {
        proxy.fail(later_pages(resource), 500);
        controllers[0].kill();
        controllers[0].respawn()?;
        await_failures(resource).await?;
        assert_eq!(controllers[0].probe("/healthz").await?.status, 200);
        assert_eq!(controllers[0].probe("/readyz").await?.status, 503);
        proxy.heal();
    }
    controllers[0].await_synced().await?;

    proxy.fail(Requests::lists().containing("continue="), 500);
    assert!(proxy.expire_watches(Requests::all()) > 0);
    await_failures("serviceexports").await?;
    ensure_no_calls(&service_writes(&lab, mark))?;

    proxy.heal();
    exports[0].grow(1).await?;
    await_converged(&lab, &exports).await?;
    sentry.finish().await
}

#[tokio::test]
async fn a_missing_crd_or_an_export_that_does_not_parse_withdraws_nothing() -> Result<()> {
    let specs = [ClusterSpec::fresh(), ClusterSpec::default()];
    let lab = Lab::start_with(&specs, quick_cloud_map()).await?;
    let controllers = lab.start_controllers().await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    let odd = Exported::create(&lab, lab.a(), "shop/odd", 2).await?;
    await_converged(&lab, [&web, &odd]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&web, &odd]).await?;
    let mark = lab.cloud_map.mark();
    let ensure_no_writes = async |period| {
        throughout(period, "no write to Cloud Map", async || {
            ensure_no_calls(&service_writes(&lab, mark))
        })
        .await
    };

    // Deleting the CRD would delete its objects. One that is not served only hides them.
    change_export_crd(lab.a(), |version| version["served"] = json!(false)).await?;
    ensure_no_writes(seconds(8)).await?;
    controllers[0].kill();
    controllers[0].respawn()?;
    controllers[0].await_log("CRD").await?;
    ensure_no_writes(seconds(5)).await?;

    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    change_export_crd(lab.a(), |version| {
        version["served"] = json!(true);
        version["schema"]["openAPIV3Schema"]["properties"]["spec"] = anything.clone();
    })
    .await?;
    controllers[0].await_synced().await?;
    let garbage = json!({"spec": {"exportedLabels": 7}});
    eventually("the API server to accept garbage", async || {
        lab.a().patch(Kind::EXPORT, "shop", "odd", &garbage).await
    })
    .await?;
    ensure_no_writes(seconds(3)).await?;
    controllers[0].restart().await?;
    ensure_no_writes(seconds(8)).await?;
    let failed = lab.a().await_condition(&odd.key, "Ready=False").await?;
    ensure_mentions(&failed.message, &["spec cannot be read"])?;

    web.grow(1).await?;
    lab.await_ready(WEB, &web.endpoints).await?;
    assert_eq!(registered(&lab)[&odd.key].len(), 2);
    sentry.finish().await
}

#[tokio::test]
async fn imports_that_a_quota_or_a_webhook_rejects_delay_no_other() -> Result<()> {
    let lab = Lab::start(2).await?;
    let controllers = lab.start_controllers().await?;
    let b = lab.b();
    lab.create_namespace("full").await?;
    b.reject_new(Kind::SERVICE, "full").await?;
    let mut guarded = Exported::create(&lab, lab.a(), "guarded/web", 2).await?;
    let mut web = Exported::create(&lab, lab.a(), WEB, 2).await?;
    await_converged(&lab, [&guarded, &web]).await?;
    let sentry = Sentry::keeping(lab.clusters(), [&guarded, &web.steady()]).await?;

    let silent_port = Port::reserve()?;
    reject_slices(b, "guarded", &silent_port).await?;
    guarded.grow(1).await?;
    let rejected = Exported::create_many(&lab, lab.a(), "full/web", 20).await?;
    let failed = [("kind", "ServiceImport"), ("reason", "Failed")];
    controllers[1]
        .await_metric("cloudmap_mcs_unhealthy_objects", &failed, |count| {
            count == 21.0
        })
        .await?;
    for (key, cause) in [(&rejected[0].key, "quota"), (&guarded.key, "webhook")] {
        eventually(&format!("an Event about {key}"), async || {
            ensure_mentions(&json!(b.events(key).await?).to_string(), &[cause])
        })
        .await?;
    }

    web.roll().await?;
    within(seconds(10), "the other import to follow", async || {
        b.ensure_ready(WEB, &web.endpoints, seconds(0)).await
    })
    .await?;

    b.accept_new(Kind::SERVICE, "full").await?;
    b.delete(WEBHOOK, "", "slices").await?;
    await_converged_within(seconds(90), &lab, rejected.iter().chain([&guarded, &web])).await?;
    sentry.finish().await
}

/// Starts both controllers, that of `a` behind a proxy and with `flags`.
async fn start_with_proxy(lab: &Lab, flags: &[&str]) -> Result<(ApiProxy, [Controller; 2])> {
    let proxy = ApiProxy::start(lab.a()).await?;
    let a = lab.controller(lab.a()).user(proxy.user()).flags(flags);
    let controllers = tokio::try_join!(a.start(), lab.controller(lab.b()).start())?;
    Ok((proxy, controllers.into()))
}

async fn change_export_crd(cluster: &Cluster, change: impl Fn(&mut Value)) -> Result<()> {
    let crd = cluster.get(Kind::CRD, "", EXPORT_CRD).await?;
    let mut versions = elements(&crd["spec"]["versions"]).to_vec();
    versions.iter_mut().for_each(change);
    let patch = json!({"spec": {"versions": versions}});
    cluster.patch(Kind::CRD, "", EXPORT_CRD, &patch).await?;
    Ok(())
}

/// Puts a webhook that never answers before the namespace's slices, and waits until it acts.
async fn reject_slices(cluster: &Cluster, namespace: &str, port: &Port) -> Result<()> {
    let webhook = json!({
        "name": "slices.lab.invalid",
        "clientConfig": {"url": format!("https://{}", port.address())},
        "rules": [{
            "apiGroups": ["discovery.k8s.io"],
            "apiVersions": ["v1"],
            "resources": ["endpointslices"],
            "operations": ["CREATE", "UPDATE"],
        }],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "failurePolicy": "Fail",
        "timeoutSeconds": 1,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({"metadata": {"name": "slices"}, "webhooks": [webhook]});
    cluster.create(WEBHOOK, "", &configuration).await?;
    eventually("the webhook to reject a slice", async || {
        let key = format!("{namespace}/trial");
        let outcome = cluster
            .write_slice(&key, 0, &cluster.new_endpoints(1))
            .await;
        let refusal = outcome.err().context("it was accepted")?;
        ensure_mentions(&refusal.to_string(), &["webhook"])
    })
    .await
}
