//! Everything that a valid Service can be.

use anyhow::Result;
use mcs_lab::api::{elements, name_of};
use mcs_lab::{Endpoint, ImportedEndpoint, Kind};
use serde_json::{Value, json};

use crate::support::*;

const HTTP: &[&str] = &["http:8080/TCP"];

#[tokio::test]
async fn a_headless_service_has_no_address_and_carries_hostnames_and_readiness() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let mut pods = Vec::new();
    for cluster in lab.clusters() {
        cluster
            .create_service_with(WEB, json!({"clusterIP": "None"}))
            .await?;
        pods.push(cluster.pod(WEB).hostname("web-0").create().await?);
        cluster.export(WEB).await?;
    }
    pods.push(lab.b().add_pod(WEB).await?);
    lab.await_ready(WEB, &pods).await?;
    pods[0].set_ready(false).await?;
    lab.await_ready(WEB, &pods[1..]).await?;

    for cluster in lab.clusters() {
        let import = cluster.await_import(WEB).await?;
        assert_eq!(import["spec"]["type"], "Headless");
        assert_eq!(import["spec"]["ips"], Value::Null);
        assert_eq!(import["spec"]["ipFamilies"], json!(["IPv4"]));
        cluster.await_import_condition(WEB, "Ready=True").await?;
        assert_eq!(
            cluster.derived_service(WEB).await?["spec"]["clusterIP"],
            "None"
        );
        let endpoints = cluster.imported_endpoints(WEB).await?;
        let names: Vec<_> = endpoints
            .iter()
            .map(|found| (&*found.cluster, found.hostname.as_deref(), found.ready))
            .collect();
        assert_eq!(
            names,
            [
                ("a", Some("web-0"), false),
                ("b", Some("web-0"), true),
                ("b", None, true)
            ]
        );
    }
    Ok(())
}

#[tokio::test]
async fn node_port_and_load_balancer_services_import_as_plain_clusterset_ips() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let kinds = [("shop/node", "NodePort"), ("shop/balanced", "LoadBalancer")];
    for (key, kind) in kinds {
        export_one_pod(lab.a(), key, json!({"type": kind})).await?;
    }
    for (key, _) in kinds {
        lab.b()
            .await_endpoints_where(key, |endpoints| endpoints.len() == 1)
            .await?;
        assert_eq!(
            lab.b().await_import(key).await?["spec"]["type"],
            "ClusterSetIP"
        );
        assert_eq!(
            lab.b().derived_service(key).await?["spec"]["type"],
            "ClusterIP"
        );
    }
    Ok(())
}

#[tokio::test]
async fn every_protocol_and_app_protocol_is_carried_and_a_changed_port_follows() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let mut offered = json!([
        {"name": "tcp", "port": 53, "protocol": "TCP", "appProtocol": "kubernetes.io/h2c"},
        {"name": "udp", "port": 53, "protocol": "UDP"},
        {"name": "sctp", "port": 53, "protocol": "SCTP", "appProtocol": "diameter"},
    ]);
    let pod = export_one_pod(lab.a(), WEB, json!({"ports": offered})).await?;
    await_routes(
        lab.b(),
        WEB,
        &[(&pod.ip, &["sctp:53/SCTP", "tcp:53/TCP", "udp:53/UDP"])],
    )
    .await?;
    let before = lab.b().await_import(WEB).await?;
    assert_eq!(before["spec"]["ports"], offered);
    let app_protocols = |ports: &Value| {
        sorted(
            elements(ports)
                .iter()
                .map(|port| (port["name"].to_string(), port["appProtocol"].to_string())),
        )
    };
    let (service, slices) = (
        lab.b().derived_service(WEB).await?,
        lab.b().imported_slices(WEB).await?,
    );
    assert_eq!(ports(&service), ports(&before));
    assert_eq!(
        app_protocols(&service["spec"]["ports"]),
        app_protocols(&offered)
    );
    assert_eq!(app_protocols(&slices[0]["ports"]), app_protocols(&offered));

    offered = json!([{"name": "dns", "port": 5353, "protocol": "UDP"}]);
    lab.a()
        .patch_service(WEB, json!({"ports": offered}))
        .await?;
    await_routes(lab.b(), WEB, &[(&pod.ip, &["dns:5353/UDP"])]).await?;
    let after = lab
        .b()
        .await_import_where(WEB, |import| import["spec"]["ports"] == offered)
        .await?;
    assert_eq!(after["spec"]["ips"], before["spec"]["ips"]);
    lab.b()
        .await_object(Kind::SERVICE, NAMESPACE, name_of(&service), |service| {
            ports(service) == ["dns:5353/UDP"]
        })
        .await?;
    lab.await_instances(WEB, 1).await.map(drop)
}

#[tokio::test]
async fn an_import_and_its_address_exist_without_endpoints_and_outlive_a_scale_to_zero()
-> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    lab.a().export_service(WEB, 0).await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    let before = lab.b().await_import(WEB).await?;
    assert_eq!(ports(&before), ["http:80/TCP"]);
    assert_eq!(lab.b().imported_endpoints(WEB).await?, []);

    let pods = lab.a().add_pods(WEB, 2).await?;
    lab.await_ready(WEB, &pods).await?;
    lab.await_instances(WEB, 2).await?;
    for pod in pods {
        pod.remove().await?;
    }
    await_routes(lab.b(), WEB, &[]).await?;

    // An import that nobody exports would be gone after five seconds.
    mcs_lab::throughout(2 * A_WHILE, "the import to stay", async || {
        lab.b().import(WEB).await
    })
    .await?;
    let after = lab.b().import(WEB).await?;
    assert_eq!(
        (&after["metadata"]["uid"], &after["spec"]),
        (&before["metadata"]["uid"], &before["spec"])
    );
    assert_eq!(sources(&after), ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_service_may_have_no_port_an_unnamed_port_or_two_ports_with_one_target() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let both = json!([{"name": "new", "port": 80, "targetPort": 8080}, {"name": "old", "port": 81, "targetPort": 8080}]);
    let cases: [(&str, Value, &[&str], &[&str]); 3] = [
        (
            "shop/portless",
            json!({"clusterIP": "None", "ports": null}),
            &[],
            &[],
        ),
        (
            "shop/unnamed",
            json!({"ports": [{"port": 80, "targetPort": 8080}]}),
            &[":80/TCP"],
            &[":8080/TCP"],
        ),
        (
            "shop/both",
            json!({"ports": both}),
            &["new:80/TCP", "old:81/TCP"],
            &["new:8080/TCP", "old:8080/TCP"],
        ),
    ];
    let mut pods = Vec::new();
    for (key, spec, ..) in &cases {
        pods.push(export_one_pod(lab.a(), key, spec.clone()).await?);
    }
    for ((key, _, service_ports, slice_ports), pod) in cases.iter().zip(&pods) {
        for cluster in lab.clusters() {
            await_routes(cluster, key, &[(&pod.ip, slice_ports)]).await?;
            cluster.await_import_condition(key, "Ready=True").await?;
            assert_eq!(ports(&cluster.import(key).await?), *service_ports);
            assert_eq!(ports(&cluster.derived_service(key).await?), *service_ports);
        }
    }
    // Some consumers read the name without checking that it is there.
    assert_eq!(
        lab.b().imported_slices("shop/unnamed").await?[0]["ports"][0]["name"],
        ""
    );
    await_rest(&lab, &controllers).await
}

#[tokio::test]
async fn a_named_target_port_may_differ_between_pods() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    lab.a()
        .create_service_with(
            WEB,
            json!({"ports": [{"name": "http", "port": 80, "targetPort": "web"}]}),
        )
        .await?;
    let old = lab.a().pod(WEB).port("web", 8080).create().await?;
    let new = lab.a().pod(WEB).port("web", 9090).create().await?;
    // This one has no such port, so nothing may lead to it.
    lab.a().add_pod(WEB).await?;
    lab.a().export(WEB).await?;
    for cluster in lab.clusters() {
        await_routes(
            cluster,
            WEB,
            &[(&old.ip, HTTP), (&new.ip, &["http:9090/TCP"])],
        )
        .await?;
        assert_eq!(ports(&cluster.import(WEB).await?), ["http:80/TCP"]);
    }
    Ok(())
}

#[tokio::test]
async fn without_a_selector_an_address_in_several_slices_counts_once_as_its_healthier_copy()
-> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let endpoints = lab.a().new_endpoints(3);
    lab.a()
        .create_service_with_endpoints(WEB, &endpoints[..2])
        .await?;
    lab.a().write_slice(WEB, 1, &endpoints[1..]).await?;
    lab.a()
        .write_slice(WEB, 2, &[Endpoint::unready(&endpoints[0].address)])
        .await?;
    lab.a().export(WEB).await?;
    lab.await_ready(WEB, &endpoints).await?;
    lab.a().await_registered(WEB).await?;
    assert_eq!(lab.instances(WEB)?.len(), 3);
    assert_eq!(lab.b().imported_endpoints(WEB).await?.len(), 3);

    lab.a().delete(Kind::SLICE, NAMESPACE, "web-0").await?;
    lab.await_ready(WEB, &endpoints[1..]).await
}

#[tokio::test]
async fn one_pod_address_may_be_in_two_clusters() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let mut pods = Vec::new();
    for cluster in lab.clusters() {
        cluster.create_service(WEB).await?;
        pods.push(cluster.pod(WEB).ip("10.9.0.1").create().await?);
        cluster.export(WEB).await?;
    }
    let await_sources = async |expected: &[&str]| {
        let matches = |endpoints: &[ImportedEndpoint]| {
            endpoints.iter().map(|found| &found.cluster).eq(expected)
        };
        for cluster in lab.clusters() {
            cluster.await_endpoints_where(WEB, matches).await?;
        }
        anyhow::Ok(())
    };
    await_sources(&["a", "b"]).await?;
    assert_eq!(cluster_ids(&lab.await_instances(WEB, 2).await?), ["a", "b"]);

    lab.a().unexport(WEB).await?;
    await_sources(&["b"]).await?;
    assert_eq!(cluster_ids(&lab.await_instances(WEB, 1).await?), ["b"]);
    Ok(())
}

#[tokio::test]
async fn the_service_its_namespace_and_the_cluster_id_may_each_have_63_characters() -> Result<()> {
    let lab = mcs_lab::Lab::start(2).await?;
    let (namespace, cluster_id) = ("n".repeat(63), "c".repeat(63));
    lab.create_namespace(&namespace).await?;
    let _exporter = lab
        .controller(lab.a())
        .flag(format!("--cluster-id={cluster_id}"))
        .start()
        .await?;
    let _importer = lab.controller(lab.b()).start().await?;
    // They differ only where a shortened name would be cut.
    let keys = ["1", "2"].map(|last| format!("{namespace}/{}{last}", "s".repeat(62)));
    let pods = [
        lab.a().export_service(&keys[0], 1).await?,
        lab.a().export_service(&keys[1], 1).await?,
    ];
    for (key, pods) in keys.iter().zip(&pods) {
        lab.await_ready(key, pods).await?;
        lab.b()
            .await_import_where(key, |import| sources(import) == [cluster_id.as_str()])
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn services_of_one_name_in_two_namespaces_stay_apart() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    lab.create_namespace("blog").await?;
    let (shop, blog) = (
        lab.a().export_service(WEB, 1).await?,
        lab.a().export_service("blog/web", 2).await?,
    );
    lab.await_ready(WEB, &shop).await?;
    lab.await_ready("blog/web", &blog).await
}
