//! Calls that report on operations.

use std::time::Duration;

use serde_json::json;

use super::input::{Filter, Input};
use super::paging::Page;
use super::references::id_in;
use super::{Request, without_nulls};
use crate::error::{Answer, ApiError};
use crate::switches::Switch;
use crate::world::{Operation, World};

const UNKNOWN_AT_FIRST: Duration = Duration::from_secs(1);
const KNOWN_AFTER_END: Duration = Duration::from_secs(2);

pub fn get(world: &mut World, request: &Request, input: Input) -> Answer {
    let id = input.required("OperationId", 255)?;
    let home = request.home();
    let owner = input.optional("OwnerAccount", 12)?.unwrap_or(&home.account);
    let hides_early = world.applies(Switch::EarlyOperationNotFound);
    let hides_late = world.applies(Switch::LateOperationNotFound);
    let is_open = |operation: &Operation| {
        let namespace = operation
            .namespace_id
            .as_ref()
            .and_then(|id| world.namespaces.get(id));
        let is_consumer = operation.submitter == *home
            && namespace.is_some_and(|namespace| namespace.is_open_to(home));
        operation.owner == owner
            && operation.submitter.region == home.region
            && (owner == home.account || is_consumer)
    };
    let is_hidden = |operation: &Operation| {
        (hides_early && world.within(UNKNOWN_AT_FIRST, operation.submitted))
            || (hides_late
                && operation
                    .finished
                    .is_some_and(|at| !world.within(KNOWN_AFTER_END, at)))
    };
    let operation = world
        .operations
        .get(id)
        .filter(|operation| is_open(operation) && !is_hidden(operation));
    let operation = operation.ok_or_else(|| ApiError::not_found("Operation", id))?;

    let failure = operation.finished.and(operation.failure.as_ref());
    let targets = match operation.work.instance() {
        Some(write) => json!({ "SERVICE": write.service_id, "INSTANCE": write.id }),
        None => without_nulls(json!({ "NAMESPACE": operation.namespace_id })),
    };
    let output = json!({
        "Id": operation.id,
        "OwnerAccount": operation.owner,
        "Type": operation.work.type_name(),
        "Status": operation.status(world.now),
        "ErrorCode": failure.map(|failure| &failure.code),
        "ErrorMessage": failure.map(|failure| failure.message),
        "CreateDate": world.timestamp(operation.submitted),
        "UpdateDate": updated(world, operation),
        "Targets": targets,
    });
    Ok(json!({ "Operation": without_nulls(output) }))
}

pub fn list(world: &mut World, request: &Request, input: Input) -> Answer {
    let filters = input.filters(&[
        ("NAMESPACE_ID", &["EQ"]),
        ("SERVICE_ID", &["EQ"]),
        ("STATUS", &["EQ", "IN"]),
        ("TYPE", &["EQ", "IN"]),
        ("UPDATE_DATE", &["BETWEEN"]),
    ])?;
    let page = Page::requested(world, input)?;
    let operations = page
        .rest(
            world
                .directories
                .get(request.home())
                .map(|directory| &directory.operations),
        )
        .filter_map(|id| Some((id.as_str(), world.operations.get(id)?)));
    Ok(page.cut("Operations", operations, |id, operation| {
        let listed = filters
            .iter()
            .all(|filter| passes(world, operation, filter));
        listed.then(|| json!({ "Id": id, "Status": operation.status(world.now) }))
    }))
}

fn passes(world: &World, operation: &Operation, filter: &Filter) -> bool {
    let names = |id: &String| filter.values.iter().any(|reference| id_in(reference) == id);
    match filter.name {
        "NAMESPACE_ID" => operation.namespace_id.as_ref().is_some_and(names),
        "SERVICE_ID" => operation
            .work
            .instance()
            .is_some_and(|write| names(&write.service_id)),
        "STATUS" => filter.accepts(operation.status(world.now)),
        "TYPE" => filter.accepts(operation.work.type_name()),
        _ => {
            let bounds: Vec<f64> = filter
                .values
                .iter()
                .filter_map(|value| value.parse().ok())
                .collect();
            matches!(bounds[..], [from, to] if (from..=to).contains(&updated(world, operation)))
        }
    }
}

fn updated(world: &World, operation: &Operation) -> f64 {
    world.timestamp(operation.finished.unwrap_or(operation.submitted))
}
