//! The condition `Serving`, and what kubectl shows.

use anyhow::Result;
use mcs_e2e::manual::{documented, shell};
use mcs_lab::api::name_of;
use mcs_lab::{Cluster, Kind};

use crate::support::{NAMESPACE, WEB, clusterset};

/// The cell of `kubectl get -o wide` under this heading.
async fn column(cluster: &Cluster, kind: &str, heading: &str) -> Result<String> {
    let get = ["get", kind, "web", "-n", NAMESPACE, "-o", "wide"];
    let table = cluster.kubectl(&get).await?.success()?;
    let (head, row) = table.split_once('\n').unwrap_or_default();
    let cell = head
        .find(heading)
        .and_then(|at| row.get(at..)?.split_whitespace().next());
    Ok(cell.unwrap_or(&table).to_owned())
}

#[tokio::test]
async fn it_follows_the_ready_endpoints_and_is_written_only_when_it_flips() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let await_both = async |expected: &str| {
        a.await_condition(WEB, expected).await?;
        b.await_import_condition(WEB, expected).await
    };
    a.export_service(WEB, 0).await?;
    await_both("Serving=False/NoReadyEndpoints").await?;
    assert_eq!(column(a, "serviceexport", "SERVING").await?, "False");

    let mut pods = vec![a.add_pod(WEB).await?];
    await_both("Serving=True").await?;
    a.await_registered(WEB).await?;
    a.await_condition(WEB, "Conflict=False").await?;
    assert_eq!(column(b, "serviceimport", "SERVING").await?, "True");
    let derived = b.derived_service(WEB).await?;
    assert_eq!(
        column(b, "serviceimport", "SERVICE").await?,
        name_of(&derived)
    );

    let statuses = async || {
        let export = a.get(Kind::EXPORT, NAMESPACE, "web").await?["status"].take();
        anyhow::Ok([export, b.import(WEB).await?["status"].take()])
    };
    let before = statuses().await?;
    pods.extend(a.add_pods(WEB, 2).await?);
    b.await_ready(WEB, &pods).await?;
    pods.remove(0).remove().await?;
    b.await_ready(WEB, &pods).await?;
    assert_eq!(statuses().await?, before);

    // The step of a rollback clears every condition, and a running controller writes its own again.
    let clear = documented("upgrade-and-removal.md", "Rolling back")?;
    let cleared = shell(a.kubeconfig(), &clear).await?.success()?;
    assert_eq!(cleared.matches("/web patched").count(), 2, "{cleared}");
    await_both("Serving=True").await?;

    for pod in &pods {
        pod.set_ready(false).await?;
    }
    await_both("Serving=False/NoReadyEndpoints").await?;
    b.await_import_condition(WEB, "Ready=True").await.map(drop)
}
