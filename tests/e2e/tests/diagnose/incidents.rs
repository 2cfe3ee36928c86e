//! No check looks well during an incident, and a developer gets the same answers.

use anyhow::{Result, ensure};
use mcs_e2e::manual::shell;
use mcs_lab::api::text;
use mcs_lab::{Cluster, Kind, Lab, Launch, eventually};
use serde_json::json;

use crate::support::*;

async fn await_words(launch: &Launch, line: &str, code: i32, words: &[&str]) -> Result<()> {
    eventually(line, async || expect(launch, line, code, words).await).await
}

async fn await_warning(cluster: &Cluster, key: &str, reason: &str, words: &str) -> Result<()> {
    eventually(&format!("the Event {reason} of {key}"), async || {
        let events = cluster.events(key).await?;
        let mut found = events
            .iter()
            .filter(|one| one["reason"] == reason && one["type"] == "Warning");
        ensure!(
            found.any(|one| text(&one["note"]).contains(words)),
            "{events:#?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_wrong_region_fails_every_check_and_is_named_once() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace("shop").await?;
    let controllers = lab.start_controllers().await?;
    for key in [WEB, "shop/cart", "shop/pay"] {
        let pods = a.export_service(key, 1).await?;
        b.await_ready(key, &pods).await?;
        b.await_import_condition(key, "Serving=True").await?;
    }
    controllers[1].terminate().await?;
    let wrong = lab.controller(b).env("AWS_REGION", "us-east-2");
    let _upgraded = wrong.clone().start().await?;
    for key in [WEB, "shop/cart", "shop/pay"] {
        b.await_import_condition(key, "Serving=Unknown").await?;
    }
    let setting = "--cloud-map-region";
    expect(&wrong, "doctor", 1, &["FAIL Imports", "frozen", setting]).await?;
    expect(&wrong, "status shop/web --check", 1, &["frozen", setting]).await?;
    let problems = run(&wrong, "status --problems --check").await?;
    assert_eq!(problems.status.code(), Some(1));
    assert_eq!(problems.stdout.matches(setting).count(), 1);
    Ok(())
}

#[tokio::test]
async fn an_id_that_matches_no_cluster_is_noted_with_the_nearest_that_does() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, edge) = (lab.a(), lab.b());
    lab.create_namespace("shop").await?;
    let ids = ["--cluster-id=edge", "--clusterset-id=lab", "--prefer=aa"];
    let in_edge = lab.controller(edge).without_identity_flags().flags(ids);
    let _controllers = tokio::try_join!(lab.controller(a).start(), in_edge.start())?;
    let pods = a.export_service(WEB, 1).await?;
    edge.await_ready(WEB, &pods).await?;

    let annotations = |name: &str, value: &str| json!({"metadata": {"annotations": {format!("cloudmap-mcs.internal/{name}"): value}}});
    for (name, typo) in [("prefer", "edeg"), ("import-clusters", "egde")] {
        a.patch(Kind::EXPORT, "shop", "web", &annotations(name, typo))
            .await?;
        eventually("the note", async || {
            let note = a
                .await_condition(WEB, "Valid=True/UnknownCluster")
                .await?
                .message;
            let words =
                format!(r#""{typo}", which matches no known cluster. The nearest is "edge""#);
            ensure!(note.contains(&words), "{note}");
            Ok(())
        })
        .await?;
    }
    a.await_condition(WEB, "Ready=True").await?;
    edge.await_no_import(WEB).await?;
    await_warning(
        edge,
        WEB,
        "NotInImportClusters",
        r#"egde, and this cluster is "edge""#,
    )
    .await?;

    let system = "kube-system/kube-system";
    await_warning(edge, system, "UnknownCluster", r#""aa", which matches no"#).await?;
    a.patch(
        Kind::NAMESPACE,
        "",
        "kube-system",
        &annotations("avoid", "ede"),
    )
    .await?;
    await_warning(a, system, "UnknownCluster", r#"The nearest is "edge""#).await
}

#[tokio::test]
async fn a_cluster_that_is_alone_is_told_of_the_clusterset_beside_it() -> Result<()> {
    let lab = Lab::start(2).await?;
    let in_set = |cluster: &Cluster, set: &str| {
        let ids = [
            format!("--cluster-id={}", cluster.name()),
            format!("--clusterset-id={set}"),
        ];
        lab.controller(cluster).without_identity_flags().flags(ids)
    };
    let (right, wrong) = (in_set(lab.a(), "production"), in_set(lab.b(), "producton"));
    let _controllers = tokio::try_join!(right.start(), wrong.clone().start())?;
    let words = [
        r#"alone in the clusterset "producton""#,
        "also hold: production",
    ];
    await_words(&wrong, "doctor", 0, &[words[0], words[1], "clustersetId"]).await?;
    await_words(&wrong, "status --problems", 0, &words).await?;
    await_words(&wrong, "status", 0, &words).await
}

#[tokio::test]
async fn while_a_cluster_is_silent_status_says_when_traffic_will_leave_and_how_to_act() -> Result<()>
{
    let lab = Lab::start(2).await?;
    let (blue, b) = (lab.a(), lab.b());
    lab.create_namespace("shop").await?;
    // Its heartbeat is quick, and the importer's patience the default.
    let hasty = lab
        .controller(blue)
        .flag(format!("--cluster-ttl={SHORT_TTL}"));
    let (dying, _importer) = tokio::try_join!(hasty.start(), lab.controller(b).start())?;
    let mut pods = blue.export_service(WEB, 1).await?;
    pods.extend(b.export_service(WEB, 1).await?);
    b.await_ready(WEB, &pods).await?;
    let avoid = json!({"metadata": {"annotations": {"cloudmap-mcs.internal/avoid": "old"}}});
    b.patch(Kind::NAMESPACE, "", "kube-system", &avoid).await?;
    dying.kill();

    let importer = lab.controller(b);
    let words = [
        "no heartbeat comes from cluster a",
        "traffic leaves in about",
        "avoid=a,old`",
    ];
    await_words(&importer, "status shop/web", 0, &words).await?;
    let status = run(&importer, "status shop/web").await?.stdout;
    assert!(!status.contains("cannot take"), "{status}");
    let command = status.split('`').nth(1).unwrap_or_default();
    shell(b.kubeconfig(), command).await?.success()?;
    b.await_ready(WEB, &pods[1..]).await
}

#[tokio::test]
async fn a_developer_gets_the_administrators_verdict_from_one_namespace() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace("teamx").await?;
    let _controllers = lab.start_controllers().await?;
    // What `edit` may read. No controller aggregates the built-in roles here.
    let grant = "kubectl -n teamx create serviceaccount dev
        kubectl -n teamx create role edit --verb=get,list --resource=services,pods,deployments,statefulsets,daemonsets \
          --resource=endpointslices,serviceexports,serviceimports
        kubectl -n teamx create rolebinding dev --role=edit --serviceaccount=teamx:dev";
    shell(a.kubeconfig(), grant).await?.success()?;
    let administrator = lab.controller(a);
    let developer = (lab.controller(a).without_identity_flags())
        .user(&a.service_account_user("teamx", "dev").await?);
    let developer = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]
        .into_iter()
        .fold(developer, Launch::without_env);

    b.export_service("teamx/quotes", 2).await?;
    b.export_service("teamx/idle", 0).await?;
    a.create_service_with("teamx/typo", json!({"selector": {"app": "tpyo"}}))
        .await?;
    a.export("teamx/typo").await?;
    a.export("teamx/orphan").await?;
    for (name, reason) in [
        ("quotes", "Ready"),
        ("idle", "NoEndpoints"),
        ("typo", "NoEndpoints"),
        ("orphan", "InvalidExport"),
    ] {
        let line = format!("status teamx/{name}");
        eventually(&line, async || {
            let expected = report(&administrator, &line).await?["verdict"].take();
            let found = report(&developer, &line).await?["verdict"].take();
            ensure!(
                found == expected && found["reason"] == reason,
                "{found}, {expected}"
            );
            Ok(())
        })
        .await?;
        let code = i32::from(reason != "Ready");
        expect(
            &developer,
            &format!("{line} --check"),
            code,
            &["Not checked: Cloud Map"],
        )
        .await?;
    }
    let words = ["teamx/orphan", "teamx/idle", "Not checked"];
    expect(&developer, "doctor -n teamx", 0, &words).await?;
    expect(
        &developer,
        "status --problems --check -n teamx",
        1,
        &words[..2],
    )
    .await
}
