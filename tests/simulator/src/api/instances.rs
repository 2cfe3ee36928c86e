//! Calls on instances, on the control plane.

use std::time::Duration;

use serde_json::json;

use super::input::{Input, missing};
use super::paging::Page;
use super::references::{self, MAX_REFERENCE};
use super::{Request, formats, without_nulls};
use crate::action::Plane;
use crate::admin::Attributes;
use crate::error::{Answer, ApiError};
use crate::switches::Switch;
use crate::world::{Failure, InstanceWrite, Operation, Roster, Service, Work, World};

const MAX_ID: usize = 64;
const PROPAGATION: Duration = Duration::from_secs(5);

const NEEDED_TO_REGISTER: &[&str] = &[
    "route53:ChangeResourceRecordSets",
    "route53:CreateHealthCheck",
    "route53:GetHealthCheck",
    "route53:UpdateHealthCheck",
    "ec2:DescribeInstances",
];
const NEEDED_TO_DEREGISTER: &[&str] = &[
    "route53:ChangeResourceRecordSets",
    "route53:DeleteHealthCheck",
    "route53:GetHealthCheck",
    "route53:UpdateHealthCheck",
];

pub fn register(world: &mut World, request: &Request, input: Input) -> Answer {
    let id = input.required("InstanceId", MAX_ID)?;
    formats::instance_id(id)?;
    let attributes = input
        .attributes("Attributes")?
        .ok_or_else(|| missing("Attributes"))?;
    formats::attributes(&attributes, world.applies(Switch::StrictAwsKeys))?;
    let token = input.token()?;
    let ids_are_labels = world.applies(Switch::DnsLabelInstanceIds);
    let service =
        references::writable_service(world, request, input.required("ServiceId", MAX_REFERENCE)?)?;
    formats::dns_attributes(&attributes, &service.spec)?;
    if ids_are_labels && service.spec.dns_records.contains_key("SRV") {
        formats::instance_id_as_dns_label(id)?;
    }
    let write = instance_write(service, id, Some(attributes));
    if let Some(operation_id) = world.replay(request.home(), &Work::Instance(write.clone()), token)
    {
        return Ok(json!({ "OperationId": operation_id }));
    }
    require_idle(world, &write)?;
    require_room(world, &write)?;
    Ok(submit(world, request, write, token))
}

pub fn deregister(world: &mut World, request: &Request, input: Input) -> Answer {
    let id = input.required("InstanceId", MAX_ID)?;
    let service =
        references::writable_service(world, request, input.required("ServiceId", MAX_REFERENCE)?)?;
    let write = instance_write(service, id, None);
    require_idle(world, &write)?;
    let hides_new = world.applies(Switch::InstanceNotFoundAfterRegister);
    let known = world
        .roster(&write.namespace_id, &write.service)
        .is_some_and(|roster| {
            let repeated = last_success(world, roster, id)
                .is_some_and(|last| last.work.instance() == Some(&write));
            repeated
                || (roster.instances().contains_key(id)
                    && !(hides_new && is_new(world, roster, id)))
        });
    if !known {
        return Err(ApiError::not_found("Instance", id));
    }
    Ok(submit(world, request, write, None))
}

fn instance_write(service: &Service, id: &str, attributes: Option<Attributes>) -> InstanceWrite {
    InstanceWrite {
        namespace_id: service.namespace_id.clone(),
        service_id: service.id.clone(),
        service: service.name.clone(),
        id: id.to_owned(),
        attributes,
    }
}

fn last_success<'w>(world: &'w World, roster: &Roster, id: &str) -> Option<&'w Operation> {
    world.operations.get(roster.last_success.get(id)?)
}

fn is_new(world: &World, roster: &Roster, id: &str) -> bool {
    let registration = last_success(world, roster, id).filter(|last| last.adds_instance);
    registration
        .and_then(|last| last.finished)
        .is_some_and(|at| world.within(PROPAGATION, at))
}

fn require_idle(world: &mut World, write: &InstanceWrite) -> Answer<()> {
    if world.applies(Switch::StrayResourceInUse) {
        return Err(ApiError::new("ResourceInUse", "The resource is in use"));
    }
    let running = world
        .roster(&write.namespace_id, &write.service)
        .and_then(|roster| roster.in_flight.get(&write.id));
    running.map_or(Ok(()), |operation_id| {
        Err(ApiError::duplicate(operation_id))
    })
}

fn require_room(world: &World, write: &InstanceWrite) -> Answer<()> {
    let namespace = world.namespaces.get(&write.namespace_id);
    let Some((namespace, roster)) =
        namespace.zip(world.roster(&write.namespace_id, &write.service))
    else {
        return Err(ApiError::not_found("Service", &write.service_id));
    };
    let quotas = &world.config.quotas;
    let (quota, scope) = if roster.instances().contains_key(&write.id) {
        return Ok(());
    } else if roster.quota_used() >= quotas.instances_per_service {
        (quotas.instances_per_service, "service")
    } else if namespace.quota_used >= quotas.instances_per_namespace {
        (quotas.instances_per_namespace, "namespace")
    } else {
        return Ok(());
    };
    Err(ApiError::new(
        "ResourceLimitExceeded",
        format!("The quota of {quota} instances per {scope} is reached"),
    ))
}

fn submit(
    world: &mut World,
    request: &Request,
    write: InstanceWrite,
    token: Option<&str>,
) -> serde_json::Value {
    let mut submission = request.submission();
    let has_records = world
        .services
        .get(&write.service_id)
        .is_some_and(|service| !service.spec.dns_records.is_empty());
    let needed = if write.attributes.is_some() {
        NEEDED_TO_REGISTER
    } else {
        NEEDED_TO_DEREGISTER
    };
    if (has_records || world.applies(Switch::InstancesNeedRoute53))
        && !needed
            .iter()
            .all(|action| request.principal.permissions.allows(action))
    {
        submission.failure = Some(Failure::new(
            "ACCESS_DENIED",
            "The caller lacks Route 53 or EC2 permissions",
        ));
    }
    json!({ "OperationId": world.submit(submission, Work::Instance(write), token) })
}

pub fn get(world: &mut World, request: &Request, input: Input) -> Answer {
    let id = input.required("InstanceId", MAX_ID)?;
    let reference = input.required("ServiceId", MAX_REFERENCE)?;
    let lens = world.lens(Plane::Control);
    let hides_new = world.applies(Switch::InstanceNotFoundAfterRegister);
    // A missing service gives this error too.
    let not_found = || ApiError::not_found("Instance", id);
    let service = references::service(world, request.home(), reference, Some(lens))
        .map_err(|_| not_found())?;
    let roster = world.roster(&service.namespace_id, &service.name);
    let roster = roster
        .filter(|roster| !(hides_new && is_new(world, roster, id)))
        .ok_or_else(not_found)?;
    let instance = roster
        .instances_through(lens)
        .remove(id)
        .ok_or_else(not_found)?;
    let instance =
        json!({ "Id": id, "Attributes": instance.attributes, "CreatorRequestId": instance.token });
    Ok(json!({ "Instance": without_nulls(instance), "ResourceOwner": service.home.account }))
}

pub fn list(world: &mut World, request: &Request, input: Input) -> Answer {
    let page = Page::requested(world, input)?;
    let lens = world.lens(Plane::Control);
    let service = references::service(
        world,
        request.home(),
        input.required("ServiceId", MAX_REFERENCE)?,
        Some(lens),
    )?;
    let roster = world.roster(&service.namespace_id, &service.name);
    let instances = roster
        .into_iter()
        .flat_map(|roster| roster.instances_through(lens));
    let mut output = page.cut(
        "Instances",
        instances.skip_while(|(id, _)| *id <= page.after),
        |id, instance| Some(json!({ "Id": id, "Attributes": instance.attributes })),
    );
    output["ResourceOwner"] = json!(service.home.account);
    Ok(output)
}

pub fn update_health(world: &mut World, request: &Request, input: Input) -> Answer {
    let id = input.required("InstanceId", MAX_ID)?;
    let status = input.one_of("Status", &["HEALTHY", "UNHEALTHY"])?;
    let healthy = status.ok_or_else(|| missing("Status"))? == "HEALTHY";
    let service =
        references::writable_service(world, request, input.required("ServiceId", MAX_REFERENCE)?)?;
    if !service.spec.custom_health_check {
        let message = "The service has no custom health check";
        return Err(ApiError::new("CustomHealthNotFound", message));
    }
    let (namespace_id, name) = (service.namespace_id.clone(), service.name.clone());
    if world.edit_roster(&namespace_id, &name, |roster| {
        roster.set_health(id, healthy)
    }) {
        Ok(json!({}))
    } else {
        Err(ApiError::not_found("Instance", id))
    }
}
