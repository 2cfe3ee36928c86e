//! HTTP requests as operations on the objects. One that the controller has not needed so far panics.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use http::header::DATE;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::jiff::fmt::rfc2822::DateTimePrinter;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tower::BoxError;

use super::objects::Refusal;
use super::{ApiServer, Author, Kind, Name, State, Trouble};

type Reply = Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;
type Lines = BoxStream<'static, String>;

impl ApiServer {
    pub(super) async fn serve(
        self,
        network: u64,
        request: Request<Body>,
    ) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
        let latency = || Duration::from_millis(self.0.lock().rng.u64(1..30));
        sleep(latency()).await;
        self.clone().hang_if_silenced(network).await;
        let answer = self.0.lock().answer(&head, body)?;
        let date =
            DateTimePrinter::new().timestamp_to_rfc9110_string(&self.objects().clock.now())?;
        sleep(latency()).await;
        let (code, lines) = match answer {
            Ok(lines) => (200, lines),
            Err(refusal) => (refusal.0, whole(&refusal.status())),
        };
        // The end of a reply is data too.
        let lines = lines.chain(stream::iter([String::new()]));
        let deliver = move |line: String| {
            self.clone()
                .hang_if_silenced(network)
                .map(|()| Ok(Frame::data(line.into())))
        };
        let frames = lines.then(deliver).boxed();
        let reply = Response::builder().status(code).header(DATE, date);
        Ok(reply.body(StreamBody::new(frames))?)
    }

    async fn hang_if_silenced(self, network: u64) {
        if network < self.0.lock().network {
            std::future::pending().await
        }
    }
}

fn whole(value: &Value) -> Lines {
    stream::iter([value.to_string()]).boxed()
}

fn parameter<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    let mut pairs = head.uri.query()?.split('&');
    pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// The name is empty for a collection. The flag is for the status subresource.
fn target(path: &str) -> (Name, bool) {
    let skipped = if path.starts_with("/apis/") { 4 } else { 3 };
    let parts: Vec<_> = path.split('/').skip(skipped).collect();
    let (namespace, rest) = match &parts[..] {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        rest => ("", rest),
    };
    let kind = Kind::of_plural(rest[0]).unwrap_or_else(|| panic!("{path} is not simulated"));
    let name = kind.named(namespace, rest.get(1).unwrap_or(&""));
    (name, rest.get(2) == Some(&"status"))
}

impl State {
    /// The outer error is a broken connection.
    fn answer(&mut self, head: &Parts, body: Value) -> Result<Result<Lines, Refusal>, BoxError> {
        let (name, status) = target(head.uri.path());
        let (writes, unlucky) = (head.method != Method::GET, self.rng.bool());
        if ![Kind::Lease, Kind::Event].contains(&name.kind) {
            self.counts.writes += usize::from(writes);
            self.counts.lists += usize::from(parameter(head, "limit").is_some());
        }
        let answer = match self.trouble {
            _ if Instant::now() < self.stopped_until => return Err("connection refused".into()),
            Some(Trouble::Down) => return Err("connection refused".into()),
            Some(Trouble::Overloaded) if unlucky => {
                Err(Refusal(429, "TooManyRequests", "try again later".into()))
            }
            Some(Trouble::Refusing(kind)) if writes && kind == name.kind => {
                Err(Refusal(400, "BadRequest", "a webhook said no".into()))
            }
            _ if writes => self.write(head, name, status, body).map(|o| whole(&o)),
            _ => self.read(head, &name),
        };
        if self.trouble == Some(Trouble::LosingAnswers) && writes && unlucky {
            return Err("connection reset".into());
        }
        Ok(answer)
    }

    fn read(&mut self, head: &Parts, name: &Name) -> Result<Lines, Refusal> {
        assert_eq!(parameter(head, "labelSelector"), None, "not simulated");
        let number = |name| parameter(head, name).and_then(|text| text.parse::<usize>().ok());
        if !name.name.is_empty() {
            return Ok(whole(&*self.objects.get(name)?));
        }
        if parameter(head, "watch").is_some() {
            let after = number("resourceVersion").unwrap();
            let mut events = self.objects.watch(name.kind, after as u64);
            let events = stream::poll_fn(move |context| events.poll_recv(context));
            let on_time = |(due, line)| async move {
                sleep_until(due).await;
                line
            };
            let lasts = Duration::from_secs(number("timeoutSeconds").unwrap() as u64);
            let lasts = match self.trouble {
                Some(Trouble::EndingLate(delay)) => lasts + delay,
                _ => lasts,
            };
            return Ok(events.then(on_time).take_until(sleep(lasts)).boxed());
        }
        let (version, mut items) = match number("continue") {
            Some(index) => self.continuations[index].clone(),
            None => {
                let all = self.objects.all(name.kind);
                let inside =
                    all.filter(|(found, _)| ["", &found.namespace].contains(&&*name.namespace));
                let items = inside.map(|(_, object)| object.clone()).collect();
                (self.objects.version(), items)
            }
        };
        let rest = items.split_off(items.len().min(number("limit").unwrap_or(usize::MAX)));
        let next = (!rest.is_empty()).then(|| {
            self.continuations.push((version, rest));
            (self.continuations.len() - 1).to_string()
        });
        let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
        Ok(whole(&json!({"metadata": metadata, "items": items})))
    }

    /// The mutating webhooks.
    fn mutate(&self, name: &Name, body: &mut Value) {
        match (self.trouble, name.kind) {
            (Some(Trouble::Defaulting), Kind::Service)
                if body["spec"]["trafficDistribution"].is_null() =>
            {
                body["spec"]["trafficDistribution"] = json!("PreferClose");
            }
            (Some(Trouble::Overriding(kind)), Kind::Service | Kind::ServiceImport)
                if kind == name.kind =>
            {
                body["spec"]["internalTrafficPolicy"] = json!("Local");
            }
            (Some(Trouble::Overriding(Kind::EndpointSlice)), Kind::EndpointSlice) => {
                for endpoint in body["endpoints"].as_array_mut().into_iter().flatten() {
                    endpoint["hints"] = json!({"forZones": [{"name": "elsewhere"}]});
                }
            }
            (Some(Trouble::Overriding(Kind::ServiceExport)), Kind::ServiceExport) => {
                body["metadata"]["finalizers"] = Value::Null;
            }
            _ => {}
        }
    }

    fn write(
        &mut self,
        head: &Parts,
        mut name: Name,
        status: bool,
        mut body: Value,
    ) -> Result<Arc<Value>, Refusal> {
        if head.method != Method::DELETE && !status {
            self.mutate(&name, &mut body);
        }
        let (objects, author) = (&mut self.objects, Author::Controller);
        match head.method {
            // Nothing reads them, and their names come from the real clock.
            _ if name.kind == Kind::Event => Ok(body.into()),
            Method::POST => {
                name.name = body["metadata"]["name"]
                    .as_str()
                    .unwrap_or("generated")
                    .into();
                match parameter(head, "dryRun") {
                    Some(_) => objects.admit(&name, body).map(Arc::new),
                    None => objects.create(author, &name, body),
                }
            }
            Method::PUT => objects.replace(author, &name, body),
            Method::PATCH => {
                assert_eq!(head.headers["content-type"], "application/merge-patch+json");
                let fields = body.as_object_mut().unwrap();
                fields.retain(|field, _| field == "metadata" || (field == "status") == status);
                objects.patch(author, &name, &body)
            }
            Method::DELETE => {
                let uid = &body["preconditions"]["uid"];
                if !uid.is_null() && *uid != objects.get(&name)?["metadata"]["uid"] {
                    return Err(Refusal(409, "Conflict", "the UID differs".into()));
                }
                objects.delete(author, &name)
            }
            _ => panic!("{} is not simulated", head.method),
        }
    }
}
