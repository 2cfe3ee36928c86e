//! Credentials: whose they are, and the two STS calls.

use std::time::{Duration, SystemTime};

use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use serde_json::json;

use super::input::Input;
use super::{Principal, Request};
use crate::error::{Answer, ApiError};
use crate::identity::{Caller, Permissions};
use crate::world::{Home, World};

/// The temporary credentials of an assumed role.
#[derive(Debug)]
pub struct Session {
    name: String,
    arn: String,
    account: String,
    role_arn: String,
    expires: Duration,
}

pub(super) fn principal(world: &World, caller: &Caller) -> Principal {
    if let Some(session) = world.sessions.get(&caller.access_key) {
        let role = world.config.roles.get(&session.role_arn);
        return Principal {
            name: session.name.clone(),
            arn: session.arn.clone(),
            home: Home::new(&session.account, &caller.region),
            permissions: role
                .map_or_else(|| Permissions::deny(["*"]), |role| role.permissions.clone()),
            expired: world.now >= session.expires,
        };
    }
    let identity = world
        .config
        .callers
        .get(&caller.access_key)
        .cloned()
        .unwrap_or_default();
    let home = Home::new(&identity.account, &caller.region);
    Principal {
        name: caller.access_key.clone(),
        arn: format!(
            "arn:{}:iam::{}:user/{}",
            home.partition(),
            home.account,
            caller.access_key
        ),
        home,
        permissions: identity.permissions,
        expired: identity.expired,
    }
}

pub fn caller_identity(_: &mut World, request: &Request, _: Input) -> Answer {
    let Principal {
        name, arn, home, ..
    } = &request.principal;
    Ok(json!({ "Account": home.account, "Arn": arn, "UserId": name }))
}

pub fn assume_role(world: &mut World, request: &Request, input: Input) -> Answer {
    const ACTION: &str = "sts:AssumeRole";
    let as_sts = |error: ApiError| ApiError::new("ValidationError", error.message);
    let role_arn = input.required("RoleArn", 2_048).map_err(as_sts)?;
    let (account, role_name) = parse_role_arn(role_arn).map_err(as_sts)?;
    let session_name = session_name(input).map_err(as_sts)?;
    let seconds = input
        .number("DurationSeconds", 900, 43_200)
        .map_err(as_sts)?
        .unwrap_or(3_600);
    let external_id = input.optional("ExternalId", 1_224).map_err(as_sts)?;

    request.require(ACTION)?;
    let role = world.config.roles.get(role_arn);
    let role = role
        .filter(|role| role.external_id.is_none() || role.external_id.as_deref() == external_id);
    let role = role.ok_or_else(|| request.denied(ACTION))?;

    let lifetime = role
        .session_lifetime
        .unwrap_or(Duration::from_secs(seconds.into()));
    let expires = world.now.saturating_add(lifetime);
    let expiration = SystemTime::UNIX_EPOCH
        .checked_add(world.epoch.saturating_add(expires))
        .and_then(|time| DateTime::from(time).fmt(Format::DateTime).ok())
        .ok_or_else(|| {
            ApiError::new("ValidationError", "The role's session lifetime is too long")
        })?;
    let access_key = format!("ASIA{}", world.random_name(16).to_ascii_uppercase());
    let session = Session {
        name: format!("{}@{role_name}", request.principal.name),
        arn: format!(
            "arn:{}:sts::{account}:assumed-role/{role_name}/{session_name}",
            request.home().partition()
        ),
        account: account.to_owned(),
        role_arn: role_arn.to_owned(),
        expires,
    };
    let output = json!({
        "AssumedRoleUser": { "Arn": session.arn, "AssumedRoleId": format!("{role_name}:{session_name}") },
        "Credentials": {
            "AccessKeyId": access_key,
            "SecretAccessKey": world.random_name(40),
            "SessionToken": world.random_name(64),
            "Expiration": expiration,
        },
    });
    world.sessions.insert(access_key, session);
    Ok(output)
}

/// Returns the account and the role's name.
fn parse_role_arn(arn: &str) -> Answer<(&str, &str)> {
    match arn.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "iam", "", account, path] if path.starts_with("role/") => {
            Ok((account, super::references::id_in(path)))
        }
        _ => Err(ApiError::invalid(format!(
            "{arn:?} is not of the form arn:aws:iam::<account>:role/<name>"
        ))),
    }
}

fn session_name(input: Input<'_>) -> Answer<&str> {
    let name = input.required("RoleSessionName", 64)?;
    if name.len() >= 2
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_+=,.@-".contains(&byte))
    {
        Ok(name)
    } else {
        Err(ApiError::invalid(
            "RoleSessionName must be 2 to 64 of [a-zA-Z0-9_+=,.@-]",
        ))
    }
}
