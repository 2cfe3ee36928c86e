//! Asynchronous operations, from submission until they are forgotten.

use std::time::Duration;

use super::resources::{Home, NamespaceSpec};
use super::roster::Instance;
use super::{Event, World};
use crate::admin::Attributes;
use crate::faults::FaultId;
use crate::switches::Switch;

const SLOW_OPERATION: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    CreateNamespace(NamespaceSpec),
    DeleteNamespace { id: String, name: String },
    Instance(InstanceWrite),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceWrite {
    pub namespace_id: String,
    pub service_id: String,
    pub service: String,
    pub id: String,
    /// `None` deregisters.
    pub attributes: Option<Attributes>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: String,
    pub message: &'static str,
}

impl Failure {
    pub fn new(code: &str, message: &'static str) -> Self {
        Self {
            code: code.to_owned(),
            message,
        }
    }
}

/// Who asked for an operation, and the fate that awaits it.
#[derive(Debug)]
pub struct Submission {
    pub home: Home,
    pub caller: String,
    pub failure: Option<Failure>,
    pub stalled_by: Option<FaultId>,
}

#[derive(Debug)]
pub struct Operation {
    pub id: String,
    pub work: Work,
    pub submitter: Home,
    caller: String,
    /// The account that owns the namespace.
    pub owner: String,
    token: Option<String>,
    pub submitted: Duration,
    pending_from: Duration,
    pub finished: Option<Duration>,
    /// Set as soon as the operation is doomed; readers learn of it when it has finished.
    pub failure: Option<Failure>,
    /// Of a creation, unknown until it succeeds.
    pub namespace_id: Option<String>,
    pub adds_instance: bool,
}

impl Operation {
    pub fn status(&self, now: Duration) -> &'static str {
        match (self.finished, &self.failure) {
            (Some(_), Some(_)) => "FAIL",
            (Some(_), None) => "SUCCESS",
            (None, _) if now < self.pending_from => "SUBMITTED",
            (None, _) => "PENDING",
        }
    }
}

impl Work {
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::CreateNamespace(_) => "CREATE_NAMESPACE",
            Self::DeleteNamespace { .. } => "DELETE_NAMESPACE",
            Self::Instance(write) if write.attributes.is_some() => "REGISTER_INSTANCE",
            Self::Instance(_) => "DEREGISTER_INSTANCE",
        }
    }

    pub fn instance(&self) -> Option<&InstanceWrite> {
        match self {
            Self::Instance(write) => Some(write),
            _ => None,
        }
    }

    /// A token must be unique within a service, or among an account's namespaces.
    fn token_key(&self, home: &Home, token: &str) -> (String, String) {
        let within = self
            .instance()
            .map_or(&home.region, |write| &write.service_id);
        (format!("{}/{within}", home.account), token.to_owned())
    }
}

impl World {
    /// The earlier operation that answers for this one, given its `CreatorRequestId`.
    pub fn replay(&mut self, home: &Home, work: &Work, token: Option<&str>) -> Option<String> {
        let id = self.tokens.get(&work.token_key(home, token?))?.clone();
        let same_content = self.operations.get(&id)?.work == *work;
        (same_content || self.applies(Switch::ReusedTokenDropsWrite)).then_some(id)
    }

    pub fn new_operation_id(&mut self) -> String {
        format!("{}-{}", self.random_name(32), self.random_name(8))
    }

    /// Accepts work that has passed every check. Returns the operation's id.
    pub fn submit(&mut self, submission: Submission, work: Work, token: Option<&str>) -> String {
        let id = self.new_operation_id();
        let Submission {
            home,
            caller,
            failure,
            stalled_by,
        } = submission;
        let latency = self.latency_of(&work);
        let (namespace_id, adds_instance) = self.claim(&home, &work, &id);
        let namespace = namespace_id.as_ref().and_then(|id| self.namespaces.get(id));
        let owner = namespace
            .map_or(&home, |namespace| &namespace.home)
            .account
            .clone();
        if let Some(token) = token {
            self.tokens.insert(work.token_key(&home, token), id.clone());
        }
        self.directory(&home).operations.insert(id.clone());
        let operation = Operation {
            id: id.clone(),
            work,
            submitter: home,
            caller,
            owner,
            token: token.map(str::to_owned),
            submitted: self.now,
            pending_from: self.now.saturating_add(latency / 10),
            finished: None,
            failure,
            namespace_id,
            adds_instance,
        };
        self.operations.insert(id.clone(), operation);
        self.operations_in_flight += 1;
        match stalled_by.filter(|fault| self.faults.is_active(*fault)) {
            Some(fault) => self
                .held
                .entry(fault)
                .or_default()
                .operations
                .push(id.clone()),
            None => self.schedule(latency, Event::FinishOperation(id.clone())),
        }
        id
    }

    fn latency_of(&mut self, work: &Work) -> Duration {
        let mut latency = match work {
            Work::Instance(_) => self.config.latency.instance_operation,
            _ => self.config.latency.namespace_operation,
        };
        if self.applies(Switch::SlowOperations) {
            latency = latency.max(SLOW_OPERATION);
        }
        self.config.scaled(latency)
    }

    /// Marks the target as busy and reserves its quota. Returns the namespace's id, and whether
    /// the work adds an instance.
    fn claim(&mut self, home: &Home, work: &Work, operation_id: &str) -> (Option<String>, bool) {
        match work {
            Work::CreateNamespace(spec) => {
                let directory = self.directory(home);
                directory
                    .in_flight
                    .insert(spec.name.clone(), operation_id.to_owned());
                directory.namespaces_arriving += 1;
                (None, false)
            }
            Work::DeleteNamespace { id, name } => {
                self.directory(home)
                    .in_flight
                    .insert(name.clone(), operation_id.to_owned());
                (Some(id.clone()), false)
            }
            Work::Instance(write) => {
                let adds_instance =
                    self.edit_roster(&write.namespace_id, &write.service, |roster| {
                        roster
                            .in_flight
                            .insert(write.id.clone(), operation_id.to_owned());
                        write.attributes.is_some()
                            && !roster.instances().contains_key(&write.id)
                            && roster.arriving.insert(write.id.clone())
                    });
                (Some(write.namespace_id.clone()), adds_instance)
            }
        }
    }

    pub(super) fn finish_operation(&mut self, id: &str) {
        let Some(mut operation) = self.operations.remove(id) else {
            return;
        };
        let stamp = self.stamp();
        let home = &operation.submitter;
        match &operation.work {
            Work::CreateNamespace(spec) => {
                let directory = self.directory(home);
                directory.in_flight.remove(&spec.name);
                directory.namespaces_arriving -= 1;
                if operation.failure.is_none() {
                    operation.namespace_id = Some(self.add_namespace(home, spec.clone(), stamp));
                }
            }
            Work::DeleteNamespace { id, name } => {
                self.directory(home).in_flight.remove(name);
                if self
                    .namespaces
                    .get(id)
                    .is_some_and(|namespace| namespace.live_services > 0)
                {
                    operation.failure = Some(Failure::new(
                        "RESOURCE_IN_USE",
                        "The namespace has services",
                    ));
                } else if operation.failure.is_none() {
                    self.remove_namespace(id, stamp);
                }
            }
            Work::Instance(write) => self.finish_instance_write(&operation, write),
        }
        operation.finished = Some(self.now);
        self.operations.insert(id.to_owned(), operation);
        self.operations_in_flight -= 1;
        let retention = self.config.scaled(self.config.latency.operation_retention);
        self.schedule(retention, Event::ForgetOperation(id.to_owned()));
    }

    fn finish_instance_write(&mut self, operation: &Operation, write: &InstanceWrite) {
        let stamp = self.stamp();
        let succeeds = operation.failure.is_none();
        self.edit_roster(&write.namespace_id, &write.service, |roster| {
            // The claim may now belong to an operation on a recreated service.
            if roster.in_flight.get(&write.id) == Some(&operation.id) {
                roster.in_flight.remove(&write.id);
                roster.arriving.remove(&write.id);
            }
            if succeeds {
                roster
                    .last_success
                    .insert(write.id.clone(), operation.id.clone());
            }
            if succeeds && write.attributes.is_none() {
                roster.last_deregistration = Some(stamp.at);
            }
        });
        if succeeds {
            let instance = write.attributes.clone().map(|attributes| Instance {
                attributes,
                written_by: operation.caller.clone(),
                token: operation.token.clone(),
            });
            self.write_instance(
                &write.namespace_id,
                &write.service,
                &write.id,
                instance,
                stamp,
            );
        }
    }

    pub(super) fn forget_operation(&mut self, id: &str) {
        let Some(operation) = self.operations.remove(id) else {
            return;
        };
        self.directory(&operation.submitter).operations.remove(id);
        if let Some(token) = &operation.token {
            let key = operation.work.token_key(&operation.submitter, token);
            if self.tokens.get(&key) == Some(&operation.id) {
                self.tokens.remove(&key);
            }
        }
        if let Some(write) = operation.work.instance() {
            self.edit_roster(&write.namespace_id, &write.service, |roster| {
                if roster.last_success.get(&write.id) == Some(&operation.id) {
                    roster.last_success.remove(&write.id);
                }
            });
        }
    }
}
