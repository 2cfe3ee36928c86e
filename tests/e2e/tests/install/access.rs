//! RBAC and IAM: enough for each mode, and no more.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use cloudmap_sim::Permissions;
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::{CLUSTERSET, Cluster, Kind, Lab, Launch, eventually};
use serde_json::{Value, json};

use crate::support::{
    CHART, NAME, as_installed, ensure_nothing_forbidden, install, object, read, render, texts,
};

/// The operations that a policy in `config/iam` allows.
fn allowed_by(policy: &str) -> Result<BTreeSet<String>> {
    let policy: Value = serde_json::from_str(&read(&format!("config/iam/{policy}.json"))?)?;
    let mut operations = BTreeSet::new();
    for statement in elements(&policy["Statement"]) {
        ensure!(statement["Effect"] == "Allow");
        for action in texts(&statement["Action"]) {
            let operation = action
                .strip_prefix("servicediscovery:")
                .context(action.clone())?;
            // Many take no resource, and AWS's guides differ on which.
            ensure!(
                statement["Resource"] == "*",
                "{action} needs the resource *"
            );
            operations.insert(operation.to_owned());
        }
    }
    Ok(operations)
}

/// Every call passes the budget, and the budget lists its operations when it is given an unknown one.
async fn operations_of_the_code() -> Result<BTreeSet<String>> {
    let launch = Launch::without_cluster("a", "http://127.0.0.1:1");
    let refusal = launch.run(&["--cloud-map-rate=x=1/1"]).await?.stderr;
    let words = refusal.split(|c: char| !c.is_ascii_alphabetic());
    let is_operation = |word: &&str| {
        word.starts_with(char::is_uppercase)
            && word[1..].contains(char::is_uppercase)
            && word.contains(char::is_lowercase)
    };
    let operations: BTreeSet<String> = words.filter(is_operation).map(str::to_owned).collect();
    ensure!(
        operations.contains("DiscoverInstances"),
        "no operations are listed in {refusal}"
    );
    Ok(operations)
}

#[tokio::test]
async fn the_policies_allow_exactly_the_operations_of_the_code() -> Result<()> {
    let all = operations_of_the_code().await?;
    let without = |names: &[&str]| -> BTreeSet<String> {
        all.iter()
            .filter(|name| !names.contains(&name.as_str()))
            .cloned()
            .collect()
    };
    let mut full = without(&["DeleteNamespace"]);
    // It is never called, but a create with tags needs it.
    full.insert("TagResource".to_owned());
    assert_eq!(allowed_by("full")?, full);
    assert_eq!(
        allowed_by("prune")?,
        without(&["CreateHttpNamespace", "CreateService"])
    );
    let mut reading = without(&["GetNamespace", "GetOperation"]);
    reading.retain(|name| {
        ["List", "Get", "Discover"]
            .iter()
            .any(|verb| name.starts_with(verb))
    });
    assert_eq!(allowed_by("import-only")?, reading);

    let schema: Value = serde_json::from_str(&read(&format!("{CHART}/values.schema.json"))?)?;
    let rates = schema["properties"]["cloudMap"]["properties"]["rates"]["properties"].as_object();
    assert_eq!(
        rates
            .context("no rates")?
            .keys()
            .cloned()
            .collect::<BTreeSet<_>>(),
        all
    );
    Ok(())
}

/// Lines of `resource: verbs`, from the controller's ClusterRole.
async fn rights_with(values: &str) -> Result<Vec<String>> {
    let objects = render(&["--set", values]).await?;
    let rules = elements(&object(&objects, "ClusterRole", NAME)?["rules"]);
    let line = |rule: &Value| {
        format!(
            "{}: {}",
            texts(&rule["resources"]).join(" "),
            texts(&rule["verbs"]).join(" ")
        )
    };
    Ok(rules.iter().map(line).collect())
}

#[tokio::test]
async fn each_mode_gets_only_its_own_rights() -> Result<()> {
    let exporting = rights_with("mode=export,clusterId=0,clustersetId=prod").await?;
    assert_eq!(
        exporting,
        [
            "namespaces: list watch",
            "events: create patch",
            "services: list watch",
            "endpointslices: list watch",
            "serviceexports: list watch patch",
            "serviceexports/status: patch",
            "leases: get",
        ]
    );
    let importing = rights_with("mode=import,clusterId=a").await?;
    assert_eq!(
        importing,
        [
            "namespaces: list watch",
            "events: create patch",
            "clusterproperties: list watch",
            "services: get list watch create patch delete",
            "endpointslices: get list watch create patch delete",
            "serviceimports: list watch create patch delete",
            "serviceimports/status: patch",
        ]
    );
    for right in rights_with("mode=both").await? {
        assert!(
            exporting.contains(&right) || importing.contains(&right),
            "{right}"
        );
    }

    let integrated = "mode=export,clusterId=0,clustersetId=prod,externalNamespaces={ecs},autoExportSelector=mesh";
    let mut more = rights_with(integrated).await?;
    more.retain(|right| !exporting.contains(right));
    assert_eq!(
        more,
        [
            "endpointslices: create patch delete",
            "serviceexports: list watch patch create delete"
        ]
    );

    for role in render(&[]).await? {
        for rule in elements(&role["rules"]) {
            let rule_text = rule.to_string();
            assert!(
                !["*", "secrets", "pods", "nodes"]
                    .iter()
                    .any(|word| rule_text.contains(word)),
                "{rule}"
            );
            if rule["resources"] == json!(["leases"]) && rule["verbs"] != json!(["create"]) {
                assert_eq!(elements(&rule["resourceNames"]).len(), 1, "{rule}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn each_mode_works_under_its_service_account_and_its_policy_with_nothing_refused()
-> Result<()> {
    let lab = Lab::start(3).await?;
    let (both, exporter, importer) = (lab.a(), lab.b(), lab.c());
    both.set_identity("a", CLUSTERSET).await?;
    let mut controllers = Vec::new();
    for (cluster, policy, values) in [
        (both, "full", "cloudMap.tags.team=platform".to_owned()),
        (
            exporter,
            "full",
            format!(
                "mode=export,clusterId=b,clustersetId={CLUSTERSET},externalNamespaces={{ecs}},autoExportSelector=mesh"
            ),
        ),
        (
            importer,
            "import-only",
            format!("mode=import,clusterId=c,clustersetId={CLUSTERSET}"),
        ),
    ] {
        let permissions = Permissions::only(allowed_by(policy)?);
        lab.cloud_map
            .configure(|config| config.caller(cluster.name()).permissions = permissions);
        install(
            cluster,
            &[
                "--set=crds.install=false,cloudMap.emptyServiceTtl=1s",
                "--set",
                &values,
            ],
        )
        .await?;
        controllers.push(
            as_installed(lab.controller(cluster), cluster)
                .await?
                .start()
                .await?,
        );
    }
    controllers[0]
        .await_metric("cloudmap_mcs_leader", &[], |leads| leads == 1.0)
        .await?;
    let standby = as_installed(lab.controller(both), both)
        .await?
        .start()
        .await?;

    lab.create_namespace("shop").await?;
    let mut pods = both.export_service("shop/web", 2).await?;
    pods.extend(exporter.export_service("shop/web", 1).await?);
    for cluster in [both, importer] {
        cluster.await_ready("shop/web", &pods).await?;
    }

    // The optional reconcilers create, change and delete their objects too.
    let admin = lab.cloud_map.admin();
    admin.put_ecs_task("ecs", "orders", "one", "10.9.0.1", None);
    let annotations = json!({"cloudmap-mcs.internal/endpoints-from": "ecs/orders"});
    let metadata = json!({"name": "orders", "labels": {"mesh": "on"}, "annotations": annotations});
    exporter
        .create(
            Kind::SERVICE,
            "shop",
            &json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}}),
        )
        .await?;
    importer.await_import("shop/orders").await?;
    admin.set_health("ecs", "orders", "one", true);
    importer.await_ready("shop/orders", ["10.9.0.1"]).await?;
    let plain = json!({"metadata": {"labels": null, "annotations": null}});
    exporter
        .patch(Kind::SERVICE, "shop", "orders", &plain)
        .await?;
    exporter.await_no_export("shop/orders").await?;

    // A handover, an Event, and an update of each imported object.
    controllers[0].terminate().await?;
    standby
        .await_metric("cloudmap_mcs_leader", &[], |leads| leads == 1.0)
        .await?;
    pods.remove(0).remove().await?;
    for cluster in [both, exporter] {
        cluster
            .patch_service("shop/web", json!({"sessionAffinity": "ClientIP"}))
            .await?;
        cluster.export("shop/missing").await?;
        eventually("an Event", async || {
            cluster
                .events("shop/missing")
                .await?
                .pop()
                .context("there is none")
        })
        .await?;
    }
    for cluster in [both, importer] {
        cluster.await_ready("shop/web", &pods).await?;
        let derived = cluster.derived_service("shop/web").await?;
        cluster
            .await_object(Kind::SERVICE, "shop", name_of(&derived), |now| {
                now["spec"]["sessionAffinity"] == "ClientIP"
            })
            .await?;
    }

    for cluster in [both, exporter] {
        cluster.unexport("shop/web").await?;
        cluster.await_no_export("shop/web").await?;
    }
    lab.await_no_import("shop/web").await?;
    eventually("the empty service to be deleted", async || {
        ensure!(lab.cloud_map.admin().service("shop", "web").is_none());
        Ok(())
    })
    .await?;

    lab.clusters()
        .iter()
        .try_for_each(ensure_nothing_forbidden)?;
    let denied = lab
        .cloud_map
        .calls()
        .matching(|call| call.result.contains("AccessDenied"));
    assert!(denied.is_empty(), "{:?}", denied.per_operation());
    Ok(())
}

pub async fn may(
    cluster: &Cluster,
    user: &str,
    verb: &str,
    resource: &str,
    namespace: &str,
) -> Result<bool> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": user,
        "resourceAttributes": {
            "group": "multicluster.x-k8s.io", "resource": resource, "subresource": subresource, "verb": verb, "namespace": namespace,
        },
    }});
    let answer = cluster
        .post(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            &review,
        )
        .await?;
    Ok(answer["status"]["allowed"] == true)
}

#[tokio::test]
async fn users_and_coredns_read_imports_and_never_write_them() -> Result<()> {
    let lab = Lab::start(1).await?;
    let cluster = lab.a();
    install(cluster, &["--set=crds.install=false"]).await?;
    // Nothing aggregates roles at this level, so bind what the built-in ones would select.
    let roles = Kind::new(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "clusterroles",
    );
    for (aggregate, users) in [
        ("view", "--user=viewer --user=editor"),
        ("edit", "--user=editor"),
    ] {
        let selector = format!(
            "app.kubernetes.io/name={NAME},rbac.authorization.k8s.io/aggregate-to-{aggregate}=true"
        );
        for role in cluster.list(roles, "", &selector).await? {
            let name = text(&role["metadata"]["name"]);
            let command =
                format!("create rolebinding {name} -n default --clusterrole={name} {users}");
            cluster
                .kubectl(&command.split(' ').collect::<Vec<_>>())
                .await?
                .success()?;
        }
    }

    let coredns = "system:serviceaccount:kube-system:coredns";
    eventually("the bindings to hold", async || {
        ensure!(may(cluster, "editor", "create", "serviceexports", "default").await?);
        ensure!(may(cluster, "viewer", "list", "serviceimports", "default").await?);
        ensure!(may(cluster, coredns, "watch", "serviceimports", "").await?);
        Ok(())
    })
    .await?;
    assert!(!may(cluster, "viewer", "create", "serviceexports", "default").await?);
    for user in ["viewer", "editor", coredns] {
        for verb in ["create", "update", "patch", "delete"] {
            for resource in [
                "serviceimports",
                "serviceimports/status",
                "serviceexports/status",
            ] {
                assert!(
                    !may(cluster, user, verb, resource, "default").await?,
                    "{user} may {verb} {resource}"
                );
            }
        }
    }
    Ok(())
}
