//! `/healthz`, `/readyz` and `/metrics`, all answered from memory.

use std::future::ready;
use std::io;
use std::str::FromStr;
use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::Metrics;

/// What the controller still waits for, if anything. Cloud Map does not affect it.
#[derive(Clone)]
pub struct Readiness(Arc<Mutex<Option<&'static str>>>);

impl Default for Readiness {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Some("starting"))))
    }
}

impl Readiness {
    pub fn wait_for(&self, what: &'static str) {
        *self.0.lock() = Some(what);
    }

    pub fn set_ready(&self) {
        *self.0.lock() = None;
    }
}

/// `HOST:PORT`, `:PORT` for every interface, or `0` for no server.
#[derive(Clone, Debug)]
pub enum BindAddress {
    Off,
    Everywhere(u16),
    Host(String, u16),
}

impl FromStr for BindAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write HOST:PORT, :PORT for every interface, or 0 to switch it off";
        if text == "0" {
            return Ok(Self::Off);
        }
        let (host, port) = text.rsplit_once(':').ok_or(FORM)?;
        let port = port.parse().map_err(|_| FORM)?;
        Ok(match host.trim_matches(['[', ']']) {
            "" => Self::Everywhere(port),
            host => Self::Host(host.into(), port),
        })
    }
}

impl BindAddress {
    pub async fn bind(&self) -> io::Result<Option<TcpListener>> {
        match self {
            Self::Off => Ok(None),
            Self::Host(host, port) => TcpListener::bind((host.as_str(), *port)).await.map(Some),
            // The IPv6 socket serves both families, but a host may have IPv6 switched off.
            Self::Everywhere(port) => match TcpListener::bind(("::", *port)).await {
                Ok(listener) => Ok(Some(listener)),
                Err(v6) => TcpListener::bind(("0.0.0.0", *port))
                    .await
                    .map(Some)
                    .map_err(|v4| io::Error::new(v4.kind(), format!("IPv4: {v4}; IPv6: {v6}"))),
            },
        }
    }
}

pub(crate) fn health_routes(readiness: Readiness) -> Router {
    let readyz = move || {
        ready(match *readiness.0.lock() {
            None => (StatusCode::OK, "ok\n".into()),
            Some(what) => (StatusCode::SERVICE_UNAVAILABLE, format!("{what}\n")),
        })
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
}

pub(crate) fn metrics_routes(metrics: Arc<Metrics>) -> Router {
    let scrape = move || {
        ready(match metrics.render() {
            Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        })
    };
    Router::new().route("/metrics", get(scrape))
}
