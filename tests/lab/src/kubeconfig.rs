//! Kubeconfig files, and clients made from them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

/// Writes `<folder>/<file>.kubeconfig`. `server` is the entry's `cluster` object.
pub(crate) fn write(
    folder: &Path,
    file: &str,
    context: &str,
    server: &Value,
    token: &str,
) -> Result<PathBuf> {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "clusters": [{"name": context, "cluster": server}],
        "users": [{"name": context, "user": {"token": token}}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
    });
    let path = folder.join(format!("{file}.kubeconfig"));
    fs::write(&path, config.to_string())?;
    Ok(path)
}

/// The `cluster` object of a kubeconfig's first entry.
pub(crate) fn server(path: &Path) -> Result<Value> {
    Ok(serde_json::to_value(Kubeconfig::read_from(path)?)?["clusters"][0]["cluster"].take())
}

/// A client that neither retries nor uses the environment's proxy.
pub(crate) async fn client(path: &Path) -> Result<Client> {
    let file = Kubeconfig::read_from(path)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
