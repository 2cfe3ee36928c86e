//! Injected faults: `Fault::new(Effect::Throttle).operation("ListServices").caller("east").times(3)`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Simulator;
use crate::action::{OPERATIONS, Plane, STS_OPERATIONS, is_write, plane_of};
use crate::log::Call;

/// What happens to a call that a fault matches. Several faults can strike one call.
#[derive(Clone, Debug)]
pub enum Effect {
    /// The plane's throttling error.
    Throttle,
    /// 500 `InternalFailure`.
    ServerError,
    /// 503 `ServiceUnavailable`.
    Outage,
    AccessDenied,
    /// An error with this code.
    Error(String),
    /// The connection closes, and the call has no effect.
    Disconnect,
    /// No answer until the fault is cleared; then as `Disconnect`.
    Hang,
    /// The call arrives this much later, even if its sender has given up by then.
    Delay(Duration),
    /// The call has its effect at once, and its answer comes this much later.
    DelayResponse(Duration),
    /// The call has its effect, and then the connection closes.
    LoseResponse,
    /// Status 200 and an empty body, as from a broken proxy. The call has no effect.
    EmptyReply,
    /// The call has its effect, and its answer lacks every member of this name, at any depth.
    OmitMember(String),
    /// The last page of a listing carries a token that leads back to the first.
    EndlessListing,
    /// The call is accepted, and its operation ends in `FAIL` with this `ErrorCode`.
    FailOperation(String),
    /// The call is accepted, and its operation stays `PENDING` until the fault is cleared.
    StallOperation,
    /// Somebody else acts just before the call is served. See [`Effect::edit`].
    Edit(Edit),
}

impl Effect {
    pub fn edit(edit: impl Fn(&Simulator) + Send + Sync + 'static) -> Self {
        Self::Edit(Edit(Arc::new(edit)))
    }

    fn can_strike(&self, operation: &str) -> bool {
        if matches!(self, Self::EndlessListing) {
            return operation.starts_with("List");
        }
        let starts_operation = is_write(operation) && !operation.ends_with("Service");
        starts_operation || !matches!(self, Self::FailOperation(_) | Self::StallOperation)
    }
}

#[derive(Clone)]
pub struct Edit(pub(crate) Arc<dyn Fn(&Simulator) + Send + Sync>);

impl fmt::Debug for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Edit")
    }
}

/// Unless narrowed, a fault strikes every Cloud Map call until it is cleared. It strikes STS
/// only when it names the operation.
#[derive(Clone, Debug)]
pub struct Fault {
    effect: Effect,
    operations: Vec<String>,
    plane: Option<Plane>,
    writes_only: bool,
    caller: Option<String>,
    namespace: Option<String>,
    service: Option<String>,
    instance: Option<String>,
    skip: usize,
    times: usize,
    probability: f64,
    hits: usize,
}

impl Fault {
    pub fn new(effect: Effect) -> Self {
        Self {
            effect,
            operations: Vec::new(),
            plane: None,
            writes_only: false,
            caller: None,
            namespace: None,
            service: None,
            instance: None,
            skip: 0,
            times: usize::MAX,
            probability: 1.0,
            hits: 0,
        }
    }

    /// Repeat it to name several.
    ///
    /// # Panics
    /// On an unknown name, since a misspelt fault would let its test pass without it.
    pub fn operation(mut self, operation: &str) -> Self {
        assert!(
            OPERATIONS.contains(&operation) || STS_OPERATIONS.contains(&operation),
            "{operation} is not one of {OPERATIONS:?} or {STS_OPERATIONS:?}"
        );
        self.operations.push(operation.to_owned());
        self
    }

    pub fn plane(self, plane: Plane) -> Self {
        Self {
            plane: Some(plane),
            ..self
        }
    }

    pub fn writes(self) -> Self {
        Self {
            writes_only: true,
            ..self
        }
    }

    pub fn caller(self, caller: &str) -> Self {
        Self {
            caller: Some(caller.to_owned()),
            ..self
        }
    }

    pub fn namespace(self, name: &str) -> Self {
        Self {
            namespace: Some(name.to_owned()),
            ..self
        }
    }

    pub fn service(self, name: &str) -> Self {
        Self {
            service: Some(name.to_owned()),
            ..self
        }
    }

    pub fn instance(self, id: &str) -> Self {
        Self {
            instance: Some(id.to_owned()),
            ..self
        }
    }

    /// Lets this many matching calls pass first.
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    pub fn probability(self, probability: f64) -> Self {
        Self {
            probability,
            ..self
        }
    }

    fn matches(&self, call: &Call) -> bool {
        let fits =
            |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        let plane = plane_of(&call.operation);
        let operation_fits = if self.operations.is_empty() {
            plane.is_some()
        } else {
            self.operations.contains(&call.operation)
        };
        operation_fits
            && self.effect.can_strike(&call.operation)
            && (self.plane.is_none() || self.plane == plane)
            && (!self.writes_only || call.is_write())
            && self
                .caller
                .as_deref()
                .is_none_or(|caller| call.is_by(caller))
            && fits(&self.namespace, &call.namespace)
            && fits(&self.service, &call.service)
            && fits(&self.instance, &call.instance)
    }

    fn strikes(&mut self, call: &Call, rng: &mut fastrand::Rng) -> bool {
        if self.hits >= self.times || !self.matches(call) {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        let struck = rng.f64() < self.probability;
        self.hits += usize::from(struck);
        struck
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FaultId(usize);

#[derive(Debug, Default)]
pub(crate) struct Faults {
    active: BTreeMap<FaultId, Fault>,
    hits_of_cleared: BTreeMap<FaultId, usize>,
}

impl Faults {
    pub fn add(&mut self, fault: Fault) -> FaultId {
        let id = FaultId(self.active.len() + self.hits_of_cleared.len());
        self.active.insert(id, fault);
        id
    }

    pub fn clear(&mut self, id: FaultId) {
        if let Some(fault) = self.active.remove(&id) {
            self.hits_of_cleared.insert(id, fault.hits);
        }
    }

    pub fn active(&self) -> Vec<FaultId> {
        self.active.keys().copied().collect()
    }

    pub fn is_active(&self, id: FaultId) -> bool {
        self.active.contains_key(&id)
    }

    pub fn hits(&self, id: FaultId) -> usize {
        let active = self.active.get(&id).map(|fault| fault.hits);
        active
            .or_else(|| self.hits_of_cleared.get(&id).copied())
            .unwrap_or(0)
    }

    pub fn strike(&mut self, call: &Call, rng: &mut fastrand::Rng) -> Vec<(FaultId, Effect)> {
        let faults = self.active.iter_mut();
        faults
            .filter_map(|(id, fault)| {
                fault
                    .strikes(call, rng)
                    .then(|| (*id, fault.effect.clone()))
            })
            .collect()
    }
}
