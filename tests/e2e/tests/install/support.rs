//! Rendering and installing the chart, and running what the manual says.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
pub use mcs_e2e::manual::{documented, shell};
use mcs_lab::api::{elements, name_of, text};
pub use mcs_lab::skip_outside_ci;
use mcs_lab::tools::{self, repository};
use mcs_lab::{Cluster, Kind, Launch, Output};
use serde_json::Value;

pub const CHART: &str = "charts/cloudmap-mcs";
/// The release's name and namespace, as in the manual.
pub const MCS: &str = "mcs";
/// The name of the chart's objects.
pub const NAME: &str = "cloudmap-mcs";
pub const LEASE: &str = "aws-cloud-map-mcs-controller-for-k8s-lock";
pub const EVERY_VALUE: &str = "--values=tests/e2e/tests/install/every-value.yaml";
pub const POLICY_API: &str =
    "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy";

pub fn read(path: &str) -> Result<String> {
    fs::read_to_string(repository().join(path)).with_context(|| format!("cannot read {path}"))
}

/// The files in one of the repository's folders, as paths from its root.
pub fn files_in(folder: &str) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(repository().join(folder))? {
        files.push(format!("{folder}/{}", entry?.file_name().display()));
    }
    files.sort();
    Ok(files)
}

pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    let mut all: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    all.retain(|document| !document.is_null());
    Ok(all)
}

pub async fn template(arguments: &[&str]) -> Result<Output> {
    tools::run(
        "helm",
        &[&["template", MCS, CHART, "-n", MCS], arguments].concat(),
    )
    .await
}

pub async fn render(arguments: &[&str]) -> Result<Vec<Value>> {
    documents(&template(arguments).await?.success()?)
}

pub async fn install(cluster: &Cluster, arguments: &[&str]) -> Result<String> {
    let command = ["install", MCS, CHART, "-n", MCS, "--create-namespace"];
    cluster
        .helm(&[&command, arguments].concat())
        .await?
        .success()
}

pub fn object<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    objects
        .iter()
        .find(|object| object["kind"] == kind && name_of(object) == name)
        .with_context(|| format!("there is no {kind} {name}"))
}

pub fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

pub fn variables(deployment: &Value) -> BTreeMap<String, String> {
    elements(&container(deployment)["env"])
        .iter()
        .map(|variable| (text(&variable["name"]), text(&variable["value"])))
        .collect()
}

pub fn texts(array: &Value) -> Vec<String> {
    elements(array).iter().map(text).collect()
}

/// Gives a controller the settings and the service account of the installed Deployment.
pub async fn as_installed(launch: Launch, cluster: &Cluster) -> Result<Launch> {
    let deployment = cluster.get(Kind::DEPLOYMENT, MCS, NAME).await?;
    let account = text(&deployment["spec"]["template"]["spec"]["serviceAccountName"]);
    let launch = launch
        .without_identity_flags()
        .user(&cluster.service_account_user(MCS, &account).await?)
        .flags(texts(&container(&deployment)["args"]))
        // A pod would know its own namespace.
        .env("CLOUDMAP_MCS_LEADER_ELECTION_NAMESPACE", MCS);
    let launch = variables(&deployment)
        .iter()
        .fold(launch, |launch, (name, value)| launch.env(name, value));
    // It runs on this machine, and the pods are made up.
    Ok(launch.env(mcs_lab::CHECKS, "false"))
}

pub fn ensure_nothing_forbidden(cluster: &Cluster) -> Result<()> {
    let mut requests = cluster.requests()?;
    requests.retain(|request| request.user == format!("system:serviceaccount:{MCS}:{NAME}"));
    ensure!(!requests.is_empty(), "the service account made no request");
    requests.retain(|request| request.status == 403);
    ensure!(
        requests.is_empty(),
        "cluster {} refused {requests:#?}",
        cluster.name()
    );
    Ok(())
}

/// Runs the commands under a heading of the page on upgrade and removal.
pub async fn follow(cluster: &Cluster, heading: &str) -> Result<Output> {
    shell(
        cluster.kubeconfig(),
        &documented("upgrade-and-removal.md", heading)?,
    )
    .await
}

/// A program that the lab cannot install by itself. `None` means that the test is skipped.
pub fn debian_tool(program: &str, package: &str) -> Result<Option<PathBuf>> {
    let path = tools::find_installed(program);
    if path.is_none() {
        skip_outside_ci(&format!(
            "{program} is missing: install Debian's package {package}"
        ))?;
    }
    Ok(path)
}
