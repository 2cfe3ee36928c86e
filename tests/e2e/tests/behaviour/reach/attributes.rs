//! `attributes` and `MCS_ROUTABLE`, as a client of Cloud Map sees them.

use anyhow::{Result, ensure};
use cloudmap_sim::Caller;
use mcs_e2e::manual::documented;
use mcs_e2e::records::aws_controller_record;
use mcs_lab::api::{elements, text};
use mcs_lab::{CLUSTERSET, Kind, Lab, Pod, eventually};
use serde_json::{Value, json};

use super::{FORMATS, annotate, await_message};
use crate::support::*;

/// The addresses that the manual's call returns, with one more attribute in its query.
async fn discover(lab: &Lab, more: &Value) -> Result<Vec<String>> {
    let call = documented("ecs.md", "AWS clients of an exported Service")?
        .replace("$CLUSTERSET", CLUSTERSET);
    let option = |name: &str| {
        let mut words = call.split_whitespace().skip_while(|word| *word != name);
        words.nth(1).unwrap_or_default().replace('"', "")
    };
    let map = |name: &str| {
        let pairs = option(name);
        Value::from_iter(pairs.split(',').filter_map(|pair| pair.split_once('=')))
    };
    let mut query = map("--query-parameters");
    mcs_lab::api::merge(&mut query, more);
    let input = json!({
        "NamespaceName": option("--namespace-name"),
        "ServiceName": option("--service-name"),
        "QueryParameters": query,
        "OptionalParameters": map("--optional-parameters"),
    });
    let output = lab
        .cloud_map
        .call(&Caller::new("client"), "DiscoverInstances", input)
        .await?;
    let address = |instance: &Value| text(&instance["Attributes"]["AWS_INSTANCE_IPV4"]);
    Ok(sorted(elements(&output["Instances"]).iter().map(address)))
}

/// Waits until the call returns `count` addresses, all of `pods`.
async fn await_found(lab: &Lab, more: Value, count: usize, pods: &[Pod]) -> Result<()> {
    eventually(&format!("{count} addresses for {more}"), async || {
        let found = discover(lab, &more).await?;
        let is_expected = |address: &String| pods.iter().any(|pod| pod.ip == *address);
        ensure!(
            found.len() == count && found.iter().all(is_expected),
            "there are {found:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_aws_client_finds_what_is_routable_and_is_never_left_with_nothing() -> Result<()> {
    for format in FORMATS {
        serves_aws_clients(format).await?;
    }
    Ok(())
}

async fn serves_aws_clients(format: &str) -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace(NAMESPACE).await?;
    let controller = lab.controller(a).flag(format).start().await?;
    let _other = lab.controller(b).flag(format).start().await?;
    let mut pods = a.export_service(WEB, 4).await?;
    pods.extend(b.export_service(WEB, 1).await?);
    let (of_a, of_b) = pods.split_at(4);
    annotate(a, Kind::EXPORT, WEB, "attributes", "stage=prod, old=a b").await?;
    annotate(b, Kind::EXPORT, WEB, "format", "instances").await?;
    await_found(&lab, json!({"stage": "prod", "old": "a b"}), 4, of_a).await?;
    await_found(&lab, json!({"MCS_ROUTABLE": "true"}), 5, &pods).await?;
    b.await_ready(WEB, &pods).await?;

    // The call finds neither another clusterset's pod nor the IPv6 half of one of ours.
    let mut stranger = aws_controller_record("x", "10.9.0.1", 1000);
    stranger.extend(
        [("CLUSTERSET_ID", "other"), ("MCS_ROUTABLE", "true")]
            .map(|(key, value)| (key.into(), value.into())),
    );
    lab.cloud_map
        .admin()
        .put_instance(NAMESPACE, "web", "stranger", stranger);
    b.patch_service(WEB, json!({"ipFamilyPolicy": "RequireDualStack"}))
        .await?;
    eventually("an IPv6 instance", async || {
        let all = lab.cloud_map.admin().instances(NAMESPACE, "web");
        ensure!(
            all.values()
                .any(|one| one.contains_key("AWS_INSTANCE_IPV6"))
        );
        Ok(())
    })
    .await?;
    await_found(&lab, json!({}), 5, &pods).await?;

    annotate(a, Kind::EXPORT, WEB, "weight", "50").await?;
    await_found(&lab, json!({"CLUSTER_ID": "a"}), 2, of_a).await?;
    let drain = json!({"metadata": {"annotations": {"cloudmap-mcs.internal/drain": "true"}}});
    a.patch(Kind::NAMESPACE, "", "kube-system", &drain).await?;
    await_found(&lab, json!({}), 1, of_b).await?;
    of_b[0].set_ready(false).await?;
    await_found(&lab, json!({}), 4, of_a).await?;

    // A key that the annotation drops goes. A bad value keeps the last, also for a new leader's new pod.
    annotate(a, Kind::EXPORT, WEB, "attributes", "stage=test").await?;
    await_found(&lab, json!({"stage": "test"}), 4, of_a).await?;
    await_found(&lab, json!({"old": "a b"}), 0, &[]).await?;
    controller.terminate().await?;
    annotate(a, Kind::EXPORT, WEB, "attributes", "READY=false").await?;
    pods.push(a.add_pod(WEB).await?);
    controller.restart().await?;
    await_message(
        a,
        WEB,
        "Ready=False",
        "belongs to Cloud Map or to the controller",
    )
    .await?;
    await_found(&lab, json!({"stage": "test"}), 5, &pods).await?;

    annotate(a, Kind::EXPORT, WEB, "attributes", Value::Null).await?;
    await_found(&lab, json!({"stage": "test"}), 0, &[]).await?;
    await_found(&lab, json!({"MCS_ROUTABLE": "false"}), 0, &[]).await
}
