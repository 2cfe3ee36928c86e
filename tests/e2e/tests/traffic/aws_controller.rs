//! The real AWS controller works in the lab, which the tests of migration rely on.

use anyhow::Result;
use mcs_lab::nodes;
use mcs_lab::tls_front::TlsFront;
use mcs_lab::{CLUSTERSET, Crds, Kind, REGION, aws_controller_binary};
use serde_json::json;

use crate::{answers_of, await_answers};

#[tokio::test]
async fn the_aws_controller_carries_traffic_through_the_simulator() -> Result<()> {
    let (Some(binary), Some(crds)) = (aws_controller_binary()?, Crds::aws_controller()) else {
        return nodes::skip("it needs LAB_AWS_CONTROLLER and that controller's CRDs");
    };
    let Some(lab) = nodes::enter_test_with(crds).await? else {
        return Ok(());
    };
    let front = TlsFront::start(REGION, lab.cloud_map_address()).await?;
    let mut controllers = Vec::new();
    for cluster in lab.clusters() {
        cluster.set_identity(cluster.name(), CLUSTERSET).await?;
        controllers.push(
            front
                .aws_controller(lab.controller(cluster), &binary)
                .start()
                .await?,
        );
    }

    lab.create_namespace("shop").await?;
    lab.a().create_service("shop/web").await?;
    lab.a()
        .deploy_servers(
            Kind::DEPLOYMENT,
            "shop/web",
            &json!({"replicas": 2}),
            &json!({}),
        )
        .await?;
    lab.a().export("shop/web").await?;

    let client = lab.b().start_client("shop").await?;
    await_answers(
        &client,
        "web.shop.svc.clusterset.local:80",
        &answers_of(lab.a(), "shop/web").await?,
    )
    .await?;
    let mut hosts = front.requested();
    hosts.sort();
    hosts.dedup();
    assert_eq!(
        hosts,
        ["data-", ""].map(|plane| format!("{plane}servicediscovery.{REGION}.amazonaws.com:443"))
    );
    println!("calls: {:?}", lab.cloud_map.calls().per_operation());
    Ok(())
}
