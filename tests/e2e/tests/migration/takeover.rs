//! Taking over a cluster, from fixtures of what the AWS controller left there.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use mcs_lab::api::{name_of, text};
use mcs_lab::{CLUSTERSET, Endpoint, Kind, eventually, throughout};
use serde_json::json;

use crate::fixtures::{self, AWS_NAMESPACE, LEASE, SLICE_MANAGED_BY, instance_id};
use crate::support::*;

const DB: &str = "shop/db";

#[tokio::test]
async fn its_imports_are_adopted_with_one_ip_kept_and_no_endpoint_ever_missing() -> Result<()> {
    let lab = shop(1).await?;
    let a = lab.a();
    let (local, remote) = (a.new_endpoints(2), a.new_endpoints(2));
    let (east, west) = (a.new_endpoints(1), a.new_endpoints(1));
    fixtures::export(a, WEB, &local).await?;
    fixtures::publish(&lab, WEB, "a", &local)?;
    fixtures::publish(&lab, WEB, "b", &remote)?;
    fixtures::publish_as(&lab, DB, "b", &east, "Headless")?;
    fixtures::publish_as(&lab, DB, "c", &west, "Headless")?;
    let web = fixtures::import(a, WEB, "ClusterSetIP", &[("b", &remote), ("a", &local)]).await?;
    let db = fixtures::import(a, DB, "Headless", &[("b", &east), ("c", &west)]).await?;
    fixtures::import(a, "shop/gone", "ClusterSetIP", &[("b", &east)]).await?;
    // An earlier takeover of this one was undone within its grace period.
    fixtures::publish(&lab, "shop/again", "b", &east)?;
    fixtures::publish(&lab, "shop/again", "c", &west)?;
    fixtures::import(
        a,
        "shop/again",
        "ClusterSetIP",
        &[("b", &east), ("c", &west)],
    )
    .await?;
    let long_ago = json!({"metadata": {"annotations": {RETIRE_AT: "2020-01-01T00:00:00Z"}}});
    a.patch(Kind::SERVICE, NAMESPACE, "imported-againc", &long_ago)
        .await?;
    let everywhere: BTreeSet<_> = (local.iter().chain(&remote))
        .map(|endpoint| endpoint.address.clone())
        .collect();

    let takeover = async {
        let launch = lab.controller(a).flag("--takeover-grace-period=1h");
        let controller = launch.start().await?;
        let adopted = a.await_import_where(WEB, |now| ips(now).len() == 1).await?;
        assert_eq!(adopted["metadata"]["uid"], web["metadata"]["uid"]);
        assert_eq!(ips(&adopted), ips(&web)[..1]);
        eventually("both IPs to lead to every cluster", async || {
            let slices = a.imported_slices(WEB).await?;
            let backends = backends(&slices);
            ensure!(backends.len() == 2 && backends.values().all(|all| *all == everywhere));
            for slice in &slices {
                ensure!(slice["metadata"]["labels"][SLICE_MANAGED_BY] == "cloudmap-mcs");
            }
            Ok(())
        })
        .await?;

        // The spare IP follows changes too, and a restart neither ends nor renews its grace.
        let added = a.new_endpoints(1);
        a.write_slice(WEB, 1, &added).await?;
        let retire_at = async || {
            let spare = a.get(Kind::SERVICE, NAMESPACE, "imported-weba").await?;
            anyhow::Ok(text(&spare["metadata"]["annotations"][RETIRE_AT]))
        };
        let planned = retire_at().await?;
        controller.restart().await?;
        controller.await_synced().await?;
        assert_eq!(retire_at().await?, planned);
        let now = backends(&a.imported_slices(WEB).await?);
        assert!(now["imported-weba"].contains(&added[0].address), "{now:?}");

        let soon = Timestamp::now().saturating_add(A_WHILE)?;
        let patch = json!({"metadata": {"annotations": {RETIRE_AT: soon.to_string()}}});
        a.patch(Kind::SERVICE, NAMESPACE, "imported-weba", &patch)
            .await?;
        a.await_gone(Kind::SERVICE, NAMESPACE, "imported-weba")
            .await?;
        assert!(Timestamp::now() >= soon);
        eventually("one Service for each import", async || {
            for key in [WEB, DB] {
                let service = a.derived_service(key).await?;
                let backends = backends(&a.imported_slices(key).await?);
                ensure!(backends.keys().eq([name_of(&service)]), "{backends:?}");
            }
            Ok(())
        })
        .await?;
        a.await_no_import("shop/gone").await?;
        Ok(controller)
    };
    let _controller = without_a_gap(a, WEB, without_a_gap(a, DB, takeover)).await?;

    assert_eq!(
        a.derived_service(WEB).await?["spec"]["clusterIP"],
        ips(&web)[0]
    );
    a.await_import_condition(WEB, "Ready=True").await?;
    a.await_import_condition(DB, "Ready=True").await?;
    a.await_import_condition("shop/again", "Ready=True").await?;
    assert_eq!(a.derived_services("shop/again").await?.len(), 2);
    let adopted = a.import(DB).await?;
    assert_eq!(adopted["metadata"]["uid"], db["metadata"]["uid"]);
    assert!(ips(&adopted).is_empty(), "{adopted:#}");
    // Its slices were the only sign that it ran here.
    await_ours(&lab, WEB, 3).await
}

#[tokio::test]
async fn it_waits_for_the_lease_and_then_adopts_the_instances_and_the_finalizer() -> Result<()> {
    let lab = shop(1).await?;
    let (a, admin) = (lab.a(), lab.cloud_map.admin());
    a.set_identity("east", CLUSTERSET).await?;
    let mut web = a.new_endpoints(2);
    web.push(Endpoint::unready(a.new_address()));
    let (deleted, owned) = (a.new_endpoints(1), a.new_endpoints(1));
    for (key, endpoints) in [(WEB, &web), ("shop/deleted", &deleted), (DB, &owned)] {
        fixtures::export(a, key, endpoints).await?;
        fixtures::publish(&lab, key, "east", endpoints)?;
    }
    let mut annotated = fixtures::instance("east", &web[0], "ClusterSetIP");
    annotated.insert("team".into(), "checkout".into());
    admin.put_instance(NAMESPACE, "web", &instance_id(&web[0]), annotated);

    // The arguments of its Deployment, and the others that it takes, some as Go allows them.
    fixtures::hold_lease(a, 3600).await?;
    let launch = lab.controller(a).without_identity_flags();
    let kubeconfig = a.new_user()?.kubeconfig;
    let controller = launch
        .clone()
        .env("KUBECONFIG", "/nonexistent")
        .env("CLOUDMAP_MCS_LEADER_ELECTION_NAMESPACE", AWS_NAMESPACE)
        .flags([
            "--leader-elect",
            "-kubeconfig",
            &kubeconfig.to_string_lossy(),
        ])
        .flags([
            "--zap-log-level=info",
            "-zap-devel",
            "--zap-encoder",
            "json",
        ])
        .flags(["--zap-stacktrace-level=panic", "-zap-time-encoding=iso8601"])
        .start()
        .await?;
    controller.await_log("standing by").await?;
    let preview = launch.clone().run(&["doctor", "--takeover"]).await?.text();
    assert!(
        preview.contains("adopt 5 instances in 3 services"),
        "{preview}"
    );
    a.unexport("shop/deleted").await?;
    let calls = lab.cloud_map.calls();
    assert!(calls.writes().is_empty(), "{calls}");
    throughout(A_WHILE, "no call and no write", async || {
        ensure!(lab.cloud_map.calls().count() == calls.count());
        ensure!(a.requests()?.iter().all(|request| !request.is_write()));
        Ok(())
    })
    .await?;

    fixtures::hold_lease(a, 1).await?;
    a.await_condition(WEB, "Ready=True").await?;
    a.await_no_export("shop/deleted").await?;
    assert!(lab.instances("shop/deleted")?.is_empty());
    await_ours(&lab, WEB, 3).await?;
    let instances = admin.instances(NAMESPACE, "web");
    let ids: BTreeSet<_> = web.iter().map(instance_id).collect();
    assert!(instances.keys().eq(&ids), "{instances:#?}");
    assert_eq!(instances[&instance_id(&web[0])]["team"], "checkout");
    let calls = lab.cloud_map.calls().service("web");
    assert!(calls.operation("DeregisterInstance").is_empty(), "{calls}");
    assert_eq!(calls.writes().succeeded().count(), 3, "{calls}");
    await_visible(&lab, WEB, &http_routes(&web[..2])).await?;

    // A copy of the AWS controller would find the Lease held, for as long as it is used to.
    let lease = a.get(Kind::LEASE, AWS_NAMESPACE, LEASE).await?;
    assert!(text(&lease["spec"]["holderIdentity"]).contains("_cloudmap-mcs_"));
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 15);

    // The Service still owns its export.
    a.await_condition(DB, "Ready=True").await?;
    a.delete_service(DB).await?;
    a.await_no_export(DB).await?;
    assert!(lab.instances(DB)?.is_empty());

    // The way back: only what the AWS controller could never clean up goes.
    controller.terminate().await?;
    let prune = ["prune", "--cluster", "east", "--for-rollback", "--yes"];
    launch.run(&prune).await?.success()?;
    lab.await_instances(FEED, 0).await?;
    lab.await_instances(WEB, 2).await?;
    await_visible(&lab, WEB, &http_routes(&web[..2])).await
}

#[tokio::test]
async fn its_instances_under_our_id_mean_a_duplicate_where_it_never_ran() -> Result<()> {
    let lab = shop(1).await?;
    let a = lab.a();
    let theirs = [Endpoint::ready("10.9.0.1")];
    fixtures::publish(&lab, WEB, "a", &theirs)?;
    fixtures::publish(&lab, DB, "a", &theirs)?;
    let before = [lab.instances(WEB)?, lab.instances(DB)?];
    export_endpoints(a, WEB, 1).await?;

    // A Lease that we made has the same name, and must not pass for a sign of it.
    a.create_namespace(AWS_NAMESPACE).await?;
    let in_its_namespace = format!("--leader-election-namespace={AWS_NAMESPACE}");
    let launch = lab
        .controller(a)
        .flags(["--leader-elect", &in_its_namespace]);
    let controller = launch.start().await?;
    await_failure(a, WEB, &["Duplicate cluster id", "AWS controller"]).await?;
    controller.restart().await?;
    controller.await_synced().await?;
    a.ensure_condition(WEB, "Ready=False", A_WHILE).await?;
    assert_eq!([lab.instances(WEB)?, lab.instances(DB)?], before);
    Ok(())
}
