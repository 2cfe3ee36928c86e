//! `doctor`: it passes a sound installation, and blames the right part of a broken one.

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault, NamespaceKind, Permissions, Plane};
use mcs_e2e::manual::{documented_as, shell};
use mcs_lab::api::{elements, text};
use mcs_lab::nodes::CorefileForm;
use mcs_lab::{
    ApiProxy, CLUSTERSET, Cluster, ClusterSpec, Crds, Kind, Lab, Launch, Requests, eventually,
    quick_cloud_map,
};
use serde_json::{Value, json};

use crate::support::*;

/// The names of the checks with this result. Each failure must say how to mend it.
fn named(report: &Value, result: &str) -> Vec<String> {
    let checks = elements(&report["checks"])
        .iter()
        .filter(|check| check["result"] == result);
    checks
        .inspect(|check| {
            assert!(
                result != "fail" || !text(&check["remedy"]).is_empty(),
                "{check}"
            )
        })
        .map(|check| text(&check["name"]))
        .collect()
}

async fn await_failures(launch: &Launch, expected: &[&str]) -> Result<Value> {
    eventually(&format!("only {expected:?} to fail"), async || {
        let report = report(launch, "doctor").await?;
        let failed = named(&report, "fail");
        ensure!(failed == expected, "{failed:?} fail");
        Ok(report)
    })
    .await
}

async fn set_coredns(cluster: &Cluster, version: &str, corefile: &str) -> Result<()> {
    let (labels, name) = (json!({"k8s-app": "kube-dns"}), json!({"name": "coredns"}));
    let container =
        json!({"name": "coredns", "image": format!("localhost/coredns:v{version}-eksbuild.1")});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"serviceAccountName": "coredns", "containers": [container]}});
    let deployment =
        json!({"metadata": name, "spec": {"selector": {"matchLabels": labels}, "template": pod}});
    cluster
        .apply(Kind::DEPLOYMENT, "kube-system", &deployment)
        .await?;
    let config = json!({"metadata": name, "data": {"Corefile": corefile}});
    cluster
        .apply(Kind::CONFIG_MAP, "kube-system", &config)
        .await
        .map(drop)
}

#[tokio::test]
async fn an_installation_is_followed_from_a_bare_cluster_to_health_and_back() -> Result<()> {
    let lab = Lab::start_with(&[ClusterSpec::with_crds(Crds::None)], quick_cloud_map()).await?;
    let a = lab.a();
    let admin = lab.controller(a).without_identity_flags();
    set_coredns(a, "1.11.4", ".:53 {\nkubernetes cluster.local\n}").await?;
    let bare = [
        "3 checks failed: CRDs, Identity, CoreDNS",
        "cloudmap-mcs crds | kubectl apply",
        "1.12.2",
    ];
    expect(&admin, "doctor", 1, &bare).await?;

    let pod = install(&lab, a, "cloudMap.namespace=mesh").await?;
    let controller = pod.clone().start().await?;
    // No pod, which would lack a preStop hook.
    let endpoints = a.new_endpoints(1);
    a.create_namespace("shop").await?;
    a.create_service_with_endpoints(WEB, &endpoints).await?;
    a.export(WEB).await?;
    a.await_condition(WEB, "Ready=True").await?;
    a.await_ready(WEB, &endpoints).await?;
    let no_dns = ["Traffic cannot flow", "too old", "Only its IP works"];
    expect(&admin, "status shop/web --check", 1, &no_dns).await?;
    // Without a flag, it takes the identity and the layout from the Deployment.
    let healthy = [
        "layout single:mesh",
        "mcs/cloudmap-mcs may do all",
        "No check failed. 0 warnings, 0 skipped",
    ];
    // The commands that it prints mend the cluster's own Corefile.
    let stock = ".:53 {\n    ready\n    kubernetes cluster.local in-addr.arpa {\n      pods insecure\n    }\n    cache 30\n}\n";
    set_coredns(a, "1.12.4", stock).await?;
    let printed = run(&admin, "doctor").await?.stdout;
    let from_patch = printed
        .split_once("\n\nkubectl -n kube-system patch")
        .unwrap_or_default()
        .1;
    let commands = from_patch.rsplit_once("\n\n").unwrap_or_default().0;
    shell(
        a.kubeconfig(),
        &format!("kubectl -n kube-system patch{commands}"),
    )
    .await?
    .success()?;
    eventually("health", async || {
        expect(&admin, "doctor", 0, &healthy).await
    })
    .await?;
    let cache = |corefile: &str| json!({"metadata": {"name": "node-local-dns"}, "data": {"Corefile": corefile}});
    a.apply(Kind::CONFIG_MAP, "kube-system", &cache(stock))
        .await?;
    expect(&admin, "doctor", 0, &["1 warning", "NodeLocal DNSCache"]).await?;
    let block = documented_as("text", "dns.md", "NodeLocal DNSCache")?;
    a.apply(Kind::CONFIG_MAP, "kube-system", &cache(&(block + stock)))
        .await?;
    for form in [CorefileForm::OneBlock, CorefileForm::Recommended] {
        set_coredns(a, "1.12.4", &form.text()?).await?;
        eventually("health", async || {
            expect(&admin, "doctor", 0, &healthy).await
        })
        .await?;
    }
    let auto = json!({"name": "auto", "labels": {"eks.amazonaws.com/compute-type": "auto"}});
    a.create(Kind::NODE, "", &json!({"metadata": auto})).await?;
    expect(&admin, "doctor", 0, &["1 warning", "EKS Auto Mode nodes"]).await?;
    a.delete(Kind::NODE, "", "auto").await?;
    expect(
        &pod,
        "doctor",
        0,
        &["a replica holds the Lease", "No check failed. 0 warnings"],
    )
    .await?;
    expect(
        &pod,
        "status shop/web",
        0,
        &["Export here: 1 ready endpoint"],
    )
    .await?;

    controller.terminate().await?;
    a.kubectl(&[
        "delete",
        "clusterrolebinding",
        "cloudmap-mcs",
        "cloudmap-mcs-coredns",
    ])
    .await?
    .success()?;
    let broken = await_failures(&admin, &["RBAC", "CoreDNS", "Change feed"]).await?;
    let rbac = text(&entry(&broken["checks"], "name", "RBAC")?["message"]);
    assert!(rbac.contains("patch serviceexports/status"), "{rbac}");
    expect(
        &pod,
        "doctor --change-feed=off",
        1,
        &["1 check failed: RBAC"],
    )
    .await
}

#[tokio::test]
async fn each_trouble_with_aws_fails_its_own_check() -> Result<()> {
    let lab = Lab::start(1).await?;
    let (launch, cloud_map) = (lab.controller(lab.a()), &lab.cloud_map);
    cloud_map
        .admin()
        .put_instance("shop", "web", "1", plain_record("b", "10.2.0.1"));
    expect(&launch, "doctor", 0, &["No check failed"]).await?;

    for (fault, verdict) in [
        (
            Fault::new(Effect::Outage),
            "2 checks failed: Cloud Map control, Cloud Map discovery.",
        ),
        (
            Fault::new(Effect::Disconnect).plane(Plane::Discovery),
            "data-servicediscovery",
        ),
        (
            Fault::new(Effect::Error("ExpiredTokenException".into())),
            "1 check failed: AWS credentials.",
        ),
    ] {
        cloud_map.inject(fault);
        expect(&launch, "doctor", 1, &[verdict]).await?;
        cloud_map.clear_faults();
    }
    let anonymous = launch
        .clone()
        .without_env("AWS_ACCESS_KEY_ID")
        .without_env("AWS_SECRET_ACCESS_KEY");
    expect(
        &anonymous,
        "doctor",
        1,
        &["1 check failed: AWS credentials.", "IRSA"],
    )
    .await?;
    expect(
        &launch.clone().without_env("AWS_REGION"),
        "doctor",
        1,
        &["AWS_REGION", "ok CRDs"],
    )
    .await?;
    cloud_map
        .configure(|config| config.caller("a").permissions = Permissions::deny(["ListServices"]));
    expect(
        &launch,
        "doctor",
        1,
        &[
            "1 check failed: IAM permissions.",
            "servicediscovery:ListServices",
        ],
    )
    .await?;
    assert!(cloud_map.calls().writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn twins_shared_addresses_quotas_and_namesakes_are_found() -> Result<()> {
    let lab = Lab::start(1).await?;
    let (a, launch, admin) = (lab.a(), lab.controller(lab.a()), lab.cloud_map.admin());
    a.create_namespace("shop").await?;
    a.create_service(WEB).await?;
    let unexported = a.add_pod(WEB).await?;
    admin.put_instance("pay", "api", "1", record("b", &unexported.ip));
    put_beacon(&lab, "a", 1);
    put_beacon(&lab, "b", 1);
    await_failures(&launch, &["Duplicate ids", "Pod addresses"]).await?;
    let words = [
        "uid-of-a",
        &format!("{} (a, b)", unexported.ip),
        "2 of 2 namespaces",
        "prune --cluster=b --clusterset-id=lab --cloud-map-region=us-east-1 --yes",
    ];
    expect(&launch, "doctor --namespace-quota=2", 1, &words).await?;

    admin.add_namespace("pay", NamespaceKind::Http);
    expect(
        &launch,
        "doctor",
        1,
        &[
            "Several Cloud Map namespaces are named \"pay\"",
            "--prefer-namespace",
        ],
    )
    .await
}

#[tokio::test]
async fn every_command_answers_when_nothing_else_does() -> Result<()> {
    let lab = Lab::start(1).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    proxy.delay(Requests::all(), std::time::Duration::from_secs(3600));
    lab.cloud_map.inject(Fault::new(Effect::Hang));
    lab.cloud_map
        .inject(Fault::new(Effect::Hang).operation("GetCallerIdentity"));
    // With these, nothing but the command's own deadline ends a call before the lab gives up.
    let patient = [
        "--timeout=8s",
        "--cloud-map-timeout=1h",
        "--kube-api-timeout=1h",
        "--kube-api-list-timeout=1h",
    ];
    let launch = lab.controller(lab.a()).user(proxy.user()).flags(patient);
    let nameless = launch.clone().without_identity_flags();
    let all_down = ["3 checks failed: Kubernetes, Cloud Map control, Cloud Map discovery"];
    tokio::try_join!(
        expect(&launch, "doctor", 1, &all_down),
        expect(&nameless, "doctor --takeover", 1, &all_down),
        expect(&launch, "status shop/web", 1, &["Cloud Map did not answer"]),
        expect(
            &nameless,
            "status",
            1,
            &["API server did not answer", "--clusterset-id"]
        ),
        expect(
            &launch,
            "prune --empty --yes",
            1,
            &["Cloud Map did not answer"]
        ),
    )
    .map(drop)
}

#[tokio::test]
async fn a_read_that_fails_is_reported_with_its_own_cause() -> Result<()> {
    let lab = Lab::start(1).await?;
    let proxy = ApiProxy::start(lab.a()).await?;
    let launch = lab.controller(lab.a()).user(proxy.user());
    // CoreDNS's settings are read only for an import.
    lab.create_namespace("shop").await?;
    let import = json!({"metadata": {"name": "web"}, "spec": {"type": "Headless", "ports": []}});
    lab.a().create(Kind::IMPORT, "shop", &import).await?;
    for (resource, line, words) in [
        (
            "leases",
            "doctor",
            "FAIL Controller the Kubernetes API server answers 500",
        ),
        ("serviceexports", "doctor", "skip Annotations"),
        ("deployments", "status --check", "side is unknown"),
        ("configmaps", "status shop/web", "side is unknown"),
        (
            "endpointslices",
            "doctor --takeover",
            "FAIL Takeover the Kubernetes API server answers 500",
        ),
    ] {
        proxy.fail(Requests::all().of(resource), 500);
        expect(&launch, line, 1, &[words]).await?;
        proxy.heal();
    }

    // The deadline comes while the call is still being retried.
    lab.cloud_map.inject(Fault::new(Effect::Throttle));
    expect(
        &operator(&lab),
        "status --timeout=2s",
        1,
        &["Cloud Map throttles"],
    )
    .await
}

#[tokio::test]
async fn a_takeover_does_what_its_preview_said() -> Result<()> {
    let lab = Lab::start(1).await?;
    let (a, admin) = (lab.a(), lab.cloud_map.admin());
    a.set_identity("east", CLUSTERSET).await?;
    let pods = a.export_service(WEB, 1).await?;
    admin.put_instance("shop", "web", "ours", plain_record("east", &pods[0].ip));
    admin.put_instance("shop", "web", "theirs", plain_record("west", "10.9.0.1"));
    admin.put_instance("shop", "gone", "left", plain_record("east", "10.8.0.1"));
    let launch = lab.controller(a).without_identity_flags();
    expect(
        &launch,
        "doctor --takeover",
        1,
        &["1 check failed: Duplicate ids", "nothing would be adopted"],
    )
    .await?;

    let (ports, mut ips) = (
        json!([{"name": "http", "port": 80, "protocol": "TCP"}]),
        Vec::new(),
    );
    for cluster in ["west", "east"] {
        let name = format!("imported-{cluster}");
        let mut metadata = json!({"name": name, "labels": {
            "multicluster.kubernetes.io/service-name": "web",
            "multicluster.kubernetes.io/source-cluster": cluster,
        }});
        let service = a
            .create(
                Kind::SERVICE,
                "shop",
                &json!({"metadata": metadata, "spec": {"ports": ports}}),
            )
            .await?;
        ips.push(text(&service["spec"]["clusterIP"]));
        metadata["labels"]["kubernetes.io/service-name"] = name.into();
        metadata["labels"]["endpointslice.kubernetes.io/managed-by"] =
            "aws-cloud-map-mcs-controller-for-k8s".into();
        a.create(
            Kind::SLICE,
            "shop",
            &json!({"metadata": metadata, "addressType": "IPv4", "endpoints": []}),
        )
        .await?;
    }
    let metadata =
        json!({"name": "web", "annotations": {"multicluster.k8s.aws/derived-service": "[]"}});
    let import =
        json!({"metadata": metadata, "spec": {"type": "ClusterSetIP", "ports": ports, "ips": ips}});
    a.create(Kind::IMPORT, "shop", &import).await?;

    let words = [
        "adopt 1 instance in 1 service",
        &format!("keep {} for shop/web, and retire {}", ips[0], ips[1]),
        "no ServiceExport: shop/gone",
        "the AWS controller runs in west",
    ];
    expect(&launch, "doctor --takeover", 0, &words).await?;
    expect(
        &launch,
        "doctor --takeover --cluster-id=other",
        1,
        &["FAIL Takeover", "would stay behind"],
    )
    .await?;
    assert!(lab.cloud_map.calls().writes().is_empty());
    assert!(a.requests()?.iter().all(|request| !request.is_write()));

    let _controller = launch.start().await?;
    a.await_import_where(WEB, |import| import["spec"]["ips"] == json!([ips[0]]))
        .await?;
    lab.await_instances("shop/gone", 0).await?;
    assert!(admin.instances("shop", "web").contains_key("ours"));
    Ok(())
}
