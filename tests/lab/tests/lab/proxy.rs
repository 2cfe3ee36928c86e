use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use mcs_lab::api::name_of;
use mcs_lab::{Api, ApiProxy, Change, Kind, Requests};

use crate::clusters::pooled;

#[tokio::test]
async fn chosen_requests_are_delayed_or_refused() -> Result<()> {
    let cluster = pooled().await?;
    let proxy = ApiProxy::start(&cluster).await?;
    let api = Api::connect(&proxy.user().kubeconfig).await?;

    proxy.fail(Requests::writes().of("namespaces").times(1), 429);
    let namespace = serde_json::json!({"metadata": {"name": "shop"}});
    assert!(
        api.create(Kind::NAMESPACE, "", &namespace)
            .await
            .unwrap_err()
            .to_string()
            .contains("429")
    );
    api.create(Kind::NAMESPACE, "", &namespace).await?;

    proxy.fail(Requests::all().in_namespace("shop"), 500);
    assert!(api.list(Kind::SERVICE, "shop", "").await.is_err());
    api.get(Kind::SERVICE, "default", "kubernetes").await?;
    proxy.heal();

    proxy.delay(Requests::lists(), Duration::from_millis(500));
    let start = Instant::now();
    api.list(Kind::SERVICE, "shop", "").await?;
    assert!(start.elapsed() >= Duration::from_millis(500));
    assert_eq!(proxy.seen(Requests::lists().of("services")).len(), 2);
    Ok(())
}

#[tokio::test]
async fn watches_are_held_ended_cut_and_expired() -> Result<()> {
    let cluster = pooled().await?;
    let proxy = ApiProxy::start(&cluster).await?;
    let api = Api::connect(&proxy.user().kubeconfig).await?;
    let watch = async || anyhow::Ok(api.watch(Kind::NAMESPACE, "", "").await?.1);

    let mut changes = watch().await?;
    proxy.hold_watches(Requests::all());
    cluster.create_namespace("late").await?;
    assert!(
        tokio::time::timeout(Duration::from_millis(500), changes.next())
            .await
            .is_err()
    );
    proxy.heal();
    assert!(
        matches!(changes.try_next().await?, Some(Change::Applied(object)) if name_of(&object) == "late")
    );
    assert_eq!(proxy.end_watches(Requests::all()), 1);
    assert!(changes.next().await.is_none());

    let mut changes = watch().await?;
    assert_eq!(proxy.cut_watches(Requests::all().of("services")), 0);
    assert_eq!(proxy.cut_watches(Requests::all().of("namespaces")), 1);
    assert!(changes.try_next().await.is_err());

    let mut changes = watch().await?;
    proxy.hold_watches(Requests::all());
    cluster.create_namespace("missed").await?;
    assert_eq!(proxy.expire_watches(Requests::all()), 1);
    let error = changes
        .try_next()
        .await
        .err()
        .context("a held event arrived")?;
    assert!(error.to_string().contains("410"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_client_that_prefers_protobuf_gets_json() -> Result<()> {
    let cluster = pooled().await?;
    let proxy = ApiProxy::start(&cluster).await?;
    let api = Api::connect(&proxy.user().kubeconfig).await?;
    let request = http::Request::get("/api/v1/namespaces/default")
        .header("accept", "application/vnd.kubernetes.protobuf, */*");
    let reply = mcs_lab::web::send(api.client(), request.body(Vec::new())?).await?;
    assert_eq!(name_of(&serde_json::from_str(&reply.body)?), "default");
    Ok(())
}
