use anyhow::{Context, Result, ensure};
use mcs_lab::api::elements;
use mcs_lab::{Api, Cluster, ClusterSpec, Crds, Families, ImportedEndpoint, Kind, eventually};
use serde_json::json;

pub async fn pooled() -> Result<Cluster> {
    Cluster::start("a", 1, &ClusterSpec::default()).await
}

/// Waits until the EndpointSlice controller lists exactly these (address, ready, terminating).
async fn await_local(
    cluster: &Cluster,
    expected: &[(&str, bool, bool)],
) -> Result<Vec<ImportedEndpoint>> {
    eventually("the local endpoints", async || {
        let slices = cluster
            .list(Kind::SLICE, "shop", "kubernetes.io/service-name=web")
            .await?;
        let mut endpoints: Vec<_> = slices.iter().flat_map(ImportedEndpoint::all_in).collect();
        endpoints.sort();
        let states: Vec<_> = endpoints
            .iter()
            .map(|one| (one.address.as_str(), one.ready, one.terminating))
            .collect();
        ensure!(states == expected, "they are {states:?}");
        Ok(endpoints)
    })
    .await
}

#[tokio::test]
async fn pods_feed_the_real_endpoint_slice_controller() -> Result<()> {
    let cluster = pooled().await?;
    cluster.create_namespace("shop").await?;
    let spec = json!({"ipFamilyPolicy": "RequireDualStack", "ports": [{"name": "http", "port": 80, "targetPort": "web"}]});
    cluster.create_service_with("shop/web", spec).await?;
    let pod = cluster
        .pod("shop/web")
        .unready()
        .hostname("web-0")
        .zone("north")
        .port("web", 81)
        .create()
        .await?;

    let endpoints = await_local(
        &cluster,
        &[(&pod.ip, false, false), (&pod.ipv6, false, false)],
    )
    .await?;
    assert_eq!(endpoints[0].hostname.as_deref(), Some("web-0"));
    assert_eq!(endpoints[0].zone.as_deref(), Some("north"));
    assert_eq!(endpoints[0].ports, ["http:81/TCP"]);
    pod.set_ready(true).await?;
    await_local(
        &cluster,
        &[(&pod.ip, true, false), (&pod.ipv6, true, false)],
    )
    .await?;
    pod.terminate().await?;
    await_local(
        &cluster,
        &[(&pod.ip, false, true), (&pod.ipv6, false, true)],
    )
    .await?;
    pod.remove().await?;
    await_local(&cluster, &[]).await.map(drop)
}

#[tokio::test]
async fn a_reused_control_plane_has_nothing_of_its_last_user() -> Result<()> {
    // Other tests draw on the pool too, so go on until a cluster comes round again.
    let mut used = Vec::new();
    loop {
        let cluster = pooled().await?;
        assert_eq!(cluster.list(Kind::NAMESPACE, "", "").await?.len(), 4);
        assert_eq!(cluster.list(Kind::SERVICE, "", "").await?.len(), 1);
        for kind in [
            Kind::POD,
            Kind::NODE,
            Kind::SLICE,
            Kind::EXPORT,
            Kind::CLUSTER_PROPERTY,
        ] {
            assert!(
                cluster.list(kind, "", "").await?.is_empty(),
                "a {} is left",
                kind.name
            );
        }
        assert!(cluster.requests()?.is_empty());

        let pods = cluster.export_service("shop/web", 1).await?;
        await_local(&cluster, &[(&pods[0].ip, true, false)]).await?;
        cluster
            .patch(
                Kind::EXPORT,
                "shop",
                "web",
                &json!({"metadata": {"finalizers": ["example.com/stuck"]}}),
            )
            .await?;
        cluster.set_identity("a", "lab").await?;
        Api::connect(&cluster.new_user()?.kubeconfig)
            .await?
            .list(Kind::SERVICE, "", "")
            .await?;

        let uid = cluster.uid().await?;
        if used.contains(&uid) {
            return Ok(());
        }
        ensure!(used.len() < 20, "no control plane is ever reused");
        used.push(uid);
    }
}

#[tokio::test]
async fn the_audit_log_shows_each_controller_and_not_the_test() -> Result<()> {
    let cluster = pooled().await?;
    cluster
        .create(
            Kind::SERVICE_ACCOUNT,
            "default",
            &json!({"metadata": {"name": "weak"}}),
        )
        .await?;
    let (user, account) = (
        cluster.new_user()?,
        cluster.service_account_user("default", "weak").await?,
    );
    let api = Api::connect(&user.kubeconfig).await?;
    api.get(Kind::NAMESPACE, "", "default").await?;
    eventually("the first request", async || {
        cluster.requests()?.pop().context("none is logged")
    })
    .await?;

    let mark = cluster.audit_mark()?;
    drop(api.watch(Kind::SERVICE, "", "").await?);
    assert!(
        Api::connect(&account.kubeconfig)
            .await?
            .list(Kind::POD, "", "")
            .await
            .is_err()
    );

    eventually("three requests", async || {
        let requests = cluster.requests_since(mark)?;
        let mut seen: Vec<_> = requests
            .iter()
            .map(|one| (&one.user, one.verb.as_str(), one.status))
            .collect();
        seen.sort();
        ensure!(
            seen == [
                (&user.name, "list", 200),
                (&user.name, "watch", 200),
                (&account.name, "list", 403)
            ],
            "{requests:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_quota_rejects_new_objects_until_it_is_lifted() -> Result<()> {
    let cluster = pooled().await?;
    cluster.create_namespace("shop").await?;
    cluster.reject_new(Kind::SLICE, "shop").await?;
    let endpoints = cluster.new_endpoints(1);
    let mut number = 0;
    eventually("a rejection", async || {
        number += 1;
        let outcome = cluster.write_slice("shop/web", number, &endpoints).await;
        ensure!(outcome.is_err_and(|error| error.to_string().contains("exceeded quota")));
        Ok(())
    })
    .await?;
    cluster.accept_new(Kind::SLICE, "shop").await?;
    eventually("a write", async || {
        cluster.write_slice("shop/web", 0, &endpoints).await
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn an_ipv4_cluster_without_crds_keeps_its_objects_over_a_restart() -> Result<()> {
    let spec = ClusterSpec {
        families: Families::Ipv4,
        crds: Crds::None,
        ..ClusterSpec::fresh()
    };
    let cluster = Cluster::start("a", 1, &spec).await?;
    assert!(cluster.list(Kind::CRD, "", "").await?.is_empty());
    let service = cluster
        .create_service_with("default/web", json!({"ipFamilyPolicy": "PreferDualStack"}))
        .await?;
    assert_eq!(elements(&service["spec"]["ipFamilies"]), ["IPv4"]);

    cluster.stop_api_server()?;
    assert!(cluster.uid().await.is_err());
    cluster.start_api_server().await?;

    assert_eq!(
        cluster
            .kubectl(&["get", "service/web", "-o", "name"])
            .await?
            .success()?,
        "service/web\n"
    );
    Ok(())
}
