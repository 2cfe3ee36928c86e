//! A service's way from export to unexport.

use anyhow::{Result, ensure};
use cloudmap_sim::{Config, Effect, Fault, FaultId};
use mcs_lab::api::{elements, name_of};
use mcs_lab::{ClusterSpec, Endpoint, Kind, Lab, eventually, throughout};
use serde_json::{Value, json};

use crate::support::*;

const FINALIZER: &str = "multicluster.k8s.aws/service-export-finalizer";

#[tokio::test]
async fn export_readiness_scaling_and_unexport_each_reach_both_clusters() -> Result<()> {
    // With the rate limits and delays of the benchmarks.
    let lab = Lab::start_with(&vec![ClusterSpec::default(); 2], Config::default()).await?;
    lab.create_namespace(NAMESPACE).await?;
    let controllers = lab.start_controllers().await?;

    let mut pods = lab.a().export_service(WEB, 2).await?;
    for condition in [
        "Valid=True/Valid",
        "Ready=True/Exported",
        "Conflict=False/NoConflicts",
    ] {
        lab.a().await_condition(WEB, condition).await?;
    }
    lab.a().await_registered(WEB).await?;
    assert_eq!(lab.instances(WEB)?.len(), 2, "a condition came too early");
    lab.await_ready(WEB, &pods).await?;

    pods[0].set_ready(false).await?;
    lab.await_ready(WEB, &pods[1..]).await?;
    assert_eq!(lab.b().imported_endpoints(WEB).await?.len(), 2);
    pods[0].set_ready(true).await?;
    lab.await_ready(WEB, &pods).await?;

    pods.extend(lab.a().add_pods(WEB, 2).await?);
    lab.await_ready(WEB, &pods).await?;
    lab.await_instances(WEB, 4).await?;

    for pod in pods.drain(..3) {
        pod.remove().await?;
    }
    for cluster in lab.clusters() {
        await_routes(cluster, WEB, &[(&pods[0].ip, &["http:8080/TCP"])]).await?;
    }
    lab.await_instances(WEB, 1).await?;

    lab.a().unexport(WEB).await?;
    lab.a().await_no_export(WEB).await?;
    assert_eq!(lab.instances(WEB)?, []);
    lab.await_no_import(WEB).await?;

    let calls = lab.cloud_map.calls();
    assert_eq!(calls.operation("ListOperations").count(), 0);
    let polls = calls.operation("GetOperation").matching(is_about_web);
    assert!(polls.is_empty(), "discovery confirms writes, yet:\n{polls}");
    for controller in &controllers {
        assert_eq!(complaints(controller), [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn every_cluster_gets_an_import_a_derived_service_and_labelled_slices() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let (ours, theirs) = (
        lab.a().export_service(WEB, 1).await?,
        lab.b().export_service(WEB, 1).await?,
    );
    lab.await_ready(WEB, ours.iter().chain(&theirs)).await?;

    for cluster in lab.clusters() {
        cluster
            .await_import_condition(WEB, "Ready=True/Ready")
            .await?;
        let import = cluster
            .await_import_where(WEB, |import| sources(import) == ["a", "b"])
            .await?;
        let service = cluster.derived_service(WEB).await?;
        let expected = json!({
            "type": "ClusterSetIP",
            "ports": [{"name": "http", "port": 80, "protocol": "TCP"}],
            "ips": service["spec"]["clusterIPs"],
            "ipFamilies": ["IPv4"],
            "sessionAffinity": "None",
            "internalTrafficPolicy": "Cluster",
        });
        assert_eq!(import["spec"], expected);
        assert_eq!(import["status"]["endpointSliceObjects"], "Present");
        assert_ne!(name_of(&service), "web");
        assert_eq!(service["spec"]["selector"], Value::Null);
        assert_eq!(ports(&service), ["http:80/TCP"]);
        assert_eq!(owner(&service), &import["metadata"]["uid"]);

        let slices = cluster.imported_slices(WEB).await?;
        assert_eq!(slices.len(), 2);
        for slice in &slices {
            let labels = &slice["metadata"]["labels"];
            let pod = if labels[SOURCE_CLUSTER] == "a" {
                &ours[0]
            } else {
                &theirs[0]
            };
            assert_eq!(slice["endpoints"][0]["addresses"], json!([pod.ip]));
            assert_eq!(
                labels["endpointslice.kubernetes.io/managed-by"],
                "cloudmap-mcs"
            );
            assert_eq!(labels["kubernetes.io/service-name"], name_of(&service));
            assert_eq!(
                slice["ports"],
                json!([{"name": "http", "port": 8080, "protocol": "TCP"}])
            );
            assert_eq!(owner(slice), &import["metadata"]["uid"]);
            assert!(name_of(slice).starts_with(name_of(&service)));
        }
    }
    Ok(())
}

fn owner(object: &Value) -> &Value {
    &object["metadata"]["ownerReferences"][0]["uid"]
}

#[tokio::test]
async fn a_service_without_an_export_contributes_nothing_and_no_local_service_changes() -> Result<()>
{
    let (lab, controllers) = clusterset(2).await?;
    let mut before = Vec::new();
    for cluster in lab.clusters() {
        before.push((
            cluster.create_service(WEB).await?,
            cluster.add_pod(WEB).await?,
        ));
    }
    lab.a().export(WEB).await?;
    lab.await_ready(WEB, [&before[0].1]).await?;
    await_rest(&lab, &controllers).await?;

    assert_eq!(cluster_ids(&lab.instances(WEB)?), ["a"]);
    for (cluster, (service, pod)) in lab.clusters().iter().zip(&before) {
        assert_eq!(sources(&cluster.import(WEB).await?), ["a"]);
        assert_eq!(cluster.imported_endpoints(WEB).await?.len(), 1);
        assert_eq!(
            &cluster.get(Kind::SERVICE, NAMESPACE, "web").await?,
            service
        );
        let slices = cluster
            .list(Kind::SLICE, NAMESPACE, "kubernetes.io/service-name=web")
            .await?;
        let endpoints = slices
            .iter()
            .flat_map(|slice| elements(&slice["endpoints"]));
        let addresses: Vec<&Value> = endpoints
            .map(|endpoint| &endpoint["addresses"][0])
            .collect();
        assert_eq!(addresses, [&json!(pod.ip)]);
    }
    Ok(())
}

#[tokio::test]
async fn the_finalizer_and_the_ready_condition_wait_for_the_pages() -> Result<()> {
    let (lab, _controllers) = clusterset(1).await?;
    lab.a().export_service("shop/first", 1).await?;
    lab.a().await_registered("shop/first").await?;
    let pages = await_page(&lab, "a").await?.service;

    // A page is written to export, and to withdraw.
    let stalled = stall(&lab, "RegisterInstance", &pages);
    lab.a().export_service(WEB, 1).await?;
    await_hit(&lab, stalled).await?;
    check_finalizer(&lab).await?;
    lab.a().await_condition(WEB, "Valid=True").await?;
    lab.a()
        .ensure_condition(WEB, "Ready=False/Pending", A_WHILE)
        .await?;
    lab.cloud_map.clear_fault(stalled);
    lab.a().await_registered(WEB).await?;

    let stalled = stall(&lab, "RegisterInstance", &pages);
    lab.a().unexport(WEB).await?;
    await_hit(&lab, stalled).await?;
    throughout(A_WHILE, "the finalizer to stay", async || {
        check_finalizer(&lab).await
    })
    .await?;
    lab.cloud_map.clear_fault(stalled);
    lab.a().await_no_export(WEB).await?;
    assert_eq!(lab.instances(WEB)?, []);
    Ok(())
}

#[tokio::test]
async fn the_finalizer_and_the_registered_condition_wait_for_the_mirror_and_imports_do_not()
-> Result<()> {
    only_in_instances!("it stalls the mirror");
    let (lab, controllers) = clusterset(2).await?;
    let stalled = stall(&lab, "RegisterInstance", "web");
    let pods = lab.a().export_service(WEB, 1).await?;
    await_hit(&lab, stalled).await?;
    lab.await_ready(WEB, &pods).await?;
    lab.a().await_condition(WEB, "Ready=True/Exported").await?;
    lab.a()
        .ensure_condition(WEB, "Registered=False/Pending", A_WHILE)
        .await?;
    for (gauge, expected) in [("mirror_pending_writes", 1.0), ("pending_writes", 0.0)] {
        controllers[0]
            .await_metric(&format!("cloudmap_mcs_{gauge}"), &[], |found| {
                found == expected
            })
            .await?;
    }
    lab.cloud_map.clear_fault(stalled);
    lab.a()
        .await_condition(WEB, "Registered=True/Registered")
        .await?;
    assert_eq!(lab.instances(WEB)?.len(), 1);

    let stalled = stall(&lab, "DeregisterInstance", "web");
    lab.a().unexport(WEB).await?;
    await_hit(&lab, stalled).await?;
    lab.b().await_none_ready(WEB).await?;
    throughout(A_WHILE, "the finalizer to stay", async || {
        check_finalizer(&lab).await
    })
    .await?;
    lab.cloud_map.clear_fault(stalled);
    lab.a().await_no_export(WEB).await?;
    assert_eq!(lab.instances(WEB)?, []);
    Ok(())
}

fn stall(lab: &Lab, operation: &str, service: &str) -> FaultId {
    let fault = Fault::new(Effect::StallOperation).operation(operation);
    lab.cloud_map.inject(fault.service(service))
}

async fn await_hit(lab: &Lab, fault: FaultId) -> Result<()> {
    eventually("the write to be sent", async || {
        ensure!(lab.cloud_map.fault_hits(fault) > 0, "it has not been");
        Ok(())
    })
    .await
}

async fn check_finalizer(lab: &Lab) -> Result<()> {
    let export = lab.a().service_export(WEB).await?;
    ensure!(
        export["metadata"]["finalizers"] == json!([FINALIZER]),
        "{export}"
    );
    Ok(())
}

#[tokio::test]
async fn an_import_keeps_its_address_through_a_handover_and_goes_with_the_last_export() -> Result<()>
{
    let (lab, _controllers) = clusterset(2).await?;
    let ours = lab.a().export_service(WEB, 1).await?;
    lab.b().create_service(WEB).await?;
    let theirs = lab.b().add_pod(WEB).await?;
    lab.await_ready(WEB, &ours).await?;
    let identity = |import: Value| {
        (
            import["metadata"]["uid"].clone(),
            import["spec"]["ips"].clone(),
        )
    };
    let mut before = Vec::new();
    for cluster in lab.clusters() {
        before.push(identity(cluster.await_import(WEB).await?));
    }

    // The old export goes first, so that for a moment no cluster has one.
    lab.a().unexport(WEB).await?;
    lab.b().export(WEB).await?;
    lab.await_ready(WEB, [&theirs]).await?;
    for (cluster, before) in lab.clusters().iter().zip(before) {
        let import = cluster
            .await_import_where(WEB, |import| sources(import) == ["b"])
            .await?;
        assert_eq!(identity(import), before);
    }

    lab.b().unexport(WEB).await?;
    lab.await_no_import(WEB).await?;
    lab.b().await_no_export(WEB).await?;
    assert_eq!(lab.instances(WEB)?, []);
    Ok(())
}

#[tokio::test]
async fn one_changed_endpoint_writes_one_page_one_instance_and_one_slice() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let mut endpoints = lab.a().new_endpoints(130);
    lab.a()
        .create_service_with_endpoints(WEB, &endpoints)
        .await?;
    lab.a().export(WEB).await?;
    lab.await_ready(WEB, &endpoints).await?;
    await_rest(&lab, &controllers).await?;
    let slices = lab.b().imported_slices(WEB).await?;
    assert_eq!(
        sorted(
            slices
                .iter()
                .map(|slice| elements(&slice["endpoints"]).len())
        ),
        [30, 100]
    );
    let mirrored = usize::from(Format::under_test() == Format::Instances);
    let writes = lab.cloud_map.calls().by("a").operation("RegisterInstance");
    assert_eq!(mirror_writes(&writes).count(), 130 * mirrored);
    // The page may have been written empty first.
    assert!((1..=2).contains(&page_writes(&writes).count()), "{writes}");

    let (mark, audit_mark) = (lab.cloud_map.mark(), lab.b().audit_mark()?);
    endpoints[0].ready = false;
    lab.a().write_slice(WEB, 0, &endpoints[..100]).await?;
    // A pod that is still starting costs nothing.
    lab.a()
        .write_slice(WEB, 2, &[Endpoint::unready(lab.a().new_address())])
        .await?;
    lab.await_ready(WEB, &endpoints[1..]).await?;
    await_rest(&lab, &controllers).await?;

    let writes = record_writes(&lab.cloud_map.calls_since(mark));
    let counts = (page_writes(&writes).count(), mirror_writes(&writes).count());
    assert_eq!(counts, (1, mirrored), "{writes}");
    let writes = lab.b().writes_since(audit_mark)?;
    assert!(
        matches!(&writes[..], [write] if write.resource == "endpointslices"),
        "{writes:#?}"
    );
    Ok(())
}
