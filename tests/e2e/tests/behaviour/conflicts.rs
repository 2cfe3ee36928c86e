//! Exports of one service that disagree. Cluster `b` exports first, so that it wins by age and
//! not by its name.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use mcs_lab::api::merge;
use mcs_lab::{Cluster, Kind, Lab, Pod, eventually};
use serde_json::{Value, json};

use crate::support::*;

/// Waits until each of these clusters' exports shows the conflict, and that `winner` won.
async fn await_conflict(clusters: &[Cluster], key: &str, reason: &str, winner: &str) -> Result<()> {
    for cluster in clusters {
        eventually(&format!("{reason} on {key}, won by {winner}"), async || {
            let export = cluster.service_export(key).await?;
            let conflict = mcs_lab::Condition::expect(&export, &format!("Conflict=True/{reason}"))?;
            let verdict = format!("\"{winner}\", whose export is the oldest");
            ensure!(conflict.message.contains(&verdict), "{}", conflict.message);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Exports a service from `b`, and then from `a`. Returns their Pods in that order.
async fn export_in_turn(lab: &Lab, key: &str, older: Value, younger: Value) -> Result<[Pod; 2]> {
    let older = export_one_pod(lab.b(), key, older).await?;
    next_second().await;
    Ok([older, export_one_pod(lab.a(), key, younger).await?])
}

#[tokio::test]
async fn each_disagreement_has_its_reason_the_oldest_export_wins_and_agreement_clears_it()
-> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let sticky = |seconds: u32| json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": seconds}}});
    let cases = [
        ("SessionAffinityConflict", sticky(10), json!({})),
        ("SessionAffinityConfigConflict", sticky(10), sticky(20)),
        (
            "InternalTrafficPolicyConflict",
            json!({"internalTrafficPolicy": "Cluster"}),
            json!({"internalTrafficPolicy": "Local"}),
        ),
        (
            "TrafficDistributionConflict",
            json!({"trafficDistribution": "PreferClose"}),
            json!({}),
        ),
        (
            "PortConflict",
            json!({"ports": [{"name": "http", "port": 80, "protocol": "TCP", "appProtocol": "http"}]}),
            json!({"ports": [{"name": "http", "port": 80, "protocol": "TCP", "appProtocol": "grpc"}]}),
        ),
        (
            "SessionAffinityConflict,InternalTrafficPolicyConflict",
            json!({"sessionAffinity": "None", "internalTrafficPolicy": "Local"}),
            sticky(10),
        ),
    ];
    try_join_all(
        cases
            .into_iter()
            .enumerate()
            .map(async |(number, (reason, older, younger))| {
                let key = format!("{NAMESPACE}/case-{number}");
                let pods = export_in_turn(&lab, &key, older.clone(), younger).await?;
                await_conflict(lab.clusters(), &key, reason, "b").await?;
                lab.await_ready(&key, &pods).await?;
                for cluster in lab.clusters() {
                    cluster.await_condition(&key, "Ready=True").await?;
                    let spec = cluster.await_import(&key).await?["spec"].clone();
                    let mut winning = spec.clone();
                    merge(&mut winning, &older);
                    assert_eq!(spec, winning, "{reason}");
                }

                lab.a().patch_service(&key, older).await?;
                for cluster in lab.clusters() {
                    cluster
                        .await_condition(&key, "Conflict=False/NoConflicts")
                        .await?;
                }
                anyhow::Ok(())
            }),
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn exported_labels_and_annotations_are_taken_whole_from_the_oldest_export() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    for (cluster, map) in [
        (lab.b(), json!({"team": "old"})),
        (lab.a(), json!({"team": "new", "extra": "new"})),
    ] {
        cluster.create_service(WEB).await?;
        cluster
            .export_with(
                WEB,
                json!({"spec": {"exportedLabels": map, "exportedAnnotations": map}}),
            )
            .await?;
        next_second().await;
    }
    await_conflict(
        lab.clusters(),
        WEB,
        "LabelsConflict,AnnotationsConflict",
        "b",
    )
    .await?;
    for cluster in lab.clusters() {
        let import = cluster
            .await_import_where(WEB, |import| sources(import) == ["a", "b"])
            .await?;
        for map in [
            &import["metadata"]["labels"],
            &import["metadata"]["annotations"],
        ] {
            assert_eq!(
                (map["team"].as_str(), map["extra"].as_str()),
                (Some("old"), None)
            );
        }
    }

    let agreement = json!({"spec": {"exportedLabels": {"team": "old", "extra": null}}});
    lab.a()
        .patch(Kind::EXPORT, NAMESPACE, "web", &agreement)
        .await?;
    await_conflict(lab.clusters(), WEB, "AnnotationsConflict", "b").await
}

#[tokio::test]
async fn ports_merge_and_each_leads_only_to_the_clusters_that_offer_it() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let offer = |ports: &[(&str, u16, u16)]| {
        let port = |(name, port, target): &(&str, u16, u16)| json!({"name": name, "port": port, "targetPort": target});
        json!({"ports": ports.iter().map(port).collect::<Value>()})
    };
    // The two exports; then the import's ports, and those that lead to the older and the younger one.
    let cases: [(&str, Value, Value, [&[&str]; 3]); 5] = [
        (
            "shop/superset",
            offer(&[("http", 80, 1)]),
            offer(&[("http", 80, 2), ("admin", 90, 3)]),
            [
                &["admin:90/TCP", "http:80/TCP"],
                &["http:1/TCP"],
                &["admin:3/TCP", "http:2/TCP"],
            ],
        ),
        (
            "shop/disjoint",
            offer(&[("old", 42, 1)]),
            offer(&[("new", 4242, 2)]),
            [
                &["new:4242/TCP", "old:42/TCP"],
                &["old:1/TCP"],
                &["new:2/TCP"],
            ],
        ),
        (
            "shop/one-name",
            offer(&[("tcp", 42, 1)]),
            offer(&[("tcp", 4242, 2)]),
            [&["tcp:42/TCP"], &["tcp:1/TCP"], &[]],
        ),
        (
            "shop/no-name",
            offer(&[("", 42, 1)]),
            offer(&[("", 4242, 2)]),
            [&[":42/TCP"], &[":1/TCP"], &[]],
        ),
        (
            "shop/one-number",
            offer(&[("old", 42, 1)]),
            offer(&[("new", 42, 2)]),
            [&["old:42/TCP"], &["old:1/TCP"], &["old:2/TCP"]],
        ),
    ];
    try_join_all(cases.into_iter().map(
        async |(key, older, younger, [merged, to_older, to_younger])| {
            let [older, younger] = export_in_turn(&lab, key, older, younger).await?;
            await_conflict(lab.clusters(), key, "PortConflict", "b").await?;
            let mut routes = vec![
                (older.ip.as_str(), to_older),
                (younger.ip.as_str(), to_younger),
            ];
            routes.retain(|(_, ports)| !ports.is_empty());
            for cluster in lab.clusters() {
                let import = cluster
                    .await_import_where(key, |import| sources(import) == ["a", "b"])
                    .await?;
                assert_eq!(ports(&import), merged, "{key}");
                assert_eq!(ports(&cluster.derived_service(key).await?), merged, "{key}");
                await_routes(cluster, key, &routes).await?;
            }
            anyhow::Ok(())
        },
    ))
    .await?;
    await_rest(&lab, &controllers).await
}

#[tokio::test]
async fn an_unnamed_port_merges_with_a_named_one_although_no_service_may_have_both() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let unnamed = json!({"ports": [{"port": 42, "targetPort": 4200}]});
    let [older, younger] = export_in_turn(&lab, WEB, unnamed, json!({})).await?;
    for cluster in lab.clusters() {
        let import = cluster
            .await_import_where(WEB, |import| sources(import) == ["a", "b"])
            .await?;
        assert_eq!(ports(&import), [":42/TCP", "http:80/TCP"]);
        assert_eq!(
            ports(&cluster.derived_service(WEB).await?),
            ["http:80/TCP", "mcs-unnamed:42/TCP"]
        );
        // kube-proxy goes by the Service's name for it, and other consumers by the import's.
        let routes: [(&str, &[&str]); 2] = [
            (&older.ip, &[":4200/TCP", "mcs-unnamed:4200/TCP"]),
            (&younger.ip, &["http:8080/TCP"]),
        ];
        await_routes(cluster, WEB, &routes).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_majority_does_not_outvote_the_oldest_and_its_successor_takes_over_when_it_leaves()
-> Result<()> {
    let (lab, controllers) = clusterset(3).await?;
    let oldest = export_one_pod(lab.c(), WEB, json!({})).await?;
    lab.await_ready(WEB, [&oldest]).await?;
    next_second().await;
    await_rest(&lab, &controllers).await?;
    let (service, slices) = (
        lab.a().derived_service(WEB).await?,
        lab.a().imported_slices(WEB).await?,
    );

    let headless = json!({"clusterIP": "None"});
    let younger = export_in_turn(&lab, WEB, headless.clone(), headless).await?;
    await_conflict(lab.clusters(), WEB, "TypeConflict", "c").await?;
    lab.await_ready(WEB, younger.iter().chain([&oldest]))
        .await?;
    for cluster in lab.clusters() {
        assert_eq!(cluster.import(WEB).await?["spec"]["type"], "ClusterSetIP");
    }
    // What carried traffic before the conflict has not even been written to.
    assert_eq!(lab.a().derived_service(WEB).await?, service);
    assert!(lab.a().imported_slices(WEB).await?.contains(&slices[0]));

    lab.c().unexport(WEB).await?;
    for cluster in lab.clusters() {
        await_type(cluster, WEB, "Headless").await?;
    }
    lab.await_ready(WEB, &younger).await?;
    for cluster in [lab.a(), lab.b()] {
        cluster.await_condition(WEB, "Conflict=False").await?;
    }
    Ok(())
}

#[tokio::test]
async fn of_two_exports_from_one_second_the_lower_cluster_id_wins_everywhere() -> Result<()> {
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    lab.a()
        .create_service_with(WEB, json!({"clusterIP": "None"}))
        .await?;
    lab.b().create_service(WEB).await?;
    eventually("two exports within one second", async || {
        let (first, second) = (lab.b().export(WEB).await?, lab.a().export(WEB).await?);
        if first["metadata"]["creationTimestamp"] == second["metadata"]["creationTimestamp"] {
            return Ok(());
        }
        try_join_all(lab.clusters().iter().map(|cluster| cluster.unexport(WEB))).await?;
        anyhow::bail!("a second began between them")
    })
    .await?;
    let _controllers = lab.start_controllers().await?;
    await_conflict(lab.clusters(), WEB, "TypeConflict", "a").await?;
    for cluster in lab.clusters() {
        await_type(cluster, WEB, "Headless").await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_type_changes_in_both_directions_with_nothing_derived_deleted_by_hand() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let pod = export_one_pod(lab.a(), WEB, json!({})).await?;
    await_type(lab.b(), WEB, "ClusterSetIP").await?;
    for (spec, kind) in [
        (json!({"clusterIP": "None"}), "Headless"),
        (json!({}), "ClusterSetIP"),
    ] {
        // Kubernetes cannot change this in place.
        lab.a().delete_service(WEB).await?;
        lab.a().create_service_with(WEB, spec).await?;
        for cluster in lab.clusters() {
            await_type(cluster, WEB, kind).await?;
        }
        lab.await_ready(WEB, [&pod]).await?;
    }
    Ok(())
}

/// Waits until the import, its derived Service and its slices are all of this type.
async fn await_type(cluster: &Cluster, key: &str, kind: &str) -> Result<()> {
    let headless = kind == "Headless";
    eventually(
        &format!("{key} to be {kind} in cluster {}", cluster.name()),
        async || {
            let (import, service) = (
                cluster.import(key).await?,
                cluster.derived_service(key).await?,
            );
            let address = &service["spec"]["clusterIP"];
            let ips = if headless {
                Value::Null
            } else {
                json!([address])
            };
            ensure!(
                import["spec"]["type"] == kind && import["spec"]["ips"] == ips,
                "{}",
                import["spec"]
            );
            ensure!(
                (address == "None") == headless,
                "the derived Service has the address {address}"
            );
            for slice in cluster.imported_slices(key).await? {
                let labels = &slice["metadata"]["labels"];
                // kube-proxy ignores a slice with this label.
                ensure!(
                    labels.get("service.kubernetes.io/headless").is_some() == headless,
                    "{labels}"
                );
                ensure!(
                    labels["kubernetes.io/service-name"] == service["metadata"]["name"],
                    "{labels}"
                );
            }
            Ok(())
        },
    )
    .await
}
