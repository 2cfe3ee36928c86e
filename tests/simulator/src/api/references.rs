//! From the ids and ARNs in a call to the resources that its sender can reach.

use serde_json::Value;

use super::Request;
use crate::error::{Answer, ApiError};
use crate::switches::Switch;
use crate::world::{Home, Lens, Namespace, Service, Work, World};

pub const MAX_REFERENCE: usize = 255;

pub fn id_in(reference: &str) -> &str {
    reference.rsplit('/').next().unwrap_or(reference)
}

/// An ARN reaches any resource that is open to the sender; a bare id only its own.
fn reaches(sender: &Home, reference: &str, owner: &Home, arn: impl FnOnce() -> String) -> bool {
    if reference.contains('/') {
        reference == arn()
    } else {
        sender == owner
    }
}

/// Without a lens, the truth, on which writes act.
pub fn namespace<'w>(
    world: &'w World,
    sender: &Home,
    reference: &str,
    lens: Option<Lens>,
) -> Answer<&'w Namespace> {
    let namespace = world.namespaces.get(id_in(reference));
    namespace
        .filter(|found| {
            found.is_open_to(sender) && reaches(sender, reference, &found.home, || found.arn())
        })
        .filter(|found| {
            lens.map_or(found.lifetime.is_live(), |lens| {
                found.lifetime.is_shown(lens)
            })
        })
        .ok_or_else(|| ApiError::not_found("Namespace", reference))
}

pub fn service<'w>(
    world: &'w World,
    sender: &Home,
    reference: &str,
    lens: Option<Lens>,
) -> Answer<&'w Service> {
    let is_open = |service: &Service| {
        world
            .namespaces
            .get(&service.namespace_id)
            .is_some_and(|found| found.is_open_to(sender))
    };
    let service = world.services.get(id_in(reference));
    service
        .filter(|found| is_open(found) && reaches(sender, reference, &found.home, || found.arn()))
        .filter(|found| {
            lens.map_or(found.lifetime.is_live(), |lens| {
                found.lifetime.is_shown(lens)
            })
        })
        .ok_or_else(|| ApiError::not_found("Service", reference))
}

/// A service that the sender is about to change.
pub fn writable_service<'w>(
    world: &'w mut World,
    request: &Request,
    reference: &str,
) -> Answer<&'w Service> {
    let guarded = world.applies(Switch::CrossAccountWritesDenied);
    let service = service(world, request.home(), reference, None)?;
    let account = &request.home().account;
    if guarded && *account != service.home.account && *account != service.created_by {
        return Err(request.denied(&request.call.operation));
    }
    Ok(service)
}

/// The namespace that a discovery call names, whether or not the sender may see it.
pub fn by_http_name<'w>(
    world: &'w World,
    sender: &Home,
    owner: Option<&str>,
    http_name: &str,
) -> Option<&'w Namespace> {
    let directory = match owner {
        Some(owner) => world.directories.get(&Home::new(owner, &sender.region)),
        None => world.directories.get(sender),
    };
    world.namespaces.get(directory?.http_names.get(http_name)?)
}

/// The namespace, service and instance that a call is aimed at, for the log and for faults.
pub fn target(
    world: &World,
    sender: &Home,
    operation: &str,
    input: &Value,
) -> (Option<String>, Option<String>, Option<String>) {
    let text = |member: &str| input[member].as_str();
    let namespace_name = |reference: &str| {
        world
            .namespaces
            .get(id_in(reference))
            .map(|found| found.spec.name.clone())
    };
    let namespace = |reference: Option<&str>| {
        reference.map(|given| namespace_name(given).unwrap_or_else(|| given.to_owned()))
    };
    let owned = |member: &str| text(member).map(str::to_owned);
    let in_service = |reference: Option<&str>| match reference
        .and_then(|given| world.services.get(id_in(given)))
    {
        Some(found) => (
            namespace_name(&found.namespace_id),
            Some(found.name.clone()),
            owned("InstanceId"),
        ),
        None => (None, reference.map(str::to_owned), owned("InstanceId")),
    };
    match operation {
        "DiscoverInstances" | "DiscoverInstancesRevision" => {
            let found = text("NamespaceName")
                .and_then(|name| by_http_name(world, sender, text("OwnerAccount"), name));
            (
                found
                    .map(|found| found.spec.name.clone())
                    .or_else(|| owned("NamespaceName")),
                owned("ServiceName"),
                None,
            )
        }
        "CreateHttpNamespace" | "CreatePrivateDnsNamespace" | "CreatePublicDnsNamespace" => {
            (owned("Name"), None, None)
        }
        "GetNamespace" | "DeleteNamespace" => (namespace(text("Id")), None, None),
        "CreateService" => (namespace(text("NamespaceId")), owned("Name"), None),
        "GetService" | "DeleteService" => in_service(text("Id")),
        "ListServices" => {
            let filter = input["Filters"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|filter| filter["Name"] == "NAMESPACE_ID");
            (
                namespace(filter.and_then(|filter| filter["Values"][0].as_str())),
                None,
                None,
            )
        }
        "ListTagsForResource" => match text("ResourceARN").and_then(namespace_name) {
            Some(name) => (Some(name), None, None),
            None => in_service(text("ResourceARN")),
        },
        "GetOperation" => match text("OperationId")
            .and_then(|id| world.operations.get(id))
            .map(|found| &found.work)
        {
            Some(Work::CreateNamespace(spec)) => (Some(spec.name.clone()), None, None),
            Some(Work::DeleteNamespace { name, .. }) => (Some(name.clone()), None, None),
            Some(Work::Instance(write)) => (
                namespace_name(&write.namespace_id),
                Some(write.service.clone()),
                Some(write.id.clone()),
            ),
            None => (None, None, None),
        },
        _ => in_service(text("ServiceId")),
    }
}
