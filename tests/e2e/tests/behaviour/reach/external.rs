//! `endpoints-from`: ECS tasks behind a Kubernetes Service.

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault};
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::{Cluster, Kind, Lab, REGION, eventually, throughout};
use serde_json::{Value, json};

use super::{annotate, await_event};
use crate::support::*;

const ECS: &str = "ecs.local";
const ORDERS: &str = "shop/orders";

async fn slices(cluster: &Cluster, name: &str) -> Result<Vec<Value>> {
    let selector = format!("kubernetes.io/service-name={name}");
    cluster.list(Kind::SLICE, NAMESPACE, &selector).await
}

/// Fails unless the Service has these endpoints, each as `<address>:<port> <ready>`.
async fn has(cluster: &Cluster, name: &str, expected: &[&str]) -> Result<()> {
    let mut found = Vec::new();
    for slice in slices(cluster, name).await? {
        found.extend(elements(&slice["endpoints"]).iter().map(|one| {
            let (address, port) = (text(&one["addresses"][0]), &slice["ports"][0]["port"]);
            format!("{address}:{port} {}", one["conditions"]["ready"])
        }));
    }
    ensure!(sorted(&found) == expected, "{name} has {found:?}");
    Ok(())
}

async fn await_endpoints(cluster: &Cluster, name: &str, expected: &[&str]) -> Result<()> {
    eventually(&format!("{expected:?}"), async || {
        has(cluster, name, expected).await
    })
    .await
}

async fn create(cluster: &Cluster, key: &str, source: &str) -> Result<()> {
    cluster
        .create_service_with(key, json!({"selector": null}))
        .await?;
    annotate(cluster, Kind::SERVICE, key, "endpoints-from", source).await
}

#[tokio::test]
async fn a_service_follows_ecs_tasks_and_keeps_them_through_failures() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b, admin) = (lab.a(), lab.b(), lab.cloud_map.admin());
    lab.create_namespace(NAMESPACE).await?;
    admin.put_ecs_task(ECS, "orders", "one", "10.9.0.1", Some(3000));
    admin.put_ecs_task(ECS, "orders", "two", "10.9.0.2", None);
    admin.set_health(ECS, "orders", "one", true);
    admin.put_instance(
        ECS,
        "orders",
        "alias",
        [("AWS_INSTANCE_CNAME", "db.example.com")],
    );
    let exported = [("AWS_INSTANCE_IPV4", "10.9.0.3"), ("CLUSTERSET_ID", "any")];
    admin.put_instance(ECS, "orders", "pod", exported);
    admin.put_instance(ECS, "vms", "vm", [("AWS_INSTANCE_IPV4", "10.9.0.4")]);
    admin.put_ecs_task("vault.local", "keys", "one", "10.9.0.5", None);
    let flags = [
        "--external-namespaces=ecs.local, shop",
        "--poll-interval=500ms",
    ];
    let controller = lab.controller(a).flags(flags).start().await?;
    let _without_the_flag = lab.controller(b).start().await?;

    create(a, ORDERS, "ecs.local/orders").await?;
    create(b, "shop/off", "ecs.local/orders").await?;
    create(a, "shop/vms", "ecs.local/vms").await?;
    create(a, "shop/keys", "vault.local/keys").await?;
    await_endpoints(a, "orders", &["10.9.0.1:3000 true", "10.9.0.2:8080 false"]).await?;
    await_endpoints(a, "vms", &["10.9.0.4:8080 true"]).await?;
    let zone = &slices(a, "orders").await?[0]["endpoints"][0]["zone"];
    assert_eq!(*zone, format!("{REGION}a"));
    await_event(a, ORDERS, "Use an ExternalName Service").await?;
    await_event(a, "shop/keys", "--external-namespaces").await?;
    let refused = [("kind", "Service"), ("reason", "InvalidEndpointsFrom")];
    controller
        .await_metric("cloudmap_mcs_unhealthy_objects", &refused, |count| {
            count == 1.0
        })
        .await?;

    // It is an ordinary Service, so it can be exported, and other clusters follow the tasks' health.
    a.export(ORDERS).await?;
    b.await_ready(ORDERS, ["10.9.0.1"]).await?;
    admin.set_health(ECS, "orders", "two", true);
    admin.remove_instance(ECS, "orders", "one");
    b.await_ready(ORDERS, ["10.9.0.2"]).await?;
    let last = ["10.9.0.2:8080 true"];
    await_endpoints(a, "orders", &last).await?;
    a.delete(
        Kind::SLICE,
        NAMESPACE,
        name_of(&slices(a, "orders").await?[0]),
    )
    .await?;
    await_endpoints(a, "orders", &last).await?;

    // A second Service shares the reads, and a read that changes nothing writes nothing.
    create(a, "shop/twin", "ecs.local/vms").await?;
    await_endpoints(a, "twin", &["10.9.0.4:8080 true"]).await?;
    let (calls, writes) = (lab.cloud_map.mark(), a.audit_mark()?);
    let started = std::time::Instant::now();
    throughout(A_WHILE, "no change", async || has(a, "orders", &last).await).await?;
    let reads = lab.cloud_map.calls_since(calls).service("vms").count() as u128;
    assert!(
        (1..=1 + started.elapsed().as_millis() / 500).contains(&reads),
        "{reads}"
    );
    let mut writes = a.writes_since(writes)?;
    writes.retain(|write| write.name.starts_with("vms-") || write.name.starts_with("orders-"));
    assert!(writes.is_empty(), "{writes:#?}");

    // Neither a failed read, across a restart, nor an empty answer or a typing error removes anything.
    let fault = lab
        .cloud_map
        .inject(Fault::new(Effect::AccessDenied).namespace(ECS));
    controller.restart().await?;
    await_event(a, ORDERS, "cannot be read").await?;
    has(a, "orders", &last).await?;
    admin.delete_service(ECS, "orders");
    lab.cloud_map.clear_fault(fault);
    await_event(a, ORDERS, "shows no instance").await?;
    has(a, "orders", &last).await?;
    annotate(
        a,
        Kind::SERVICE,
        ORDERS,
        "endpoints-from",
        "orders.ecs.local",
    )
    .await?;
    await_event(a, ORDERS, "such as ecs.local/orders").await?;
    has(a, "orders", &last).await?;
    annotate(a, Kind::SERVICE, ORDERS, "endpoints-from", Value::Null).await?;
    await_endpoints(a, "orders", &[]).await?;

    // The last task goes like any other, well before an empty answer alone would count.
    admin.remove_instance(ECS, "vms", "vm");
    await_endpoints(a, "vms", &[]).await?;

    // An export must not land in the very service that it is made from.
    admin.put_ecs_task(NAMESPACE, "same", "one", "10.9.0.6", None);
    create(a, "shop/same", "shop/same").await?;
    a.export("shop/same").await?;
    a.await_condition("shop/same", "Valid=False/ExportsToItsSource")
        .await?;
    await_endpoints(a, "same", &["10.9.0.6:8080 false"]).await?;

    has(a, "keys", &[]).await?;
    has(b, "off", &[]).await?;
    let calls = lab.cloud_map.calls();
    assert!(calls.namespace(ECS).writes().is_empty() && calls.service("same").writes().is_empty());
    let reads = calls.operation("DiscoverInstances");
    assert!(reads.namespace(ECS).by("b").is_empty() && reads.service("keys").is_empty());
    Ok(())
}
