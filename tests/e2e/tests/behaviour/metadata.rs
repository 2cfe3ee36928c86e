//! Exported labels and annotations.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use mcs_lab::api::name_of;
use mcs_lab::{Cluster, Kind, Lab};
use serde_json::{Value, json};

use crate::support::*;

async fn export_with_spec(cluster: &Cluster, spec: Value) -> Result<mcs_lab::Pod> {
    cluster.create_service(WEB).await?;
    let pod = cluster.add_pod(WEB).await?;
    cluster.export_with(WEB, json!({"spec": spec})).await?;
    Ok(pod)
}

async fn change_spec(cluster: &Cluster, spec: Value) -> Result<Value> {
    cluster
        .patch(Kind::EXPORT, NAMESPACE, "web", &json!({"spec": spec}))
        .await
}

/// Waits until the import has exactly these labels and annotations, beside the controller's own.
async fn await_metadata(cluster: &Cluster, labels: Value, annotations: Value) -> Result<Value> {
    let without_marks = |map: &Value| -> Value {
        let entries = map.as_object().into_iter().flatten();
        let exported = entries
            .filter(|(key, _)| *key != MANAGED_BY && !key.starts_with("cloudmap-mcs.internal/"));
        exported
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    cluster
        .await_import_where(WEB, |import| {
            let metadata = &import["metadata"];
            without_marks(&metadata["labels"]) == labels
                && without_marks(&metadata["annotations"]) == annotations
        })
        .await
}

/// Text that does not compress to less than half.
fn noise(length: usize) -> String {
    let word = |index: usize| {
        let mut hasher = DefaultHasher::new();
        index.hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    (0..length / 16).map(word).collect()
}

#[tokio::test]
async fn only_exported_metadata_reaches_the_import_and_what_others_put_there_stays() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let spec = json!({"exportedLabels": {"team": "red", "tier": ""}, "exportedAnnotations": {"example.com/doc": "a b"}});
    export_with_spec(lab.a(), spec).await?;
    let private =
        json!({"metadata": {"labels": {"private": "yes"}, "annotations": {"private": "yes"}}});
    for kind in [Kind::SERVICE, Kind::EXPORT] {
        lab.a().patch(kind, NAMESPACE, "web", &private).await?;
    }
    for cluster in lab.clusters() {
        await_metadata(
            cluster,
            json!({"team": "red", "tier": ""}),
            json!({"example.com/doc": "a b"}),
        )
        .await?;
    }

    lab.b()
        .patch(
            Kind::IMPORT,
            NAMESPACE,
            "web",
            &json!({"metadata": {"labels": {"local": "yes"}}}),
        )
        .await?;
    let changed = change_spec(
        lab.a(),
        json!({"exportedLabels": {"team": "blue", "tier": null}, "exportedAnnotations": null}),
    )
    .await?;
    await_metadata(lab.a(), json!({"team": "blue"}), json!({})).await?;
    await_metadata(lab.b(), json!({"team": "blue", "local": "yes"}), json!({})).await?;
    let is_current =
        |condition: &Value| condition["observedGeneration"] == changed["metadata"]["generation"];
    lab.a()
        .await_object(Kind::EXPORT, NAMESPACE, "web", |export| {
            export["status"]["conditions"]
                .as_array()
                .is_some_and(|all| all.len() == 5 && all.iter().all(is_current))
        })
        .await
        .map(drop)
}

#[tokio::test]
async fn annotations_arrive_intact_in_any_script_with_line_breaks_and_over_1024_characters()
-> Result<()> {
    let (lab, controllers) = clusterset(2).await?;
    let annotations = json!({
        "scripts": "Grüße, 世界, мир, שלום, 🦀",
        "lines": " first\r\n\tsecond; \"third\" \\ \u{1b}[31m\n",
        "Example.com/Long": noise(3000),
        "repetitive": "長い".repeat(5000),
        "empty": "",
    });
    export_with_spec(lab.a(), json!({"exportedAnnotations": annotations})).await?;
    await_metadata(lab.b(), json!({}), annotations).await?;
    lab.a().await_condition(WEB, "Ready=True").await?;
    await_rest(&lab, &controllers).await
}

#[tokio::test]
async fn exported_metadata_cannot_replace_the_marks_of_ownership() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let spec = json!({
        "exportedLabels": {"team": "red", MANAGED_BY: "Helm", MCS_SERVICE: "other", SOURCE_CLUSTER: "other"},
        "exportedAnnotations": {"cloudmap-mcs.internal/origin": "other", "multicluster.k8s.aws/derived-service": "[]"},
    });
    let pod = export_with_spec(lab.a(), spec).await?;
    lab.await_ready(WEB, [&pod]).await?;
    let import = await_metadata(lab.b(), json!({"team": "red"}), json!({})).await?;
    assert_eq!(import["metadata"]["labels"][MANAGED_BY], "cloudmap-mcs");
    assert_ne!(
        import["metadata"]["annotations"]["cloudmap-mcs.internal/origin"],
        "other"
    );
    // Exported keys go no further than the import.
    for object in [
        lab.b().derived_service(WEB).await?,
        lab.b().imported_slices(WEB).await?.remove(0),
    ] {
        assert_eq!(
            object["metadata"]["labels"]["team"],
            Value::Null,
            "{}",
            name_of(&object)
        );
    }

    lab.a().unexport(WEB).await?;
    lab.await_no_import(WEB).await
}

#[tokio::test]
async fn an_importer_filters_exported_metadata_by_key() -> Result<()> {
    let lab = Lab::start(2).await?;
    lab.create_namespace(NAMESPACE).await?;
    let _exporter = lab.controller(lab.a()).start().await?;
    let filter = [
        "--import-metadata-allow=example.com/*,team",
        "--import-metadata-deny=example.com/secret",
    ];
    let _importer = lab.controller(lab.b()).flags(filter).start().await?;
    let all =
        json!({"team": "a", "teams": "b", "example.com/tier": "c", "example.com/secret": "d"});
    export_with_spec(
        lab.a(),
        json!({"exportedLabels": all, "exportedAnnotations": all}),
    )
    .await?;

    await_metadata(lab.a(), all.clone(), all).await?;
    let admitted = json!({"team": "a", "example.com/tier": "c"});
    await_metadata(lab.b(), admitted.clone(), admitted)
        .await
        .map(drop)
}

#[tokio::test]
async fn metadata_that_is_too_large_or_invalid_is_left_out_and_the_export_says_so() -> Result<()> {
    let (lab, _controllers) = clusterset(2).await?;
    let spec =
        json!({"exportedLabels": {"team": "red"}, "exportedAnnotations": {"huge": noise(8000)}});
    let pod = export_with_spec(lab.a(), spec).await?;
    let ready = lab.a().await_condition(WEB, "Ready=False/Failed").await?;
    assert!(ready.message.contains("limit of 3600"), "{}", ready.message);
    lab.await_ready(WEB, [&pod]).await?;
    await_metadata(lab.b(), json!({"team": "red"}), json!({})).await?;

    change_spec(
        lab.a(),
        json!({"exportedLabels": {"tier": "front", "not a key": "x"}, "exportedAnnotations": null}),
    )
    .await?;
    await_metadata(lab.b(), json!({"team": "red", "tier": "front"}), json!({})).await?;
    let ready = lab.a().await_condition(WEB, "Ready=False/Failed").await?;
    assert!(ready.message.contains("not a key"), "{}", ready.message);

    change_spec(lab.a(), json!({"exportedLabels": {"not a key": null}})).await?;
    lab.a().await_condition(WEB, "Ready=True").await.map(drop)
}
