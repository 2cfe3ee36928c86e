//! The production transport: the AWS SDK, with its retries and paginators off.

use aws_sdk_servicediscovery::Client;
use aws_sdk_servicediscovery::config::interceptors::BeforeSerializationInterceptorContextMut;
use aws_sdk_servicediscovery::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_servicediscovery::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_servicediscovery::operation::discover_instances::DiscoverInstancesOutput;
use aws_sdk_servicediscovery::types::{
    HealthStatus, HealthStatusFilter, NamespaceType, OperationStatus, OperationTargetType,
    ServiceFilter, ServiceFilterName, ServiceTypeOption, Tag,
};
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::endpoint::EndpointPrefix;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use hyper_util::client::legacy::Error as HttpError;

use super::credentials::{CredentialsCache, LoadError};
use super::error::{Error, ErrorKind};
use super::operation::Operation;
use super::wire::{
    Accepted, Instances, Namespace, OperationProgress, Page, Request, Response, ServiceSummary,
    Tags, Transport,
};
use crate::model::format::{MAX_INSTANCES, RawInstance};
use crate::telemetry::logs::describe;

pub(crate) struct Sdk {
    pub control: Client,
    pub discovery: Client,
    /// The same that both clients sign with.
    pub credentials: CredentialsCache,
}

/// The SDK has two types, with the same fields, for a namespace and for a service.
macro_rules! namespace {
    () => {
        |found| {
            let name = required(found.name.clone(), "Name")?;
            let http_name = found
                .properties()
                .and_then(|p| p.http_properties()?.http_name());
            Ok(Namespace {
                http_name: http_name.unwrap_or(&name).into(),
                name: name.into(),
                dns: found
                    .r#type()
                    .is_some_and(|kind| *kind != NamespaceType::Http),
                id: required(found.id, "Id")?,
                arn: found.arn,
                owner: found.resource_owner,
                description: found.description,
                created: found.create_date.map(|date| date.secs()),
            })
        }
    };
}

macro_rules! service {
    () => {
        |found| {
            Ok(ServiceSummary {
                dns: (found.dns_config()).is_some_and(|dns| !dns.dns_records().is_empty()),
                id: required(found.id, "Id")?,
                arn: found.arn,
                name: required(found.name, "Name")?,
                description: found.description,
                created: found.create_date.map(|date| date.secs()),
            })
        }
    };
}

/// Sends a call and converts its reply; the conversion fails with the name of a missing member.
/// Each call is boxed by itself, or every call's future would be as large as all of them.
macro_rules! send {
    ($name:ident, $builder:expr, $convert:expr) => {
        $builder
            .send()
            .map(|reply| {
                reply
                    .map_err(|error| classify(Operation::$name, error))
                    .map($convert)?
                    .map(Response::$name)
                    .map_err(|member| Error::incomplete(Operation::$name, member))
            })
            .boxed()
    };
}

/// The error is the name of a member that the reply lacks. The API model marks none as required, and
/// the SDK reads even an empty body as success.
type Converted<T> = Result<T, &'static str>;

impl Transport for Sdk {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Response, Error>> {
        let call = self.call(request);
        call.map_err(|error| self.report_rejection(error)).boxed()
    }

    fn explain_timeout(&self, operation: Operation) -> Option<Error> {
        let cause = self.credentials.why_calls_wait()?;
        Some(Error::unanswered(operation, ErrorKind::Denied, &cause))
    }
}

impl Sdk {
    /// Has rejected credentials replaced, and adds why that has not happened in time.
    fn report_rejection(&self, mut error: Error) -> Error {
        if error.is_about_credentials() && !error.code.is_empty() {
            self.credentials.mark_rejected();
            if let Some(cause) = self.credentials.last_failure() {
                error.detail = format!("{}; refreshing them fails: {cause}", error.detail);
            }
        }
        error
    }

    fn call<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Response, Error>> {
        let client = &self.control;
        match request {
            Request::CreateHttpNamespace(call) => send!(
                CreateHttpNamespace,
                client
                    .create_http_namespace()
                    .name(&call.name)
                    .description(&call.description)
                    .set_tags(sdk_tags(&call.tags))
                    .creator_request_id(&call.token),
                |out| accepted(out.operation_id)
            ),
            Request::CreateService(call) => send!(
                CreateService,
                client
                    .create_service()
                    .namespace_id(&call.namespace)
                    .name(&call.name)
                    .description(&call.description)
                    .set_type(call.api_only.then_some(ServiceTypeOption::Http))
                    .set_tags(sdk_tags(&call.tags))
                    .creator_request_id(&call.token),
                |out| out.service.ok_or("Service").and_then(service!())
            ),
            Request::DeleteNamespace(call) => send!(
                DeleteNamespace,
                client.delete_namespace().id(&call.namespace),
                |out| accepted(out.operation_id)
            ),
            Request::DeleteService(call) => send!(
                DeleteService,
                client.delete_service().id(&call.service),
                |_| Ok(())
            ),
            Request::DeregisterInstance(call) => send!(
                DeregisterInstance,
                client
                    .deregister_instance()
                    .service_id(&call.service)
                    .instance_id(&call.id),
                |out| accepted(out.operation_id)
            ),
            Request::DiscoverInstances(call) => send!(
                DiscoverInstances,
                self.discovery
                    .discover_instances()
                    .namespace_name(&call.http_name)
                    .service_name(&call.service)
                    .set_owner_account(call.owner.clone())
                    .set_query_parameters(call.query.clone().map(|pair| [pair].into()))
                    .health_status(HealthStatusFilter::All)
                    .max_results(MAX_INSTANCES as i32),
                instances
            ),
            Request::GetNamespace(call) => send!(
                GetNamespace,
                client.get_namespace().id(&call.namespace),
                |out| out.namespace.ok_or("Namespace").and_then(namespace!())
            ),
            Request::GetOperation(call) => send!(
                GetOperation,
                client
                    .get_operation()
                    .operation_id(&call.id)
                    .set_owner_account(call.owner.clone()),
                |out| out.operation.ok_or("Operation").and_then(progress)
            ),
            Request::GetService(call) => {
                send!(GetService, client.get_service().id(&call.service), |out| {
                    required(out.service.ok_or("Service")?.namespace_id, "NamespaceId")
                })
            }
            Request::ListNamespaces(call) => send!(
                ListNamespaces,
                client
                    .list_namespaces()
                    .set_next_token(call.page.token().map(Into::into)),
                |out| page(
                    out.namespaces.ok_or("Namespaces")?,
                    out.next_token,
                    namespace!()
                )
            ),
            Request::ListServices(call) => send!(
                ListServices,
                client
                    .list_services()
                    .set_filters(call.namespace.as_deref().and_then(namespace_filter))
                    .set_next_token(call.page.token().map(Into::into)),
                |out| page(out.services.ok_or("Services")?, out.next_token, service!())
            ),
            Request::RegisterInstance(call) => send!(
                RegisterInstance,
                client
                    .register_instance()
                    .service_id(&call.service)
                    .instance_id(&call.id)
                    .set_attributes(Some(call.attributes.clone().into_iter().collect()))
                    .creator_request_id(&call.token),
                |out| accepted(out.operation_id)
            ),
        }
    }
}

/// Keeps the SDK from putting `data-` before the host of a discovery call.
#[derive(Debug)]
pub(crate) struct NoHostPrefix;

impl Intercept for NoHostPrefix {
    fn name(&self) -> &'static str {
        "NoHostPrefix"
    }

    fn modify_before_serialization(
        &self,
        _: &mut BeforeSerializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        config.interceptor_state().unset::<EndpointPrefix>();
        Ok(())
    }
}

fn required(text: Option<String>, member: &'static str) -> Converted<String> {
    text.filter(|text| !text.is_empty()).ok_or(member)
}

fn accepted(operation_id: Option<String>) -> Converted<Accepted> {
    required(operation_id, "OperationId").map(|operation_id| Accepted { operation_id })
}

fn page<T, U>(
    items: Vec<T>,
    next: Option<String>,
    convert: fn(T) -> Converted<U>,
) -> Converted<Page<U>> {
    Ok(Page {
        items: items.into_iter().map(convert).collect::<Converted<_>>()?,
        next: next.filter(|token| !token.is_empty()),
    })
}

fn instances(out: DiscoverInstancesOutput) -> Converted<Instances> {
    let (mut instances, mut unhealthy) = (Vec::new(), Vec::new());
    for found in out.instances.ok_or("Instances")? {
        let id = required(found.instance_id, "InstanceId")?;
        let attributes = found.attributes.ok_or("Attributes")?.into_iter().collect();
        if found.health_status == Some(HealthStatus::Unhealthy) {
            unhealthy.push(id.clone());
        }
        instances.push(RawInstance { id, attributes });
    }
    Ok(Instances {
        instances,
        unhealthy,
        revision: out.instances_revision,
    })
}

fn namespace_filter(namespace: &str) -> Option<Vec<ServiceFilter>> {
    let filter = ServiceFilter::builder()
        .name(ServiceFilterName::NamespaceId)
        .values(namespace);
    Some(vec![filter.build().ok()?])
}

fn sdk_tags(tags: &Tags) -> Option<Vec<Tag>> {
    let built = tags
        .iter()
        .filter_map(|(key, value)| Tag::builder().key(key).value(value).build().ok());
    (!tags.is_empty()).then(|| built.collect())
}

fn progress(operation: aws_sdk_servicediscovery::types::Operation) -> Converted<OperationProgress> {
    Ok(match operation.status.ok_or("Status")? {
        OperationStatus::Success => OperationProgress::Succeeded {
            namespace_id: operation
                .targets
                .and_then(|mut targets| targets.remove(&OperationTargetType::Namespace)),
        },
        OperationStatus::Fail => OperationProgress::Failed {
            code: operation.error_code.unwrap_or_default(),
            message: operation.error_message.unwrap_or_default(),
        },
        _ => OperationProgress::Running,
    })
}

fn cause_of<T: std::error::Error + 'static>(error: &dyn std::error::Error) -> Option<&T> {
    std::iter::successors(error.source(), |&cause| cause.source())
        .find_map(|cause| cause.downcast_ref())
}

fn classify<E>(operation: Operation, error: SdkError<E>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    aws_sdk_servicediscovery::Error: From<SdkError<E>>,
{
    use aws_sdk_servicediscovery::Error as Typed;

    if let Some(code) = error.code() {
        let mut answered = Error::answered(operation, code, error.message().unwrap_or_default());
        answered.reference = match Typed::from(error) {
            Typed::DuplicateRequest(conflict) => conflict.duplicate_operation_id,
            Typed::NamespaceAlreadyExists(conflict) => conflict.namespace_id,
            Typed::ServiceAlreadyExists(conflict) => conflict.service_arn.or(conflict.service_id),
            _ => None,
        };
        return answered;
    }
    if let Some(LoadError(cause)) = cause_of(&error) {
        return Error::unanswered(operation, ErrorKind::Denied, cause);
    }
    let detail = match error.raw_response() {
        Some(reply) => format!("HTTP status {}: {}", reply.status(), describe(&error)),
        None => describe(&error),
    };
    let kind = match &error {
        SdkError::TimeoutError(_) => ErrorKind::Timeout,
        _ => ErrorKind::Unavailable,
    };
    let mut unanswered = Error::unanswered(operation, kind, &detail);
    unanswered.uncertain = match &error {
        SdkError::DispatchFailure(_) => !cause_of(&error).is_some_and(HttpError::is_connect),
        SdkError::ConstructionFailure(_) => false,
        _ => true,
    };
    unanswered
}

#[cfg(test)]
mod tests;
