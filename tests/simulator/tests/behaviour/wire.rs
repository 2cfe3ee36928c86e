//! The HTTP listener, through the real SDK and by hand.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_sdk_servicediscovery::config::interceptors::BeforeTransmitInterceptorContextRef;
use aws_sdk_servicediscovery::config::{
    ConfigBag, Intercept, ProvideCredentials, Region, RuntimeComponents, SharedCredentialsProvider,
};
use aws_sdk_servicediscovery::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_servicediscovery::operation::create_service::CreateServiceError;
use cloudmap_sim::{DEFAULT_ACCOUNT, DEFAULT_REGION, Effect, Fault, Plane, Server};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::driver::Driver;
use crate::sdk::{ANY_PORT, behaviour_version, client, credentials};

const SIGNED: &str = "Authorization: AWS4-HMAC-SHA256 Credential=west/20260101/eu-west-1/servicediscovery/aws4_request, Signature=0\r\n";
const JSON: &str = "Content-Type: application/x-amz-json-1.1\r\n";

async fn serve() -> (Driver, Server) {
    let driver = Driver::fast();
    let server = driver.sim.serve(ANY_PORT).await.unwrap();
    (driver, server)
}

async fn post(
    addr: SocketAddr,
    target: &str,
    headers: &str,
    operation: &str,
    body: &str,
) -> String {
    let request = format!(
        "POST {target} HTTP/1.1\r\nHost: data-{addr}\r\nConnection: close\r\n{headers}\
         X-Amz-Target: Route53AutoNaming_v20170314.{operation}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = TcpStream::connect(addr).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

pub async fn signed_post(addr: SocketAddr, operation: &str, body: &str) -> String {
    post(addr, "/", &format!("{SIGNED}{JSON}"), operation, body).await
}

#[derive(Debug)]
struct ExpectJson;

impl Intercept for ExpectJson {
    fn name(&self) -> &'static str {
        "ExpectJson"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let request = context.request();
        assert_eq!(
            request.headers().get("content-type"),
            Some("application/x-amz-json-1.1"),
            "the SDK changed its protocol"
        );
        assert_eq!(
            request.headers().get("x-amz-target"),
            Some("Route53AutoNaming_v20170314.DiscoverInstances")
        );
        assert!(
            request
                .body()
                .bytes()
                .is_some_and(|body| body.starts_with(b"{"))
        );
        Ok(())
    }
}

#[tokio::test]
async fn the_sdk_still_sends_json() {
    let (east, server) = serve().await;
    east.register("a", json!({ "v": "1" })).await.unwrap();
    let request = client(&server, credentials("west"))
        .discover_instances()
        .namespace_name("shop")
        .service_name("web");
    let output = request
        .customize()
        .interceptor(ExpectJson)
        .send()
        .await
        .unwrap();
    assert_eq!(output.instances()[0].attributes().unwrap()["v"], "1");
    assert_eq!(output.instances_revision(), Some(1));
    assert_eq!(east.sim.calls().by("west").count(), 1);
}

#[tokio::test]
async fn the_sdk_reads_errors_with_their_members_and_status() {
    let (east, server) = serve().await;
    let client = client(&server, credentials("east"));
    let error = client
        .create_service()
        .namespace_id(&east.namespace_id)
        .name("web")
        .send()
        .await
        .unwrap_err();
    assert_eq!(error.raw_response().unwrap().status().as_u16(), 400);
    let CreateServiceError::ServiceAlreadyExists(taken) = error.into_service_error() else {
        panic!("another error")
    };
    assert_eq!(taken.service_id(), Some(east.service_id.as_str()));

    east.sim.inject(Fault::new(Effect::Throttle));
    assert_eq!(
        client.list_services().send().await.unwrap_err().code(),
        Some("ThrottlingException")
    );
}

#[tokio::test]
async fn a_lost_response_closes_the_connection() {
    let (east, server) = serve().await;
    east.sim.inject(Fault::new(Effect::LoseResponse));
    let result = client(&server, credentials("east"))
        .create_http_namespace()
        .name("blog")
        .send()
        .await;
    assert!(
        matches!(result, Err(SdkError::DispatchFailure(_))),
        "{result:?}"
    );
    assert!(east.sim.admin().namespace("blog").is_some());
}

#[tokio::test]
async fn a_listener_for_one_plane_refuses_the_other() {
    let east = Driver::fast();
    let refused = Some("UnknownOperationException".to_owned());
    for (plane, expected) in [
        (Plane::Control, [None, refused.clone()]),
        (Plane::Discovery, [refused, None]),
    ] {
        let server = east.sim.serve_plane(ANY_PORT, plane).await.unwrap();
        let client = client(&server, credentials("east"));
        let list = client
            .list_services()
            .send()
            .await
            .map(drop)
            .map_err(|error| error.code().unwrap().to_owned());
        let discover = client
            .discover_instances()
            .namespace_name("shop")
            .service_name("web")
            .send()
            .await;
        assert_eq!(
            [
                list.err(),
                discover.err().map(|error| error.code().unwrap().to_owned())
            ],
            expected
        );
    }
}

#[tokio::test]
async fn any_host_and_a_proxy_style_target_are_served_and_logged() {
    let (east, server) = serve().await;
    let addr = server.addr();
    for target in ["/".to_owned(), format!("http://{addr}/")] {
        let response = post(
            addr,
            &target,
            &format!("{SIGNED}{JSON}"),
            "ListNamespaces",
            "{}",
        )
        .await;
        assert!(
            response.starts_with("HTTP/1.1 200") && response.ends_with(r#"{"Namespaces":[]}"#),
            "{response}"
        );
    }
    let calls = east
        .sim
        .calls()
        .by("west")
        .matching(|call| call.region == "eu-west-1");
    assert_eq!(
        calls
            .iter()
            .map(|call| call.host.clone())
            .collect::<Vec<_>>(),
        [format!("data-{addr}"), addr.to_string()]
    );
}

#[tokio::test]
async fn a_malformed_request_is_told_what_is_wrong() {
    let (_east, server) = serve().await;
    for (headers, operation, body, expected) in [
        (JSON.to_owned(), "ListServices", "{}", "Sign the request"),
        (
            format!("{SIGNED}Content-Type: application/cbor\r\n"),
            "ListServices",
            "{}",
            "Only awsJson1.1",
        ),
        (format!("{SIGNED}{JSON}"), "ListServices", "{", "not JSON"),
        (
            format!("{SIGNED}{JSON}"),
            "AssumeRole",
            "{}",
            "UnknownOperationException",
        ),
        (
            format!("{SIGNED}Content-Type: application/x-www-form-urlencoded\r\n"),
            "",
            "Action=Other",
            "InvalidAction",
        ),
    ] {
        let response = post(server.addr(), "/", &headers, operation, body).await;
        assert!(
            response.starts_with("HTTP/1.1 400") && response.contains(expected),
            "{response}"
        );
    }
}

#[tokio::test]
async fn a_stopped_server_frees_its_port_and_the_state_survives() {
    let (east, server) = serve().await;
    let addr = server.addr();
    signed_post(addr, "CreateHttpNamespace", r#"{"Name":"blog"}"#).await;
    server.stop().await;
    let _again = east.sim.serve(addr).await.unwrap();
    assert!(
        signed_post(addr, "ListNamespaces", "{}")
            .await
            .contains("blog")
    );
}

#[tokio::test]
async fn the_sdk_assumes_a_role_through_sts() {
    const ROLE: &str = "arn:aws:iam::222222222222:role/mcs";
    let (east, server) = serve().await;
    east.sim.configure(|config| {
        config.role(ROLE).external_id = Some("a=b&c".into());
        config.role(ROLE).session_lifetime = Some(Duration::from_secs(600));
    });
    // The role provider needs a clock, whose type the SDK does not re-export.
    let defaults = aws_sdk_sts::Config::builder().build();
    let config = SdkConfig::builder()
        .behavior_version(behaviour_version())
        .region(Region::new(DEFAULT_REGION))
        .endpoint_url(server.url())
        .credentials_provider(SharedCredentialsProvider::new(credentials("east")))
        .time_source(defaults.time_source().unwrap_or_default())
        .build();
    let sts = aws_sdk_sts::Client::new(&config);
    assert_eq!(
        sts.get_caller_identity().send().await.unwrap().account(),
        Some(DEFAULT_ACCOUNT)
    );
    let error = sts
        .assume_role()
        .role_arn(ROLE)
        .role_session_name("test")
        .send()
        .await
        .unwrap_err();
    assert_eq!(error.code(), Some("AccessDenied"));

    let role = AssumeRoleProvider::builder(ROLE)
        .external_id("a=b&c")
        .configure(&config)
        .build()
        .await;
    let expiry = role.provide_credentials().await.unwrap().expiry().unwrap();
    assert!((300..=600).contains(&expiry.duration_since(SystemTime::now()).unwrap().as_secs()));
    client(&server, role)
        .create_http_namespace()
        .name("blog")
        .send()
        .await
        .unwrap();
    assert!(
        east.sim
            .admin_of("222222222222", DEFAULT_REGION)
            .namespace("blog")
            .is_some()
    );
    assert_eq!(east.sim.calls().by("east@mcs").count(), 1);
}
