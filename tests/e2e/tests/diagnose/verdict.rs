//! `status` for whoever is on call: the verdict, `--problems`, and kubectl's habits.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use cloudmap_sim::{Effect, Fault};
use mcs_lab::{Lab, Launch, controller_binary, eventually, process};
use serde_json::{Value, json};

use crate::support::*;

/// The first line must have all of `words`. Only `--check` makes it an exit code.
async fn await_verdict(launch: &Launch, name: &str, flows: bool, words: &[&str]) -> Result<()> {
    let start = if flows {
        "Traffic can flow"
    } else {
        "Traffic cannot flow"
    };
    eventually(&format!("the verdict on {name}"), async || {
        let output = run(launch, &format!("status {name} --check")).await?;
        let first = output.stdout.lines().next().unwrap_or_default();
        ensure!(
            first.starts_with(start) && words.iter().all(|word| first.contains(word)),
            "{first}"
        );
        ensure!(output.status.code() == Some(i32::from(!flows)));
        Ok(())
    })
    .await?;
    let plain = run(launch, &format!("status {name} -o json")).await?;
    ensure!(plain.json()?["verdict"]["flows"] == flows);
    Ok(())
}

/// One kubeconfig for both clusters. Its current context is a, in the namespace `shop`.
fn joined_kubeconfig(lab: &Lab) -> Result<String> {
    let mut joined = json!({"current-context": "a", "clusters": [], "users": [], "contexts": []});
    for (at, cluster) in [lab.a(), lab.b()].into_iter().enumerate() {
        let own: Value = serde_json::from_str(&std::fs::read_to_string(cluster.kubeconfig())?)?;
        let name = cluster.name();
        let context =
            json!({"cluster": name, "user": name, "namespace": (at == 0).then_some("shop")});
        for (list, entry) in [
            (
                "clusters",
                json!({"name": name, "cluster": own["clusters"][0]["cluster"]}),
            ),
            (
                "users",
                json!({"name": name, "user": own["users"][0]["user"]}),
            ),
            ("contexts", json!({"name": name, "context": context})),
        ] {
            joined[list]
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.push(entry.clone()));
        }
    }
    Ok(joined.to_string())
}

#[tokio::test]
async fn the_first_line_says_whether_traffic_can_flow_and_what_to_do() -> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, b) = (lab.a(), lab.b());
    lab.create_namespace("shop").await?;
    let _controllers = lab.start_controllers_with(&[]).await?;
    let (in_a, in_b) = (lab.controller(a), lab.controller(b));
    b.export_service(WEB, 2).await?;
    await_verdict(&in_a, WEB, true, &["2 endpoints in cluster b."]).await?;
    eventually("no problem", async || {
        expect(
            &in_a,
            "status --check",
            0,
            &["No problem among", "1 service"],
        )
        .await
    })
    .await?;

    a.create_service_with("shop/typo", json!({"selector": {"app": "tpyo"}}))
        .await?;
    a.add_pod("shop/typo").await?;
    a.export("shop/typo").await?;
    a.create_service("shop/private").await?;
    a.export("shop/orphan").await?;
    b.create_service_with("shop/agent", json!({"internalTrafficPolicy": "Local"}))
        .await?;
    b.add_pod("shop/agent").await?;
    b.export("shop/agent").await?;
    let task = [
        ("AWS_INSTANCE_IPV4", "10.9.0.1"),
        ("ECS_SERVICE_NAME", "billing"),
    ];
    lab.cloud_map
        .admin()
        .put_instance("shop", "billing", "task", task);
    for (launch, name, flows, words) in [
        (&in_a, "shop/typo", false, ["app=tpyo", "--show-labels"]),
        (
            &in_b,
            "shop/typo",
            false,
            ["cluster a, with no ready", "selector"],
        ),
        (
            &in_a,
            "private -n shop",
            false,
            ["has the Service", "Create a ServiceExport"],
        ),
        (
            &in_a,
            "billing.shop.svc.clusterset.local",
            false,
            ["ECS", "endpoints-from"],
        ),
        (
            &in_a,
            "shop/agent",
            false,
            ["internalTrafficPolicy", "Set it to Cluster"],
        ),
        (
            &in_b,
            "shop/agent",
            true,
            ["internalTrafficPolicy", "only from pods on node"],
        ),
    ] {
        await_verdict(launch, name, flows, &words).await?;
    }

    let problems = [
        "3 problems among",
        "shop/agent internalTrafficPolicy is Local",
        "shop/orphan ServiceExport Valid=False",
        "shop/typo no ready endpoint",
    ];
    eventually("the problems", async || {
        expect(&in_a, "status --problems", 0, &problems).await
    })
    .await?;
    expect(&in_a, "status --problems --check", 1, &problems).await?;
    expect(&in_a, "status --check -n default", 0, &["No problem"]).await?;
    assert!(!run(&in_a, "status --problems").await?.stdout.contains(WEB));
    let without_cluster = ["1 problem among", "No cluster's own exports"];
    expect(&operator(&lab), "status --problems", 0, &without_cluster).await?;
    assert_eq!(
        report(&in_a, "status -n default").await?["services"],
        json!([])
    );
    let doctor = run(&in_a, "doctor -n default").await?.stdout;
    assert!(doctor.contains("the namespace default has no ServiceExport"));

    let folder = process::scratch_folder("contexts")?;
    let kubeconfig = folder.path().join("kubeconfig");
    std::fs::write(&kubeconfig, joined_kubeconfig(&lab)?)?;
    let both = operator(&lab).env("KUBECONFIG", &kubeconfig);
    await_verdict(&both, "agent --cluster-id=a", false, &["shop/agent"]).await?;
    await_verdict(&both, "shop/agent --context b --cluster-id=b", true, &[]).await?;
    expect(&both, "status agent --context b", 2, &["needs a namespace"]).await?;
    let unknown = ["is unknown", r#"no context "c". Pass one of ["a", "b"]"#];
    expect(&both, "status shop/web --context c", 1, &unknown).await?;
    expect(&both, "status --check --context c", 1, &unknown[1..]).await?;

    lab.cloud_map.inject(Fault::new(Effect::AccessDenied));
    let outage = [
        "2 endpoints in cluster b, but Cloud Map cannot be read",
        "error:",
    ];
    expect(&in_a, "status shop/web", 1, &outage).await
}

#[tokio::test]
async fn as_kubectls_plugin_it_has_the_subcommands_and_never_runs_the_controller() -> Result<()> {
    let lab = Lab::start(0).await?;
    let folder = process::scratch_folder("plugin")?;
    std::os::unix::fs::symlink(controller_binary()?, folder.path().join("kubectl-mcs"))?;
    let kubectl = operator(&lab)
        .program(&mcs_lab::tools::find("kubectl").await?)
        .env("PATH", folder.path());
    expect(
        &kubectl,
        "mcs -n shop status",
        0,
        &["nothing of this clusterset"],
    )
    .await?;
    expect(
        &kubectl,
        "mcs prune --empty -n shop",
        2,
        &["every namespace"],
    )
    .await?;
    let bare = Launch::without_cluster("operator", &lab.cloud_map_server().url())
        .program(&folder.path().join("kubectl-mcs"));
    let output = bare.run(&[]).await?;
    assert_eq!(output.status.code(), Some(2));
    assert!(
        output.stderr.contains("Usage: kubectl mcs <COMMAND>"),
        "{}",
        output.stderr
    );
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_and_flags() -> Result<()> {
    let script = r#"
        source <("$0" completion bash)
        complete_line() {
            COMP_WORDS=(cloudmap-mcs "$@") COMP_CWORD=$#
            $(complete -p cloudmap-mcs | sed 's/.*-F \([^ ]*\).*/\1/') cloudmap-mcs "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[@]}"
        }
        complete_line doc
        complete_line status --prob"#;
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).arg(controller_binary()?);
    bash.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    let output = process::run(&bash, Duration::from_secs(60)).await?;
    assert_eq!(output.success()?, "doctor\n--problems\n");
    Ok(())
}
