//! The lab's own network, which must fail no request that the other tests would blame on the controller.

use anyhow::Result;
use mcs_lab::{Kind, nodes};
use serde_json::json;

use crate::{answers_of, await_answers};

const WEB: &str = "shop/web";
const ADDRESSES: [&str; 2] = ["10.101.0.80", "fd00:101::80"];
const TARGETS: [&str; 2] = ["10.101.0.80:80", "[fd00:101::80]:80"];

#[tokio::test]
async fn a_request_before_a_service_exists_fails_no_later_one_from_the_same_port() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let cluster = lab.a();
    lab.create_namespace("shop").await?;
    let (one, unchanged) = (json!({"replicas": 1}), json!({}));
    let (client, ()) = tokio::try_join!(
        cluster.start_client("shop"),
        cluster.deploy_servers(Kind::DEPLOYMENT, WEB, &one, &unchanged)
    )?;
    let ask = async |target: &str| {
        let from_one_port = format!("{target},sourceport=20000,reuseaddr");
        client.ask(&from_one_port, 1).await
    };
    for target in TARGETS {
        assert!(ask(target).await.is_err(), "{target} answers already");
    }

    let spec = json!({"ipFamilyPolicy": "RequireDualStack", "clusterIP": ADDRESSES[0], "clusterIPs": ADDRESSES});
    cluster.create_service_with(WEB, spec).await?;
    let pods = answers_of(cluster, WEB).await?;
    for target in TARGETS {
        await_answers(&client, target, &pods).await?;
        assert!(pods.contains(&ask(target).await?[0]));
    }
    Ok(())
}
