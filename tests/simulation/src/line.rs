//! The controller's calls as the simulator's JSON, in place of the SDK and a socket.

use cloudmap_mcs::testing::{
    Accepted, Attributes, Error, ErrorKind, Instances, MAX_INSTANCES, Namespace, Operation,
    OperationProgress, Page, RawInstance, Request, Response, ServiceDetails, ServiceSummary, Tags,
    Transport,
};
use cloudmap_sim::{ApiError, Caller, Simulator};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tracing::{debug, trace};

pub struct Line {
    simulator: Simulator,
    caller: Caller,
    name: String,
}

impl Line {
    pub fn new(simulator: &Simulator, caller: &str) -> Self {
        Self {
            simulator: simulator.clone(),
            caller: Caller::new(caller),
            name: caller.into(),
        }
    }
}

impl Transport for Line {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Response, Error>> {
        let (operation, mut input) = (request.operation(), input(request));
        input
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        let call = self.simulator.call(&self.caller, operation.name(), input);
        async move {
            let name = &self.name;
            if let Request::RegisterInstance(call) = request {
                debug!("{name} registers {}: {}", call.id, gist(&call.attributes));
            } else if !matches!(request, Request::DiscoverInstances(_)) {
                debug!("{name} sends {request:?}");
            }
            let answer = call
                .await
                .map(|output| response(operation, output))
                .map_err(|e| error(operation, &e));
            match (request, &answer) {
                (_, Err(error)) => debug!("{name}'s {operation} fails: {}", error.code),
                (Request::DiscoverInstances(call), Ok(Response::DiscoverInstances(found))) => {
                    let show = |one: &RawInstance| format!("{}: {}", one.id, gist(&one.attributes));
                    let all = || found.instances.iter().map(show).collect::<Vec<_>>();
                    trace!(
                        "{name} reads {} at {:?}: {:?}",
                        call.service,
                        found.revision,
                        all()
                    );
                }
                _ => {}
            }
            answer
        }
        .boxed()
    }
}

/// What tells one record or beacon from the next.
fn gist(attributes: &Attributes) -> String {
    let telling = [
        "AWS_INSTANCE_IPV4",
        "AWS_INSTANCE_PORT",
        "READY",
        "MCS_STAMP",
        "MCS_EPOCH",
        "MCS_HEARTBEAT",
        "MCS_CHANGES",
    ];
    let values = telling
        .iter()
        .filter_map(|key| attributes.get(*key).cloned());
    values.collect::<Vec<_>>().join(" ")
}

fn input(request: Request<'_>) -> Value {
    let tagged = |tags: &Tags| {
        let pairs = tags
            .iter()
            .map(|(key, value)| json!({"Key": key, "Value": value}));
        (!tags.is_empty()).then(|| pairs.collect::<Value>())
    };
    match request {
        Request::CreateHttpNamespace(call) => json!({
            "Name": call.name, "Description": call.description, "Tags": tagged(&call.tags),
            "CreatorRequestId": call.token,
        }),
        Request::CreateService(call) => json!({
            "NamespaceId": call.namespace, "Name": call.name, "Description": call.description,
            "Type": call.api_only.then_some("HTTP"), "Tags": tagged(&call.tags), "CreatorRequestId": call.token,
        }),
        Request::DeleteNamespace(call) => json!({"Id": call.namespace}),
        Request::DeleteService(call) => json!({"Id": call.service}),
        Request::DeregisterInstance(call) => {
            json!({"ServiceId": call.service, "InstanceId": call.id})
        }
        Request::DiscoverInstances(call) => json!({
            "NamespaceName": call.http_name, "ServiceName": call.service, "OwnerAccount": call.owner,
            "HealthStatus": "ALL", "MaxResults": MAX_INSTANCES,
        }),
        Request::GetNamespace(call) => json!({"Id": call.namespace}),
        Request::GetOperation(call) => json!({"OperationId": call.id, "OwnerAccount": call.owner}),
        Request::GetService(call) => json!({"Id": call.service}),
        Request::ListNamespaces(call) => json!({"NextToken": call.page}),
        Request::ListServices(call) => json!({
            "Filters": call.namespace.as_ref().map(|id| json!([{"Name": "NAMESPACE_ID", "Values": [id]}])),
            "NextToken": call.page,
        }),
        Request::RegisterInstance(call) => json!({
            "ServiceId": call.service, "InstanceId": call.id, "Attributes": call.attributes,
            "CreatorRequestId": call.token,
        }),
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}

fn response(operation: Operation, mut output: Value) -> Response {
    let accepted = Accepted {
        operation_id: text(&output["OperationId"]),
    };
    match operation {
        Operation::CreateHttpNamespace => Response::CreateHttpNamespace(accepted),
        Operation::CreateService => Response::CreateService(service(&output["Service"])),
        Operation::DeleteNamespace => Response::DeleteNamespace(accepted),
        Operation::DeleteService => Response::DeleteService(()),
        Operation::DeregisterInstance => Response::DeregisterInstance(accepted),
        Operation::DiscoverInstances => Response::DiscoverInstances(Instances {
            revision: output["InstancesRevision"].as_i64(),
            instances: output["Instances"]
                .as_array_mut()
                .unwrap()
                .drain(..)
                .map(instance)
                .collect(),
        }),
        Operation::GetNamespace => Response::GetNamespace(namespace(&output["Namespace"])),
        Operation::GetOperation => Response::GetOperation(progress(&output["Operation"])),
        Operation::GetService => Response::GetService(ServiceDetails {
            namespace_id: text(&output["Service"]["NamespaceId"]).unwrap(),
        }),
        Operation::ListNamespaces => {
            Response::ListNamespaces(page(&output, "Namespaces", namespace))
        }
        Operation::ListServices => Response::ListServices(page(&output, "Services", service)),
        Operation::RegisterInstance => Response::RegisterInstance(accepted),
    }
}

fn page<T>(output: &Value, member: &str, item: fn(&Value) -> T) -> Page<T> {
    Page {
        items: output[member]
            .as_array()
            .unwrap()
            .iter()
            .map(item)
            .collect(),
        next: text(&output["NextToken"]),
    }
}

fn progress(operation: &Value) -> OperationProgress {
    match operation["Status"].as_str() {
        Some("SUCCESS") => OperationProgress::Succeeded {
            namespace_id: text(&operation["Targets"]["NAMESPACE"]),
        },
        Some("FAIL") => OperationProgress::Failed {
            code: text(&operation["ErrorCode"]).unwrap_or_default(),
            message: text(&operation["ErrorMessage"]).unwrap_or_default(),
        },
        _ => OperationProgress::Running,
    }
}

fn instance(mut found: Value) -> RawInstance {
    RawInstance {
        id: text(&found["InstanceId"]).unwrap(),
        attributes: serde_json::from_value(found["Attributes"].take()).unwrap(),
    }
}

fn namespace(found: &Value) -> Namespace {
    Namespace {
        id: text(&found["Id"]).unwrap(),
        arn: text(&found["Arn"]),
        name: text(&found["Name"]).unwrap().into(),
        http_name: text(&found["Properties"]["HttpProperties"]["HttpName"]).unwrap(),
        dns: found["Type"] != "HTTP",
        owner: text(&found["ResourceOwner"]),
        description: text(&found["Description"]),
    }
}

fn service(found: &Value) -> ServiceSummary {
    ServiceSummary {
        id: text(&found["Id"]).unwrap(),
        arn: text(&found["Arn"]),
        name: text(&found["Name"]).unwrap(),
        description: text(&found["Description"]),
    }
}

fn error(operation: Operation, error: &ApiError) -> Error {
    if error.is_connection_lost() {
        return Error::unanswered(operation, ErrorKind::Unavailable, &error.message);
    }
    let mut answered = Error::answered(operation, &error.code, &error.message);
    answered.reference = ["DuplicateOperationId", "NamespaceId", "ServiceArn"]
        .iter()
        .find_map(|member| error.members.get(member).cloned());
    answered
}
