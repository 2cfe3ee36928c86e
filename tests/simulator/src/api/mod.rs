//! A call's way in: faults, credentials, permissions and rate limits, then its handler and the log.

mod discovery;
mod formats;
mod input;
mod instances;
mod namespaces;
mod operations;
mod paging;
mod references;
mod services;
mod sts;

use std::sync::Arc;

use serde_json::Value;

use crate::action::{Plane, plane_of};
use crate::error::{Answer, ApiError};
use crate::faults::{Effect, FaultId};
use crate::identity::{Caller, Permissions, split_action};
use crate::log::{Call, EMPTY_REPLY, OK, RESPONSE_LOST};
use crate::switches::Switch;
use crate::world::{Failure, Home, Submission, World};
use input::Input;

pub use sts::Session;

/// A call on its way to the simulator.
pub struct Request {
    only: Option<Plane>,
    principal: Principal,
    /// Its line in the log, short of the outcome.
    call: Call,
    input: Value,
    pub effects: Vec<(FaultId, Effect)>,
}

/// The sender, as its credentials describe it.
struct Principal {
    /// As in the log.
    name: String,
    arn: String,
    home: Home,
    permissions: Permissions,
    expired: bool,
}

type Handler = fn(&mut World, &Request, Input) -> Answer;

fn handler(operation: &str) -> Option<Handler> {
    Some(match operation {
        "AssumeRole" => sts::assume_role,
        "CreateHttpNamespace" => namespaces::create_http,
        "CreatePrivateDnsNamespace" => namespaces::create_private_dns,
        "CreatePublicDnsNamespace" => namespaces::create_public_dns,
        "CreateService" => services::create,
        "DeleteNamespace" => namespaces::delete,
        "DeleteService" => services::delete,
        "DeregisterInstance" => instances::deregister,
        "DiscoverInstances" => discovery::instances,
        "DiscoverInstancesRevision" => discovery::revision,
        "GetCallerIdentity" => sts::caller_identity,
        "GetInstance" => instances::get,
        "GetNamespace" => namespaces::get,
        "GetOperation" => operations::get,
        "GetService" => services::get,
        "ListInstances" => instances::list,
        "ListNamespaces" => namespaces::list,
        "ListOperations" => operations::list,
        "ListServices" => services::list,
        "ListTagsForResource" => services::list_tags,
        "RegisterInstance" => instances::register,
        "UpdateInstanceCustomHealthStatus" => instances::update_health,
        _ => return None,
    })
}

impl World {
    /// Works out who sends a call, what it is aimed at, and which faults strike it.
    pub fn receive(
        &mut self,
        only: Option<Plane>,
        caller: &Caller,
        operation: &str,
        input: Value,
    ) -> Request {
        let principal = sts::principal(self, caller);
        let (namespace, service, instance) =
            references::target(self, &principal.home, operation, &input);
        let call = Call {
            at: self.now,
            account: principal.home.account.clone(),
            region: caller.region.clone(),
            caller: principal.name.clone(),
            host: caller.host.clone(),
            operation: operation.to_owned(),
            namespace,
            service,
            instance,
            result: String::new(),
            billable: false,
        };
        let effects = self.faults.strike(&call, &mut self.rng);
        Request {
            only,
            principal,
            call,
            input,
            effects,
        }
    }

    pub fn serve(&mut self, request: Request) -> Answer {
        let mut effects = request.effects.iter();
        if effects.any(|(_, effect)| matches!(effect, Effect::EmptyReply)) {
            self.log.push(Arc::new(Call {
                at: self.now,
                result: EMPTY_REPLY.to_owned(),
                ..request.call
            }));
            return Ok(Value::Null);
        }
        let admitted = self.admit(&request);
        let billable = admitted.is_ok() && request.plane() == Some(Plane::Discovery);
        let mut answer =
            admitted.and_then(|handler| handler(self, &request, Input::new(&request.input)?));
        if let Ok(output) = &mut answer {
            request
                .effects
                .iter()
                .for_each(|(_, effect)| damage(output, effect));
        }
        let mut result = answer
            .as_ref()
            .map_or_else(|error| error.code.clone(), |_| OK.to_owned());
        if request
            .effects
            .iter()
            .any(|(_, effect)| matches!(effect, Effect::LoseResponse))
        {
            if answer.is_ok() {
                RESPONSE_LOST.clone_into(&mut result);
            }
            answer = Err(ApiError::connection_lost());
        }
        if let Err(error) = &mut answer
            && self.applies(Switch::ModelStatuses)
        {
            error.use_model_status();
        }
        self.log.push(Arc::new(Call {
            at: self.now,
            result,
            billable,
            ..request.call
        }));
        answer
    }

    fn admit(&mut self, request: &Request) -> Answer<Handler> {
        let operation = request.call.operation.as_str();
        let plane = request.plane();
        if let Some(error) = request
            .effects
            .iter()
            .find_map(|(_, effect)| request.refusal(effect))
        {
            return Err(error);
        }
        let served_here = plane.is_none() || request.only.is_none() || request.only == plane;
        let handler = handler(operation).filter(|_| served_here).ok_or_else(|| {
            ApiError::new(
                "UnknownOperationException",
                format!("This endpoint does not serve {operation:?}"),
            )
        })?;
        if request.principal.expired {
            let message = "The security token included in the request is expired";
            return Err(request.credential_error("ExpiredToken", message.to_owned()));
        }
        if plane.is_none() {
            return Ok(handler);
        }
        request.require(operation)?;
        let rate = self.config.rate(operation);
        let bucket = self
            .buckets
            .entry((request.home().clone(), operation.to_owned()))
            .or_default();
        if bucket.take(rate, self.now) {
            Ok(handler)
        } else {
            Err(request.throttled())
        }
    }
}

impl Request {
    fn plane(&self) -> Option<Plane> {
        plane_of(&self.call.operation)
    }

    fn home(&self) -> &Home {
        &self.principal.home
    }

    fn require(&self, action: &str) -> Answer<()> {
        if self.principal.permissions.allows(action) {
            Ok(())
        } else {
            Err(self.denied(action))
        }
    }

    fn denied(&self, action: &str) -> ApiError {
        let (service, name) = split_action(action);
        let message = format!(
            "User: {} is not authorized to perform: {service}:{name}",
            self.principal.arn
        );
        self.credential_error("AccessDenied", message)
    }

    /// STS and Cloud Map spell these errors differently.
    fn credential_error(&self, code: &str, message: String) -> ApiError {
        match self.plane() {
            Some(_) => ApiError::new(&format!("{code}Exception"), message),
            None => ApiError {
                status: 403,
                ..ApiError::new(code, message)
            },
        }
    }

    fn throttled(&self) -> ApiError {
        let code = match self.plane() {
            Some(Plane::Control) => "ThrottlingException",
            Some(Plane::Discovery) => "RequestLimitExceeded",
            None => "Throttling",
        };
        ApiError::new(code, "Rate exceeded")
    }

    /// The error with which a fault keeps the call from being served.
    fn refusal(&self, effect: &Effect) -> Option<ApiError> {
        let injected = |code: &str| ApiError::new(code, "Injected by the simulator");
        let operation = &self.call.operation;
        match effect {
            Effect::Throttle => Some(self.throttled()),
            Effect::ServerError => Some(injected("InternalFailure")),
            Effect::Outage => Some(injected("ServiceUnavailable")),
            Effect::AccessDenied if self.plane().is_none() => {
                Some(self.denied(&format!("sts:{operation}")))
            }
            Effect::AccessDenied => Some(self.denied(operation)),
            Effect::Error(code) => Some(injected(code)),
            Effect::Disconnect | Effect::Hang => Some(ApiError::connection_lost()),
            _ => None,
        }
    }

    fn submission(&self) -> Submission {
        let mut submission = Submission {
            home: self.home().clone(),
            caller: self.principal.name.clone(),
            failure: None,
            stalled_by: None,
        };
        for (fault, effect) in &self.effects {
            match effect {
                Effect::FailOperation(code) => {
                    submission.failure = Some(Failure::new(code, "Injected by the simulator"))
                }
                Effect::StallOperation => submission.stalled_by = Some(*fault),
                _ => {}
            }
        }
        submission
    }
}

fn damage(output: &mut Value, effect: &Effect) {
    match (effect, output) {
        (Effect::EndlessListing, Value::Object(members)) => {
            members
                .entry("NextToken")
                .or_insert(paging::TOKEN_PREFIX.into());
        }
        (Effect::OmitMember(name), Value::Object(members)) => {
            members.remove(name);
            members.values_mut().for_each(|value| damage(value, effect));
        }
        (Effect::OmitMember(_), Value::Array(items)) => {
            items.iter_mut().for_each(|item| damage(item, effect))
        }
        _ => {}
    }
}

/// Leaves out the members of an output that have no value, as AWS does.
fn without_nulls(mut output: Value) -> Value {
    if let Some(members) = output.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    output
}
