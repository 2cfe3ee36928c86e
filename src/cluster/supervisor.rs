//! Sits between a `watcher` and the API server, and notices a watch that would miss changes.
//!
//! A quiet watch and a dead one look alike, and a watch that resumes at a version which a restored
//! etcd has not reached is accepted and skips everything up to it. So:
//!
//! | The watch | Means | Next |
//! |---|---|---|
//! | ends at its timeout | the cache is current | resume |
//! | ends early, or breaks | unknown | resume if the API server can replay the last change, else list |
//! | outlasts its timeout, and delivers nothing | the connection is dead | list, on new connections |
//! | cannot be opened | the API server may return with older data | list |

use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::BodyExt;
use kube::api::{DynamicObject, WatchEvent};
use kube::client::Body;
use kube::core::Status;
use kube::{Client, ResourceExt};
use kube_runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use super::api_server::ApiServer;
use super::connection::Generation;

/// A watch is asked to end this long after the cache was last known to be current.
const WATCH_SECONDS: u64 = 30;
const MIN_WATCH_SECONDS: u64 = 2;
/// How late that end may come, or how long after the last event of a backlog. With it, a dead watch is
/// still replaced before its cache counts as stale.
const END_GRACE: Duration = Duration::from_secs(20);
/// A replay that takes longer is taken for a silent watch.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(5);
/// Allows for the API server's clock running faster than ours.
const END_TOLERANCE: Duration = Duration::from_millis(500);
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

/// What the next watch request must do first.
#[derive(Clone, Copy, Default)]
enum Next {
    #[default]
    Resume,
    Verify,
    /// With the reason, a label of `kubernetes_relists_total`.
    List(&'static str),
}

#[derive(Default)]
struct State {
    next: Next,
    /// The connection's generation when the last list began.
    listed_in: Generation,
    /// The version of the newest change in that list or since.
    newest: Option<u64>,
    last_event: Option<Instant>,
}

pub(crate) struct Supervisor {
    kind: &'static str,
    server: ApiServer,
    state: Mutex<State>,
}

impl Supervisor {
    pub(crate) fn new(kind: &'static str, server: &ApiServer) -> Arc<Self> {
        Arc::new(Self {
            kind,
            server: server.clone(),
            state: Mutex::default(),
        })
    }

    /// The client for the watcher. It answers 410 Gone to a watch that must not resume.
    pub(crate) fn client(self: &Arc<Self>) -> Client {
        let this = self.clone();
        let service = tower::service_fn(move |request| this.clone().send(request));
        Client::new(service, self.server.client.default_namespace())
    }

    /// For each event of the watcher.
    pub(crate) fn observe(&self, event: &Event<impl ResourceExt>) {
        let state = &mut *self.state.lock();
        match event {
            Event::Init => {
                *state = State::default();
                state.listed_in = self.server.connection.generation();
            }
            Event::InitDone => self.server.freshness.confirm(self.kind),
            Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) => {
                let version = object.resource_version();
                state.newest = version.and_then(|text| text.parse().ok()).max(state.newest);
                state.last_event = Some(Instant::now());
            }
        }
    }

    async fn send(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> kube::Result<Response<axum::body::Body>> {
        let query = request.uri().query().unwrap_or_default();
        if !query.contains("watch=true") {
            let response = self.server.client.send(request).await?;
            return Ok(response.map(axum::body::Body::new));
        }
        let (generation, head) = (self.server.connection.generation(), request.into_parts().0);
        let answer = timeout(OPEN_TIMEOUT, self.open(&head, generation)).await;
        let answer = answer.unwrap_or_else(|_| {
            self.server.connection.reconnect(generation);
            let message = format!("the API server did not open a watch within {OPEN_TIMEOUT:?}");
            Err(kube::Error::Service(message.into()))
        });
        let is_unreachable = match &answer {
            Ok(response) => response.status().is_server_error(),
            Err(kube::Error::Api(status)) => status.code >= 500,
            Err(_) => true,
        };
        if is_unreachable {
            self.state.lock().next = Next::List("unreachable");
        }
        answer
    }

    async fn open(
        self: &Arc<Self>,
        head: &Parts,
        generation: Generation,
    ) -> kube::Result<Response<axum::body::Body>> {
        if let Some(reason) = self.reason_to_list(head, generation).await? {
            let relists = &self.server.metrics.kubernetes_relists_total;
            relists.with_label_values(&[reason]).inc();
            let gone =
                Status::failure("the watch may have missed changes", "Expired").with_code(410);
            return Err(kube::Error::Api(gone.boxed()));
        }
        self.state.lock().next = Next::Verify;
        let age = self.server.freshness.age(self.kind).as_secs();
        let seconds = WATCH_SECONDS.saturating_sub(age).max(MIN_WATCH_SECONDS);
        let (sent, lasts) = (Instant::now(), Duration::from_secs(seconds));
        let request = with_parameters(head, &[("timeoutSeconds", seconds)])?;
        let response = self.server.client.send(request.map(Body::from)).await?;
        if !response.status().is_success() {
            return Ok(response.map(axum::body::Body::new));
        }

        let this = self.clone();
        let ended = async move {
            if sent.elapsed() + END_TOLERANCE >= lasts {
                this.server.freshness.confirm(this.kind);
                this.state.lock().next = Next::Resume;
            }
        };
        let ended = stream::once(ended).filter_map(|()| ready(None));
        let abandoned = self.clone().abandon(Instant::now() + lasts, generation);
        Ok(response.map(|body| {
            let events = body.into_data_stream().chain(ended).take_until(abandoned);
            axum::body::Body::from_stream(events)
        }))
    }

    /// Completes when an open watch must be given up.
    async fn abandon(self: Arc<Self>, ends: Instant, generation: Generation) {
        let overdue = async {
            let due = || {
                self.state
                    .lock()
                    .last_event
                    .map_or(ends, |last| last.max(ends))
                    + END_GRACE
            };
            while Instant::now() < due() {
                sleep_until(due()).await;
            }
        };
        tokio::select! {
            biased;
            () = overdue => {}
            () = self.server.connection.superseded(generation) => return,
        }
        warn!(
            "the watch of {} objects went silent, so they are listed again on a new connection. If this recurs, check the network to the API server",
            self.kind
        );
        self.state.lock().next = Next::List("silent");
        self.server.connection.reconnect(generation);
    }

    async fn reason_to_list(
        &self,
        head: &Parts,
        generation: Generation,
    ) -> kube::Result<Option<&'static str>> {
        let State {
            next,
            listed_in,
            newest,
            ..
        } = *self.state.lock();
        Ok(match (next, newest) {
            (Next::List(reason), _) => Some(reason),
            _ if listed_in.restores != generation.restores => Some("restored"),
            (Next::Verify, Some(version)) => {
                let Ok(replayed) = timeout(REPLAY_TIMEOUT, self.can_replay(head, version)).await
                else {
                    self.server.connection.reconnect(generation);
                    return Ok(Some("silent"));
                };
                if replayed? {
                    return Ok(None);
                }
                if self.server.connection.report_restore(generation) {
                    warn!(
                        "the API server lacks a change that it delivered earlier, as after a restore of etcd. Everything is listed again"
                    );
                }
                Some("restored")
            }
            _ => None,
        })
    }

    /// Whether a watch from just before `version` starts with that event. It needs no list, and no
    /// further right. An API server that no longer keeps the event is past it, which will do.
    async fn can_replay(&self, head: &Parts, version: u64) -> kube::Result<bool> {
        let parameters = [
            ("resourceVersion", version.saturating_sub(1)),
            ("timeoutSeconds", MIN_WATCH_SECONDS),
        ];
        let request = with_parameters(head, &parameters)?;
        let events = self
            .server
            .client
            .request_events::<DynamicObject>(request)
            .await?;
        match pin!(events).next().await.transpose()? {
            Some(
                WatchEvent::Added(object)
                | WatchEvent::Modified(object)
                | WatchEvent::Deleted(object),
            ) => Ok(object.resource_version() == Some(version.to_string())),
            Some(WatchEvent::Error(status)) if status.code == 410 => Ok(true),
            Some(WatchEvent::Error(status)) => Err(kube::Error::Api(status)),
            Some(WatchEvent::Bookmark(_)) | None => Ok(false),
        }
    }
}

/// The same request, with other values for some of its query's parameters.
fn with_parameters(head: &Parts, parameters: &[(&str, u64)]) -> kube::Result<Request<Vec<u8>>> {
    let pairs = head.uri.query().unwrap_or_default().split('&').map(|pair| {
        let name = pair.split('=').next();
        let new = parameters.iter().find(|(new, _)| Some(*new) == name);
        new.map_or(pair.into(), |(name, value)| format!("{name}={value}"))
    });
    let uri = format!(
        "{}?{}",
        head.uri.path(),
        pairs.collect::<Vec<_>>().join("&")
    );
    let mut request = Request::get(uri)
        .body(Vec::new())
        .map_err(kube::Error::HttpError)?;
    *request.headers_mut() = head.headers.clone();
    Ok(request)
}
