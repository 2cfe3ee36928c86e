//! A small HTTP client for loopback servers, made of kube's, which is built anyway.

use std::time::Duration;

use anyhow::{Context, Result};
use http::Request;
use kube::client::Body;
use kube::{Client, Config};

const TIMEOUT: Duration = Duration::from_secs(60);

/// An answer of any status.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// A client for a plain `http://` server.
pub fn client(url: &str) -> Result<Client> {
    let mut config = Config::new(url.parse()?);
    // Saves loading the system's certificates.
    config.root_cert = Some(Vec::new());
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

pub async fn get(client: &Client, path: &str) -> Result<Reply> {
    send(client, Request::get(path).body(Vec::new())?).await
}

pub async fn send(client: &Client, request: Request<Vec<u8>>) -> Result<Reply> {
    let what = format!("{} {}", request.method(), request.uri());
    let exchange = async {
        let response = client.send(request.map(Body::from)).await?;
        let status = response.status().as_u16();
        let body = response.into_body().collect_bytes().await?;
        anyhow::Ok(Reply {
            status,
            body: String::from_utf8_lossy(&body).into_owned(),
        })
    };
    tokio::time::timeout(TIMEOUT, exchange)
        .await
        .with_context(|| format!("{what} got no answer"))?
        .context(what)
}
