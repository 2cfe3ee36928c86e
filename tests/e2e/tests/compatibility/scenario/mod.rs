//! Two clusters whose exports use every part of the formats. The fixtures were captured from them,
//! so they never change: a new feature gets a scenario and fixtures of its own.

use anyhow::Result;
use futures::future::try_join_all;
use mcs_e2e::records::aws_controller_record;
use mcs_e2e::rest::await_rest;
use mcs_lab::api::{name_of, text};
use mcs_lab::{Cluster, Controller, Kind, Lab, Launch};
use serde_json::json;
use sha2::{Digest, Sha256};

pub const NAMESPACE: &str = "shop";
/// Where the lab's controllers keep their Lease.
pub const LEASE_NAMESPACE: &str = "default";

/// Instances in either layout, or pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    PerNamespace,
    Single,
    Packed,
}

impl Storage {
    pub fn fixture(self) -> &'static str {
        match self {
            Self::PerNamespace => "stored/per-namespace",
            Self::Single => "stored/single-namespace",
            Self::Packed => "stored/packed",
        }
    }
}

/// Instance ids and specs depend on the cluster's UID and the exports' ages, so both are fixed.
pub async fn set_up(lab: &Lab) -> Result<()> {
    let (a, b) = (lab.a(), lab.b());
    tokio::try_join!(
        fill(a, include_str!("a.yaml"), "2024-01-01T00:00:00Z"),
        fill(b, include_str!("b.yaml"), "2024-06-01T00:00:00Z"),
        a.set_uid("aaaaaaaa-0000-4000-8000-000000000000"),
        b.set_uid("bbbbbbbb-0000-4000-8000-000000000000"),
    )?;
    let drain = json!({"metadata": {"annotations": {"cloudmap-mcs.internal/drain": "true"}}});
    b.patch(Kind::NAMESPACE, "", "kube-system", &drain).await?;
    Ok(())
}

async fn fill(cluster: &Cluster, manifest: &str, exported_at: &str) -> Result<()> {
    // Too long for one attribute, even when compressed.
    let noise: String = (0..30u8)
        .flat_map(|number| Sha256::digest([number]))
        .map(|byte| format!("{byte:02x}"))
        .collect();
    cluster.create_namespace(NAMESPACE).await?;
    cluster
        .apply_yaml(&manifest.replace("$NOISE", &noise))
        .await?;
    for export in cluster.list(Kind::EXPORT, NAMESPACE, "").await? {
        let namespace = text(&export["metadata"]["namespace"]);
        let key = format!("{namespace}/{}", name_of(&export));
        cluster.backdate_export(&key, exported_at).await?;
    }
    Ok(())
}

/// Only an endpoint that was exported while ready gets a record as terminating.
pub async fn terminate_an_endpoint(lab: &Lab) -> Result<()> {
    let mut slice = lab.a().get(Kind::SLICE, NAMESPACE, "web-ipv4").await?;
    slice["endpoints"][2]["conditions"] =
        json!({"ready": false, "serving": true, "terminating": true});
    lab.a().replace(Kind::SLICE, NAMESPACE, &slice).await?;
    Ok(())
}

/// Waits until the controllers have stored all of the scenario.
pub async fn play(lab: &Lab, controllers: &[Controller]) -> Result<()> {
    lab.await_ready("shop/web", ["10.1.0.1", "10.1.0.3"])
        .await?;
    terminate_an_endpoint(lab).await?;
    lab.await_ready("shop/web", ["10.1.0.1"]).await?;
    await_rest(lab, controllers).await
}

pub fn put_aws_controller_record(lab: &Lab, service: &str, cluster: &str, address: &str) {
    let attributes = aws_controller_record(cluster, address, 1_700_000_000_000);
    let admin = lab.cloud_map.admin();
    admin.put_instance(NAMESPACE, service, address, attributes);
}

pub fn controller(lab: &Lab, cluster: &Cluster, storage: Storage) -> Launch {
    lab.controller(cluster)
        .leader_elect()
        .flag("--zone-id=us-west-2a=usw2-az1")
        .flag("--cloud-map-tag=team=platform")
        .flags((storage == Storage::Single).then_some("--cloud-map-namespace=mesh"))
        .flags((storage == Storage::Packed).then_some("--cloud-map-format=packed"))
}

/// Starts the controller under test in every cluster.
pub async fn start(lab: &Lab, storage: Storage, flags: &[&str]) -> Result<Vec<Controller>> {
    let start = |cluster| controller(lab, cluster, storage).flags(flags).start();
    try_join_all(lab.clusters().iter().map(start)).await
}
