//! Cloud Map's calls in types of our own, so that no SDK type leaves this module.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::error::Error;
use super::operation::Operation;
use crate::model::format::RawInstance;
use crate::model::format::attributes::Attributes;

pub type Tags = Vec<(String, String)>;

/// Makes exactly one attempt. Only the gateway holds one.
pub trait Transport: Send + Sync {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Response, Error>>;

    /// Why a call that has run out of time was never sent, if the transport knows.
    fn explain_timeout(&self, _: Operation) -> Option<Error> {
        None
    }
}

/// The input of one operation, which fixes the type of its answer.
pub trait Call: Sync {
    type Output;

    fn request(&self) -> Request<'_>;

    /// `None` if the response is to another operation.
    fn output(response: Response) -> Option<Self::Output>;
}

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? } -> $output:ty;)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug)]
            pub struct $name {
                $(pub $field: $type,)*
            }

            impl Call for $name {
                type Output = $output;

                fn request(&self) -> Request<'_> {
                    Request::$name(self)
                }

                fn output(response: Response) -> Option<$output> {
                    match response {
                        Response::$name(output) => Some(output),
                        _ => None,
                    }
                }
            }
        )*

        /// Any [`Call`], as a [`Transport`] takes it.
        #[derive(Clone, Copy, Debug)]
        pub enum Request<'a> {
            $($name(&'a $name),)*
        }

        /// Any call's output, as a [`Transport`] returns it.
        #[derive(Clone, Debug)]
        pub enum Response {
            $($name($output),)*
        }

        impl Request<'_> {
            pub fn operation(self) -> Operation {
                match self {
                    $(Self::$name(_) => Operation::$name,)*
                }
            }
        }
    };
}

// `namespace` and `service` are ids or ARNs, except in discovery, which takes names.
calls! {
    CreateHttpNamespace { name: String, description: String, tags: Tags, token: String } -> Accepted;
    CreateService {
        namespace: String,
        name: String,
        description: String,
        api_only: bool,
        tags: Tags,
        token: String,
    } -> ServiceSummary;
    DeleteNamespace { namespace: String } -> Accepted;
    DeleteService { service: String } -> ();
    DeregisterInstance { service: String, id: String } -> Accepted;
    /// Asks for up to 1,000 instances, whatever their health. `query` is an attribute that they must have.
    DiscoverInstances { http_name: String, service: String, owner: Option<String>, query: Option<(String, String)> } -> Instances;
    GetNamespace { namespace: String } -> Namespace;
    GetOperation { id: String, owner: Option<String> } -> OperationProgress;
    /// Gives the id or ARN of the service's namespace, which a listing leaves out.
    GetService { service: String } -> String;
    ListNamespaces { page: Cursor } -> Page<Namespace>;
    ListServices { namespace: Option<String>, page: Cursor } -> Page<ServiceSummary>;
    RegisterInstance { service: String, id: String, attributes: Attributes, token: String } -> Accepted;
}

impl Request<'_> {
    /// The service that the call is about, if any. It tells one service's failures from an outage.
    pub fn subject(self) -> String {
        match self {
            Self::CreateService(call) => format!("{}/{}", call.namespace, call.name),
            Self::DiscoverInstances(call) => format!("{}/{}", call.http_name, call.service),
            Self::DeleteService(DeleteService { service })
            | Self::DeregisterInstance(DeregisterInstance { service, .. })
            | Self::RegisterInstance(RegisterInstance { service, .. }) => service.clone(),
            _ => String::new(),
        }
    }

    /// Fails if the response would send a listing round in a circle.
    pub fn check_paging(self, response: &Response) -> Result<(), Error> {
        let (Self::ListNamespaces(ListNamespaces { page })
        | Self::ListServices(ListServices { page, .. })) = self
        else {
            return Ok(());
        };
        if response
            .next_page()
            .is_some_and(|next| page.0.iter().any(|used| used == next))
        {
            return Err(Error::bad_reply(self.operation(), "repeats a paging token"));
        }
        Ok(())
    }
}

impl Response {
    pub fn next_page(&self) -> Option<&str> {
        match self {
            Self::ListNamespaces(Page { next, .. }) | Self::ListServices(Page { next, .. }) => {
                next.as_deref()
            }
            _ => None,
        }
    }
}

/// A position in a listing: every paging token that led to it. The default is the first page.
#[derive(Clone, Debug, Default)]
pub struct Cursor(Vec<String>);

impl Cursor {
    pub fn token(&self) -> Option<&str> {
        self.0.last().map(String::as_str)
    }

    pub fn advance(&mut self, token: String) {
        self.0.push(token);
    }
}

/// A `CreatorRequestId`. It is never derived from the content: a reused one may drop a write.
pub(crate) fn new_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Cloud Map has taken a write, and applies it later.
#[derive(Clone, Debug)]
pub struct Accepted {
    pub operation_id: String,
}

#[derive(Clone, Debug)]
pub struct Instances {
    pub instances: Vec<RawInstance>,
    /// The ids of those whose health check fails.
    pub unhealthy: Vec<String>,
    /// The API model's own example of a reply has none.
    pub revision: Option<i64>,
}

/// An empty page can have a successor, so only a missing `next` ends a listing.
#[derive(Clone, Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

#[derive(Clone, Debug)]
pub enum OperationProgress {
    Running,
    Succeeded { namespace_id: Option<String> },
    Failed { code: String, message: String },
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
    /// In Unix seconds.
    pub created: Option<i64>,
}

impl Namespace {
    pub fn account(&self) -> Option<&str> {
        self.owner
            .as_deref()
            .or_else(|| self.arn.as_deref()?.split(':').nth(4))
    }

    /// The id or ARN by which calls must name it.
    pub fn handle(&self) -> &str {
        self.owner
            .as_ref()
            .and(self.arn.as_deref())
            .unwrap_or(&self.id)
    }

    /// The id or ARN by which calls must name a service of this namespace, given either.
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
    /// In Unix seconds.
    pub created: Option<i64>,
    /// Its instances get DNS records.
    pub dns: bool,
}

impl ServiceSummary {
    /// Then it cannot be in that namespace. One second allows for AWS's own clocks.
    pub fn predates(&self, namespace: &Namespace) -> bool {
        let dates = self.created.zip(namespace.created);
        dates.is_some_and(|(service, namespace)| service.saturating_add(1) < namespace)
    }

    pub fn reference(&self) -> &str {
        self.arn.as_deref().unwrap_or(&self.id)
    }
}
