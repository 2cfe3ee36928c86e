//! The steps of `docs/migrating.md`, on the AWS controller's CRDs and with that controller itself.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use mcs_e2e::manual::{documented, shell};
use mcs_lab::api::{name_of, text};
use mcs_lab::{
    CLUSTERSET, Cluster, ClusterSpec, Controller, Crds, Endpoint, Kind, Lab, aws_controller_binary,
    controller_binary, eventually, quick_cloud_map, skip,
};
use serde_json::json;

use crate::fixtures::{self, AWS_NAMESPACE, LEASE};
use crate::support::*;

const API: &str = "shop/api";

/// Runs the commands under a heading. The lab needs no values of the user's.
async fn follow(cluster: &Cluster, heading: &str) -> Result<()> {
    let script = documented("migrating.md", heading)?.replace("-f values.yaml", "");
    let output = shell(cluster.kubeconfig(), &script).await?;
    output.success().context(heading.to_owned()).map(drop)
}

/// The words after `cloudmap-mcs` in the command under a heading.
fn subcommand(heading: &str) -> Result<Vec<String>> {
    let command = documented("migrating.md", heading)?.replace("\"$CLUSTER\"", "a");
    Ok(command.split_whitespace().skip(1).map(Into::into).collect())
}

async fn uids(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let mut uids = BTreeSet::new();
    for (kind, namespace) in [
        (Kind::EXPORT, NAMESPACE),
        (Kind::IMPORT, NAMESPACE),
        (Kind::CLUSTER_PROPERTY, ""),
    ] {
        let objects =
            eventually("a list", async || cluster.list(kind, namespace, "").await).await?;
        uids.extend(objects.iter().map(|one| text(&one["metadata"]["uid"])));
    }
    Ok(uids)
}

#[tokio::test]
async fn on_its_crds_we_name_the_command_that_upgrades_them_and_every_object_is_kept() -> Result<()>
{
    let Some(crds) = Crds::aws_controller() else {
        return skip("the AWS controller's CRDs are not beside the repository");
    };
    let lab = Lab::start_with(&[ClusterSpec::with_crds(crds)], quick_cloud_map()).await?;
    let a = lab.a();
    a.create_namespace(NAMESPACE).await?;
    a.set_identity("a", CLUSTERSET).await?;
    fixtures::hold_lease(a, 1).await?;
    // Three IPs, which is one more than the new CRD allows.
    let endpoints = a.new_endpoints(3);
    let sources: Vec<_> = ["a", "b", "c"]
        .into_iter()
        .zip(endpoints.chunks(1))
        .collect();
    for (cluster, endpoints) in &sources {
        fixtures::publish(&lab, WEB, cluster, endpoints)?;
    }
    fixtures::export(a, WEB, sources[0].1).await?;
    let import = fixtures::import(a, WEB, "ClusterSetIP", &sources).await?;
    let before = uids(a).await?;

    let launch = lab.controller(a).without_identity_flags();
    let controller = launch.flag("--log-format=json").spawn()?;
    let line: serde_json::Value = serde_json::from_str(&controller.await_log("too old").await?)?;
    let message = text(&line["message"]);
    let (_, command) = message.split_once(": ").context(message.clone())?;
    assert_eq!(controller.probe("/readyz").await?.status, 503);
    assert!(lab.cloud_map.calls().is_empty());

    let program = controller_binary()?;
    let command = command.replacen("cloudmap-mcs", &format!("'{}'", program.display()), 1);
    without_a_gap(a, WEB, async {
        follow(a, "With GitOps").await?;
        shell(a.kubeconfig(), &command).await?.success()?;
        a.await_condition(WEB, "Ready=True").await?;
        a.await_import_condition(WEB, "Ready=True").await
    })
    .await?;
    assert_eq!(ips(&a.import(WEB).await?), ips(&import)[..1]);

    a.create_namespace("mcs").await?;
    follow(a, "Applying step 3 by hand").await?;
    assert_eq!(uids(a).await?, before);
    a.await_ready(WEB, &endpoints).await
}

/// Waits until each derived Service has the endpoints of its own source cluster alone.
async fn await_aws_layout(
    cluster: &Cluster,
    key: &str,
    sources: &[(&str, &[Endpoint])],
) -> Result<()> {
    let addresses = |endpoints: &[Endpoint]| -> BTreeSet<String> {
        endpoints.iter().map(|one| one.address.clone()).collect()
    };
    let expected: BTreeMap<_, _> = sources
        .iter()
        .map(|(source, endpoints)| ((*source).to_owned(), addresses(endpoints)))
        .collect();
    eventually("a derived Service for each cluster", async || {
        let mut backends = backends(&cluster.imported_slices(key).await?);
        let (mut found, mut cluster_ips) = (BTreeMap::new(), BTreeSet::new());
        for service in cluster.derived_services(key).await? {
            let source = text(&service["metadata"]["labels"][fixtures::SOURCE_CLUSTER]);
            found.insert(
                source,
                backends.remove(name_of(&service)).unwrap_or_default(),
            );
            cluster_ips.insert(text(&service["spec"]["clusterIP"]));
        }
        ensure!(
            found == expected && backends.is_empty(),
            "{found:?}, and {backends:?}"
        );
        let listed = ips(&cluster.import(key).await?);
        ensure!(
            BTreeSet::from_iter(listed.clone()) == cluster_ips,
            "the import has {listed:?}"
        );
        Ok(())
    })
    .await
}

async fn start_as_installed(lab: &Lab, cluster: &Cluster) -> Result<Controller> {
    lab.controller(cluster)
        .without_identity_flags()
        .user(&cluster.service_account_user("mcs", "cloudmap-mcs").await?)
        .flag("--leader-elect")
        .flag(format!("--leader-election-namespace={AWS_NAMESPACE}"))
        .spawn()
}

#[tokio::test]
async fn the_real_aws_controller_shares_a_clusterset_hands_over_and_comes_back() -> Result<()> {
    let (Some(_), Some(crds)) = (aws_controller_binary()?, Crds::aws_controller()) else {
        return skip("it needs LAB_AWS_CONTROLLER and that controller's CRDs");
    };
    let specs = [ClusterSpec::with_crds(crds), ClusterSpec::default()];
    let lab = Lab::start_with(&specs, quick_cloud_map()).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace(NAMESPACE).await?;
    // The lab runs no Deployment; the test stops and starts the process in its place.
    a.create_namespace(AWS_NAMESPACE).await?;
    let labels = json!({"control-plane": "controller-manager"});
    let deployment = json!({"metadata": {"name": "cloud-map-mcs-controller-manager"}, "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "manager"}]}},
    }});
    a.create(Kind::DEPLOYMENT, AWS_NAMESPACE, &deployment)
        .await?;

    // A mixed clusterset. Cluster c is an AWS controller's too, and makes a third source.
    let (mut from_a, mut from_b) = (
        export_endpoints(a, WEB, 2).await?,
        export_endpoints(b, WEB, 2).await?,
    );
    let from_c = [Endpoint::ready("10.3.0.1")];
    fixtures::publish(&lab, WEB, "c", &from_c)?;
    let theirs = lab.aws_controller(a).await?.start().await?;
    let peer = lab.controller(b).flag("--poll-interval=2s").start().await?;
    lab.await_ready(WEB, from_a.iter().chain(&from_b).chain(&from_c))
        .await?;
    ensure_like_the_fixture(&lab, &from_a[0])?;
    from_b[0].ready = false;
    b.write_slice(WEB, 0, &from_b).await?;
    export_endpoints(b, "shop/empty", 0).await?;
    await_aws_layout(
        a,
        WEB,
        &[("a", &from_a), ("b", &from_b[1..]), ("c", &from_c)],
    )
    .await?;
    assert_eq!(theirs.log_lines_with("skipping instance"), [""; 0]);

    // The takeover.
    let (before, old_ips) = (uids(a).await?, ips(&a.import(WEB).await?));
    let mark = lab.cloud_map.mark();
    let ours = without_a_gap(a, WEB, async {
        let preview = subcommand("1. Preview")?;
        let preview: Vec<_> = preview.iter().map(String::as_str).collect();
        let launch = lab.controller(a).without_identity_flags();
        println!("{}", launch.run(&preview).await?.text());
        follow(a, "2. Install beside it").await?;
        let ours = start_as_installed(&lab, a).await?;
        follow(a, "3. Stop the AWS controller").await?;
        theirs.terminate().await?;
        follow(a, "4. Upgrade the CRDs").await?;
        a.await_import("shop/empty").await?;
        follow(a, "5. Check").await?;
        Ok(ours)
    })
    .await?;
    assert!(uids(a).await?.is_superset(&before));
    let kept = ips(&a.import(WEB).await?);
    assert!(kept.len() == 1 && old_ips.contains(&kept[0]), "{kept:?}");
    await_ours(&lab, WEB, 4).await?;
    let calls = lab.cloud_map.calls_since(mark);
    assert!(calls.operation("DeregisterInstance").is_empty(), "{calls}");
    a.get(Kind::LEASE, AWS_NAMESPACE, LEASE).await?;

    // What only we make: our own ids, a hidden record, and an import with a Service of ours.
    from_a[0].ready = false;
    from_a.extend(a.new_endpoints(1));
    a.write_slice(WEB, 0, &from_a).await?;
    let api = export_endpoints(a, API, 1).await?;
    lab.await_ready(API, &api).await?;
    lab.await_ready(WEB, from_a[1..].iter().chain(&from_b[1..]).chain(&from_c))
        .await?;

    // The way back.
    follow(a, "Stop cloudmap-mcs").await?;
    ours.terminate().await?;
    let prune = subcommand("Remove what the AWS controller cannot see")?;
    let prune: Vec<_> = prune.iter().map(String::as_str).collect();
    lab.controller(a).run(&prune).await?.success()?;
    follow(a, "Start the AWS controller").await?;
    theirs.respawn()?;
    a.await_import_where(WEB, |import| ips(import).len() == 3)
        .await?;
    follow(a, "Uninstall").await?;
    await_ours(&lab, WEB, 2).await?;
    assert!(ips(&a.import(WEB).await?).contains(&kept[0]));

    // Both directions follow changes again, so no slice or instance of ours is left stale.
    let (from_a, from_b) = (a.new_endpoints(1), b.new_endpoints(1));
    let from_c = [Endpoint::ready("10.3.0.2")];
    a.write_slice(WEB, 0, &from_a).await?;
    b.write_slice(WEB, 0, &from_b).await?;
    fixtures::publish(&lab, WEB, "c", &from_c)?;
    await_aws_layout(a, WEB, &[("a", &from_a), ("b", &from_b), ("c", &from_c)]).await?;
    await_aws_layout(a, API, &[("a", &api)]).await?;
    b.await_ready(WEB, from_a.iter().chain(&from_b).chain(&from_c))
        .await?;
    b.await_ready(API, &api).await?;
    lab.await_instances(WEB, 3).await?;
    lab.await_instances(FEED, 1).await?;
    peer.check_probes().await?;
    follow(a, "6. Remove the AWS controller").await
}

fn ensure_like_the_fixture(lab: &Lab, endpoint: &Endpoint) -> Result<()> {
    let mut instances = lab.cloud_map.admin().instances(NAMESPACE, "web");
    let real = instances.remove(&fixtures::instance_id(endpoint));
    let real = real.with_context(|| format!("the ids are {:?}", instances.keys()))?;
    let mut fixture = fixtures::instance("a", endpoint, "ClusterSetIP");
    for varying in ["K8S_CONTROLLER", "SERVICE_EXPORT_CREATION_TIMESTAMP"] {
        fixture.extend(
            real.get_key_value(varying)
                .map(|(k, v)| (k.clone(), v.clone())),
        );
    }
    ensure!(real == fixture, "it wrote {real:#?}");
    Ok(())
}
