//! IPv4, IPv6 and dual stack.

use std::net::IpAddr;

use anyhow::Result;
use mcs_lab::api::{elements, text};
use mcs_lab::{Cluster, ClusterSpec, Families, Lab, quick_cloud_map};
use serde_json::{Value, json};

use crate::support::*;

fn stack(families: &[&str]) -> Value {
    let policy = if families.len() == 2 {
        "RequireDualStack"
    } else {
        "SingleStack"
    };
    json!({"ipFamilies": families, "ipFamilyPolicy": policy})
}

/// Waits until the import has these families, with one address of each in the same order.
async fn await_families(cluster: &Cluster, key: &str, expected: &[&str]) -> Result<Value> {
    let import = cluster
        .await_import_where(key, |import| {
            import["spec"]["ipFamilies"] == json!(expected)
        })
        .await?;
    let mut families = Vec::new();
    for address in elements(&import["spec"]["ips"]) {
        families.push(if text(address).parse::<IpAddr>()?.is_ipv4() {
            "IPv4"
        } else {
            "IPv6"
        });
    }
    assert_eq!(families, expected);
    Ok(import)
}

#[tokio::test]
async fn ipv6_and_dual_stack_services_get_an_address_and_slices_of_each_family() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let cases: [(&str, &[&str]); 3] = [
        ("shop/six", &["IPv6"]),
        ("shop/four-six", &["IPv4", "IPv6"]),
        ("shop/six-four", &["IPv6", "IPv4"]),
    ];
    let mut pods = Vec::new();
    for (key, families) in cases {
        pods.push(export_one_pod(lab.a(), key, stack(families)).await?);
    }
    let mut headless = stack(&["IPv4", "IPv6"]);
    headless["clusterIP"] = json!("None");
    let headless = export_one_pod(lab.a(), "shop/headless", headless).await?;

    for ((key, families), pod) in cases.iter().zip(&pods) {
        lab.await_ready(
            key,
            families.iter().map(|family| {
                if *family == "IPv4" {
                    &pod.ip
                } else {
                    &pod.ipv6
                }
            }),
        )
        .await?;
        let import = await_families(lab.b(), key, families).await?;
        assert_eq!(
            import["spec"]["ips"],
            lab.b().derived_service(key).await?["spec"]["clusterIPs"]
        );
    }
    lab.await_ready("shop/headless", [&headless.ip, &headless.ipv6])
        .await?;
    assert_eq!(
        lab.b().import("shop/headless").await?["spec"]["ipFamilies"],
        json!(["IPv4", "IPv6"])
    );
    Ok(())
}

#[tokio::test]
async fn gaining_and_losing_a_second_family_keeps_the_first_address() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let pod = export_one_pod(lab.a(), WEB, json!({})).await?;
    let first = await_families(lab.b(), WEB, &["IPv4"]).await?["spec"]["ips"][0].clone();

    lab.a()
        .patch_service(WEB, json!({"ipFamilyPolicy": "RequireDualStack"}))
        .await?;
    lab.await_ready(WEB, [&pod.ip, &pod.ipv6]).await?;
    assert_eq!(
        await_families(lab.b(), WEB, &["IPv4", "IPv6"]).await?["spec"]["ips"][0],
        first
    );

    lab.a()
        .patch_service(WEB, json!({"ipFamilyPolicy": "SingleStack"}))
        .await?;
    lab.await_ready(WEB, [&pod.ip]).await?;
    assert_eq!(
        await_families(lab.b(), WEB, &["IPv4"]).await?["spec"]["ips"][0],
        first
    );
    Ok(())
}

#[tokio::test]
async fn a_service_that_is_made_again_in_the_other_family_is_imported_in_that_one() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let pod = export_one_pod(lab.a(), WEB, json!({})).await?;
    lab.await_ready(WEB, [&pod.ip]).await?;
    lab.a().delete_service(WEB).await?;
    lab.a().create_service_with(WEB, stack(&["IPv6"])).await?;
    lab.await_ready(WEB, [&pod.ipv6]).await?;
    for cluster in lab.clusters() {
        await_families(cluster, WEB, &["IPv6"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_ipv4_cluster_imports_half_of_a_dual_stack_service_and_says_that_it_lacks_ipv6()
-> Result<()> {
    let specs = [
        ClusterSpec::default(),
        ClusterSpec::with_families(Families::Ipv4),
    ];
    let lab = Lab::start_with(&specs, quick_cloud_map()).await?;
    lab.create_namespace(NAMESPACE).await?;
    let controllers = lab.start_controllers().await?;
    let dual = export_one_pod(lab.a(), "shop/dual", stack(&["IPv6", "IPv4"])).await?;
    export_one_pod(lab.a(), "shop/six", stack(&["IPv6"])).await?;

    lab.b().await_ready("shop/dual", [&dual.ip]).await?;
    await_families(lab.b(), "shop/dual", &["IPv4"]).await?;
    lab.b()
        .await_import_condition("shop/dual", "Ready=True")
        .await?;
    lab.b()
        .await_import_condition("shop/six", "Ready=False/IPFamilyNotSupported")
        .await?;
    assert_eq!(
        lab.b().import("shop/six").await?["spec"]["ips"],
        Value::Null
    );
    await_rest(&lab, &controllers).await?;

    // An export of the other family makes it usable, and is a conflict.
    let four = export_one_pod(lab.b(), "shop/six", json!({})).await?;
    lab.b().await_ready("shop/six", [&four.ip]).await?;
    lab.b()
        .await_import_condition("shop/six", "Ready=True")
        .await?;
    await_families(lab.a(), "shop/six", &["IPv6", "IPv4"]).await?;
    for cluster in lab.clusters() {
        cluster
            .await_condition("shop/six", "Conflict=True/IPFamilyConflict")
            .await?;
    }
    Ok(())
}
