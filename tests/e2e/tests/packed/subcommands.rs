//! `status`, `doctor` and `prune` with pages.

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Effect, Fault, InstanceView, Permissions};
use mcs_e2e::records::aws_controller_record;
use mcs_e2e::rest::{A_WHILE, await_rest};
use mcs_e2e::sentry::Sentry;
use mcs_lab::api::{elements, text};
use mcs_lab::tools::repository;
use mcs_lab::{CLUSTERSET, Footprint, Format, Lab, Launch, eventually, holds_pages};
use serde_json::{Value, json};

use crate::support::*;

/// Makes the heartbeat 2 s, so that a beacon is silent after 9 s.
const SHORT_TTL: &str = "--cluster-ttl=8s";

/// Somebody with no cluster, and with the rights of `prune.json` but for those `without`.
fn operator(lab: &Lab, without: &[&str]) -> Result<Launch> {
    let policy = std::fs::read_to_string(repository().join("config/iam/prune.json"))?;
    let policy: Value = serde_json::from_str(&policy)?;
    let statements = elements(&policy["Statement"]).iter();
    let actions = statements
        .flat_map(|statement| elements(&statement["Action"]))
        .map(text);
    let permissions =
        Permissions::only(actions.filter(|action| !without.contains(&action.as_str())));
    lab.cloud_map
        .configure(|config| config.caller("operator").permissions = permissions);
    let launch = Launch::without_cluster("operator", &lab.cloud_map_server().url());
    Ok(launch
        .without_identity_flags()
        .flag(format!("--clusterset-id={CLUSTERSET}")))
}

/// Fails unless the command says all of `words`, however it spaces them. Returns whether it succeeded.
async fn says(launch: &Launch, line: &str, words: &[&str]) -> Result<bool> {
    let output = launch.clone().run(&Vec::from_iter(line.split(' '))).await?;
    let said = Vec::from_iter(output.text().split_whitespace()).join(" ");
    for word in words {
        ensure!(
            said.contains(word),
            "{line} does not say {word:?}:\n{}",
            output.text()
        );
    }
    Ok(output.status.success())
}

fn page_of(lab: &Lab, cluster: &str) -> Result<InstanceView> {
    let mut all = lab.cloud_map.admin().all_instances().into_iter();
    let page = all.find(|one| holds_pages(&one.service) && one.attributes["CLUSTER_ID"] == cluster);
    page.context("it has no page")
}

/// Stores a copy of the page under `id`, with one attribute changed.
fn put_changed(lab: &Lab, page: &InstanceView, id: &str, (key, value): (&str, &str)) {
    let mut attributes = page.attributes.clone();
    attributes.insert(key.to_owned(), value.to_owned());
    lab.cloud_map
        .admin()
        .put_instance(&page.namespace, &page.service, id, attributes);
}

#[tokio::test]
async fn status_and_doctor_read_both_formats_and_report_pages_that_cannot_be_read() -> Result<()> {
    let lab = shop(2).await?;
    let (a, b) = (lab.a(), lab.b());
    let (in_a, in_b) = (packed(&lab, a), lab.controller(b).format(Format::Instances));
    let controllers = [in_a.clone().start().await?, in_b.clone().start().await?];
    await_beacons(&lab, 2).await?;
    let web = [
        Exported::new(a, "shop/web", 3).await?,
        Exported::new(b, "shop/web", 4).await?,
    ];
    let db = Exported::new(a, "shop/db", 2).await?;
    lab.await_ready("shop/web", web.iter().flat_map(|one| &one.endpoints))
        .await?;
    db.await_in(lab.clusters()).await?;
    Footprint::await_only(&lab.cloud_map, "a", Format::Packed).await?;
    await_rest(&lab, &controllers).await?;

    let status = in_b
        .clone()
        .run(&["status", "-o", "json"])
        .await?
        .success()?;
    let status: Value = serde_json::from_str(&status)?;
    let rows = |list: &str, fields: &[&str]| -> Value {
        let row = |entry: &Value| Value::from_iter(fields.iter().map(|field| entry[field].clone()));
        elements(&status[list]).iter().map(row).collect()
    };
    assert_eq!(
        rows(
            "clusters",
            &["id", "services", "readyEndpoints", "instances", "pages"]
        ),
        json!([["a", 2, 5, 1, 1], ["b", 1, 4, 5, 1]])
    );
    assert_eq!(
        rows("services", &["name", "readyEndpoints", "instances"]),
        json!([["shop/db", 2, 0], ["shop/web", 7, 4]])
    );
    for launch in [&in_a, &in_b] {
        let detail = launch
            .clone()
            .run(&["status", "shop/db", "-o", "json"])
            .await?;
        let detail: Value = serde_json::from_str(&detail.success()?)?;
        assert_eq!(detail["service"]["readyEndpoints"], 2, "{detail:#}");
        assert_eq!(detail["here"]["disagreements"], json!([]));
    }
    let words = [
        "8 instances ($0.80 a month) in use",
        "about 4 instances ($0.40 a month) in the format packed",
        "about 13 instances ($1.30 a month) in the format instances",
        "ok Pages",
        "1 page of a",
    ];
    says(&in_b, "doctor", &words).await?;

    // Its controller would mend them.
    controllers[0].pause()?;
    let page = page_of(&lab, "a")?;
    put_changed(&lab, &page, &page.id, ("MCS_DATA", "AAAA"));
    put_changed(&lab, &page, "later", ("MCS_PAGE", "2"));
    let words = [
        "FAIL Pages",
        "a has 1 page, damaged",
        "1 page, of a later version",
        "Upgrade cloudmap-mcs",
    ];
    assert!(!says(&in_b, "doctor", &words).await?);
    assert!(!says(&in_b, "status", &["2 pages of cluster a cannot be read"]).await?);
    let unreadable = "cloudmap_mcs_peer_pages_unreadable";
    controllers[1]
        .await_metric(unreadable, &[("peer", "a")], |pages| pages == 2.0)
        .await?;
    b.ensure_ready(&db.key, &db.endpoints, A_WHILE).await?;

    controllers[0].resume()?;
    controllers[1]
        .await_metric(unreadable, &[("peer", "a")], |pages| pages == 0.0)
        .await?;
    assert_eq!(controllers[0].metric("cloudmap_mcs_pages", &[]).await?, 1.0);
    Ok(())
}

#[tokio::test]
async fn prune_empties_a_retired_clusters_imports_and_leaves_nothing_of_it() -> Result<()> {
    let lab = shop(2).await?;
    let (a, b, operator) = (lab.a(), lab.b(), operator(&lab, &[])?);
    let retired = packed(&lab, a).flag(SHORT_TTL).start().await?;
    let _survivor = packed(&lab, b).start().await?;
    let (web, db) = (
        Exported::new(a, "shop/web", 2).await?,
        Exported::new(b, "shop/db", 1).await?,
    );
    web.await_in(lab.clusters()).await?;
    db.await_in(lab.clusters()).await?;
    assert!(!says(&operator, "prune --cluster a --yes", &["is live"]).await?);

    retired.terminate().await?;
    // Too many for one reply.
    let page = page_of(&lab, "a")?;
    for number in 0..44 {
        let group = (number % 32).to_string();
        put_changed(
            &lab,
            &page,
            &format!("stray-{number}"),
            ("MCS_GROUP", &group),
        );
    }
    let preview = ["Pass --yes to remove 45 pages, 1 beacon, 1 service"];
    lab.cloud_map
        .admin()
        .put_instance("shop", "ecs", "task", [("AWS_INSTANCE_IPV4", "10.5.0.1")]);
    let mark = lab.cloud_map.mark();
    assert!(says(&operator, "prune --cluster a --force", &preview).await?);
    assert!(
        lab.cloud_map
            .calls_since(mark)
            .by("operator")
            .writes()
            .is_empty()
    );
    let removed = ["Removed 45 pages, 1 beacon, 1 service"];
    assert!(says(&operator, "prune --cluster a --yes", &removed).await?);
    // Without the empty page this would take minutes.
    b.await_no_import(&web.key).await?;
    b.await_ready(&db.key, &db.endpoints).await?;
    assert_eq!(service_names(&lab), ["_pages", "ecs", "lab"]);
    assert_eq!(lab.cloud_map.admin().instance_count(), 3);
    Ok(())
}

#[tokio::test]
async fn pages_without_a_beacon_are_found_and_go_also_where_no_empty_page_may_be_written()
-> Result<()> {
    let lab = shop(1).await?;
    let operator = operator(&lab, &["servicediscovery:RegisterInstance"])?;
    let launch = packed(&lab, lab.a());
    let controller = launch.clone().start().await?;
    Exported::new(lab.a(), "shop/web", 2).await?;
    lab.a().await_condition("shop/web", "Ready=True").await?;
    controller.terminate().await?;
    tokio::time::sleep(A_WHILE).await;
    let (admin, namespace) = (lab.cloud_map.admin(), page_of(&lab, "a")?.namespace);
    for id in admin.instances(&namespace, CLUSTERSET).keys() {
        admin.remove_instance(&namespace, CLUSTERSET, id);
    }

    says(
        &launch,
        "doctor",
        &[
            "WARN Pages",
            "left behind 1 page",
            "prune --cluster=a --clusterset-id=lab --cloud-map-region=us-east-1 --yes --force",
        ],
    )
    .await?;
    assert!(
        says(
            &operator,
            "prune --empty",
            &["Pages that no beacon names stay, of a"]
        )
        .await?
    );
    assert!(
        !says(
            &operator,
            "prune --cluster a --yes",
            &["no beacon", "--force"]
        )
        .await?
    );
    let words = ["Removed 1 page, 1 service", "IAM denies", "4 minutes"];
    assert!(says(&operator, "prune --cluster a --force --yes", &words).await?);
    assert!(says(&operator, "prune --empty --yes", &[]).await?);
    assert_eq!(admin.namespaces(), []);
    Ok(())
}

#[tokio::test]
async fn in_no_subcommand_does_a_failed_read_count_as_an_empty_one() -> Result<()> {
    let lab = shop(1).await?;
    let (launch, operator) = (packed(&lab, lab.a()), operator(&lab, &[])?);
    let controller = launch.clone().start().await?;
    let web = Exported::new(lab.a(), "shop/web", 2).await?;
    web.await_condition("Ready=True", &[]).await?;
    let served = ["shop/web 100% of the traffic"];
    eventually("a to serve", async || {
        says(&operator, "status --serving=a", &served).await
    })
    .await?;

    let unknown = "services may be missing";
    for (line, words) in [
        ("status --serving=a", "It cannot be told"),
        ("status", unknown),
        ("status --problems", unknown),
        ("status shop/web", unknown),
        ("prune --cluster a --force --yes", "nothing was removed"),
        ("prune --empty --yes", "nothing was removed"),
    ] {
        // Only the first read of the feed succeeds.
        let fault = Fault::new(Effect::ServerError).caller("operator");
        let fault = lab
            .cloud_map
            .inject(fault.operation("DiscoverInstances").after(1));
        assert!(!says(&operator, line, &[words]).await?, "{line}");
        lab.cloud_map.clear_fault(fault);
    }
    assert!(lab.cloud_map.calls().by("operator").writes().is_empty());
    let page = page_of(&lab, "a")?;
    let fault = lab
        .cloud_map
        .inject(Fault::new(Effect::ServerError).service(&page.service));
    assert!(!says(&launch, "doctor", &["skip Cost", "skip Pod addresses"]).await?);
    lab.cloud_map.clear_fault(fault);

    // A read that succeeds, and lacks the pages that the beacon names.
    controller.pause()?;
    lab.cloud_map
        .admin()
        .remove_instance(&page.namespace, &page.service, &page.id);
    for line in ["status", "status --serving=a"] {
        assert!(!says(&operator, line, &["pages of cluster a cannot be read"]).await?);
    }
    Ok(())
}

#[tokio::test]
async fn for_a_rollback_the_instances_take_the_place_of_the_pages_and_no_import_changes()
-> Result<()> {
    let lab = shop(2).await?;
    let (a, b, operator) = (lab.a(), lab.b(), operator(&lab, &[])?);
    let controllers = start_mirroring(&lab).await?;
    let web = Exported::new(a, "shop/web", 2).await?;
    web.await_in(lab.clusters()).await?;
    web.await_condition("Registered=True", &[]).await?;
    let sentry = Sentry::keeping(std::slice::from_ref(b), [&web]).await?;
    controllers[0].terminate().await?;
    tokio::time::sleep(A_WHILE).await;

    let mark = lab.cloud_map.mark();
    let line = "prune --cluster a --for-rollback --force --yes";
    assert!(
        says(
            &operator,
            line,
            &["Waiting 45s", "Removed 1 page, 1 beacon, 1 service"]
        )
        .await?
    );
    let writes = lab.cloud_map.calls_since(mark).by("operator").writes();
    let registered = writes.operation("RegisterInstance");
    assert_eq!(
        (registered.count(), registered.service(CLUSTERSET).count()),
        (1, 1)
    );
    let (beacon, removal) = (registered.iter().next(), writes.iter().nth(1));
    let wait = removal.context("no removal")?.at - beacon.context("no beacon")?.at;
    assert!(wait.as_secs() >= 45, "{wait:?}");

    // The importer follows the instances now, as the AWS controller will write them.
    let record = aws_controller_record("a", "10.1.9.9", 1000);
    lab.cloud_map
        .admin()
        .put_instance("shop", "web", "new", record);
    b.await_endpoints_where(&web.key, |all| all.len() == 3)
        .await?;
    sentry.finish().await
}

#[tokio::test]
async fn prune_removes_both_the_pages_and_the_mirror_of_a_default_cluster() -> Result<()> {
    let lab = shop(2).await?;
    let (a, b, operator) = (lab.a(), lab.b(), operator(&lab, &[])?);
    let controllers = start_mirroring(&lab).await?;
    let (web, db) = (
        Exported::new(a, "shop/web", 2).await?,
        Exported::new(b, "shop/db", 1).await?,
    );
    for export in [&web, &db] {
        export.await_in(lab.clusters()).await?;
        export.await_condition("Registered=True", &[]).await?;
    }
    assert!(says(&operator, "prune --empty --yes", &["nothing to remove"]).await?);
    controllers[0].terminate().await?;
    tokio::time::sleep(A_WHILE).await;

    let words = [
        "to: shop/web",
        "Removed 2 instances, 1 page, 1 beacon, 1 service",
    ];
    assert!(says(&operator, "prune --cluster a --force --yes", &words).await?);
    b.await_no_import(&web.key).await?;
    assert!(says(&operator, "prune --empty --yes", &["Removed 1 service."]).await?);
    assert_eq!(service_names(&lab), ["_pages", "db", "lab"]);
    b.ensure_ready(&db.key, &db.endpoints, A_WHILE).await?;
    b.check_no_import(&web.key).await
}

#[tokio::test]
async fn doctor_names_the_peers_for_which_the_controller_writes_instances() -> Result<()> {
    let lab = shop(1).await?;
    let (launch, admin) = (packed(&lab, lab.a()), lab.cloud_map.admin());
    let put = |namespace, cluster| {
        let record = aws_controller_record(cluster, "10.3.0.1", 1000);
        admin.put_instance(namespace, "legacy", cluster, record);
    };
    put("elsewhere", "far");
    let controller = launch.clone().start().await?;
    let web = Exported::new(lab.a(), "shop/web", 2).await?;
    web.await_condition("Ready=True", &[]).await?;
    web.await_condition("Registered=False", &["packed"]).await?;
    says(
        &launch,
        "doctor",
        &["ok Mirror no cluster is known to read it"],
    )
    .await?;

    controller.terminate().await?;
    put("shop", "near");
    let _controller = launch.clone().start().await?;
    web.await_condition("Registered=True", &[]).await?;
    says(
        &launch,
        "doctor",
        &["WARN Mirror instances are written for near, with"],
    )
    .await?;
    Ok(())
}

#[tokio::test]
async fn services_of_others_and_an_overlap_in_pages_are_reported() -> Result<()> {
    let lab = shop(2).await?;
    let (a, b, admin) = (lab.a(), lab.b(), lab.cloud_map.admin());
    let task = [("AWS_INSTANCE_IPV4", "10.5.0.1")];
    admin.put_instance("shop", "billing", "task", task);
    let _controllers = start_mirroring(&lab).await?;
    let (billing, web) = (
        Exported::new(a, "shop/billing", 1).await?,
        Exported::new(a, "shop/web", 1).await?,
    );
    billing
        .await_condition("Registered=False", &["another system"])
        .await?;
    web.await_condition("Registered=True", &[]).await?;
    admin.put_instance("shop", "web", "task", task);

    let launch = lab.controller(a).format(Format::Instances);
    let foreign = ["Registered=False (ForeignService)"];
    assert!(says(&launch, "status shop/billing", &foreign).await?);
    assert!(!says(&launch, "status --check", &foreign).await?);
    let words = [
        "shop/billing (not registered: ForeignService)",
        "WARN Mirror this cluster has joined",
        "DNS records: shop/web ->",
    ];
    assert!(says(&launch, "doctor", &words).await?);

    a.create_service("shop/private").await?;
    let pod = a.add_pod("shop/private").await?;
    let mut db = Exported::new(b, "shop/db", 1).await?;
    db.endpoints[0].address.clone_from(&pod.ip);
    db.write(&lab.clusters()[1..]).await?;
    (a.await_import_condition("shop/db", "EndpointsRefused=True/LocalPod")).await?;
    let words = ["FAIL Pod addresses", &format!("{} (a, b)", pod.ip)];
    assert!(!says(&launch, "doctor", &words).await?);
    Ok(())
}
