//! The controller's calls as the simulator's JSON, in place of the SDK and a socket.

use cloudmap_mcs::testing::{
    Accepted, Attributes, Error, ErrorKind, Instances, MAX_INSTANCES, Namespace, Operation,
    OperationProgress, Page, RawInstance, Request, Response, ServiceSummary, Tags, Transport,
};
use cloudmap_sim::{ApiError, Caller, Simulator};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tracing::{debug, trace};

use crate::past::Past;

pub struct Line {
    simulator: Simulator,
    caller: Caller,
    name: String,
    past: Past,
}

impl Line {
    pub fn new(simulator: &Simulator, caller: &str) -> Self {
        Self {
            simulator: simulator.clone(),
            caller: Caller::new(caller),
            name: caller.into(),
            past: Past::default(),
        }
    }

    pub fn with_past(self, past: &Past) -> Self {
        let past = past.clone();
        Self { past, ..self }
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
            let mut answer = call
                .await
                .map_err(|e| error(operation, &e))
                .and_then(|output| {
                    response(operation, output)
                        .map_err(|member| Error::incomplete(operation, member))
                });
            if let Ok(answer) = &mut answer {
                self.past.distort(name, request, answer);
            }
            match (request, &answer) {
                (_, Err(error)) => debug!("{name}'s {operation} fails: {error}"),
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
        "MCS_FROM",
        "MCS_TO",
        "MCS_PAGES",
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
            "QueryParameters": call.query.as_ref().map(|(key, value)| json!({key: value})),
        }),
        Request::GetNamespace(call) => json!({"Id": call.namespace}),
        Request::GetOperation(call) => json!({"OperationId": call.id, "OwnerAccount": call.owner}),
        Request::GetService(call) => json!({"Id": call.service}),
        Request::ListNamespaces(call) => json!({"NextToken": call.page.token()}),
        Request::ListServices(call) => json!({
            "Filters": call.namespace.as_ref().map(|id| json!([{"Name": "NAMESPACE_ID", "Values": [id]}])),
            "NextToken": call.page.token(),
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

/// The error is the name of a missing member, as in the transport that ships.
type Parsed<T> = Result<T, &'static str>;

fn required(object: &Value, member: &'static str) -> Parsed<String> {
    text(&object[member]).ok_or(member)
}

fn list<T>(
    output: &mut Value,
    member: &'static str,
    item: fn(Value) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    let items = output[member].as_array_mut().ok_or(member)?;
    items.drain(..).map(item).collect()
}

fn response(operation: Operation, mut output: Value) -> Parsed<Response> {
    let accepted = required(&output, "OperationId").map(|operation_id| Accepted { operation_id });
    let next = text(&output["NextToken"]);
    Ok(match operation {
        Operation::CreateHttpNamespace => Response::CreateHttpNamespace(accepted?),
        Operation::CreateService => Response::CreateService(service(output["Service"].take())?),
        Operation::DeleteNamespace => Response::DeleteNamespace(accepted?),
        Operation::DeleteService => Response::DeleteService(()),
        Operation::DeregisterInstance => Response::DeregisterInstance(accepted?),
        Operation::DiscoverInstances => Response::DiscoverInstances(Instances {
            revision: output["InstancesRevision"].as_i64(),
            // No service of the simulation has a health check.
            unhealthy: Vec::new(),
            instances: list(&mut output, "Instances", instance)?,
        }),
        Operation::GetNamespace => Response::GetNamespace(namespace(output["Namespace"].take())?),
        Operation::GetOperation => Response::GetOperation(progress(&output["Operation"])?),
        Operation::GetService => Response::GetService(required(&output["Service"], "NamespaceId")?),
        Operation::ListNamespaces => Response::ListNamespaces(Page {
            items: list(&mut output, "Namespaces", namespace)?,
            next,
        }),
        Operation::ListServices => Response::ListServices(Page {
            items: list(&mut output, "Services", service)?,
            next,
        }),
        Operation::RegisterInstance => Response::RegisterInstance(accepted?),
    })
}

fn progress(operation: &Value) -> Parsed<OperationProgress> {
    Ok(match &*required(operation, "Status")? {
        "SUCCESS" => OperationProgress::Succeeded {
            namespace_id: text(&operation["Targets"]["NAMESPACE"]),
        },
        "FAIL" => OperationProgress::Failed {
            code: text(&operation["ErrorCode"]).unwrap_or_default(),
            message: text(&operation["ErrorMessage"]).unwrap_or_default(),
        },
        _ => OperationProgress::Running,
    })
}

fn instance(mut found: Value) -> Parsed<RawInstance> {
    Ok(RawInstance {
        id: required(&found, "InstanceId")?,
        attributes: serde_json::from_value(found["Attributes"].take()).or(Err("Attributes"))?,
    })
}

fn namespace(found: Value) -> Parsed<Namespace> {
    Ok(Namespace {
        id: required(&found, "Id")?,
        arn: text(&found["Arn"]),
        name: required(&found, "Name")?.into(),
        http_name: required(&found["Properties"]["HttpProperties"], "HttpName")?,
        dns: found["Type"] != "HTTP",
        owner: text(&found["ResourceOwner"]),
        description: text(&found["Description"]),
        created: found["CreateDate"].as_f64().map(|seconds| seconds as i64),
    })
}

fn service(found: Value) -> Parsed<ServiceSummary> {
    Ok(ServiceSummary {
        dns: found["DnsConfig"]["DnsRecords"][0].is_object(),
        id: required(&found, "Id")?,
        arn: text(&found["Arn"]),
        name: required(&found, "Name")?,
        description: text(&found["Description"]),
        created: found["CreateDate"].as_f64().map(|seconds| seconds as i64),
    })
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
