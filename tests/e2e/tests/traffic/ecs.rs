//! Pods reach servers outside Kubernetes that are registered as ECS registers its tasks.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpListener;

use anyhow::Result;
use mcs_lab::Kind;
use mcs_lab::nodes::{self, HUB};
use serde_json::json;

use crate::await_answers;

/// Answers each connection with `name` until the test's process ends. Returns its port.
fn serve(name: &'static str) -> Result<u16> {
    let listener = TcpListener::bind((HUB, 0))?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            writeln!(connection, "{name}").ok();
        }
    });
    Ok(port)
}

#[tokio::test]
async fn a_pod_reaches_ecs_tasks_and_follows_their_health() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let (a, admin) = (lab.a(), lab.cloud_map.admin());
    // Two tasks on one host, each at a port of its own.
    let tasks = ["one", "two"];
    for task in tasks {
        admin.put_ecs_task(
            "ecs.local",
            "orders",
            task,
            &HUB.to_string(),
            Some(serve(task)?),
        );
    }
    let flags = ["--external-namespaces=ecs.local", "--poll-interval=1s"];
    let _controller = lab.controller(a).flags(flags).start().await?;
    a.create_namespace("shop").await?;
    let annotations = json!({"cloudmap-mcs.internal/endpoints-from": "ecs.local/orders"});
    let service = json!({"metadata": {"name": "orders", "annotations": annotations}, "spec": {"ports": [{"port": 80}]}});
    a.create(Kind::SERVICE, "shop", &service).await?;
    let client = a.start_client("shop").await?;

    for healthy in [&["one"][..], &["one", "two"], &["two"]] {
        for task in tasks {
            admin.set_health("ecs.local", "orders", task, healthy.contains(&task));
        }
        let expected = BTreeSet::from_iter(healthy.iter().map(ToString::to_string));
        await_answers(&client, "orders.shop.svc.cluster.local:80", &expected).await?;
    }
    Ok(())
}
