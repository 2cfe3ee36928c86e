//! Calls on services, and on tags.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::input::{Filter, Input, missing};
use super::paging::Page;
use super::references::{self, MAX_REFERENCE};
use super::{Request, formats, without_nulls};
use crate::action::Plane;
use crate::admin::{NamespaceKind, ServiceSpec};
use crate::error::{Answer, ApiError};
use crate::switches::Switch;
use crate::world::{Namespace, Service, World};

const IN_USE_AFTER_DEREGISTER: Duration = Duration::from_secs(10);

pub fn create(world: &mut World, request: &Request, input: Input) -> Answer {
    let name = input.required("Name", 127)?;
    formats::service_name(name)?;
    let token = input.token()?;
    let tags_guarded = world.applies(Switch::CrossAccountTagsDenied);
    let token_alone_decides = world.applies(Switch::ReusedTokenDropsWrite);
    let namespace = references::namespace(
        world,
        request.home(),
        input.required("NamespaceId", MAX_REFERENCE)?,
        None,
    )?;
    let spec = spec(input, namespace.spec.kind)?;
    if !spec.tags.is_empty() {
        request.require("TagResource")?;
        if tags_guarded && namespace.home != *request.home() {
            return Err(request.denied("TagResource"));
        }
    }
    if let Some(taken) = holder_of_name(world, namespace, name, &spec) {
        let is_replay = token.is_some()
            && taken.token.as_deref() == token
            && (taken.spec == spec || token_alone_decides);
        return if is_replay {
            Ok(details(world, taken))
        } else {
            Err(already_exists(taken))
        };
    }
    let namespace_id = namespace.id.clone();
    let id = world.add_service(
        &namespace_id,
        name,
        spec,
        &request.home().account,
        token.map(str::to_owned),
        world.stamp(),
    );
    world
        .services
        .get(&id)
        .map(|service| details(world, service))
        .ok_or_else(|| ApiError::not_found("Namespace", &namespace_id))
}

fn spec(input: Input, kind: NamespaceKind) -> Answer<ServiceSpec> {
    let api_only = input.one_of("Type", &["HTTP"])?.is_some() || kind == NamespaceKind::Http;
    let dns_records = match (input.object("DnsConfig")?, api_only) {
        (None, true) => BTreeMap::new(),
        (Some(config), false) => dns_records(config)?,
        (Some(_), true) => {
            return Err(ApiError::invalid(
                "An API-only service cannot have a DnsConfig",
            ));
        }
        (None, false) => {
            return Err(ApiError::invalid(
                "A service in a DNS namespace needs a DnsConfig, or Type HTTP",
            ));
        }
    };
    Ok(ServiceSpec {
        description: input.description()?,
        dns_records,
        custom_health_check: input.object("HealthCheckCustomConfig")?.is_some(),
        tags: input.tags()?,
    })
}

fn dns_records(config: Input) -> Answer<BTreeMap<String, u64>> {
    let mut records = BTreeMap::new();
    for record in config.objects("DnsRecords")? {
        let kind = record
            .one_of("Type", &["A", "AAAA", "SRV", "CNAME"])?
            .ok_or_else(|| missing("Type"))?;
        let ttl = record
            .number("TTL", 0, i32::MAX.unsigned_abs())?
            .ok_or_else(|| missing("TTL"))?;
        records.insert(kind.to_owned(), ttl.into());
    }
    if records.is_empty() {
        Err(missing("DnsRecords"))
    } else {
        Ok(records)
    }
}

/// Names that have DNS records may not differ only by case.
fn holder_of_name<'w>(
    world: &'w World,
    namespace: &Namespace,
    name: &str,
    spec: &ServiceSpec,
) -> Option<&'w Service> {
    world.service_named(namespace, name).or_else(|| {
        let id = namespace
            .dns_names
            .get(&name.to_ascii_lowercase())
            .filter(|_| !spec.dns_records.is_empty())?;
        world.services.get(id)
    })
}

fn already_exists(taken: &Service) -> ApiError {
    let error = ApiError::new("ServiceAlreadyExists", "The service already exists")
        .with("ServiceId", &taken.id)
        .with("ServiceArn", &taken.arn());
    match &taken.token {
        Some(token) => error.with("CreatorRequestId", token),
        None => error,
    }
}

pub fn delete(world: &mut World, request: &Request, input: Input) -> Answer {
    let service =
        references::writable_service(world, request, input.required("Id", MAX_REFERENCE)?)?;
    let (namespace_id, name) = (service.namespace_id.clone(), service.name.clone());
    let beats_register = world.applies(Switch::DeleteBeatsRegister);
    let use_lingers = world.applies(Switch::InUseOutlastsDeregister);
    let in_use = world.roster(&namespace_id, &name).is_some_and(|roster| {
        let just_emptied = roster
            .last_deregistration
            .is_some_and(|at| world.within(IN_USE_AFTER_DEREGISTER, at));
        !roster.instances().is_empty()
            || (!roster.arriving.is_empty() && !beats_register)
            || (just_emptied && use_lingers)
    });
    if in_use {
        return Err(ApiError::new(
            "ResourceInUse",
            "The service has instances; deregister them first",
        ));
    }
    world.remove_service(&namespace_id, &name, world.stamp());
    Ok(json!({}))
}

pub fn get(world: &mut World, request: &Request, input: Input) -> Answer {
    let lens = world.lens(Plane::Control);
    let service = references::service(
        world,
        request.home(),
        input.required("Id", MAX_REFERENCE)?,
        Some(lens),
    )?;
    Ok(details(world, service))
}

pub fn list(world: &mut World, request: &Request, input: Input) -> Answer {
    let filters = input.filters(&[("NAMESPACE_ID", &["EQ"]), ("RESOURCE_OWNER", &["EQ"])])?;
    let page = Page::requested(world, input)?;
    let lens = world.lens(Plane::Control);
    let pages_through_account = world.applies(Switch::FilterAfterPaging);
    let home = request.home();
    let reference = filters
        .iter()
        .find(|filter| filter.name == "NAMESPACE_ID")
        .and_then(|filter| filter.values.first());
    let namespace = reference
        .and_then(|reference| references::namespace(world, home, reference, Some(lens)).ok());
    let ids = if reference.is_none() || pages_through_account {
        world
            .directories
            .get(home)
            .map(|directory| &directory.services)
    } else {
        namespace.map(|namespace| &namespace.service_ids)
    };
    let passes = |service: &Service, filter: &Filter| match filter.name {
        "NAMESPACE_ID" => namespace.is_some_and(|namespace| namespace.id == service.namespace_id),
        _ => filter.accepts_owner(service.home == *home),
    };
    let services = page
        .rest(ids)
        .filter_map(|id| Some((id.as_str(), world.services.get(id)?)))
        .filter(|(_, service)| service.lifetime.is_shown(lens));
    Ok(page.cut("Services", services, |_, service| {
        filters
            .iter()
            .all(|filter| passes(service, filter))
            .then(|| summary(world, service))
    }))
}

pub fn list_tags(world: &mut World, request: &Request, input: Input) -> Answer {
    let arn = input.required("ResourceARN", 1_011)?;
    let (home, lens) = (request.home(), Some(world.lens(Plane::Control)));
    let found = references::namespace(world, home, arn, lens)
        .map(|namespace| (&namespace.home, &namespace.spec.tags))
        .or_else(|_| {
            references::service(world, home, arn, lens)
                .map(|service| (&service.home, &service.spec.tags))
        });
    match found {
        _ if !arn.starts_with("arn:") => Err(ApiError::invalid("ResourceARN must be an ARN")),
        Ok((owner, _)) if owner != home => Err(ApiError::invalid(
            "Tagging is not supported in a shared namespace",
        )),
        Ok((_, tags)) => {
            let tags: Vec<_> = tags
                .iter()
                .map(|(key, value)| json!({ "Key": key, "Value": value }))
                .collect();
            Ok(json!({ "Tags": tags }))
        }
        Err(_) => Err(ApiError::new(
            "ResourceNotFoundException",
            format!("{arn:?} was not found"),
        )),
    }
}

fn summary(world: &World, service: &Service) -> Value {
    let records = service.spec.dns_records.iter();
    let records: Vec<_> = records
        .map(|(kind, ttl)| json!({ "Type": kind, "TTL": ttl }))
        .collect();
    let (kind, dns) = if records.is_empty() {
        ("HTTP", json!({}))
    } else {
        (
            "DNS_HTTP",
            json!({ "RoutingPolicy": "MULTIVALUE", "DnsRecords": records }),
        )
    };
    without_nulls(json!({
        "Id": service.id,
        "Arn": service.arn(),
        "ResourceOwner": service.home.account,
        "CreatedByAccount": service.created_by,
        "Name": service.name,
        "Type": kind,
        "Description": service.spec.description,
        "DnsConfig": dns,
        "HealthCheckCustomConfig": service.spec.custom_health_check.then(|| json!({ "FailureThreshold": 1 })),
        "CreateDate": world.timestamp(service.lifetime.created.at),
    }))
}

fn details(world: &World, service: &Service) -> Value {
    let mut output = summary(world, service);
    output["NamespaceId"] = json!(service.namespace_id);
    output["CreatorRequestId"] = json!(service.token);
    json!({ "Service": without_nulls(output) })
}
