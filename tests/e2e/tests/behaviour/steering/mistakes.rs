//! A value that does not parse, and a key that is unknown.

use std::time::Duration;

use anyhow::Result;
use mcs_lab::throughout;

use super::*;
use crate::support::{WEB, clusterset};

const SYSTEM: &str = "kube-system";
const CART: &str = "shop/cart";

#[tokio::test]
async fn a_typo_keeps_the_last_value_across_a_restart_and_opens_no_gate() -> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let (a, b) = (lab.a(), lab.b());
    annotate(a, SYSTEM, "weight", Some("50")).await?;
    annotate(a, SYSTEM, "avoid", Some("b")).await?;
    export(a, WEB, 10, &[("weight", "20%"), ("wieght", "5")]).await?;
    export(b, WEB, 1, &[]).await?;
    export(a, CART, 10, &[("import-clusters", "b;c")]).await?;
    let steady = async || {
        check_traffic(a, WEB, "a 10/10, b 0/1").await?;
        check_traffic(b, WEB, "a 2/10, b 1/1").await?;
        check_traffic(b, CART, "").await
    };
    eventually("the policies", steady).await?;

    a.await_condition(WEB, "Valid=True/UnknownAnnotation")
        .await?;
    await_event(
        a,
        WEB,
        "UnknownAnnotation",
        "nearest known one is cloudmap-mcs.internal/weight",
    )
    .await?;
    let refused = a
        .await_condition(CART, "Valid=False/InvalidAnnotation")
        .await?;
    assert!(
        refused.message.contains("\"b;c\" is no cluster id"),
        "{refused:?}"
    );

    annotate(a, WEB, "weight", Some("2O")).await?;
    annotate(a, SYSTEM, "weight", Some("half")).await?;
    annotate(a, SYSTEM, "avoid", Some("b;c")).await?;
    let kept = a.await_condition(WEB, "Ready=False/Failed").await?;
    assert!(kept.message.contains("from 0 to 100"), "{kept:?}");
    await_event(
        a,
        "kube-system/kube-system",
        "InvalidAnnotation",
        "\"half\"",
    )
    .await?;
    let restart = async {
        controllers[0].restart().await?;
        controllers[0].await_synced().await
    };
    tokio::try_join!(
        restart,
        throughout(Duration::from_secs(6), "the last values", steady)
    )?;
    steady().await?;

    // The cluster's last weight holds for an export that is new, too.
    annotate(a, CART, "import-clusters", Some("b,c")).await?;
    export(b, CART, 1, &[]).await?;
    await_traffic(b, CART, "a 5/10, b 1/1").await?;
    annotate(a, WEB, "weight", Some("30")).await?;
    a.await_condition(WEB, "Ready=True").await?;
    await_traffic(b, WEB, "a 3/10, b 1/1").await?;
    check_traffic(a, WEB, "a 10/10, b 0/1").await
}
