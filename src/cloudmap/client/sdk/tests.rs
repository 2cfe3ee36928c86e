//! What the real SDK makes of replies, from a server on loopback.

use std::sync::Arc;

use aws_credential_types::Credentials;
use aws_sdk_servicediscovery::config::retry::RetryConfig;
use aws_sdk_servicediscovery::config::{BehaviorVersion, Builder, Region};
use axum::Router;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::*;
use crate::cloudmap::client::wire::*;

struct Fixture {
    sdk: Sdk,
    reply: Arc<Mutex<(StatusCode, String)>>,
}

fn sdk_at(address: std::net::SocketAddr) -> Sdk {
    let credentials = CredentialsCache::new(Credentials::new("key", "secret", None, None, "test"));
    let config = Builder::new()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url(format!("http://{address}"))
        .http_client(aws_smithy_http_client::Builder::new().build_http())
        .credentials_provider(credentials.clone())
        .retry_config(RetryConfig::disabled())
        .interceptor(NoHostPrefix);
    let client = Client::from_conf(config.build());
    Sdk {
        control: client.clone(),
        discovery: client,
        credentials,
    }
}

impl Fixture {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let sdk = sdk_at(listener.local_addr().unwrap());
        let reply = Arc::new(Mutex::default());
        let served: Arc<Mutex<(StatusCode, String)>> = reply.clone();
        let router =
            Router::new().fallback(move |_: String| std::future::ready(served.lock().clone()));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { sdk, reply }
    }

    async fn send(
        &self,
        call: &impl Call,
        status: StatusCode,
        body: impl ToString,
    ) -> Result<Response, Error> {
        *self.reply.lock() = (status, body.to_string());
        self.sdk.send(call.request()).await
    }

    /// `minimal` must succeed, and must fail without any one of its members.
    async fn check(&self, call: impl Call, minimal: Value) {
        self.send(&call, StatusCode::OK, &minimal).await.unwrap();
        let damaged = without_each_member(&minimal)
            .into_iter()
            .map(|body| body.to_string());
        for body in damaged.chain(["", "<html>"].map(Into::into)) {
            let error = self
                .send(&call, StatusCode::OK, &body)
                .await
                .expect_err(&body);
            assert_eq!(
                (error.kind, error.uncertain),
                (ErrorKind::Unavailable, true),
                "{body}"
            );
        }
    }
}

fn without_each_member(whole: &Value) -> Vec<Value> {
    let mut damaged = Vec::new();
    for item in whole.as_array().into_iter().flatten() {
        damaged.extend(
            without_each_member(item)
                .into_iter()
                .map(|less| json!([less])),
        );
    }
    for (member, value) in whole.as_object().into_iter().flatten() {
        let mut copy = whole.clone();
        copy.as_object_mut().unwrap().remove(member);
        damaged.push(copy.clone());
        for less in without_each_member(value) {
            copy[member] = less;
            damaged.push(copy.clone());
        }
    }
    damaged
}

fn x() -> String {
    "x".into()
}

fn discovery() -> DiscoverInstances {
    DiscoverInstances {
        query: None,
        http_name: x(),
        service: x(),
        owner: None,
    }
}

#[tokio::test]
async fn a_reply_that_lacks_what_success_always_has_is_a_failed_call() {
    let fixture = Fixture::start().await;
    let (accepted, named) = (
        || json!({"OperationId": "op"}),
        json!({"Id": "id", "Name": "name"}),
    );
    let call = CreateHttpNamespace {
        name: x(),
        description: x(),
        tags: Tags::new(),
        token: x(),
    };
    fixture.check(call, accepted()).await;
    let call = CreateService {
        namespace: x(),
        name: x(),
        description: x(),
        api_only: false,
        tags: Tags::new(),
        token: x(),
    };
    fixture.check(call, json!({"Service": named})).await;
    fixture
        .check(DeleteNamespace { namespace: x() }, accepted())
        .await;
    fixture
        .check(
            DeregisterInstance {
                service: x(),
                id: x(),
            },
            accepted(),
        )
        .await;
    fixture.check(discovery(), json!({"Instances": []})).await;
    fixture
        .check(
            discovery(),
            json!({"Instances": [{"InstanceId": "i", "Attributes": {}}]}),
        )
        .await;
    fixture
        .check(GetNamespace { namespace: x() }, json!({"Namespace": named}))
        .await;
    fixture
        .check(
            GetOperation {
                id: x(),
                owner: None,
            },
            json!({"Operation": {"Status": "PENDING"}}),
        )
        .await;
    fixture
        .check(
            GetService { service: x() },
            json!({"Service": {"NamespaceId": "ns"}}),
        )
        .await;
    let page = Cursor::default;
    fixture
        .check(
            ListNamespaces { page: page() },
            json!({"Namespaces": [named]}),
        )
        .await;
    fixture
        .check(
            ListServices {
                namespace: None,
                page: page(),
            },
            json!({"Services": [named]}),
        )
        .await;
    let call = RegisterInstance {
        service: x(),
        id: x(),
        attributes: Default::default(),
        token: x(),
    };
    fixture.check(call, accepted()).await;
    // Its success has no members.
    let call = DeleteService { service: x() };
    fixture.send(&call, StatusCode::OK, "").await.unwrap();
}

#[tokio::test]
async fn a_proxys_error_page_is_reported_with_its_status() {
    let fixture = Fixture::start().await;
    let reply = fixture
        .send(&discovery(), StatusCode::NOT_FOUND, "<html>")
        .await;
    let error = reply.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
    assert!(error.to_string().contains("HTTP status 404"), "{error}");
}

#[tokio::test]
async fn a_call_may_have_been_applied_only_if_it_got_a_connection() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (sdk, call) = (sdk_at(socket.local_addr().unwrap()), discovery());
    let refused = sdk.send(call.request()).await.unwrap_err();
    assert_eq!(
        (refused.kind, refused.uncertain),
        (ErrorKind::Unavailable, false)
    );

    let listener = socket.listen(1).unwrap();
    let hang_up = async {
        let (connection, _) = listener.accept().await.unwrap();
        connection.readable().await.unwrap();
    };
    let broken = tokio::join!(sdk.send(call.request()), hang_up)
        .0
        .unwrap_err();
    assert_eq!(
        (broken.kind, broken.uncertain),
        (ErrorKind::Unavailable, true)
    );
}
