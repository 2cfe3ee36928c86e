//! Files made from other files. With `UPDATE_GENERATED=1` this writes them; otherwise it compares.

use std::fmt::Write;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use mcs_lab::api::name_of;
use mcs_lab::tools::{self, repository};
use serde_json::Value;

use crate::support::{CHART, documents, files_in, read, render, template};

/// Labels that would claim a kustomize install for Helm.
const HELM_LABELS: [&str; 2] = ["app.kubernetes.io/managed-by", "helm.sh/chart"];

fn settle(path: &str, wanted: &str) -> Result<()> {
    let stored = read(path).unwrap_or_default();
    // Versions of Helm fold long lines differently.
    let same = stored == wanted
        || path.starts_with("config/") && documents(&stored).ok() == Some(documents(wanted)?);
    if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") && stored != wanted {
        return Ok(fs::write(repository().join(path), wanted)?);
    }
    ensure!(same, "{path} is out of date: run `make generate`");
    Ok(())
}

fn copy_crds_into_the_chart() -> Result<()> {
    let originals = files_in("crds")?;
    for path in &originals {
        settle(&format!("{CHART}/files/{path}"), &read(path)?)?;
    }
    let copies = files_in(&format!("{CHART}/files/crds"))?;
    ensure!(
        copies.len() == originals.len(),
        "one of {copies:?} is not in crds/: delete it"
    );
    Ok(())
}

async fn render_the_kustomize_bases() -> Result<()> {
    let header = format!("# Generated from {CHART} by `make generate`.\n");
    let (mut cluster, mut controller) = (header.clone(), header);
    let rendered = format!("\n{}", template(&[]).await?.success()?);
    for document in rendered
        .split("\n---\n")
        .filter(|document| !document.trim().is_empty())
    {
        let file = if document.contains("helm.sh/resource-policy: keep") {
            &mut cluster
        } else {
            &mut controller
        };
        writeln!(file, "---")?;
        for line in document.trim().lines() {
            let key = line.trim().split(':').next().unwrap_or_default();
            if key != "# Source" && !HELM_LABELS.contains(&key) {
                writeln!(file, "{line}")?;
            }
        }
    }
    settle("config/cluster/generated.yaml", &cluster)?;
    settle("config/controller/generated.yaml", &controller)
}

fn tabulate_the_values() -> Result<()> {
    let source = read(&format!("{CHART}/values.yaml"))?;
    let defaults = documents(&source)?.remove(0);
    let page = read("docs/values.md")?;
    let (introduction, _) = page
        .split_once(" -->\n")
        .context("docs/values.md has lost its marker")?;
    let mut page = format!("{introduction} -->\n");

    let (mut group, mut comment) = ("", None);
    for line in source
        .lines()
        .skip(1)
        .filter(|line| !line.is_empty() && !line.starts_with("  - "))
    {
        if let Some(title) = line.strip_prefix("## ") {
            write!(
                page,
                "\n## {title}\n\n| Value | Default | Meaning |\n| --- | --- | --- |\n"
            )?;
        } else if let Some(meaning) = line.trim().strip_prefix("# ") {
            ensure!(
                comment.replace(meaning).is_none(),
                "keep this comment to one line: {meaning}"
            );
        } else {
            let (key, rest) = line
                .trim()
                .split_once(':')
                .with_context(|| format!("not a value: {line}"))?;
            let Some(meaning) = comment.take() else {
                ensure!(rest.is_empty(), "{key} needs a comment");
                group = key;
                continue;
            };
            let (path, default) = if line.starts_with(' ') {
                (format!("{group}.{key}"), &defaults[group][key])
            } else {
                (key.to_owned(), &defaults[key])
            };
            let default = match rest.trim() {
                "" => default.to_string().replace(',', ", "),
                written => written.to_owned(),
            };
            writeln!(page, "| `{path}` | `{default}` | {meaning} |")?;
        }
    }
    settle("docs/values.md", &page)
}

fn without_helm_labels(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, _| !HELM_LABELS.contains(&key.as_str()));
        fields.values_mut().for_each(without_helm_labels);
    }
}

/// One test, since each step reads what the one before it writes.
#[tokio::test]
async fn the_chart_follows_the_crds_and_kustomize_and_the_manual_follow_the_chart() -> Result<()> {
    copy_crds_into_the_chart()?;
    render_the_kustomize_bases().await?;
    tabulate_the_values()?;

    let mut built = documents(
        &tools::run("kustomize", &["build", "config/default"])
            .await?
            .success()?,
    )?;
    built.retain(|object| object["kind"] != "Namespace");
    let mut rendered = render(&[]).await?;
    rendered.iter_mut().for_each(without_helm_labels);
    for objects in [&mut built, &mut rendered] {
        objects.sort_by_key(|object| (object["kind"].to_string(), name_of(object).to_owned()));
    }
    assert_eq!(built, rendered);
    Ok(())
}
