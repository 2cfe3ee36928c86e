//! Replacing the real AWS controller, and going back to it, as clients see it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use mcs_e2e::manual::{documented, shell};
use mcs_lab::api::{elements, text};
use mcs_lab::nodes::{self, NodeLab, SteadyRequests};
use mcs_lab::tls_front::TlsFront;
use mcs_lab::{
    CLUSTERSET, Cluster, Controller, Crds, Kind, REGION, aws_controller_binary, eventually, skip,
    throughout,
};
use serde_json::json;

use crate::{answers_of, await_answers};

const WEB: &str = "shop/web";
const TARGET: &str = "web.shop.svc.clusterset.local:80";
const AWS_NAMESPACE: &str = "cloud-map-mcs-system";
const AWS_LEADS: &str = "successfully acquired lease";
/// Longer than DNS caches an answer.
const GRACE: &str = "--takeover-grace-period=40s";

async fn ips(cluster: &Cluster) -> Result<Vec<String>> {
    let import = cluster.import(WEB).await?;
    Ok(elements(&import["spec"]["ips"]).iter().map(text).collect())
}

async fn take_over(lab: &NodeLab, cluster: &Cluster, theirs: &Controller) -> Result<Controller> {
    let ours = lab
        .controller(cluster)
        .without_identity_flags()
        .flags(["--leader-elect", GRACE])
        .flag(format!("--leader-election-namespace={AWS_NAMESPACE}"))
        .spawn()?;
    ours.await_log("too old").await?;
    theirs.terminate().await?;
    let upgrade = documented("upgrade-and-removal.md", "Upgrading them without Helm")?;
    shell(cluster.kubeconfig(), &upgrade).await?.success()?;
    ours.await_log("took the lead").await?;
    cluster.await_condition(WEB, "Ready=True").await?;
    cluster.await_import_condition(WEB, "Ready=True").await?;
    Ok(ours)
}

#[tokio::test]
async fn a_takeover_from_the_aws_controller_drops_no_request_and_can_be_undone() -> Result<()> {
    let (Some(binary), Some(crds)) = (aws_controller_binary()?, Crds::aws_controller()) else {
        return skip("it needs LAB_AWS_CONTROLLER and that controller's CRDs");
    };
    let Some(lab) = nodes::enter_test_with(crds).await? else {
        return Ok(());
    };
    let (a, b) = (lab.a(), lab.b());
    // The AWS controller has no flag for its Lease's namespace. The lab's /run is its own.
    let service_account = Path::new("/run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(service_account)?;
    fs::write(service_account.join("namespace"), AWS_NAMESPACE)?;
    lab.create_namespace(AWS_NAMESPACE).await?;
    lab.create_namespace("shop").await?;

    let front = TlsFront::start(REGION, lab.cloud_map_address()).await?;
    let (mut theirs, mut everyone) = (Vec::new(), BTreeSet::new());
    for cluster in lab.clusters() {
        cluster.set_identity(cluster.name(), CLUSTERSET).await?;
        cluster.create_service(WEB).await?;
        cluster
            .deploy_servers(Kind::DEPLOYMENT, WEB, &json!({"replicas": 1}), &json!({}))
            .await?;
        cluster.export(WEB).await?;
        everyone.extend(answers_of(cluster, WEB).await?);
        let launch = front.aws_controller(lab.controller(cluster), &binary);
        theirs.push(launch.flag("--leader-elect").start().await?);
    }
    let (client_a, client_b) = (a.start_client("shop").await?, b.start_client("shop").await?);
    await_answers(&client_a, TARGET, &everyone).await?;
    await_answers(&client_b, TARGET, &everyone).await?;
    let old_ips = ips(b).await?;
    assert_eq!(old_ips.len(), 2);
    let requests = [
        SteadyRequests::start(a, "shop", TARGET).await?,
        SteadyRequests::start(b, "shop", TARGET).await?,
    ];

    let ours_in_b = take_over(&lab, b, &theirs[1]).await?;
    let kept = ips(b).await?;
    assert!(kept.len() == 1 && old_ips.contains(&kept[0]), "{kept:?}");
    for ip in &old_ips {
        await_answers(&client_b, &format!("{ip}:80"), &everyone).await?;
    }

    // As when GitOps starts it again. It would take a Lease that stood still for 15 s.
    theirs[1].respawn()?;
    theirs[1].await_log("attempting to acquire").await?;
    throughout(Duration::from_secs(20), "the copy to idle", async || {
        ensure!(theirs[1].log_lines_with(AWS_LEADS).is_empty());
        theirs[1].check_running()
    })
    .await?;

    let _ours_in_a = take_over(&lab, a, &theirs[0]).await?;
    ours_in_b
        .await_metric("cloudmap_mcs_polling", &[], |on| on == 0.0)
        .await?;
    for cluster in lab.clusters() {
        eventually("the spare Service to go", async || {
            cluster.derived_service(WEB).await
        })
        .await?;
    }
    for requests in requests {
        requests.await_more(40).await?;
        let tally = requests.stop().await?;
        tally.ensure_none_failed()?;
        assert!(tally.answers.keys().eq(&everyone), "{tally:?}");
        println!("{} requests by name, none failed", tally.sent());
    }

    // The way back, for a client that holds on to the ClusterSet IP.
    let requests = SteadyRequests::start(b, "shop", &format!("{}:80", kept[0])).await?;
    theirs[1].terminate().await?;
    ours_in_b.terminate().await?;
    let prune = ["prune", "--cluster", "b", "--for-rollback", "--yes"];
    lab.controller(b).run(&prune).await?.success()?;
    theirs[1].respawn()?;
    b.await_import_where(WEB, |import| import["spec"]["ips"][1].is_string())
        .await?;
    // It takes two rounds to cut our slices down to one.
    eventually("one slice for each Service", async || {
        ensure!(b.imported_slices(WEB).await?.len() == 2);
        Ok(())
    })
    .await?;
    await_answers(&client_b, TARGET, &everyone).await?;
    await_answers(&client_a, TARGET, &everyone).await?;
    let tally = requests.stop().await?;
    println!("{} requests during the way back", tally.sent());
    tally.ensure_none_failed()
}
