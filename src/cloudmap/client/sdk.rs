//! The production transport: the AWS SDK, with its retries and paginators off.

use aws_sdk_servicediscovery::Client;
use aws_sdk_servicediscovery::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_servicediscovery::operation::discover_instances::DiscoverInstancesOutput;
use aws_sdk_servicediscovery::types::{
    HealthStatusFilter, NamespaceType, OperationStatus, OperationTargetType, ServiceFilter,
    ServiceFilterName, ServiceTypeOption, Tag,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::error::{Error, ErrorKind};
use super::operation::Operation;
use super::wire::{
    Accepted, Instances, Namespace, OperationProgress, Page, Request, Response, ServiceDetails,
    ServiceSummary, Tags, Transport,
};
use crate::model::format::{MAX_INSTANCES, RawInstance};
use crate::telemetry::logs::describe;

pub struct Sdk {
    pub control: Client,
    pub discovery: Client,
}

/// The SDK has two types, with the same fields, for a namespace and for a service.
macro_rules! namespace {
    ($found:expr) => {{
        let found = $found;
        let name = found.name().unwrap_or_default();
        Namespace {
            id: found.id().unwrap_or_default().into(),
            arn: found.arn().map(Into::into),
            name: name.into(),
            http_name: found
                .properties()
                .and_then(|p| p.http_properties()?.http_name())
                .unwrap_or(name)
                .into(),
            dns: found
                .r#type()
                .is_some_and(|kind| *kind != NamespaceType::Http),
            owner: found.resource_owner().map(Into::into),
            description: found.description().map(Into::into),
        }
    }};
}

macro_rules! service {
    ($found:expr) => {
        ServiceSummary {
            id: $found.id().unwrap_or_default().into(),
            arn: $found.arn().map(Into::into),
            name: $found.name().unwrap_or_default().into(),
            description: $found.description().map(Into::into),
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

/// The error is the name of a member that the reply lacks.
type Converted<T> = Result<T, &'static str>;

impl Transport for Sdk {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Response, Error>> {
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
                |out| out.service.map(|found| service!(found)).ok_or("Service")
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
                    .health_status(HealthStatusFilter::All)
                    .max_results(MAX_INSTANCES as i32),
                instances
            ),
            Request::GetNamespace(call) => send!(
                GetNamespace,
                client.get_namespace().id(&call.namespace),
                |out| out
                    .namespace()
                    .map(|found| namespace!(found))
                    .ok_or("Namespace")
            ),
            Request::GetOperation(call) => send!(
                GetOperation,
                client
                    .get_operation()
                    .operation_id(&call.id)
                    .set_owner_account(call.owner.clone()),
                |out| Ok(out.operation.map_or(OperationProgress::Running, progress))
            ),
            Request::GetService(call) => {
                send!(GetService, client.get_service().id(&call.service), |out| {
                    let namespace_id = out.service.and_then(|found| found.namespace_id);
                    namespace_id
                        .map(|namespace_id| ServiceDetails { namespace_id })
                        .ok_or("NamespaceId")
                })
            }
            Request::ListNamespaces(call) => send!(
                ListNamespaces,
                client.list_namespaces().set_next_token(call.page.clone()),
                |out| Ok(Page {
                    items: out
                        .namespaces()
                        .iter()
                        .map(|found| namespace!(found))
                        .collect(),
                    next: out.next_token,
                })
            ),
            Request::ListServices(call) => send!(
                ListServices,
                client
                    .list_services()
                    .set_filters(call.namespace.as_deref().and_then(namespace_filter))
                    .set_next_token(call.page.clone()),
                |out| Ok(Page {
                    items: out.services().iter().map(|found| service!(found)).collect(),
                    next: out.next_token,
                })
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

fn accepted(operation_id: Option<String>) -> Converted<Accepted> {
    Ok(Accepted { operation_id })
}

fn instances(out: DiscoverInstancesOutput) -> Converted<Instances> {
    let instances = out
        .instances
        .into_iter()
        .flatten()
        .map(|found| RawInstance {
            id: found.instance_id.unwrap_or_default(),
            attributes: found.attributes.into_iter().flatten().collect(),
        });
    Ok(Instances {
        instances: instances.collect(),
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

fn progress(operation: aws_sdk_servicediscovery::types::Operation) -> OperationProgress {
    match operation.status {
        Some(OperationStatus::Success) => OperationProgress::Succeeded {
            namespace_id: operation
                .targets
                .and_then(|mut targets| targets.remove(&OperationTargetType::Namespace)),
        },
        Some(OperationStatus::Fail) => OperationProgress::Failed {
            code: operation.error_code.unwrap_or_default(),
            message: operation.error_message.unwrap_or_default(),
        },
        _ => OperationProgress::Running,
    }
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
    let detail = describe(&error);
    let (kind, sent) = match &error {
        // The SDK reports a failure to get credentials as one to dispatch, with no type of its own.
        SdkError::DispatchFailure(failure)
            if failure.is_other() && detail.contains("credential") =>
        {
            (ErrorKind::Denied, false)
        }
        SdkError::DispatchFailure(_) => (ErrorKind::Unavailable, !detail.contains("(Connect)")),
        SdkError::ConstructionFailure(_) => (ErrorKind::Unavailable, false),
        SdkError::TimeoutError(_) => (ErrorKind::Timeout, true),
        _ => (ErrorKind::Unavailable, true),
    };
    let mut unanswered = Error::unanswered(operation, kind, &detail);
    unanswered.uncertain = sent;
    unanswered
}
