//! Cloud Map's calls in types of our own, so that no SDK type leaves this module.

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::cloudmap::{Error, Operation};
use crate::model::format::attributes::Attributes;
use crate::model::format::snapshot::RawInstance;

pub type Tags = Vec<(String, String)>;

/// Makes exactly one attempt. Only the [`Gateway`](super::Gateway) holds one.
pub trait Transport: Send + Sync {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response, Error>>;
}

/// `namespace` and `service` are ids or ARNs, except in discovery, which takes names.
#[derive(Clone, Debug)]
pub enum Request {
    CreateHttpNamespace {
        name: String,
        description: String,
        tags: Tags,
        token: String,
    },
    CreateService {
        namespace: String,
        name: String,
        description: String,
        api_only: bool,
        tags: Tags,
        token: String,
    },
    DeleteNamespace {
        namespace: String,
    },
    DeleteService {
        service: String,
    },
    DeregisterInstance {
        service: String,
        id: String,
    },
    /// Asks for up to 1,000 instances, whatever their health.
    DiscoverInstances {
        http_name: String,
        service: String,
        owner: Option<String>,
    },
    GetNamespace {
        namespace: String,
    },
    GetOperation {
        id: String,
        owner: Option<String>,
    },
    GetService {
        service: String,
    },
    ListNamespaces {
        page: Option<String>,
    },
    ListServices {
        namespace: Option<String>,
        page: Option<String>,
    },
    RegisterInstance {
        service: String,
        id: String,
        attributes: Attributes,
        token: String,
    },
}

impl Request {
    pub fn operation(&self) -> Operation {
        match self {
            Self::CreateHttpNamespace { .. } => Operation::CreateHttpNamespace,
            Self::CreateService { .. } => Operation::CreateService,
            Self::DeleteNamespace { .. } => Operation::DeleteNamespace,
            Self::DeleteService { .. } => Operation::DeleteService,
            Self::DeregisterInstance { .. } => Operation::DeregisterInstance,
            Self::DiscoverInstances { .. } => Operation::DiscoverInstances,
            Self::GetNamespace { .. } => Operation::GetNamespace,
            Self::GetOperation { .. } => Operation::GetOperation,
            Self::GetService { .. } => Operation::GetService,
            Self::ListNamespaces { .. } => Operation::ListNamespaces,
            Self::ListServices { .. } => Operation::ListServices,
            Self::RegisterInstance { .. } => Operation::RegisterInstance,
        }
    }

    /// Tells one service's trouble from everybody's.
    pub fn subject(&self) -> String {
        match self {
            Self::CreateService {
                namespace, name, ..
            } => format!("{namespace}/{name}"),
            Self::DiscoverInstances {
                http_name, service, ..
            } => format!("{http_name}/{service}"),
            Self::DeleteService { service }
            | Self::DeregisterInstance { service, .. }
            | Self::RegisterInstance { service, .. } => service.clone(),
            _ => String::new(),
        }
    }
}

/// A `CreatorRequestId`. It is never derived from the content: a reused one may drop a write.
pub fn new_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The fields that an operation does not answer with are empty.
#[derive(Clone, Debug, Default)]
pub struct Response {
    pub namespaces: Vec<Namespace>,
    pub services: Vec<ServiceSummary>,
    pub next_page: Option<String>,
    pub instances: Vec<RawInstance>,
    pub revision: Option<i64>,
    pub operation_id: Option<String>,
    pub progress: OperationProgress,
}

#[derive(Clone, Debug, Default)]
pub enum OperationProgress {
    #[default]
    Running,
    Succeeded {
        namespace_id: Option<String>,
    },
    Failed {
        code: String,
        message: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub id: String,
    pub arn: Option<String>,
    pub name: Arc<str>,
    pub http_name: String,
    /// It is a Route 53 zone too.
    pub dns: bool,
    /// `ResourceOwner`. Where it is given, calls use ARNs and name it, as a shared namespace demands.
    pub owner: Option<String>,
    pub description: Option<String>,
}

impl Namespace {
    pub fn account(&self) -> Option<&str> {
        self.owner
            .as_deref()
            .or_else(|| self.arn.as_deref()?.split(':').nth(4))
    }

    pub fn handle(&self) -> &str {
        self.owner
            .as_ref()
            .and(self.arn.as_deref())
            .unwrap_or(&self.id)
    }

    /// What to call a service of this namespace, given its id or ARN.
    pub fn service_handle(&self, service: &str) -> Arc<str> {
        match self.handle().rsplit_once(":namespace/") {
            Some(_) if service.starts_with("arn:") => service.into(),
            Some((prefix, _)) => format!("{prefix}:service/{service}").into(),
            None => service.rsplit('/').next().unwrap_or(service).into(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ServiceSummary {
    pub id: String,
    pub arn: Option<String>,
    pub name: String,
    pub description: Option<String>,
    /// Listings leave it out.
    pub namespace_id: Option<String>,
}

impl ServiceSummary {
    pub fn reference(&self) -> &str {
        self.arn.as_deref().unwrap_or(&self.id)
    }
}
