//! The controller's calls as the simulator's JSON, in place of the SDK and a socket.

use cloudmap_mcs::testing::{
    Attributes, Error, ErrorKind, MAX_INSTANCES, Namespace, Operation, OperationProgress,
    RawInstance, Request, Response, ServiceSummary, Tags, Transport,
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
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response, Error>> {
        let (operation, mut input) = (request.operation(), input(request));
        input
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        let call = self.simulator.call(&self.caller, operation.name(), input);
        async move {
            let name = &self.name;
            if let Request::RegisterInstance { id, attributes, .. } = request {
                debug!("{name} registers {id}: {}", gist(attributes));
            } else if !matches!(request, Request::DiscoverInstances { .. }) {
                debug!("{name} sends {request:?}");
            }
            let answer = call.await.map(response).map_err(|e| error(operation, &e));
            match (request, &answer) {
                (_, Err(error)) => debug!("{name}'s {operation} fails: {}", error.code),
                (Request::DiscoverInstances { service, .. }, Ok(found)) => {
                    let show = |one: &RawInstance| format!("{}: {}", one.id, gist(&one.attributes));
                    let all = || found.instances.iter().map(show).collect::<Vec<_>>();
                    trace!(
                        "{name} reads {service} at {:?}: {:?}",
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

fn input(request: &Request) -> Value {
    let tagged = |tags: &Tags| {
        let pairs = tags
            .iter()
            .map(|(key, value)| json!({"Key": key, "Value": value}));
        (!tags.is_empty()).then(|| pairs.collect::<Value>())
    };
    match request {
        Request::CreateHttpNamespace {
            name,
            description,
            tags,
            token,
        } => json!({
            "Name": name, "Description": description, "Tags": tagged(tags), "CreatorRequestId": token,
        }),
        Request::CreateService {
            namespace,
            name,
            description,
            api_only,
            tags,
            token,
        } => json!({
            "NamespaceId": namespace, "Name": name, "Description": description,
            "Type": api_only.then_some("HTTP"), "Tags": tagged(tags), "CreatorRequestId": token,
        }),
        Request::DeleteNamespace { namespace: id }
        | Request::GetNamespace { namespace: id }
        | Request::DeleteService { service: id }
        | Request::GetService { service: id } => json!({"Id": id}),
        Request::DeregisterInstance { service, id } => {
            json!({"ServiceId": service, "InstanceId": id})
        }
        Request::DiscoverInstances {
            http_name,
            service,
            owner,
        } => json!({
            "NamespaceName": http_name, "ServiceName": service, "OwnerAccount": owner,
            "HealthStatus": "ALL", "MaxResults": MAX_INSTANCES,
        }),
        Request::GetOperation { id, owner } => json!({"OperationId": id, "OwnerAccount": owner}),
        Request::ListNamespaces { page } => json!({"NextToken": page}),
        Request::ListServices { namespace, page } => json!({
            "Filters": namespace.as_ref().map(|id| json!([{"Name": "NAMESPACE_ID", "Values": [id]}])),
            "NextToken": page,
        }),
        Request::RegisterInstance {
            service,
            id,
            attributes,
            token,
        } => json!({
            "ServiceId": service, "InstanceId": id, "Attributes": attributes, "CreatorRequestId": token,
        }),
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}

fn response(mut output: Value) -> Response {
    let instances = match output.get_mut("Instances").map(Value::take) {
        Some(Value::Array(instances)) => instances.into_iter().map(instance).collect(),
        _ => Vec::new(),
    };
    let all = |one: &str, many: &str| {
        output
            .get(one)
            .into_iter()
            .chain(output[many].as_array().into_iter().flatten())
    };
    let operation = &output["Operation"];
    Response {
        namespaces: all("Namespace", "Namespaces").map(namespace).collect(),
        services: all("Service", "Services").map(service).collect(),
        next_page: text(&output["NextToken"]),
        instances,
        revision: output["InstancesRevision"].as_i64(),
        operation_id: text(&output["OperationId"]),
        progress: match operation["Status"].as_str() {
            Some("SUCCESS") => OperationProgress::Succeeded {
                namespace_id: text(&operation["Targets"]["NAMESPACE"]),
            },
            Some("FAIL") => OperationProgress::Failed {
                code: text(&operation["ErrorCode"]).unwrap_or_default(),
                message: text(&operation["ErrorMessage"]).unwrap_or_default(),
            },
            _ => OperationProgress::Running,
        },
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
        namespace_id: text(&found["NamespaceId"]),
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
