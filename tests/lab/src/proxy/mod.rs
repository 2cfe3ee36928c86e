//! A proxy in front of an API server, to make it slow, failing or forgetful for one controller.

mod requests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use http::{StatusCode, header};
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

pub use self::requests::{ProxiedRequest, Requests};
use crate::cluster::{Cluster, User};
use crate::kubeconfig;
use crate::process::scratch_folder;

/// Give [`Self::user`] to a controller's `Launch`. Until a fault is set, all requests pass.
pub struct ApiProxy {
    shared: Arc<Shared>,
    user: User,
    server: JoinHandle<io::Result<()>>,
    _folder: TempDir,
}

struct Shared {
    upstream: Client,
    faults: Mutex<Vec<(Requests, Fault)>>,
    requests: Mutex<Vec<ProxiedRequest>>,
    open_watches: Mutex<Vec<(ProxiedRequest, oneshot::Sender<Ending>)>>,
    held_watches: watch::Sender<Option<Requests>>,
}

#[derive(Clone, Copy)]
enum Fault {
    Delay(Duration),
    Fail(u16),
}

#[derive(Clone, Copy)]
enum Ending {
    Clean,
    Broken,
    Expired,
}

impl ApiProxy {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let upstream_user = cluster.new_user()?;
        let shared = Arc::new(Shared {
            upstream: kubeconfig::client(&upstream_user.kubeconfig).await?,
            faults: Mutex::default(),
            requests: Mutex::default(),
            open_watches: Mutex::default(),
            held_watches: watch::Sender::new(None),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let folder = scratch_folder("proxy")?;
        let server = json!({"server": format!("http://{}", listener.local_addr()?)});
        let kubeconfig =
            kubeconfig::write(folder.path(), "proxy", cluster.name(), &server, "unused")?;
        let router = Router::new().fallback(handle).with_state(shared.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self {
            shared,
            user: User {
                name: upstream_user.name,
                kubeconfig,
            },
            server,
            _folder: folder,
        })
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    /// Holds each such request back for `delay`. One whose client gives up is never passed on.
    pub fn delay(&self, requests: Requests, delay: Duration) {
        self.shared
            .faults
            .lock()
            .push((requests, Fault::Delay(delay)));
    }

    /// Answers each such request with this status, as the API server would.
    pub fn fail(&self, requests: Requests, status: u16) {
        self.shared
            .faults
            .lock()
            .push((requests, Fault::Fail(status)));
    }

    /// Keeps such watches open, present and future ones, but lets no event through.
    pub fn hold_watches(&self, watches: Requests) {
        self.shared.held_watches.send_replace(Some(watches));
    }

    /// Ends every delay, failure and hold. Held events then arrive.
    pub fn heal(&self) {
        self.shared.faults.lock().clear();
        self.shared.held_watches.send_replace(None);
    }

    /// Ends such open watches as their timeout would, and says how many there were.
    pub fn end_watches(&self, watches: Requests) -> usize {
        self.finish_watches(&watches, Ending::Clean)
    }

    /// Breaks the connections of such open watches.
    pub fn cut_watches(&self, watches: Requests) -> usize {
        self.finish_watches(&watches, Ending::Broken)
    }

    /// Ends such open watches with 410 Gone, which forces a list. Held events are lost.
    pub fn expire_watches(&self, watches: Requests) -> usize {
        self.finish_watches(&watches, Ending::Expired)
    }

    /// The requests of this pattern so far, oldest first.
    pub fn seen(&self, requests: Requests) -> Vec<ProxiedRequest> {
        self.shared
            .requests
            .lock()
            .iter()
            .filter(|request| requests.matches(request))
            .cloned()
            .collect()
    }

    fn finish_watches(&self, watches: &Requests, ending: Ending) -> usize {
        let mut open = self.shared.open_watches.lock();
        let chosen = open.extract_if(.., |(request, _)| watches.matches(request));
        chosen
            .filter_map(|(_, finish)| finish.send(ending).ok())
            .count()
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        self.server.abort();
        self.cut_watches(Requests::all());
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let seen = ProxiedRequest::parse(request.method(), request.uri());
    shared.requests.lock().push(seen.clone());
    let faults: Vec<Fault> = shared
        .faults
        .lock()
        .iter_mut()
        .filter_map(|(requests, fault)| requests.take(&seen).then_some(*fault))
        .collect();
    for fault in faults {
        match fault {
            Fault::Delay(delay) => tokio::time::sleep(delay).await,
            Fault::Fail(status) => return failure(status, "the lab's proxy refused this request"),
        }
    }
    forward(shared, seen, request)
        .await
        .unwrap_or_else(|error| failure(502, &format!("{error:#}")))
}

async fn forward(shared: Arc<Shared>, seen: ProxiedRequest, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    for name in [header::HOST, header::AUTHORIZATION, header::ACCEPT_ENCODING] {
        head.headers.remove(name);
    }
    // Watches are relayed by the line, so a Go client must get JSON too.
    if head
        .headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("protobuf"))
    {
        head.headers.remove(header::ACCEPT);
    }
    let body = axum::body::to_bytes(body, usize::MAX).await?.to_vec();
    let response = shared
        .upstream
        .send(http::Request::from_parts(head, body.into()))
        .await?
        .map(Body::new);
    if seen.verb != "watch" || !response.status().is_success() {
        return Ok(response);
    }
    let (head, events) = response.into_parts();
    let (mut client, relayed) = mpsc::channel(1);
    let (finish, finished) = oneshot::channel();
    shared.open_watches.lock().push((seen.clone(), finish));
    tokio::spawn(async move {
        let ending = tokio::select! {
            biased;
            ending = finished => ending.unwrap_or(Ending::Broken),
            ending = relay(&shared, &seen, events, &mut client) => ending,
        };
        let last = match ending {
            Ending::Clean => return,
            Ending::Broken => Err(io::Error::other("the watch was cut")),
            Ending::Expired => {
                let event = json!({"type": "ERROR", "object": status_object(410, "too old resource version")});
                Ok(Bytes::from(format!("{event}\n")))
            }
        };
        let _ = client.send(last).await;
    });
    Ok(Response::from_parts(head, Body::from_stream(relayed)))
}

/// Passes on whole lines only, so that a watch can end between any two events.
async fn relay(
    shared: &Shared,
    seen: &ProxiedRequest,
    events: Body,
    client: &mut mpsc::Sender<io::Result<Bytes>>,
) -> Ending {
    let mut held = shared.held_watches.subscribe();
    let mut chunks = events.into_data_stream();
    let mut pending = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let Ok(chunk) = chunk else {
            return Ending::Broken;
        };
        pending.extend_from_slice(&chunk);
        let Some(last_newline) = pending.iter().rposition(|byte| *byte == b'\n') else {
            continue;
        };
        let lines: Vec<u8> = pending.drain(..=last_newline).collect();
        let released = held
            .wait_for(|held| held.as_ref().is_none_or(|watches| !watches.matches(seen)))
            .await
            .is_ok();
        if !released || client.send(Ok(lines.into())).await.is_err() {
            return Ending::Broken;
        }
    }
    Ending::Clean
}

fn failure(status: u16, message: &str) -> Response {
    let code = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let body = status_object(status, message).to_string();
    let mut response = (code, [(header::CONTENT_TYPE, "application/json")], body).into_response();
    if code == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    }
    response
}

fn status_object(status: u16, message: &str) -> Value {
    let reason = match status {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "reason": reason, "message": message})
}
