//! `doctor` finds the workloads whose rollout would drop requests, and its patches mend them.

use anyhow::Result;
use mcs_lab::api::text;
use mcs_lab::nodes::STATEFUL_SET;
use mcs_lab::{Kind, Lab};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn the_printed_patches_make_every_exported_workload_safe() -> Result<()> {
    let lab = Lab::start(1).await?;
    let a = lab.a();
    a.create_namespace("shop").await?;
    let short = json!({"exec": {"command": ["sh", "-c", "sleep 2"]}});
    for (kind, name, grace, hook) in [
        (Kind::DEPLOYMENT, "web", 30, Value::Null),
        (STATEFUL_SET, "db", 10, short),
        (
            Kind::DEPLOYMENT,
            "safe",
            30,
            json!({"sleep": {"seconds": 15}}),
        ),
        (Kind::DEPLOYMENT, "private", 30, Value::Null),
    ] {
        let labels = json!({"app": name, "tier": "back"});
        let container =
            json!({"name": "main", "image": "localhost/app", "lifecycle": {"preStop": hook}});
        let workload = json!({"metadata": {"name": name}, "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": grace, "containers": [container]}},
        }});
        a.create(kind, "shop", &workload).await?;
        a.create_service(&format!("shop/{name}")).await?;
        if name != "private" {
            a.export(&format!("shop/{name}")).await?;
        }
    }

    let user = lab.controller(a);
    let printed = run(&user, "doctor").await?.stdout;
    assert!(printed.contains("StatefulSet shop/db lacks preStop, terminationGracePeriodSeconds:"));
    assert!(printed.contains("does not serve MutatingAdmissionPolicy"));
    let commands = printed
        .lines()
        .filter_map(|line| line.trim().strip_prefix("kubectl patch "));
    let commands: Vec<_> = commands.collect();
    assert_eq!(commands.len(), 2);
    let before = report(&user, "doctor").await?;
    assert_eq!(
        entry(&before["checks"], "name", "Deploys")?["result"],
        "warn"
    );
    let lacks = json!(["preStop",]);
    assert_eq!(
        entry(&before["unsafeWorkloads"], "name", "web")?["lacks"],
        lacks
    );

    for command in commands {
        let words = command.split(' ').map(|word| word.trim_matches('\''));
        a.kubectl(&Vec::from_iter(["patch"].into_iter().chain(words)))
            .await?
            .success()?;
    }
    let after = report(&user, "doctor").await?;
    let check = entry(&after["checks"], "name", "Deploys")?;
    assert_eq!(check["result"], "ok");
    assert!(
        text(&check["message"]).starts_with("3 workloads"),
        "{check}"
    );
    Ok(())
}
