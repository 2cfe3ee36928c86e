//! The Kubernetes client, with a rate limit, deadlines and metrics around every request.

use std::sync::Arc;
use std::time::Duration;

use http::header::{HeaderValue, USER_AGENT};
use http::{Method, Request, Response};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject};
use kube::client::Body;
use kube::{Api, Client, Resource};
use kube_runtime::events::{Event, EventType, Recorder};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tower::BoxError;
use tracing::debug;

use super::connection::Connection;
use super::freshness::Freshness;
use super::server_clock::ServerClock;
use crate::api::marks;
use crate::model::{ServiceKey, printable};
use crate::tasks::{Bucket, Fence, WallClock};
use crate::telemetry::Metrics;
use crate::telemetry::logs::describe;

#[derive(Clone, Debug)]
pub(crate) struct ClientLimits {
    pub qps: f64,
    pub burst: u32,
    pub timeout: Duration,
    pub list_timeout: Duration,
    pub page_size: u32,
}

#[derive(Clone)]
pub(crate) struct ApiServer {
    pub client: Client,
    pub page_size: u32,
    pub connection: Connection,
    pub freshness: Arc<Freshness>,
    pub metrics: Arc<Metrics>,
    clock: Arc<ServerClock>,
}

/// Custom objects are read untyped, so that one which does not parse cannot fail a whole list.
pub(crate) fn custom_resource<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

pub(crate) fn all_custom<K: Resource<DynamicType = ()>>(client: Client) -> Api<DynamicObject> {
    Api::all_with(client, &custom_resource::<K>())
}

impl ApiServer {
    pub(crate) fn new(
        connection: Connection,
        limits: &ClientLimits,
        fence: Fence,
        metrics: Arc<Metrics>,
    ) -> Self {
        let namespace = connection.client().default_namespace().to_owned();
        let clock = Arc::<ServerClock>::default();
        let middleware = Arc::new(Middleware {
            connection: connection.clone(),
            clock: clock.clone(),
            bucket: Mutex::new(Bucket::new(limits.qps, limits.burst.into())),
            limits: limits.clone(),
            fence,
            metrics: metrics.clone(),
        });
        let service = tower::service_fn(move |request| middleware.clone().send(request));
        Self {
            client: Client::new(service, namespace),
            page_size: limits.page_size,
            connection,
            freshness: Arc::default(),
            metrics,
            clock,
        }
    }

    /// A client on the same connections, with a rate limit of its own and without the fence.
    pub(crate) fn unfenced(&self, limits: &ClientLimits) -> Self {
        let (connection, metrics) = (self.connection.clone(), self.metrics.clone());
        Self {
            freshness: self.freshness.clone(),
            ..Self::new(connection, limits, Fence::default(), metrics)
        }
    }

    /// The API server's time of day, once an answer has had a date.
    pub(crate) fn clock(&self) -> Option<WallClock> {
        self.clock.reading()
    }

    pub(crate) fn all_custom<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        all_custom::<K>(self.client.clone())
    }

    pub(crate) fn custom<K: Resource<DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &custom_resource::<K>())
    }

    /// Records a warning Event. Conditions and logs say the same, so losing one is no failure.
    pub(crate) async fn warn<K: Resource<DynamicType = ()>>(
        &self,
        key: &ServiceKey,
        uid: Option<&str>,
        reason: &str,
        message: &str,
    ) {
        let regarding = ObjectReference {
            api_version: Some(K::api_version(&()).into()),
            kind: Some(K::kind(&()).into()),
            namespace: Some(key.namespace().into()),
            name: Some(key.name().into()),
            uid: uid.map(Into::into),
            ..ObjectReference::default()
        };
        let event = Event {
            type_: EventType::Warning,
            reason: reason.into(),
            note: Some(printable(message)),
            action: "Reconcile".into(),
            secondary: None,
        };
        // A recorder that is kept would fold a new message into an old Event's count.
        let recorder = Recorder::new(self.client.clone(), marks::CONTROLLER.into());
        if let Err(error) = recorder.publish(&event, &regarding).await {
            debug!(service = %key, error = describe(&error), "an Event was not recorded");
        }
    }
}

struct Middleware {
    connection: Connection,
    clock: Arc<ServerClock>,
    /// tokio's lock is fair, so requests pass in the order in which they came.
    bucket: Mutex<Bucket>,
    limits: ClientLimits,
    fence: Fence,
    metrics: Arc<Metrics>,
}

impl Middleware {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        // The API server takes a write's field manager from it.
        (request.headers_mut()).insert(USER_AGENT, HeaderValue::from_static(marks::CONTROLLER));
        let verb = verb(request.method(), request.uri().query().unwrap_or_default());
        if verb != "watch" {
            let mut bucket = self.bucket.lock().await;
            let ready_at = bucket.ready_at(Instant::now());
            if ready_at > Instant::now() {
                sleep_until(ready_at).await;
            }
            bucket.take(Instant::now());
        }
        if request.method() != Method::GET {
            self.fence.pass().await;
        }
        let (deadline, flag) = match verb {
            "list" | "watch" => (self.limits.list_timeout, "--kube-api-list-timeout"),
            _ => (self.limits.timeout, "--kube-api-timeout"),
        };
        let (started, generation) = (Instant::now(), self.connection.generation());
        let exchange = async {
            let response = self.connection.client().send(request).await?;
            self.clock.observe(response.headers(), started.elapsed());
            if verb == "watch" {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            Ok(Response::from_parts(
                head,
                body.collect_bytes().await?.into(),
            ))
        };
        let outcome: Result<_, BoxError> = timeout(deadline, exchange).await.unwrap_or_else(|_| {
            self.connection.reconnect(generation);
            let deadline = humantime::format_duration(deadline);
            Err(format!("the API server did not answer within {deadline} ({flag})").into())
        });

        let status = outcome.as_ref().ok().map(Response::status);
        let code = status.as_ref().map_or("error", |status| status.as_str());
        let metrics = &self.metrics;
        metrics
            .kubernetes_requests_total
            .with_label_values(&[verb, code])
            .inc();
        if verb != "watch" {
            let durations = metrics
                .kubernetes_request_duration_seconds
                .with_label_values(&[verb]);
            durations.observe(started.elapsed().as_secs_f64());
        }
        outcome
    }
}

/// Every list of ours is paged, which distinguishes it from a get.
fn verb(method: &Method, query: &str) -> &'static str {
    let has = |start: &str| query.split('&').any(|pair| pair.starts_with(start));
    match *method {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if has("watch=true") => "watch",
        _ if has("limit=") => "list",
        _ => "get",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(delay: Duration, fence: Fence) -> Client {
        let slow = tower::service_fn(move |_| async move {
            tokio::time::sleep(delay).await;
            Ok::<_, BoxError>(Response::new(Body::empty()))
        });
        let limits = ClientLimits {
            qps: 2.0,
            burst: 3,
            timeout: Duration::from_secs(10),
            list_timeout: Duration::from_secs(60),
            page_size: 500,
        };
        let metrics = Arc::new(Metrics::new().unwrap());
        let client = Client::new(slow, "default");
        let connection = Connection::new(move || Ok(client.clone())).unwrap();
        ApiServer::new(connection, &limits, fence, metrics).client
    }

    async fn send(client: &Client, method: Method, uri: &str) -> Result<(), String> {
        let request = Request::builder()
            .method(method)
            .uri(uri)
            .body(Body::empty());
        let response = client.send(request.unwrap()).await;
        response.map(drop).map_err(|error| describe(&error))
    }

    #[tokio::test(start_paused = true)]
    async fn requests_beyond_the_burst_keep_to_the_rate() {
        let (client, start) = (client(Duration::ZERO, Fence::default()), Instant::now());
        for _ in 0..13 {
            send(&client, Method::GET, "/a").await.unwrap();
        }
        assert_eq!(start.elapsed().as_secs(), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_has_a_deadline_of_its_own() {
        let client = client(Duration::from_secs(30), Fence::default());
        assert_eq!(send(&client, Method::GET, "/a?&limit=500").await, Ok(()));
        let error = send(&client, Method::GET, "/a").await.unwrap_err();
        assert!(error.contains("within 10s (--kube-api-timeout)"), "{error}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_closed_fence_stops_writes_alone() {
        let fence = Fence::default();
        fence.open_until(Instant::now());
        let client = client(Duration::ZERO, fence);
        assert_eq!(send(&client, Method::GET, "/a").await, Ok(()));
        let write = timeout(Duration::from_secs(600), send(&client, Method::POST, "/a"));
        assert!(write.await.is_err());
    }
}
