//! Calls on namespaces.

use serde_json::{Value, json};

use super::input::{Filter, Input};
use super::paging::Page;
use super::references::{self, MAX_REFERENCE};
use super::{Request, formats, without_nulls};
use crate::action::Plane;
use crate::admin::NamespaceKind;
use crate::error::{Answer, ApiError};
use crate::switches::Switch;
use crate::world::{Home, Namespace, NamespaceSpec, Work, World};

pub fn create_http(world: &mut World, request: &Request, input: Input) -> Answer {
    create(world, request, spec(input, NamespaceKind::Http, 1_024)?)
}

pub fn create_private_dns(world: &mut World, request: &Request, input: Input) -> Answer {
    let vpc = Some(input.required("Vpc", 64)?.to_owned());
    create(
        world,
        request,
        NamespaceSpec {
            vpc,
            ..spec(input, NamespaceKind::PrivateDns, 253)?
        },
    )
}

pub fn create_public_dns(world: &mut World, request: &Request, input: Input) -> Answer {
    create(world, request, spec(input, NamespaceKind::PublicDns, 253)?)
}

fn spec(input: Input, kind: NamespaceKind, max_name: usize) -> Answer<NamespaceSpec> {
    let name = input.required("Name", max_name)?;
    formats::namespace_name(name, kind)?;
    Ok(NamespaceSpec {
        name: name.to_owned(),
        kind,
        vpc: None,
        description: input.description()?,
        tags: input.tags()?,
        token: input.token()?.map(str::to_owned),
    })
}

fn create(world: &mut World, request: &Request, spec: NamespaceSpec) -> Answer {
    if !spec.tags.is_empty() {
        request.require("TagResource")?;
    }
    let home = request.home();
    let work = Work::CreateNamespace(spec.clone());
    if let Some(id) = world.replay(home, &work, spec.token.as_deref()) {
        return Ok(json!({ "OperationId": id }));
    }
    require_idle(world, home, &spec.name)?;
    require_free(world, home, &spec)?;
    let quota = world.config.quotas.namespaces;
    let directory = world.directory(home);
    if directory.owned.len() + directory.namespaces_arriving >= quota {
        return Err(ApiError::new(
            "ResourceLimitExceeded",
            format!("The account has reached its quota of {quota} namespaces"),
        ));
    }
    Ok(json!({ "OperationId": world.submit(request.submission(), work, spec.token.as_deref()) }))
}

fn require_idle(world: &mut World, home: &Home, name: &str) -> Answer<()> {
    world
        .directory(home)
        .in_flight
        .get(name)
        .map_or(Ok(()), |id| Err(ApiError::duplicate(id)))
}

/// A name can be used again by another kind of namespace, or in another VPC.
fn require_free(world: &mut World, home: &Home, spec: &NamespaceSpec) -> Answer<()> {
    let namesakes = world.owned_named(home, &spec.name);
    let Some(taken) = namesakes
        .iter()
        .find(|found| found.spec.kind == spec.kind && found.spec.vpc == spec.vpc)
    else {
        return Ok(());
    };
    let mut error = ApiError::new("NamespaceAlreadyExists", "The namespace already exists")
        .with("NamespaceId", &taken.id);
    if let Some(token) = &taken.spec.token {
        error = error.with("CreatorRequestId", token);
    }
    if world.applies(Switch::ExistingNamespaceIsDuplicateRequest) {
        error = ApiError::duplicate(&world.new_operation_id());
    }
    Err(error)
}

pub fn delete(world: &mut World, request: &Request, input: Input) -> Answer {
    let namespace = references::namespace(
        world,
        request.home(),
        input.required("Id", MAX_REFERENCE)?,
        None,
    )?;
    if namespace.home != *request.home() {
        return Err(request.denied("DeleteNamespace"));
    }
    if namespace.live_services > 0 {
        return Err(ApiError::new(
            "ResourceInUse",
            "The namespace has services; delete them first",
        ));
    }
    let (id, name) = (namespace.id.clone(), namespace.spec.name.clone());
    require_idle(world, request.home(), &name)?;
    Ok(
        json!({ "OperationId": world.submit(request.submission(), Work::DeleteNamespace { id, name }, None) }),
    )
}

pub fn get(world: &mut World, request: &Request, input: Input) -> Answer {
    let lens = world.lens(Plane::Control);
    let namespace = references::namespace(
        world,
        request.home(),
        input.required("Id", MAX_REFERENCE)?,
        Some(lens),
    )?;
    let mut output = summary(world, namespace);
    output["CreatorRequestId"] = json!(namespace.spec.token);
    Ok(json!({ "Namespace": without_nulls(output) }))
}

pub fn list(world: &mut World, request: &Request, input: Input) -> Answer {
    const BY_TEXT: &[&str] = &["EQ", "BEGINS_WITH"];
    let filters = input.filters(&[
        ("NAME", BY_TEXT),
        ("HTTP_NAME", BY_TEXT),
        ("TYPE", BY_TEXT),
        ("RESOURCE_OWNER", &["EQ"]),
    ])?;
    let page = Page::requested(world, input)?;
    let lens = world.lens(Plane::Control);
    let passes = |namespace: &Namespace, filter: &Filter| match filter.name {
        "NAME" => filter.accepts(&namespace.spec.name),
        "HTTP_NAME" => filter.accepts(&namespace.http_name),
        "TYPE" => filter.accepts(type_name(namespace.spec.kind)),
        _ => filter.accepts_owner(namespace.home == *request.home()),
    };
    let namespaces = page
        .rest(
            world
                .directories
                .get(request.home())
                .map(|directory| &directory.namespaces),
        )
        .filter_map(|id| Some((id.as_str(), world.namespaces.get(id)?)))
        .filter(|(_, namespace)| namespace.lifetime.is_shown(lens));
    Ok(page.cut("Namespaces", namespaces, |_, namespace| {
        filters
            .iter()
            .all(|filter| passes(namespace, filter))
            .then(|| summary(world, namespace))
    }))
}

fn type_name(kind: NamespaceKind) -> &'static str {
    match kind {
        NamespaceKind::Http => "HTTP",
        NamespaceKind::PrivateDns => "DNS_PRIVATE",
        NamespaceKind::PublicDns => "DNS_PUBLIC",
    }
}

fn summary(world: &World, namespace: &Namespace) -> Value {
    let dns = match namespace.spec.kind {
        NamespaceKind::Http => json!({ "SOA": {} }),
        _ => {
            json!({ "HostedZoneId": namespace.id.replace("ns-", "z").to_ascii_uppercase(), "SOA": { "TTL": 15 } })
        }
    };
    without_nulls(json!({
        "Id": namespace.id,
        "Arn": namespace.arn(),
        "ResourceOwner": namespace.home.account,
        "Name": namespace.spec.name,
        "Type": type_name(namespace.spec.kind),
        "Description": namespace.spec.description,
        "Properties": { "DnsProperties": dns, "HttpProperties": { "HttpName": namespace.http_name } },
        "CreateDate": world.timestamp(namespace.lifetime.created.at),
    }))
}
