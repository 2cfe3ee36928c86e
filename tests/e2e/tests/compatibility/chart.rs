//! The chart's values: their defaults, and what they render.

use std::fs;

use anyhow::{Context, Result};
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::process::scratch_folder;
use mcs_lab::tools::{self, repository};
use serde_json::{Map, Value, json};

use crate::golden::{self, for_each_field, keyed, remove, replaced, set};

const CHART: &str = "charts/cloudmap-mcs";

fn read_yaml(path: &str) -> Result<Value> {
    let yaml = fs::read_to_string(repository().join(path))?;
    Ok(serde_saphyr::from_str(&yaml)?)
}

/// The objects by kind and name, without what follows the code: rights, queries and schemas.
async fn render(values: &Value) -> Result<Value> {
    let folder = scratch_folder("values")?;
    let file = folder.path().join("values.json");
    fs::write(&file, values.to_string())?;
    let values = format!("--values={}", file.display());
    let yaml = tools::run("helm", &["template", "mcs", CHART, "-n", "mcs", &values])
        .await?
        .success()?;
    let documents: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
    let mut objects = Map::new();
    for mut object in documents.into_iter().filter(Value::is_object) {
        let kind = text(&object["kind"]);
        match kind.as_str() {
            "CustomResourceDefinition" => object = json!({"metadata": {"name": name_of(&object)}}),
            "ClusterRole" | "Role" | "ConfigMap" => remove(&mut object, &["rules", "data"]),
            "PrometheusRule" => {
                let groups = elements(&object["spec"]["groups"]).iter();
                let rules = groups.flat_map(|group| elements(&group["rules"]));
                let alerts = rules.filter(|rule| rule["alert"].is_string());
                let labels = alerts.map(|rule| (text(&rule["alert"]), rule["labels"].clone()));
                object["spec"] = labels.collect();
            }
            _ => {}
        }
        for_each_field(&mut object, &|key, value| match key {
            "env" | "volumes" | "volumeMounts" => *value = keyed(value, "name"),
            "args" => *value = set(elements(value).iter().map(text)),
            _ => {}
        });
        objects.insert(format!("{kind} {}", name_of(&object)), object);
    }
    replaced(&objects.into(), env!("CARGO_PKG_VERSION"), "<version>")
}

#[test]
fn every_value_keeps_its_default() -> Result<()> {
    let defaults = read_yaml(&format!("{CHART}/values.yaml"))?;
    golden::check("chart/defaults", defaults)
}

#[tokio::test]
async fn the_values_of_each_release_render_what_they_did() -> Result<()> {
    for (name, path) in [
        ("chart/with-defaults", format!("{CHART}/values.yaml")),
        (
            "chart/with-every-value",
            "tests/e2e/tests/install/every-value.yaml".into(),
        ),
    ] {
        if let Some(release) = golden::capturing() {
            let values = read_yaml(&path)?;
            let fixture = json!({"objects": render(&values).await?, "values": values});
            golden::capture(&release, name, &fixture)?;
        }
        for (release, fixture) in golden::fixtures(name)? {
            golden::ensure_kept(&fixture["objects"], &render(&fixture["values"]).await?)
                .with_context(|| format!("tests/releases/{release}/{name}.json"))?;
        }
    }
    Ok(())
}
