//! Upgrading the CRDs, refusing to downgrade them, and moving in beside the AWS controller.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use mcs_lab::api::{elements, merge, text};
use mcs_lab::process::scratch_folder;
use mcs_lab::{CLUSTERSET, Cluster, Crds, Kind, eventually, skip, throughout};
use serde_json::{Value, json};

use crate::release::lab_without_crds;
use crate::support::{
    CHART, LEASE, MCS, as_installed, documented, documents, ensure_nothing_forbidden, follow,
    install, shell,
};

const EXPORTS: &str = "serviceexports.multicluster.x-k8s.io";
const RELEASE_LABEL: &str = "multicluster.x-k8s.io/release-version";
const REVISION_LABEL: &str = "multicluster.x-k8s.io/crd-schema-revision";
const AWS_NAMESPACE: &str = "cloud-map-mcs-system";

async fn served_versions(cluster: &Cluster) -> Result<Vec<String>> {
    let crd = cluster.get(Kind::CRD, "", EXPORTS).await?;
    Ok(elements(&crd["spec"]["versions"])
        .iter()
        .map(|version| text(&version["name"]))
        .collect())
}

/// Installs a copy of the chart whose CRDs have only `v1alpha1`, and an earlier release's label.
async fn install_older_chart(cluster: &Cluster) -> Result<()> {
    let folder = scratch_folder("chart")?;
    let chart = folder.path().join("older");
    shell(
        cluster.kubeconfig(),
        &format!("cp -R {CHART} '{}'", chart.display()),
    )
    .await?
    .success()?;
    for file in fs::read_dir(chart.join("files/crds"))? {
        let path = file?.path();
        let mut crd = documents(&fs::read_to_string(&path)?)?.remove(0);
        let mut version = crd["spec"]["versions"][0].take();
        version["storage"] = json!(true);
        let labels = json!({RELEASE_LABEL: "v0.4.10", REVISION_LABEL: "3"});
        merge(
            &mut crd,
            &json!({"metadata": {"labels": labels}, "spec": {"versions": [version]}}),
        );
        fs::write(path, crd.to_string())?;
    }
    let install = [
        "install",
        MCS,
        &chart.to_string_lossy(),
        "-n",
        MCS,
        "--create-namespace",
    ];
    cluster.helm(&install).await?.success().map(drop)
}

async fn create_export(cluster: &Cluster) -> Result<Value> {
    cluster.create_namespace("shop").await?;
    cluster.create_service("shop/web").await?;
    eventually("exports to be served", async || {
        cluster.export("shop/web").await
    })
    .await
}

async fn ensure_upgraded_and_kept(cluster: &Cluster, export: &Value) -> Result<()> {
    assert_eq!(served_versions(cluster).await?, ["v1alpha1", "v1beta1"]);
    let newer = Kind {
        api_version: "multicluster.x-k8s.io/v1beta1",
        ..Kind::EXPORT
    };
    let uid = &export["metadata"]["uid"];
    cluster
        .await_object(newer, "shop", "web", |now| now["metadata"]["uid"] == *uid)
        .await
        .map(drop)
}

#[tokio::test]
async fn an_upgrade_brings_newer_crds_and_never_older_ones() -> Result<()> {
    let lab = lab_without_crds().await?;
    let cluster = lab.a();
    install_older_chart(cluster).await?;
    let export = create_export(cluster).await?;
    assert_eq!(served_versions(cluster).await?, ["v1alpha1"]);
    follow(cluster, "Upgrading").await?.success()?;
    ensure_upgraded_and_kept(cluster, &export).await?;

    let ours =
        cluster.get(Kind::CRD, "", EXPORTS).await?["metadata"]["labels"][RELEASE_LABEL].take();
    for (release, revision) in [(ours, "99"), (json!("v0.100.0"), "0")] {
        let labels =
            json!({"metadata": {"labels": {RELEASE_LABEL: release, REVISION_LABEL: revision}}});
        cluster.patch(Kind::CRD, "", EXPORTS, &labels).await?;
        let refusal = follow(cluster, "Taking over existing CRDs").await?;
        assert!(
            refusal
                .stderr
                .contains("keep it with --set crds.install=false"),
            "{}",
            refusal.text()
        );
    }
    cluster
        .helm(&["upgrade", MCS, CHART, "-n", MCS, "--set=crds.install=false"])
        .await?
        .success()?;
    let crd = cluster.get(Kind::CRD, "", EXPORTS).await?;
    assert_eq!(crd["metadata"]["labels"][RELEASE_LABEL], "v0.100.0");
    ensure_upgraded_and_kept(cluster, &export).await
}

#[tokio::test]
async fn kubectl_upgrades_the_crds_that_another_tool_installed() -> Result<()> {
    let lab = lab_without_crds().await?;
    let cluster = lab.a();
    install_older_chart(cluster).await?;
    let export = create_export(cluster).await?;
    follow(cluster, "Upgrading them without Helm")
        .await?
        .success()?;
    ensure_upgraded_and_kept(cluster, &export).await
}

#[tokio::test]
async fn the_chart_waits_for_the_aws_controller_and_then_takes_over_its_crds() -> Result<()> {
    let Some(their_crds) = Crds::aws_controller() else {
        return skip("the AWS controller's CRDs are not beside the repository");
    };
    let lab = lab_without_crds().await?;
    let cluster = lab.a();
    their_crds.install(cluster).await?;
    cluster.set_identity("a", CLUSTERSET).await?;
    let export = create_export(cluster).await?;
    cluster.create_namespace(AWS_NAMESPACE).await?;
    let held = json!({"metadata": {"name": LEASE}, "spec": {
        "holderIdentity": "cloud-map-mcs-controller-manager",
        "leaseDurationSeconds": 3600,
        "renewTime": format!("{:.6}", Timestamp::now()),
    }});
    cluster.create(Kind::LEASE, AWS_NAMESPACE, &held).await?;

    let refusal = install(cluster, &[]).await.unwrap_err();
    assert!(
        refusal.to_string().contains("invalid ownership metadata"),
        "{refusal}"
    );
    let command = documented("migrating.md", "2. Install beside it")?;
    shell(cluster.kubeconfig(), &command.replace("-f values.yaml", ""))
        .await?
        .success()?;
    let controller = as_installed(lab.controller(cluster), cluster)
        .await?
        .spawn()?;
    controller
        .await_metric("cloudmap_mcs_leader", &[], |leads| leads == 0.0)
        .await?;
    throughout(
        Duration::from_secs(3),
        "the controller to stand by",
        async || {
            ensure!(lab.cloud_map.calls().is_empty());
            controller.check_running()
        },
    )
    .await?;

    let stopped = json!({"spec": {"leaseDurationSeconds": 1}});
    cluster
        .patch(Kind::LEASE, AWS_NAMESPACE, LEASE, &stopped)
        .await?;
    follow(cluster, "Taking over existing CRDs")
        .await?
        .success()?;
    ensure_upgraded_and_kept(cluster, &export).await?;
    cluster.await_condition("shop/web", "Ready=True").await?;
    let lease = cluster.get(Kind::LEASE, AWS_NAMESPACE, LEASE).await?;
    assert_ne!(
        lease["spec"]["holderIdentity"],
        held["spec"]["holderIdentity"]
    );
    assert_eq!(cluster.find(Kind::LEASE, MCS, LEASE).await?, None);
    ensure_nothing_forbidden(cluster)
}
