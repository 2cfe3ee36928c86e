//! The real SDK, pointed at a simulator on loopback.

use std::net::{Ipv4Addr, SocketAddr};

use aws_config::retry::RetryConfig;
use aws_sdk_servicediscovery::config::interceptors::BeforeSerializationInterceptorContextRef;
use aws_sdk_servicediscovery::config::{
    BehaviorVersion, ConfigBag, Credentials, Intercept, ProvideCredentials, Region,
    RuntimeComponents,
};
use aws_sdk_servicediscovery::error::BoxError;
use aws_sdk_servicediscovery::{Client, Config};
use aws_smithy_runtime_api::client::endpoint::EndpointPrefix;
use cloudmap_sim::{DEFAULT_REGION, Server};

pub const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

pub fn behaviour_version() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}

pub fn credentials(access_key: &str) -> Credentials {
    Credentials::new(access_key, "secret", None, None, "test")
}

/// It reads no configuration from the environment, and does not retry.
pub fn client(server: &Server, credentials: impl ProvideCredentials + 'static) -> Client {
    let config = Config::builder()
        .behavior_version(behaviour_version())
        .region(Region::new(DEFAULT_REGION))
        .endpoint_url(server.url())
        .credentials_provider(credentials)
        .retry_config(RetryConfig::disabled())
        .interceptor(NoDataPrefix);
    Client::from_conf(config.build())
}

/// Discovery would otherwise go to `data-127.0.0.1`.
#[derive(Debug)]
struct NoDataPrefix;

impl Intercept for NoDataPrefix {
    fn name(&self) -> &'static str {
        "NoDataPrefix"
    }

    fn read_before_serialization(
        &self,
        _: &BeforeSerializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        config.interceptor_state().unset::<EndpointPrefix>();
        Ok(())
    }
}
