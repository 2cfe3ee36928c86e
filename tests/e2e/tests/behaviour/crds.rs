//! Our CRDs, and how they compare with upstream's.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::tools::repository;
use mcs_lab::{ClusterSpec, Crds, Kind, Lab, quick_cloud_map, skip};
use serde_json::{Value, json};

use crate::support::*;

const NO_UPSTREAM: &str = "the upstream CRDs are not beside the repository";

/// By name.
fn read_crds(folder: &Path) -> Result<BTreeMap<String, Value>> {
    let mut crds = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let crd: Value = serde_saphyr::from_str(&fs::read_to_string(entry?.path())?)?;
        crds.insert(name_of(&crd).to_owned(), crd);
    }
    Ok(crds)
}

/// Every field of a schema by its path, with its type and all its constraints.
fn collect_fields(path: &str, schema: &Value, fields: &mut BTreeMap<String, Value>) {
    let mut constraints = serde_json::Map::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let constraint = match keyword.as_str() {
            // `nullable` only decides whether an explicit null is kept or dropped.
            "description" | "title" | "nullable" => continue,
            "properties" => {
                for (name, property) in value.as_object().into_iter().flatten() {
                    collect_fields(&format!("{path}.{name}"), property, fields);
                }
                continue;
            }
            "items" | "additionalProperties" => {
                collect_fields(&format!("{path}[]"), value, fields);
                continue;
            }
            "required" | "enum" => json!(sorted(elements(value).iter().map(text))),
            _ => value.as_f64().map_or_else(|| value.clone(), Value::from),
        };
        constraints.insert(keyword.clone(), constraint);
    }
    fields.insert(path.to_owned(), constraints.into());
}

fn fields_of(version: &Value) -> BTreeMap<String, Value> {
    let mut fields = BTreeMap::new();
    collect_fields("", &version["schema"]["openAPIV3Schema"], &mut fields);
    // The API server gives every kind these, whether its schema lists them or not.
    fields.retain(|path, _| !matches!(path.as_str(), ".apiVersion" | ".kind" | ".metadata"));
    fields
}

#[test]
fn our_schemas_have_every_upstream_field_and_only_endpoint_slice_objects_besides() -> Result<()> {
    let Some(Crds::Files(folders)) = Crds::upstream() else {
        return skip(NO_UPSTREAM);
    };
    let (ours, upstream) = (
        read_crds(&repository().join("crds"))?,
        read_crds(&folders[0])?,
    );
    assert_eq!(upstream.len(), 2);
    for (name, theirs) in &upstream {
        let (ours, theirs) = (
            &ours.get(name).context(name.clone())?["spec"],
            &theirs["spec"],
        );
        for pointer in [
            "/group",
            "/scope",
            "/names/kind",
            "/names/plural",
            "/names/singular",
            "/names/shortNames",
        ] {
            assert_eq!(
                ours.pointer(pointer),
                theirs.pointer(pointer),
                "{name} {pointer}"
            );
        }
        assert_eq!(
            elements(&ours["versions"]).len(),
            elements(&theirs["versions"]).len()
        );
        for (ours, theirs) in elements(&ours["versions"])
            .iter()
            .zip(elements(&theirs["versions"]))
        {
            for property in ["name", "served", "storage", "subresources"] {
                assert_eq!(ours[property], theirs[property], "{name} {property}");
            }
            let mut extra = fields_of(ours);
            for (path, constraints) in fields_of(theirs) {
                assert_eq!(extra.remove(&path), Some(constraints), "{name} {path}");
            }
            let allowed = name
                .starts_with("serviceimports")
                .then_some(".status.endpointSliceObjects");
            assert!(extra.keys().eq(allowed), "{name} has {extra:#?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn it_runs_on_the_upstream_crds_without_cluster_properties_and_without_a_status_loop()
-> Result<()> {
    let Some(upstream) = Crds::upstream() else {
        return skip(NO_UPSTREAM);
    };
    let specs = [ClusterSpec::with_crds(upstream), ClusterSpec::default()];
    let lab = Lab::start_with(&specs, quick_cloud_map()).await?;
    assert_eq!(lab.a().list(Kind::CRD, "", "").await?.len(), 2);
    lab.create_namespace(NAMESPACE).await?;
    let controllers = lab.start_controllers().await?;
    let mut pods = lab.a().export_service(WEB, 1).await?;
    pods.push(export_one_pod(lab.b(), WEB, json!({"sessionAffinity": "ClientIP"})).await?);
    lab.await_ready(WEB, &pods).await?;
    lab.a().await_condition(WEB, "Ready=True/Exported").await?;
    lab.a()
        .await_condition(WEB, "Conflict=True/SessionAffinityConflict")
        .await?;
    lab.a().await_import_condition(WEB, "Ready=True").await?;

    await_rest(&lab, &controllers).await?;
    let import = lab.a().import(WEB).await?;
    assert_eq!(sources(&import), ["a", "b"]);
    assert_eq!(
        import["status"]["endpointSliceObjects"],
        Value::Null,
        "that schema prunes it"
    );
    assert_eq!(complaints(&controllers[0]), [""; 0]);
    ensure_no_writes(&lab, async {
        controllers[0].restart().await?;
        await_rest(&lab, &controllers).await
    })
    .await??;

    for cluster in lab.clusters() {
        cluster.unexport(WEB).await?;
    }
    lab.await_no_import(WEB).await
}

#[tokio::test]
async fn both_versions_are_served_and_kubectl_shows_useful_columns_under_the_short_names()
-> Result<()> {
    let (lab, _controllers) = clusterset(1).await?;
    let beta = |kind: Kind| Kind {
        api_version: "multicluster.x-k8s.io/v1beta1",
        ..kind
    };
    lab.a().create_service(WEB).await?;
    // The guide's export has no spec.
    lab.a()
        .create(
            beta(Kind::EXPORT),
            NAMESPACE,
            &json!({"metadata": {"name": "web"}}),
        )
        .await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    lab.a().await_condition(WEB, "Conflict=False").await?;
    lab.a().await_import_condition(WEB, "Ready=True").await?;
    let (alpha, beta) = (
        lab.a().import(WEB).await?,
        lab.a().get(beta(Kind::IMPORT), NAMESPACE, "web").await?,
    );
    assert_eq!(
        (&alpha["spec"], &alpha["status"]),
        (&beta["spec"], &beta["status"])
    );

    let ips = beta["spec"]["ips"].to_string();
    let export_columns = [
        ["NAME", "VALID", "READY", "CONFLICT"],
        ["web", "True", "True", "False"],
    ];
    let import_columns = [
        ["NAME", "TYPE", "IP", "READY"],
        ["web", "ClusterSetIP", &ips, "True"],
    ];
    for (name, expected) in [("svcex", export_columns), ("svcim", import_columns)] {
        let table = lab
            .a()
            .kubectl(&["get", name, "--namespace", NAMESPACE])
            .await?
            .success()?;
        let rows: Vec<Vec<&str>> = table
            .lines()
            .map(|row| row.split_whitespace().take(4).collect())
            .collect();
        assert_eq!(rows, expected, "{table}");
    }
    Ok(())
}

#[tokio::test]
async fn the_definitions_carry_upstreams_marks_and_a_property_needs_a_value() -> Result<()> {
    let lab = Lab::start(1).await?;
    for kind in [Kind::EXPORT, Kind::IMPORT] {
        let crd = lab
            .a()
            .get(
                Kind::CRD,
                "",
                &format!("{}.multicluster.x-k8s.io", kind.resource),
            )
            .await?;
        let labels = &crd["metadata"]["labels"];
        assert_eq!(labels["multicluster.x-k8s.io/release-version"], "v0.5.2");
        assert!(labels["multicluster.x-k8s.io/crd-schema-revision"].is_string());
        assert_eq!(crd["status"]["storedVersions"], json!(["v1beta1"]));
    }

    let crd = lab
        .a()
        .get(Kind::CRD, "", "clusterproperties.about.k8s.io")
        .await?;
    assert_eq!(crd["spec"]["scope"], "Cluster");
    let approval = &crd["metadata"]["annotations"]["api-approved.kubernetes.io"];
    assert_eq!(
        approval,
        "https://github.com/kubernetes/enhancements/pull/3084"
    );
    let property =
        |value: &str| json!({"metadata": {"name": "example.com"}, "spec": {"value": value}});
    for api_version in ["about.k8s.io/v1alpha1", "about.k8s.io/v1beta1"] {
        let kind = Kind {
            api_version,
            ..Kind::CLUSTER_PROPERTY
        };
        lab.a().apply(kind, "", &property("blue")).await?;
        assert!(lab.a().apply(kind, "", &property("")).await.is_err());
    }
    Ok(())
}
