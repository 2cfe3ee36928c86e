//! Values as people type them: the chart and the binary take the same, and mean the same by them.

use anyhow::Result;
use mcs_lab::Launch;

use crate::support::{POLICY_API, render, template};

#[tokio::test]
async fn letter_case_and_a_single_item_render_what_the_clean_value_does() -> Result<()> {
    let typed = "mode=Both,changeFeed=On,imagePullSecrets=regcred,deploys.preStopSeconds=015,\
        cloudMap.format=Packed,log.level=INFO,log.format=Text,image.pullPolicy=always,\
        prefer=samecluster,weight=25%,excludeNamespaces=vault,externalNamespaces=ecs.local,\
        importMetadata.allow=team,confirmMoveFrom=old us-west-2 - per-namespace,extraArgs=--zap-devel,\
        alerts.enabled=true,alerts.disabled=CloudMapMcsPolling";
    let clean = "mode=both,changeFeed=true,imagePullSecrets[0].name=regcred,deploys.preStopSeconds=15,\
        cloudMap.format=packed,log.level=info,log.format=text,image.pullPolicy=Always,\
        prefer={SameCluster},weight=25,excludeNamespaces={vault},externalNamespaces={ecs.local},\
        importMetadata.allow={team},confirmMoveFrom={old us-west-2 - per-namespace},extraArgs={--zap-devel},\
        alerts.enabled=true,alerts.disabled={CloudMapMcsPolling}";
    assert_eq!(
        render(&[POLICY_API, "--set", typed]).await?,
        render(&[POLICY_API, "--set", clean]).await?
    );
    Ok(())
}

#[tokio::test]
async fn the_chart_and_the_binary_accept_the_same_values() -> Result<()> {
    // The value, its flag, what both take, and what neither does.
    let settings: &[(&str, &str, &[&str], &[&str])] = &[
        ("mode", "mode", &["Export", "IMPORT"], &["exporter"]),
        (
            "cloudMap.format",
            "cloud-map-format",
            &["Packed"],
            &["pages"],
        ),
        ("log.level", "log-level", &["INFO", "Off"], &["loud"]),
        ("changeFeed", "change-feed", &["off", "On"], &["never"]),
        ("log.format", "log-format", &["JSON"], &["xml"]),
        (
            "weight",
            "weight",
            &["0", "100", "25%"],
            &["150", "-1", "2.5"],
        ),
        (
            "prefer",
            "prefer",
            &["SameCluster", "Blue", "a b"],
            &["a;b", "a_b"],
        ),
        (
            "clusterId",
            "cluster-id",
            &["a-1"],
            &["Prod_1", "a.b", "-a"],
        ),
        ("clustersetId", "clusterset-id", &["Prod.1"], &["a b"]),
        (
            "clusterTtl",
            "cluster-ttl",
            &["0", "1m30s", "2 min"],
            &["120", "400d"],
        ),
        ("pollInterval", "poll-interval", &["500ms"], &["0s", "6"]),
        (
            "failoverMinShare",
            "failover-min-share",
            &["0", ".5", "1"],
            &["10", "-1"],
        ),
        ("cloudMap.qps", "cloud-map-qps", &["0.5"], &["0", "fast"]),
        (
            "excludeNamespaces",
            "exclude-namespaces",
            &["vault"],
            &["Vault_1"],
        ),
        (
            "namespaceSelector",
            "namespace-selector",
            &["team in (shop)", "!legacy"],
            &["team in shop", "a=b=c"],
        ),
        (
            "cloudMap.roleArn",
            "cloud-map-role-arn",
            &["arn:aws:iam::111122223333:role/x"],
            &["x"],
        ),
    ];
    let mut wrong = Vec::new();
    for (value, flag, good, bad) in settings {
        for typed in good.iter().chain(*bad) {
            let (set, flag) = (
                format!("--set-string={value}={typed}"),
                format!("--{flag}={typed}"),
            );
            // Nothing listens there. It ends with 1 at the missing kubeconfig, and with 2 at a bad flag.
            let launch =
                Launch::without_cluster("a", "http://127.0.0.1:1").without_identity_flags();
            let arguments = [&*set];
            let (chart, binary) =
                tokio::try_join!(template(&arguments), launch.flag(flag).run(&[]))?;
            let taken = [chart.status.success(), binary.status.code() != Some(2)];
            if taken != [good.contains(typed); 2] {
                wrong.push(format!(
                    "{value}={typed}: chart and binary take it: {taken:?}"
                ));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
    Ok(())
}
