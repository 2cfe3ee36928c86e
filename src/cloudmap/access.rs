//! Reads Cloud Map services by name. The controller and the subcommands share it.

use std::sync::Arc;

use super::catalog::{Namespaces, ServiceIdCache};
use super::client::wire::{DiscoverInstances, Instances, Namespace, Transport};
use super::client::{Error, ErrorKind, Gateway, Limits, Operation, Permit};
use crate::model::format::RawInstance;
use crate::model::format::pages::Group;
use crate::model::{Layout, Location, Priority};
use crate::tasks::Fence;
use crate::telemetry::Metrics;

#[derive(Clone, Debug)]
pub struct AccessSettings {
    pub layout: Layout,
    pub limits: Limits,
    pub preferred_namespaces: Vec<String>,
}

pub struct Access {
    pub layout: Layout,
    pub gateway: Arc<Gateway>,
    pub namespaces: Arc<Namespaces>,
    pub services: Arc<ServiceIdCache>,
}

/// A successful read. An unknown service or namespace has no instances.
#[derive(Clone, Debug, Default)]
pub struct Discovered {
    pub instances: Vec<RawInstance>,
    pub revision: Option<i64>,
    pub namespace_missing: bool,
}

impl Access {
    pub fn new(
        transport: Arc<dyn Transport>,
        settings: &AccessSettings,
        fence: Fence,
        metrics: Arc<Metrics>,
    ) -> Self {
        let gateway = Arc::new(Gateway::new(transport, &settings.limits, fence, metrics));
        let namespaces = Arc::new(Namespaces::new(
            gateway.clone(),
            settings.preferred_namespaces.clone(),
        ));
        let services = Arc::new(ServiceIdCache::new(
            gateway.clone(),
            namespaces.clone(),
            settings.layout.clone(),
        ));
        Self {
            layout: settings.layout.clone(),
            gateway,
            namespaces,
            services,
        }
    }

    /// Reads a service, with a few attempts. List the namespaces first.
    pub async fn discover(
        &self,
        location: &Location,
        priority: Priority,
    ) -> Result<Discovered, Error> {
        let (namespace, request) = self.discovery(location)?;
        self.interpret(
            namespace.as_deref(),
            self.gateway.call(priority, &request).await,
        )
    }

    /// Reads a service, or one group of its pages, with one attempt.
    pub async fn discover_once(
        &self,
        location: &Location,
        group: Option<Group>,
        permit: Permit,
    ) -> Result<Discovered, Error> {
        let (namespace, mut request) = self.discovery(location)?;
        request.query = group.map(Group::query);
        self.interpret(
            namespace.as_deref(),
            self.gateway.attempt(permit, &request).await,
        )
    }

    /// Reads a service, with one attempt. Each instance comes with whether its health check fails.
    pub async fn discover_health(
        &self,
        location: &Location,
    ) -> Result<Vec<(RawInstance, bool)>, Error> {
        let (namespace, request) = self.discovery(location)?;
        let permit = self
            .gateway
            .admit(Operation::DiscoverInstances, Priority::First);
        let answer = self.gateway.attempt(permit.await, &request).await;
        let unhealthy = answer
            .as_ref()
            .map(|answer| answer.unhealthy.clone())
            .unwrap_or_default();
        let instances = self.interpret(namespace.as_deref(), answer)?.instances;
        let with_health = |instance: RawInstance| {
            let fails = unhealthy.contains(&instance.id);
            (instance, fails)
        };
        Ok(instances.into_iter().map(with_health).collect())
    }

    /// Reads one group of a cluster's pages, with a few attempts.
    pub async fn discover_group(
        &self,
        location: &Location,
        group: Group,
        priority: Priority,
    ) -> Result<Discovered, Error> {
        let (namespace, mut request) = self.discovery(location)?;
        request.query = Some(group.query());
        self.interpret(
            namespace.as_deref(),
            self.gateway.call(priority, &request).await,
        )
    }

    /// A namespace that no listing has shown is tried by its name, which is usually its `HttpName`.
    /// Listings lag, and their rate is low.
    fn discovery(
        &self,
        location: &Location,
    ) -> Result<(Option<Arc<Namespace>>, DiscoverInstances), Error> {
        let namespace = self.namespaces.lookup(&location.namespace)?;
        let request = DiscoverInstances {
            http_name: namespace
                .as_ref()
                .map_or(&*location.namespace, |namespace| &namespace.http_name)
                .into(),
            service: location.service.to_string(),
            owner: namespace
                .as_ref()
                .and_then(|namespace| namespace.owner.clone()),
            query: None,
        };
        Ok((namespace, request))
    }

    fn interpret(
        &self,
        namespace: Option<&Namespace>,
        answer: Result<Instances, Error>,
    ) -> Result<Discovered, Error> {
        let discovered = match answer {
            Ok(answer) => Discovered {
                instances: answer.instances,
                revision: answer.revision,
                namespace_missing: false,
            },
            Err(error) if error.kind == ErrorKind::NotFound => Discovered {
                revision: Some(0),
                namespace_missing: error.code == "NamespaceNotFound",
                ..Discovered::default()
            },
            Err(error) => return Err(error),
        };
        match namespace {
            Some(namespace) => self
                .namespaces
                .record_found(namespace, !discovered.namespace_missing),
            None if !discovered.namespace_missing => self.namespaces.refresh(),
            None => {}
        }
        Ok(discovered)
    }
}
