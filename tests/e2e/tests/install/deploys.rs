//! The admission policy that gives exported pods a `preStop` hook, as the chart installs it.

use anyhow::{Result, ensure};
use mcs_lab::api::{elements, text};
use mcs_lab::{Cluster, ClusterSpec, Crds, Kind, Lab, eventually, quick_cloud_map};
use serde_json::{Value, json};

use crate::support::{
    CHART, MCS, POLICY_API, as_installed, ensure_nothing_forbidden, follow, install, render, shell,
};

const WEB: &str = "shop/web";
const PRE_STOP: &str = "cloudmap-mcs.internal/pre-stop";

/// The seconds that each container sleeps, and the grace period.
fn waits(pod: &Value) -> (Value, Value) {
    let containers = elements(&pod["spec"]["containers"]).iter();
    let sleeps = containers.map(|one| one["lifecycle"]["preStop"]["sleep"]["seconds"].clone());
    let grace = &pod["spec"]["terminationGracePeriodSeconds"];
    (sleeps.collect(), grace.clone())
}

async fn upgrade(cluster: &Cluster, value: &str) -> Result<()> {
    let upgrade = format!("helm upgrade {MCS} {CHART} -n {MCS} --reuse-values --set {value}");
    shell(cluster.kubeconfig(), &upgrade).await?.success()?;
    Ok(())
}

#[tokio::test]
async fn it_is_rendered_with_its_crd_wherever_the_api_is_served_and_pods_are_exported() -> Result<()>
{
    for (arguments, expected) in [
        (&[POLICY_API][..], true),
        (&[POLICY_API, "--set=crds.install=false"], true),
        (&[POLICY_API, "--set=deploys.preStopSeconds=0"], false),
        (&[POLICY_API, "--set=mode=import"], false),
        (&[], false),
    ] {
        let rendered = json!(render(arguments).await?).to_string();
        for part in [
            "MutatingAdmissionPolicyBinding",
            "exportedselectors.cloudmap-mcs.internal",
            r#"WRITE_SELECTORS","value":"true""#,
        ] {
            assert_eq!(rendered.contains(part), expected, "{part}, {arguments:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn new_pods_of_an_export_get_one_hook_and_all_others_are_left_alone() -> Result<()> {
    let spec = ClusterSpec {
        crds: Crds::None,
        ..ClusterSpec::with_policies()
    };
    let lab = Lab::start_with(&[spec], quick_cloud_map()).await?;
    let a = lab.a();
    install(a, &["--set=clusterId=a,clustersetId=lab"]).await?;
    let _controller = as_installed(lab.controller(a), a).await?.start().await?;
    a.create_namespace("shop").await?;
    a.create_service(WEB).await?;
    let older = json!({"metadata": {"name": "older", "labels": {"app": "web"}},
        "spec": {"containers": [{"name": "main", "image": "localhost/app"}]}});
    a.create(Kind::POD, "shop", &older).await?;
    a.create_service_with("shop/alias", json!({"selector": {"app": "web"}}))
        .await?;
    a.create_service("shop/private").await?;
    a.export("shop/alias").await?;
    a.export(WEB).await?;
    a.await_pre_stop(WEB, true).await?;

    let own = json!({"preStop": {"sleep": {"seconds": 3}}});
    let repeated = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    let several = json!({"spec": {"containers": [
        {"name": "own", "image": "x", "lifecycle": own},
        {"name": "started", "image": "x", "lifecycle": {"postStart": {"sleep": {"seconds": 1}}}},
        {"name": "repeats", "image": "x", "env": repeated},
    ]}});
    let hooked = json!({"spec": {"containers": [{"name": "own", "image": "x", "lifecycle": own}]}});
    let spec = |field: &str, value: Value| json!({"spec": {field: value}});
    let grace = |seconds: u32| spec("terminationGracePeriodSeconds", json!(seconds));
    let opted_out = json!({"metadata": {"annotations": {PRE_STOP: " False"}}});
    let unlabelled = json!({"metadata": {"labels": null}});
    let untouched = (json!([null]), json!(30));
    for (key, changes, expected) in [
        (WEB, json!({}), (json!([15]), json!(45))),
        (WEB, grace(0), (json!([15]), json!(15))),
        (WEB, several, (json!([3, 15, 15]), json!(45))),
        (WEB, hooked, (json!([3]), json!(30))),
        (WEB, opted_out, untouched.clone()),
        (WEB, unlabelled, untouched.clone()),
        (
            WEB,
            spec("restartPolicy", json!("Never")),
            untouched.clone(),
        ),
        (
            WEB,
            spec("restartPolicy", json!("OnFailure")),
            untouched.clone(),
        ),
        ("shop/private", json!({}), untouched.clone()),
        ("default/web", json!({}), untouched.clone()),
    ] {
        assert_eq!(
            waits(&a.admit_pod(key, &changes).await?),
            expected,
            "{key} {changes}"
        );
    }
    // As a backup tool restores it.
    let admitted = a.admit_pod(WEB, &json!({})).await?;
    let copy = json!({"metadata": {"annotations": admitted["metadata"]["annotations"]}, "spec": admitted["spec"]});
    assert_eq!(waits(&a.admit_pod(WEB, &copy).await?), waits(&admitted));
    let label = json!({"metadata": {"labels": {"edited": "yes"}}});
    assert_eq!(
        waits(&a.patch(Kind::POD, "shop", "older", &label).await?),
        untouched
    );

    // `doctor` names the older pod, and no workload that the policy covers.
    let workload = json!({"metadata": {"name": "web"}, "spec": {
        "selector": {"matchLabels": {"app": "web"}},
        "template": {"metadata": {"labels": {"app": "web"}}, "spec": older["spec"]},
    }});
    a.create(Kind::DEPLOYMENT, "shop", &workload).await?;
    let deploys = async || {
        let report = lab
            .controller(a)
            .run(&["doctor", "-o", "json"])
            .await?
            .json()?;
        let mut checks = elements(&report["checks"]).iter();
        let check = checks.find(|check| check["name"] == "Deploys").cloned();
        anyhow::Ok((
            check.unwrap_or_default(),
            elements(&report["unsafeWorkloads"]).len(),
        ))
    };
    let (check, workloads) = deploys().await?;
    assert_eq!((&check["result"], workloads), (&json!("warn"), 0));
    assert!(
        text(&check["message"]).ends_with("when they stop: shop/older"),
        "{check}"
    );
    a.delete(Kind::POD, "shop", "older").await?;
    assert_eq!(deploys().await?.0["result"], "ok");

    // One export that opts out is enough.
    let opt_out = json!({"metadata": {"annotations": {PRE_STOP: "false"}}});
    a.patch(Kind::EXPORT, "shop", "alias", &opt_out).await?;
    a.await_pre_stop(WEB, false).await?;
    assert_eq!(deploys().await?.1, 1);
    a.unexport("shop/alias").await?;
    a.await_pre_stop(WEB, true).await?;
    a.patch_service(WEB, json!({"selector": {"app": "next"}}))
        .await?;
    a.await_pre_stop("shop/next", true).await?;
    a.await_pre_stop(WEB, false).await?;
    ensure_nothing_forbidden(a)?;

    upgrade(a, "deploys.preStopSeconds=40").await?;
    eventually("a longer sleep", async || {
        let found = waits(&a.admit_pod("shop/next", &json!({})).await?);
        ensure!(found == (json!([40]), json!(70)), "{found:?}");
        Ok(())
    })
    .await?;
    follow(a, "Uninstalling the controller").await?.success()?;
    a.await_pre_stop("shop/next", false).await?;
    a.await_gone(Kind::CRD, "", "exportedselectors.cloudmap-mcs.internal")
        .await
}
