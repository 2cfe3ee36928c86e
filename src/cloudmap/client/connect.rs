//! Region, credentials, endpoints and trust roots.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_servicediscovery::Client;
use aws_sdk_servicediscovery::config::{
    Builder, IdentityCache, RuntimeComponents, SharedCredentialsProvider, SharedHttpClient,
};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{ConnectorBuilder, tls};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::credentials::CredentialsCache;
use super::sdk::{NoHostPrefix, Sdk};
use super::wire::Transport;
use crate::api::marks;
use crate::telemetry::logs::describe;

#[derive(Clone, Debug, Default)]
pub(crate) struct AwsSettings {
    pub region: Option<String>,
    pub role_arn: Option<String>,
    pub external_id: Option<String>,
    pub endpoint: Option<String>,
    pub discovery_endpoint: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(
        "no AWS region is set. Set AWS_REGION or pass --cloud-map-region (aws.region in the Helm chart)"
    )]
    NoRegion,
    #[error(
        "the AWS configuration has no source of credentials. Set up IRSA, EKS Pod Identity or another"
    )]
    NoCredentialsSource,
    #[error(
        "AWS_CA_BUNDLE names {path:?}, which cannot be used: {cause}. Point it at a file of PEM certificates"
    )]
    CaBundle { path: String, cause: String },
}

/// AWS as configured. Building it makes no call.
pub(crate) struct Aws {
    pub region: String,
    config: SdkConfig,
    transport: Arc<dyn Transport>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Aws {
    pub(crate) async fn load(settings: AwsSettings) -> Result<Self, ConnectError> {
        let mut loader = aws_config::defaults(BehaviorVersion::v2026_12_14())
            .identity_cache(IdentityCache::no_cache());
        // Credentials come from the pod's own region, if it has one, even when Cloud Map is in another.
        if let Some(region) = variable("AWS_REGION").or_else(|| settings.region.clone()) {
            loader = loader.region(Region::new(region));
        }
        if let Some(path) = variable("AWS_CA_BUNDLE") {
            loader = loader.http_client(
                client_with_roots(&path).map_err(|cause| ConnectError::CaBundle { path, cause })?,
            );
        }
        let config = loader.load().await;
        let own_region = config
            .region()
            .map(ToString::to_string)
            .filter(|region| !region.is_empty());
        let region = settings
            .region
            .clone()
            .or(own_region)
            .ok_or(ConnectError::NoRegion)?;
        let mut source = config
            .credentials_provider()
            .ok_or(ConnectError::NoCredentialsSource)?;
        if let Some(role) = &settings.role_arn {
            let mut assume = AssumeRoleProvider::builder(role)
                .session_name(marks::CONTROLLER)
                .configure(&config);
            if let Some(external_id) = &settings.external_id {
                assume = assume.external_id(external_id);
            }
            source = SharedCredentialsProvider::new(assume.build().await);
        }
        let credentials = CredentialsCache::new(source);
        let config = config
            .into_builder()
            .credentials_provider(SharedCredentialsProvider::new(credentials.clone()))
            .build();
        let client = |endpoint: Option<String>, without_prefix: bool| {
            // Retries would bypass the budget. They stay on in the shared config, for STS.
            let mut builder = Builder::from(&config)
                .region(Region::new(region.clone()))
                .retry_config(RetryConfig::disabled());
            if let Some(endpoint) = endpoint {
                builder = builder.endpoint_url(endpoint);
            }
            if without_prefix {
                builder = builder.interceptor(NoHostPrefix);
            }
            Client::from_conf(builder.build())
        };
        let of_service = variable("AWS_ENDPOINT_URL_SERVICEDISCOVERY");
        let given = settings.endpoint.as_deref().or(of_service.as_deref());
        let local = given
            .or(config.endpoint_url())
            .is_some_and(cannot_take_a_prefix);
        let control = client(settings.endpoint, local);
        let discovery = settings
            .discovery_endpoint
            .map(|url| client(Some(url), true));
        let transport = Arc::new(Sdk {
            discovery: discovery.unwrap_or_else(|| control.clone()),
            control,
            credentials,
        });
        Ok(Self {
            region,
            config,
            transport,
        })
    }

    pub(crate) fn transport(&self) -> Arc<dyn Transport> {
        self.transport.clone()
    }

    /// The account and ARN that the credentials belong to. This asks STS, not Cloud Map.
    pub(crate) async fn caller(&self, timeout: Duration) -> Result<(String, String), String> {
        let sts = aws_sdk_sts::Client::new(&self.config);
        let answer = tokio::time::timeout(timeout, sts.get_caller_identity().send()).await;
        let caller = answer
            .map_err(|_| "STS did not answer in time")?
            .map_err(|error| describe(&error))?;
        Ok((
            caller.account.unwrap_or_default(),
            caller.arn.unwrap_or_default(),
        ))
    }
}

fn cannot_take_a_prefix(endpoint: &str) -> bool {
    let url = endpoint.parse::<http::Uri>().ok();
    url.as_ref().and_then(http::Uri::host).is_some_and(|host| {
        host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

/// The SDK's default client, with more roots. Unlike the other SDKs, Rust's ignores `AWS_CA_BUNDLE`.
fn client_with_roots(path: &str) -> Result<SharedHttpClient, String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    // The SDK would panic on a bad certificate, and only at the first call.
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem)
        .collect::<Result<_, _>>()
        .map_err(|e| e.to_string())?;
    let (usable, unusable) = rustls::RootCertStore::empty().add_parsable_certificates(certificates);
    if usable == 0 || unusable > 0 {
        return Err(format!(
            "it has {usable} valid certificates and {unusable} damaged ones"
        ));
    }
    let roots = tls::TrustStore::default().with_pem_certificate(pem);
    let context = tls::TlsContext::builder()
        .with_trust_store(roots)
        .build()
        .map_err(|error| error.to_string())?;
    Ok(
        aws_smithy_http_client::Builder::new().build_with_connector_fn(
            move |settings, components| {
                let provider = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::AwsLc);
                let mut connector = ConnectorBuilder::default()
                    .tls_provider(provider)
                    .tls_context(context.clone());
                connector.set_connector_settings(settings.cloned());
                connector.set_sleep_impl(components.and_then(RuntimeComponents::sleep_impl));
                connector.proxy_config(ProxyConfig::from_env()).build()
            },
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_localhost_get_no_host_prefix() {
        for url in [
            "http://127.0.0.1:80",
            "http://localhost:1/",
            "https://[::1]:9",
        ] {
            assert!(cannot_take_a_prefix(url), "{url}");
        }
        assert!(!cannot_take_a_prefix(
            "https://servicediscovery.us-west-2.amazonaws.com"
        ));
    }
}
