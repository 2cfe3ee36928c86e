//! The two calls of the discovery plane.

use serde_json::{Value, json};

use super::input::Input;
use super::{Request, formats, references};
use crate::action::Plane;
use crate::admin::Attributes;
use crate::error::{Answer, ApiError};
use crate::switches::Switch;
use crate::world::{Instance, Lens, Roster, Service, World};

/// What one read sees of a service.
struct Sighting<'w> {
    service: &'w Service,
    roster: &'w Roster,
    lens: Lens,
    revision: u64,
}

/// `None` for an unknown service, unless that is an error.
fn sight<'w>(
    world: &'w mut World,
    request: &Request,
    input: Input,
) -> Answer<Option<Sighting<'w>>> {
    let http_name = input.required("NamespaceName", 1_024)?;
    let name = input.required("ServiceName", 127)?;
    formats::service_name(name)?;
    let owner = input.optional("OwnerAccount", 12)?;
    let lens = world.lens(Plane::Discovery);
    let revision_leads = world.applies(Switch::RevisionAheadOfList);
    let unknown_is_error = world.applies(Switch::UnknownServiceIsError);

    let namespace = references::by_http_name(world, request.home(), owner, http_name)
        .filter(|namespace| {
            namespace.is_open_to(request.home()) && namespace.lifetime.is_shown(lens)
        })
        .ok_or_else(|| ApiError::not_found("Namespace", http_name))?;
    let sighting = namespace.rosters.get(name).and_then(|roster| {
        let service = world
            .services
            .get(&roster.service_id)
            .filter(|service| service.lifetime.is_shown(lens))?;
        let revision = if revision_leads {
            roster.revision()
        } else {
            roster.revision_through(lens)
        };
        Some(Sighting {
            service,
            roster,
            lens,
            revision,
        })
    });
    if sighting.is_none() && unknown_is_error {
        Err(ApiError::not_found("Service", name))
    } else {
        Ok(sighting)
    }
}

pub fn revision(world: &mut World, request: &Request, input: Input) -> Answer {
    Ok(
        json!({ "InstancesRevision": sight(world, request, input)?.map_or(0, |sighting| sighting.revision) }),
    )
}

pub fn instances(world: &mut World, request: &Request, input: Input) -> Answer {
    let limit = input.number("MaxResults", 1, 1_000)?.unwrap_or(100) as usize;
    let health_filter = input.one_of(
        "HealthStatus",
        &["HEALTHY", "UNHEALTHY", "ALL", "HEALTHY_OR_ELSE_ALL"],
    )?;
    let required = parameters(input, "QueryParameters")?;
    let optional = parameters(input, "OptionalParameters")?;
    let http_name = input.required("NamespaceName", 1_024)?;
    let mut rng = world.rng.fork();
    let Some(Sighting {
        service,
        roster,
        lens,
        revision,
    }) = sight(world, request, input)?
    else {
        return Ok(json!({ "Instances": [], "InstancesRevision": 0 }));
    };

    let health = |id: &str, instance: &Instance| health(service, roster, id, instance);
    let mut found: Vec<_> = roster.instances_through(lens).into_iter().collect();
    found.retain(|(_, instance)| has_all(instance, &required));
    match health_filter.unwrap_or("HEALTHY") {
        wanted if wanted == "ALL" || !service.spec.custom_health_check => {}
        "HEALTHY_OR_ELSE_ALL" => {
            prefer(&mut found, |id, instance| health(id, instance) == "HEALTHY")
        }
        wanted => found.retain(|(id, instance)| health(id, instance) == wanted),
    }
    prefer(&mut found, |_, instance| has_all(instance, &optional));
    rng.shuffle(&mut found);

    let summaries = found.into_iter().take(limit).map(|(id, instance)| {
        json!({
            "InstanceId": id,
            "NamespaceName": http_name,
            "ServiceName": service.name,
            "HealthStatus": health(id, instance),
            "Attributes": instance.attributes,
        })
    });
    let mut output = json!({ "InstancesRevision": revision });
    output["Instances"] = summaries.collect::<Value>();
    Ok(output)
}

fn parameters(input: Input, name: &str) -> Answer<Attributes> {
    let parameters = input.attributes(name)?.unwrap_or_default();
    formats::pairs(&parameters)?;
    Ok(parameters)
}

fn has_all(instance: &Instance, wanted: &Attributes) -> bool {
    wanted
        .iter()
        .all(|(key, value)| instance.attributes.get(key) == Some(value))
}

/// Narrows the list, unless nothing would remain.
fn prefer(found: &mut Vec<(&str, &Instance)>, keep: impl Fn(&str, &Instance) -> bool) {
    if found.iter().any(|(id, instance)| keep(id, instance)) {
        found.retain(|(id, instance)| keep(id, instance));
    }
}

fn health(service: &Service, roster: &Roster, id: &str, instance: &Instance) -> &'static str {
    let initial = instance.attributes.get(formats::INITIAL_HEALTH);
    let initial = initial.is_none_or(|status| status == "HEALTHY");
    match roster.healthy.get(id).unwrap_or(&initial) {
        _ if !service.spec.custom_health_check => "UNKNOWN",
        true => "HEALTHY",
        false => "UNHEALTHY",
    }
}
