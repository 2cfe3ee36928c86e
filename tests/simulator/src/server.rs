//! The HTTP listener: awsJson1.1 for Cloud Map and the query protocol for STS.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::action::{Plane, STS_OPERATIONS};
use crate::error::{Answer, ApiError};
use crate::identity::Caller;
use crate::{Simulator, sts_wire};

const JSON: &str = "application/x-amz-json-1.1";
const TARGET_PREFIX: &str = "Route53AutoNaming_v20170314.";
const MAX_BODY_BYTES: usize = 1 << 20;

/// A running listener. Dropping it closes the port and every connection.
#[derive(Debug)]
#[must_use = "the listener stops when this is dropped"]
pub struct Server {
    addr: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// Like dropping it, but the port is free when this returns.
    pub async fn stop(mut self) {
        self.task.abort();
        (&mut self.task).await.ok();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Simulator {
    /// Serves both planes and STS. Port 0 takes a free one.
    pub async fn serve(&self, addr: SocketAddr) -> io::Result<Server> {
        self.listen(addr, None).await
    }

    /// Serves one plane and STS, and refuses the other plane as a VPC endpoint does.
    pub async fn serve_plane(&self, addr: SocketAddr, plane: Plane) -> io::Result<Server> {
        self.listen(addr, Some(plane)).await
    }

    async fn listen(&self, addr: SocketAddr, only: Option<Plane>) -> io::Result<Server> {
        let listener = TcpListener::bind(addr).await?;
        self.follow_wall_clock();
        let addr = listener.local_addr()?;
        Ok(Server {
            addr,
            task: tokio::spawn(accept(listener, self.clone(), only)),
        })
    }
}

async fn accept(listener: TcpListener, simulator: Simulator, only: Option<Plane>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(converse(stream, simulator.clone(), only))),
            // Most likely out of file descriptors, until some connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn converse(stream: TcpStream, simulator: Simulator, only: Option<Plane>) {
    stream.set_nodelay(true).ok();
    let service = service_fn(|request| respond(&simulator, only, request));
    // A client that leaves and an injected disconnect both end the connection with an error.
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok();
}

/// An error makes hyper close the connection without an answer.
async fn respond(
    simulator: &Simulator,
    only: Option<Plane>,
    request: Request<Incoming>,
) -> Answer<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let Ok(body) = Limited::new(body, MAX_BODY_BYTES).collect().await else {
        let error = ApiError::new(
            "SerializationException",
            "The body is cut short or over 1 MiB",
        );
        return Ok(response(error.status, JSON, error.body().to_string()));
    };
    let body = body.to_bytes();
    let is_sts =
        header(&head, CONTENT_TYPE.as_str()).starts_with("application/x-www-form-urlencoded");
    let parsed = if is_sts {
        sts_wire::parse(&body)
    } else {
        parse_json(&head, &body)
    };
    let (operation, answer) = match parsed.and_then(|call| Ok((caller(&head)?, call))) {
        Ok((caller, (operation, input))) => {
            let answer = simulator.call_at(only, &caller, &operation, input).await;
            (operation, answer)
        }
        Err(error) => (String::new(), Err(error)),
    };
    Ok(match answer {
        Err(error) if error.is_connection_lost() => return Err(error),
        Ok(Value::Null) => response(200, JSON, String::new()),
        Ok(output) if is_sts => response(200, "text/xml", sts_wire::result(&operation, &output)),
        Err(error) if is_sts => response(error.status, "text/xml", sts_wire::error(&error)),
        Ok(output) => response(200, JSON, output.to_string()),
        Err(error) => response(error.status, JSON, error.body().to_string()),
    })
}

fn parse_json(head: &Parts, body: &[u8]) -> Answer<(String, Value)> {
    if head.method != http::Method::POST || header(head, CONTENT_TYPE.as_str()) != JSON {
        let message = format!("Only awsJson1.1 is spoken here: POST with Content-Type {JSON}");
        return Err(ApiError::new("SerializationException", message));
    }
    let operation = header(head, "x-amz-target")
        .strip_prefix(TARGET_PREFIX)
        .filter(|operation| !STS_OPERATIONS.contains(operation))
        .ok_or_else(|| {
            ApiError::new(
                "UnknownOperationException",
                format!("X-Amz-Target must be {TARGET_PREFIX}<Operation>"),
            )
        })?;
    let input = serde_json::from_slice(body).map_err(|error| {
        ApiError::new(
            "SerializationException",
            format!("The body is not JSON: {error}"),
        )
    })?;
    Ok((operation.to_owned(), input))
}

/// Reads `Credential=<key>/<date>/<region>/<service>/aws4_request`. The signature is not checked.
fn caller(head: &Parts) -> Answer<Caller> {
    let scope = header(head, AUTHORIZATION.as_str()).split_once("Credential=");
    let mut parts = scope.map_or("", |(_, scope)| scope).split('/');
    let (Some(access_key), Some(region)) = (parts.next(), parts.nth(1)) else {
        let message = "Sign the request with SigV4; any access key and secret will do";
        return Err(ApiError::new(
            "MissingAuthenticationTokenException",
            message,
        ));
    };
    // A request sent to a proxy names its host in the target.
    let host = head
        .uri
        .authority()
        .map_or(header(head, HOST.as_str()), |authority| authority.as_str());
    Ok(Caller {
        access_key: access_key.to_owned(),
        region: region.to_owned(),
        host: host.to_owned(),
    })
}

fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

fn response(status: u16, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
