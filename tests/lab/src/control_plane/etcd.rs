//! Calls to a control plane's etcd, through its JSON gateway.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Request;
use kube::Client;
use serde_json::{Value, json};

use crate::web;

/// Replaces a text in a key's value by one as long, which keeps protobuf valid.
pub(super) async fn replace(etcd: &Client, key: &str, old: &str, new: &str) -> Result<()> {
    ensure!(
        !old.is_empty() && old.len() == new.len(),
        "{new:?} is not as long as {old:?}"
    );
    let found = call(etcd, "range", &json!({"key": BASE64.encode(key)})).await?;
    let value = found["kvs"][0]["value"].as_str();
    let mut value = BASE64.decode(value.with_context(|| format!("etcd has no {key}"))?)?;
    let start = value
        .windows(old.len())
        .position(|bytes| bytes == old.as_bytes())
        .with_context(|| format!("{key} does not hold {old}"))?;
    value[start..start + new.len()].copy_from_slice(new.as_bytes());
    let put = json!({"key": BASE64.encode(key), "value": BASE64.encode(value)});
    call(etcd, "put", &put).await.map(drop)
}

pub(super) async fn call(etcd: &Client, method: &str, body: &Value) -> Result<Value> {
    let reply = web::send(
        etcd,
        Request::post(format!("/v3/kv/{method}")).body(serde_json::to_vec(body)?)?,
    )
    .await?;
    ensure!(
        reply.status == 200,
        "etcd answered {}: {}",
        reply.status,
        reply.body
    );
    Ok(serde_json::from_str(&reply.body)?)
}
