//! The alerts, their runbook and the dashboard.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Effect, Fault};
use kube::Client;
use mcs_e2e::records::aws_controller_record;
use mcs_lab::api::{elements, text};
use mcs_lab::port::Port;
use mcs_lab::process::{Process, scratch_folder};
use mcs_lab::tools::{self, repository};
use mcs_lab::{Controller, Endpoint, Kind, Lab, eventually, web};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{CHART, EVERY_VALUE, NAME, debian_tool, documents, object, read, render};

const RULES: &str = "charts/cloudmap-mcs/files/alerts.yaml";
const UNIT_TESTS: &str = "tests/e2e/tests/install/alerts.test.yaml";

/// The recording rules and the alerts.
fn rules() -> Result<Vec<Value>> {
    let file = documents(&read(RULES)?)?.remove(0);
    ensure!(
        elements(&file["groups"]).len() == 1,
        "the chart installs one group"
    );
    Ok(elements(&file["groups"][0]["rules"]).to_vec())
}

fn alerts() -> Result<Vec<Value>> {
    let mut alerts = rules()?;
    alerts.retain(|rule| rule["alert"].is_string());
    Ok(alerts)
}

fn dashboard() -> Result<Value> {
    Ok(serde_json::from_str(&read(&format!(
        "{CHART}/files/dashboard.json"
    ))?)?)
}

/// With Grafana's variables filled in.
fn dashboard_queries() -> Result<Vec<String>> {
    let dashboard = dashboard()?;
    let targets = elements(&dashboard["panels"])
        .iter()
        .flat_map(|panel| elements(&panel["targets"]));
    let filled = |target: &Value| {
        text(&target["expr"])
            .replace("$cluster", ".*")
            .replace("$__rate_interval", "1m")
    };
    Ok(targets.map(filled).collect())
}

/// The answers in the manual's table of questions.
fn manual_queries() -> Result<Vec<String>> {
    let page = read("docs/metrics.md")?;
    let queries = page
        .lines()
        .filter_map(|row| row.split_once("? | `")?.1.strip_suffix("` |"));
    let queries: Vec<String> = queries.map(str::to_owned).collect();
    ensure!(!queries.is_empty(), "docs/metrics.md has no queries");
    Ok(queries)
}

/// Each metric in the alerts and the dashboard, with its label matchers.
fn selectors() -> Result<BTreeSet<String>> {
    let mut queries = dashboard_queries()?;
    queries.extend(rules()?.iter().map(|rule| text(&rule["expr"])));
    let mut selectors = BTreeSet::new();
    for query in &queries {
        let starts: Vec<_> = query
            .match_indices("cloudmap_mcs_")
            .chain(query.match_indices("process_"))
            .collect();
        ensure!(
            !starts.is_empty() || query.contains("cloudmap_mcs:"),
            "{query} names no metric of ours"
        );
        for (start, _) in starts {
            let rest = &query[start..];
            let name = rest
                .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .unwrap_or(rest.len());
            let matchers = rest[name..]
                .strip_prefix('{')
                .and_then(|inside| inside.find('}'));
            selectors.insert(rest[..name + matchers.map_or(0, |length| length + 2)].to_owned());
        }
    }
    Ok(selectors)
}

#[test]
fn each_alert_has_a_unit_test_and_a_runbook_entry_and_each_entry_an_alert() -> Result<()> {
    let (runbook, unit_tests) = (
        read("docs/runbook.md")?,
        documents(&read(UNIT_TESTS)?)?.remove(0),
    );
    let checks = elements(&unit_tests["tests"])
        .iter()
        .flat_map(|test| elements(&test["alert_rule_test"]));
    let outcomes: BTreeSet<(String, bool)> = checks
        .map(|check| (text(&check["alertname"]), check["exp_alerts"].is_array()))
        .collect();
    let alerts = alerts()?;
    for alert in &alerts {
        let (name, severity) = (text(&alert["alert"]), text(&alert["labels"]["severity"]));
        assert!(
            outcomes.contains(&(name.clone(), true)),
            "no unit test fires {name}"
        );
        assert!(
            outcomes.contains(&(name.clone(), false)),
            "no unit test keeps {name} silent"
        );
        let entry = format!("### {name}\n\n{severity}. ").to_lowercase();
        assert!(
            runbook.to_lowercase().contains(&entry),
            "the runbook lacks {entry:?}"
        );
    }
    assert_eq!(runbook.matches("\n### ").count(), alerts.len());
    Ok(())
}

#[tokio::test]
async fn the_alerts_pass_their_unit_tests() -> Result<()> {
    if debian_tool("promtool", "prometheus")?.is_some() {
        tools::run("promtool", &["check", "rules", RULES])
            .await?
            .success()?;
        tools::run("promtool", &["test", "rules", UNIT_TESTS])
            .await?
            .success()?;
    }
    Ok(())
}

#[tokio::test]
async fn the_leaders_tile_counts_the_clusters_without_exactly_one() -> Result<()> {
    if debian_tool("promtool", "prometheus")?.is_none() {
        return Ok(());
    }
    let query = dashboard_queries()?.remove(0);
    // The samples of each cluster's two replicas, a minute apart.
    let case = |clusters: &[[&str; 2]], wrong: u8| {
        let series = clusters.iter().enumerate().flat_map(|(cluster, pods)| {
            pods.iter().enumerate().map(move |(pod, values)| {
                let series = format!(r#"cloudmap_mcs_leader{{cluster="{cluster}",pod="{pod}"}}"#);
                json!({"series": series, "values": values})
            })
        });
        let check = json!({"expr": query, "eval_time": "10m", "exp_samples": [{"labels": "{}", "value": wrong}]});
        json!({"interval": "1m", "input_series": series.collect::<Vec<_>>(), "promql_expr_test": [check]})
    };
    let [sound, none, two] = [["1x10", "0x10"], ["0x10", "0x10"], ["1x10", "1x10"]];
    let cases = [
        case(&[sound, sound], 0),
        case(&[sound, none], 1),
        case(&[two], 1),
        case(&[two, none], 2),
        case(&[sound, ["1 stale", "0 stale"]], 1),
    ];
    let folder = scratch_folder("leaders")?;
    let file = folder.path().join("tests.json");
    fs::write(&file, json!({"tests": cases}).to_string())?;
    let output = tools::run("promtool", &["test", "rules", &file.to_string_lossy()]).await?;
    output.success().map(drop)
}

#[tokio::test]
async fn the_chart_delivers_the_alerts_the_dashboard_and_a_monitor_that_finds_the_pods()
-> Result<()> {
    let objects = render(&[EVERY_VALUE]).await?;
    let mut expected = rules()?;
    expected.retain(|alert| alert["alert"] != "CloudMapMcsLeftDrained");
    for alert in expected.iter_mut().filter(|rule| rule["alert"].is_string()) {
        let anchor = text(&alert["alert"]).to_lowercase();
        alert["labels"]["team"] = json!("platform");
        alert["annotations"]["runbook_url"] =
            json!(format!("https://example.com/runbook.md#{anchor}"));
    }
    assert_eq!(
        object(&objects, "PrometheusRule", NAME)?["spec"]["groups"][0]["rules"],
        json!(expected)
    );

    let stored =
        &object(&objects, "ConfigMap", "cloudmap-mcs-dashboard")?["data"]["cloudmap-mcs.json"];
    assert_eq!(serde_json::from_str::<Value>(&text(stored))?, dashboard()?);

    let monitor = &object(&objects, "ServiceMonitor", NAME)?["spec"];
    let service = object(&objects, "Service", "cloudmap-mcs-metrics")?;
    for (label, value) in monitor["selector"]["matchLabels"]
        .as_object()
        .context("no selector")?
    {
        assert_eq!(service["metadata"]["labels"][label], *value);
    }
    assert_eq!(
        monitor["endpoints"][0]["port"],
        service["spec"]["ports"][0]["name"]
    );
    assert_eq!(
        service["spec"]["selector"],
        object(&objects, "Deployment", NAME)?["spec"]["selector"]["matchLabels"]
    );
    Ok(())
}

/// Brings about a little of everything that is watched. Cluster b's controller ends up stopped.
async fn cause_trouble(lab: &Lab) -> Result<[Controller; 3]> {
    let flags = [
        "--namespace-quota=2",
        "--instance-quota=2",
        "--cluster-ttl=4s",
        "--external-namespaces=ecs",
        "--cloud-map-format=packed",
        "--peer=a b=10.0.0.0/8 gone",
    ];
    // For a peer without a beacon they write a mirror too.
    let record = aws_controller_record("old", "10.9.0.1", 1_700_000_000_000);
    lab.cloud_map
        .admin()
        .put_instance("shop", "theirs", "10.9.0.1", record);
    lab.create_namespace("shop").await?;
    let launch = |cluster| lab.controller(cluster).flags(flags).start();
    // In a clusterset of its own nobody reads c's mirror, for which there is no room.
    let apart = lab.controller(lab.c()).flags([
        "--clusterset-id=apart",
        "--cloud-map-namespace=apart",
        "--cloud-map-format=instances",
        "--instance-quota=2",
    ]);
    let controllers = tokio::try_join!(launch(lab.a()), launch(lab.b()), apart.start())?;
    let controllers = <[Controller; 3]>::from(controllers);
    lab.c().export_service("shop/no-room", 1).await?;
    for effect in [Effect::Throttle, Effect::Outage, Effect::AccessDenied] {
        let fault = lab
            .cloud_map
            .inject(Fault::new(effect).caller("a").times(1));
        eventually("the fault to strike", async || {
            ensure!(lab.cloud_map.fault_hits(fault) == 1);
            Ok(())
        })
        .await?;
    }

    let cluster = lab.a();
    let mut pods = cluster.export_service("shop/web", 2).await?;
    lab.await_instances("shop/web", 2).await?;
    let mut damaged = lab.instances("shop/web")?.remove(0).attributes;
    damaged.insert("CLUSTER_ID".to_owned(), "Not a label".to_owned());
    lab.cloud_map
        .admin()
        .put_instance("shop", "web", "damaged", damaged);
    pods.extend(lab.b().export_service("shop/web", 1).await?);
    cluster.await_ready("shop/web", &pods).await?;

    // No other cluster exports it, so its drain is overridden.
    let only = cluster.export_service("shop/drained", 1).await?;
    cluster.await_ready("shop/drained", &only).await?;
    cluster.create_service("shop/orders").await?;
    for (kind, name, key, value) in [
        (Kind::EXPORT, "drained", "drain", "true"),
        (Kind::SERVICE, "orders", "endpoints-from", "unlisted/orders"),
    ] {
        let annotations = json!({format!("cloudmap-mcs.internal/{key}"): value});
        let patch = json!({"metadata": {"annotations": annotations}});
        cluster.patch(kind, "shop", name, &patch).await?;
    }
    cluster.export("shop/missing").await?;
    let outside = [Endpoint::ready("192.168.0.1")];
    (lab.b()
        .create_service_with_endpoints("shop/outside", &outside))
    .await?;
    lab.b().export("shop/outside").await?;
    cluster.await_import("shop/outside").await?;
    cluster.export_service("shop/idle", 0).await?;
    cluster.await_import("shop/idle").await?;
    let spec = json!({"type": "ClusterSetIP", "ports": [], "ips": ["10.9.1.1"]});
    let foreign = json!({"metadata": {"name": "taken"}, "spec": spec});
    cluster.create(Kind::IMPORT, "shop", &foreign).await?;
    cluster.export_service("shop/taken", 1).await?;
    cluster.reject_new(Kind::IMPORT, "shop").await?;
    cluster.export_service("shop/refused", 1).await?;
    controllers[1].kill();
    Ok(controllers)
}

struct Prometheus {
    _process: Process,
    client: Client,
    _port: Port,
    _folder: TempDir,
}

impl Prometheus {
    fn start(program: &Path, controllers: &[(&str, &Controller)]) -> Result<Self> {
        let (folder, port) = (scratch_folder("prometheus")?, Port::reserve()?);
        // The labels that the Prometheus Operator would add, and the cluster's.
        let target = |(cluster, controller): &(&str, &Controller)| {
            let labels = json!({"cluster": cluster, "namespace": "mcs", "pod": "cloudmap-mcs-1", "service": "cloudmap-mcs-metrics"});
            json!({"targets": [controller.metrics_address()], "labels": labels})
        };
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository().join(RULES)],
            "scrape_configs": [{"job_name": NAME, "static_configs": Value::from_iter(controllers.iter().map(target))}],
        });
        fs::write(folder.path().join("config.yaml"), config.to_string())?;
        let mut command = Command::new(program);
        command
            .current_dir(folder.path())
            .args(["--config.file=config.yaml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={}", port.address()));
        Ok(Self {
            _process: Process::spawn(&command, &folder.path().join("log"))?,
            client: web::client(&port.url())?,
            _port: port,
            _folder: folder,
        })
    }

    async fn get(&self, path: &str) -> Result<Value> {
        let reply = web::get(&self.client, path).await?;
        ensure!(reply.status == 200, "{}", reply.body);
        Ok(serde_json::from_str::<Value>(&reply.body)?["data"].take())
    }

    async fn await_result(&self, query: &str) -> Result<()> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        eventually(&format!("a result of {query}"), async || {
            let answer = self.get(&format!("/api/v1/query?query={encoded}")).await?;
            ensure!(!elements(&answer["result"]).is_empty(), "there is none");
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn every_metric_that_is_named_exists_and_every_query_runs_in_prometheus() -> Result<()> {
    let lab = Lab::start(3).await?;
    let controllers = cause_trouble(&lab).await?;
    let mut selectors = selectors()?;
    // The lab allows no checks here. The simulation and the traffic tests read these two.
    let needs_checks =
        |query: &str| query.contains("peer_unreachable") || query.contains("peer_never_reached");
    selectors.retain(|selector| !needs_checks(selector));
    eventually("every metric to be served", async || {
        let metrics = controllers[0].metrics().await?;
        let named = selectors
            .iter()
            .filter_map(|selector| selector.split('{').next());
        let missing = &named.collect::<BTreeSet<_>>() - &metrics.names();
        ensure!(missing.is_empty(), "{missing:?} are not");
        Ok(())
    })
    .await?;

    let Some(program) = debian_tool("prometheus", "prometheus")? else {
        return Ok(());
    };
    let prometheus =
        Prometheus::start(&program, &[("a", &controllers[0]), ("c", &controllers[2])])?;
    // A selector with a misspelt label or value would match nothing.
    let queries = [dashboard_queries()?, manual_queries()?].concat();
    for query in selectors
        .iter()
        .chain(&queries)
        .filter(|query| !needs_checks(query))
    {
        prometheus.await_result(query).await?;
    }
    for alert in [
        "PeerStale",
        "NamespaceQuota",
        "InstanceQuota",
        "RecordsSkipped",
        "ExportsNotRegistered",
        "ImportsFailing",
    ] {
        prometheus
            .await_result(&format!(r#"ALERTS{{alertname="CloudMapMcs{alert}"}}"#))
            .await?;
    }
    for (alert, name) in [
        ("ExportUnhealthy", "missing"),
        ("ImportWithoutEndpoints", "idle"),
        ("ImportNotUpdated", "taken"),
        ("ExternalEndpointsUnhealthy", "orders"),
    ] {
        let labels =
            format!(r#"alertname="CloudMapMcs{alert}", namespace="shop", object_name="{name}""#);
        prometheus
            .await_result(&format!("ALERTS{{{labels}}}"))
            .await?;
    }

    let groups = prometheus.get("/api/v1/rules").await?;
    let rules = elements(&groups["groups"][0]["rules"]);
    assert_eq!(rules.len(), self::rules()?.len());
    let caused = ["PeerStale", "ImportsFailing", "ImportWithoutEndpoints"];
    for rule in rules {
        let is_caused = caused
            .iter()
            .any(|name| rule["name"] == format!("CloudMapMcs{name}"));
        assert_eq!(rule["health"], "ok", "{rule}");
        assert!(
            rule["labels"]["severity"] != "critical" || (rule["state"] != "inactive") == is_caused,
            "{rule}"
        );
    }
    Ok(())
}
