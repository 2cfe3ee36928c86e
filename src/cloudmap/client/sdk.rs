//! The transport that ships: the AWS SDK, with its retries and paginators off.

use aws_sdk_servicediscovery::Client;
use aws_sdk_servicediscovery::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_servicediscovery::types::{
    HealthStatusFilter, NamespaceType, OperationStatus, OperationTargetType, ServiceFilter,
    ServiceFilterName, ServiceTypeOption, Tag,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::wire::{
    Namespace, OperationProgress, Request, Response, ServiceSummary, Tags, Transport,
};
use crate::cloudmap::{Error, ErrorKind, Operation};
use crate::model::format::snapshot::{MAX_INSTANCES, RawInstance};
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
    ($found:expr, $namespace_id:expr) => {
        ServiceSummary {
            id: $found.id().unwrap_or_default().into(),
            arn: $found.arn().map(Into::into),
            name: $found.name().unwrap_or_default().into(),
            description: $found.description().map(Into::into),
            namespace_id: $namespace_id,
        }
    };
}

/// Boxes each call by itself: together they would make every call's future as large as all of them.
macro_rules! call {
    ($request:expr, $builder:expr, $convert:expr) => {
        $builder
            .send()
            .map(move |answer| {
                answer
                    .map($convert)
                    .map_err(|error| classify($request.operation(), error))
            })
            .boxed()
    };
}

impl Transport for Sdk {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response, Error>> {
        let client = &self.control;
        let none = Response::default;
        let accepted = move |operation_id| Response {
            operation_id,
            ..none()
        };
        match request {
            Request::CreateHttpNamespace {
                name,
                description,
                tags,
                token,
            } => call!(
                request,
                client
                    .create_http_namespace()
                    .name(name)
                    .description(description)
                    .set_tags(sdk_tags(tags))
                    .creator_request_id(token),
                move |out| accepted(out.operation_id)
            ),
            Request::CreateService {
                namespace,
                name,
                description,
                api_only,
                tags,
                token,
            } => call!(
                request,
                client
                    .create_service()
                    .namespace_id(namespace)
                    .name(name)
                    .description(description)
                    .set_type(api_only.then_some(ServiceTypeOption::Http))
                    .set_tags(sdk_tags(tags))
                    .creator_request_id(token),
                move |out| Response {
                    services: out
                        .service
                        .iter()
                        .map(|s| service!(s, s.namespace_id.clone()))
                        .collect(),
                    ..none()
                }
            ),
            Request::DeleteNamespace { namespace } => {
                call!(
                    request,
                    client.delete_namespace().id(namespace),
                    move |out| accepted(out.operation_id)
                )
            }
            Request::DeleteService { service } => {
                call!(request, client.delete_service().id(service), move |_| none(
                ))
            }
            Request::DeregisterInstance { service, id } => call!(
                request,
                client
                    .deregister_instance()
                    .service_id(service)
                    .instance_id(id),
                move |out| accepted(out.operation_id)
            ),
            Request::DiscoverInstances {
                http_name,
                service,
                owner,
            } => call!(
                request,
                self.discovery
                    .discover_instances()
                    .namespace_name(http_name)
                    .service_name(service)
                    .set_owner_account(owner.clone())
                    .health_status(HealthStatusFilter::All)
                    .max_results(MAX_INSTANCES as i32),
                move |out| {
                    let instances = out
                        .instances
                        .into_iter()
                        .flatten()
                        .map(|found| RawInstance {
                            id: found.instance_id.unwrap_or_default(),
                            attributes: found.attributes.into_iter().flatten().collect(),
                        });
                    Response {
                        instances: instances.collect(),
                        revision: out.instances_revision,
                        ..none()
                    }
                }
            ),
            Request::GetNamespace { namespace } => {
                call!(request, client.get_namespace().id(namespace), move |out| {
                    Response {
                        namespaces: out.namespace.iter().map(|n| namespace!(n)).collect(),
                        ..none()
                    }
                })
            }
            Request::GetOperation { id, owner } => call!(
                request,
                client
                    .get_operation()
                    .operation_id(id)
                    .set_owner_account(owner.clone()),
                move |out| Response {
                    progress: out.operation.map(progress).unwrap_or_default(),
                    ..none()
                }
            ),
            Request::GetService { service } => {
                call!(request, client.get_service().id(service), move |out| {
                    Response {
                        services: out
                            .service
                            .iter()
                            .map(|s| service!(s, s.namespace_id.clone()))
                            .collect(),
                        ..none()
                    }
                })
            }
            Request::ListNamespaces { page } => call!(
                request,
                client.list_namespaces().set_next_token(page.clone()),
                move |out| {
                    Response {
                        namespaces: out.namespaces().iter().map(|n| namespace!(n)).collect(),
                        next_page: out.next_token,
                        ..none()
                    }
                }
            ),
            Request::ListServices { namespace, page } => {
                let filter = namespace.as_ref().and_then(|namespace| {
                    ServiceFilter::builder()
                        .name(ServiceFilterName::NamespaceId)
                        .values(namespace)
                        .build()
                        .ok()
                });
                call!(
                    request,
                    client
                        .list_services()
                        .set_filters(filter.map(|filter| vec![filter]))
                        .set_next_token(page.clone()),
                    move |out| Response {
                        services: out.services().iter().map(|s| service!(s, None)).collect(),
                        next_page: out.next_token,
                        ..none()
                    }
                )
            }
            Request::RegisterInstance {
                service,
                id,
                attributes,
                token,
            } => call!(
                request,
                client
                    .register_instance()
                    .service_id(service)
                    .instance_id(id)
                    .set_attributes(Some(attributes.clone().into_iter().collect()))
                    .creator_request_id(token),
                move |out| accepted(out.operation_id)
            ),
        }
    }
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
