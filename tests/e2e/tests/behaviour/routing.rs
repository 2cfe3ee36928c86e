//! What kube-proxy chooses endpoints by: affinity, traffic policies, zones and conditions.

use anyhow::Result;
use mcs_lab::api::name_of;
use mcs_lab::{ImportedEndpoint, Kind};
use serde_json::{Value, json};

use crate::support::*;

const FIELDS: [&str; 4] = [
    "sessionAffinity",
    "sessionAffinityConfig",
    "internalTrafficPolicy",
    "trafficDistribution",
];

#[tokio::test]
async fn affinity_and_traffic_policies_follow_the_service_to_the_import_and_its_derived_service()
-> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    let affinity = |seconds: u32| json!({"clientIP": {"timeoutSeconds": seconds}});
    for values in [
        [
            json!("ClientIP"),
            affinity(10),
            json!("Local"),
            json!("PreferClose"),
        ],
        [
            json!("ClientIP"),
            affinity(86400),
            json!("Cluster"),
            json!("PreferClose"),
        ],
        [json!("None"), Value::Null, json!("Cluster"), Value::Null],
    ] {
        let spec: Value = FIELDS.into_iter().zip(values).collect();
        lab.a().patch_service(WEB, spec.clone()).await?;
        let follows = |object: &Value| {
            FIELDS
                .iter()
                .all(|field| object["spec"][field] == spec[field])
        };
        for cluster in lab.clusters() {
            cluster.await_import_where(WEB, follows).await?;
            let service = cluster.derived_service(WEB).await?;
            cluster
                .await_object(Kind::SERVICE, NAMESPACE, name_of(&service), follows)
                .await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn optional_fields_that_no_export_sets_are_left_to_others() -> Result<()> {
    let (lab, controllers) = clusterset(1).await?;
    let pods = lab.a().export_service(WEB, 1).await?;
    lab.await_ready(WEB, &pods).await?;
    await_rest(&lab, &controllers).await?;

    let service = lab.a().derived_service(WEB).await?;
    let mut ports = service["spec"]["ports"].clone();
    ports[0]["appProtocol"] = json!("http");
    let defaults = json!({"spec": {"trafficDistribution": "PreferClose", "ports": ports}});
    ensure_no_writes(&lab, async {
        lab.a()
            .patch(Kind::SERVICE, NAMESPACE, name_of(&service), &defaults)
            .await?;
        tokio::time::sleep(A_WHILE).await;
        anyhow::Ok(())
    })
    .await??;

    lab.a()
        .patch_service(WEB, json!({"sessionAffinity": "ClientIP"}))
        .await?;
    let has_both = |service: &Value| {
        let spec = &service["spec"];
        spec["sessionAffinity"] == "ClientIP" && spec["trafficDistribution"] == "PreferClose"
    };
    lab.a()
        .await_object(Kind::SERVICE, NAMESPACE, name_of(&service), has_both)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_headless_import_has_no_affinity() -> Result<()> {
    let (lab, _controllers) = clusterset(1).await?;
    export_one_pod(
        lab.a(),
        WEB,
        json!({"clusterIP": "None", "sessionAffinity": "ClientIP"}),
    )
    .await?;
    let import = lab.a().await_import(WEB).await?;
    assert_eq!(import["spec"]["sessionAffinity"], "None");
    assert_eq!(import["spec"]["sessionAffinityConfig"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn zones_are_carried_and_hints_come_and_go_with_the_traffic_distribution() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    lab.a().create_service(WEB).await?;
    for zone in ["north", "south"] {
        lab.a().pod(WEB).zone(zone).create().await?;
    }
    lab.a().export(WEB).await?;

    for (distribution, hinted) in [
        (Value::Null, false),
        (json!("PreferClose"), true),
        (Value::Null, false),
    ] {
        lab.a()
            .patch_service(WEB, json!({"trafficDistribution": distribution}))
            .await?;
        let matches = |endpoints: &[ImportedEndpoint]| {
            let hints_fit = |found: &ImportedEndpoint| {
                found
                    .zone_hints
                    .iter()
                    .eq(found.zone.iter().filter(|_| hinted))
            };
            endpoints
                .iter()
                .map(|found| found.zone.as_deref())
                .eq([Some("north"), Some("south")])
                && endpoints.iter().all(hints_fit)
        };
        for cluster in lab.clusters() {
            cluster.await_endpoints_where(WEB, matches).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn only_local_endpoints_name_a_node_so_that_a_local_policy_never_picks_a_remote_pod()
-> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let mut pods = Vec::new();
    // The node has the same name in both clusters.
    for cluster in lab.clusters() {
        pods.push(export_one_pod(cluster, WEB, json!({"internalTrafficPolicy": "Local"})).await?);
    }
    lab.await_ready(WEB, &pods).await?;
    for cluster in lab.clusters() {
        for slice in cluster.imported_slices(WEB).await? {
            let local = slice["metadata"]["labels"][SOURCE_CLUSTER] == cluster.name();
            assert_eq!(
                slice["endpoints"][0]["nodeName"].as_str(),
                local.then_some("node")
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_terminating_pod_is_imported_as_serving_for_as_long_as_it_serves() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let pod = export_one_pod(lab.a(), WEB, json!({})).await?;
    // Ready, serving and terminating.
    let await_conditions = async |expected: &[(bool, bool, bool)]| {
        let matches = |endpoints: &[ImportedEndpoint]| {
            endpoints
                .iter()
                .map(|found| (found.ready, found.serving, found.terminating))
                .eq(expected.iter().copied())
        };
        for cluster in lab.clusters() {
            cluster.await_endpoints_where(WEB, matches).await?;
        }
        anyhow::Ok(())
    };
    await_conditions(&[(true, true, false)]).await?;
    pod.terminate().await?;
    await_conditions(&[(false, true, true)]).await?;
    pod.set_ready(false).await?;
    await_conditions(&[(false, false, true)]).await?;
    pod.remove().await?;
    await_conditions(&[]).await
}

#[tokio::test]
async fn a_service_that_publishes_unready_addresses_does_so_in_every_cluster() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    lab.a()
        .create_service_with(
            WEB,
            json!({"clusterIP": "None", "publishNotReadyAddresses": true}),
        )
        .await?;
    let starting = lab
        .a()
        .pod(WEB)
        .hostname("web-0")
        .unready()
        .create()
        .await?;
    lab.a().export(WEB).await?;
    lab.await_ready(WEB, [&starting]).await
}

#[tokio::test]
async fn what_cannot_be_exported_is_named_and_the_rest_arrives_with_its_hints() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let a = lab.a();
    a.create_service_with_endpoints(WEB, &[]).await?;
    let endpoint = |address: &str, zone: &str| json!({"addresses": [address], "zone": zone, "hints": {"forZones": [{"name": "south"}]}});
    let all = [
        endpoint("10.0.0.1", "rack 1"),
        endpoint("239.1.1.1", "north"),
        endpoint("10.0.0.2", "north"),
    ];
    let karmada = json!({"endpointslice.kubernetes.io/managed-by": "endpointslice-dispatch-controller.karmada.io"});
    let slices = [
        json!({"endpoints": all}),
        json!({"addressType": "FQDN", "endpoints": [{"addresses": ["db.example.com"]}]}),
        json!({"metadata": {"labels": karmada}, "endpoints": [{"addresses": ["10.0.0.9"]}]}),
    ];
    for (number, slice) in slices.into_iter().enumerate() {
        a.write_slice_with(WEB, number, &[], slice).await?;
    }
    a.export(WEB).await?;
    let await_zones = async |zones: &[Option<&str>]| {
        let matches = |found: &[ImportedEndpoint]| {
            found.iter().all(|one| one.zone_hints == ["south"])
                && found
                    .iter()
                    .map(|one| one.zone.as_deref())
                    .eq(zones.iter().copied())
        };
        lab.b().await_endpoints_where(WEB, matches).await
    };
    await_zones(&[None, Some("north")]).await?;
    let message = a.await_condition(WEB, "Ready=False/Failed").await?.message;
    for word in ["rack 1", "239.1.1.1", "FQDN"] {
        assert!(message.contains(word), "{message}");
    }

    await_rest(&lab, &controllers).await?;
    let mark = lab.cloud_map.mark();
    a.write_slice_with(WEB, 0, &[], json!({"endpoints": all[..2]}))
        .await?;
    await_zones(&[None]).await?;
    await_rest(&lab, &controllers).await?;
    let calls = lab.cloud_map.calls_since(mark);
    let is_mirrored = Format::under_test() == Format::Instances;
    assert_eq!(page_writes(&calls).count(), 1, "{calls}");
    assert_eq!(
        mirror_writes(&calls).count(),
        usize::from(is_mirrored),
        "{calls}"
    );

    a.write_slice_with(WEB, 0, &[], json!({"endpoints": all[2..]}))
        .await?;
    a.delete(Kind::SLICE, "shop", "web-1").await?;
    let message = a.await_condition(WEB, "Ready=True").await?.message;
    assert!(message.contains("karmada.io"), "{message}");
    Ok(())
}
