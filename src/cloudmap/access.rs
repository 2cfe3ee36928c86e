//! Reads Cloud Map services by name. The controller and the subcommands share it.

use std::sync::Arc;

use super::catalog::{Namespaces, ServiceIdCache, ServiceRef};
use super::client::wire::{DiscoverInstances, Instances, Namespace, Transport};
use super::client::{Error, ErrorKind, Gateway, Limits, Permit};
use crate::model::format::RawInstance;
use crate::model::format::pages::Group;
use crate::model::{Layout, Location, Priority, ServiceKey};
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
    preferred: Vec<String>,
}

/// A successful read. An unknown service or namespace has no instances.
#[derive(Clone, Debug, Default)]
pub struct Discovered {
    pub instances: Vec<RawInstance>,
    /// The ids of those whose health check fails.
    pub unhealthy: Vec<String>,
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
        let gateway = Gateway::new(transport, &settings.limits, fence, metrics);
        let preferred = settings.preferred_namespaces.clone();
        Self::through(gateway.into(), settings.layout.clone(), preferred)
    }

    /// For another place, under the same budget. With `metrics` it leaves this one's alone.
    pub(crate) fn beside(&self, layout: Layout, metrics: Option<Arc<Metrics>>) -> Self {
        let gateway = metrics.map_or(self.gateway.clone(), |own| self.gateway.beside(own).into());
        Self::through(gateway, layout, self.preferred.clone())
    }

    /// One that knows nothing yet, under the same budget and behind another fence.
    pub(crate) fn anew(&self, fence: Fence) -> Self {
        let gateway = self.gateway.behind(fence).into();
        Self::through(gateway, self.layout.clone(), self.preferred.clone())
    }

    fn through(gateway: Arc<Gateway>, layout: Layout, preferred: Vec<String>) -> Self {
        let namespaces = Arc::new(Namespaces::new(gateway.clone(), preferred.clone()));
        let services = ServiceIdCache::new(gateway.clone(), namespaces.clone(), layout.clone());
        Self {
            layout,
            gateway,
            namespaces,
            services: services.into(),
            preferred,
        }
    }

    pub(super) fn metrics(&self) -> &Metrics {
        self.gateway.metrics()
    }

    /// `None` until a listing or a creation has shown the service.
    pub(super) fn service(&self, key: &ServiceKey) -> Option<ServiceRef> {
        self.services.get(&self.layout.locate(key))
    }

    /// Reads a service, with a few attempts. List the namespaces first.
    pub async fn discover(
        &self,
        location: &Location,
        priority: Priority,
    ) -> Result<Discovered, Error> {
        self.discover_group(location, None, priority).await
    }

    /// Reads a service, or one group of its pages, with a few attempts.
    pub async fn discover_group(
        &self,
        location: &Location,
        group: Option<Group>,
        priority: Priority,
    ) -> Result<Discovered, Error> {
        let (namespace, request) = self.discovery(location, group)?;
        self.interpret(namespace, self.gateway.call(priority, &request).await)
    }

    /// The same, with one attempt.
    pub async fn discover_once(
        &self,
        location: &Location,
        group: Option<Group>,
        permit: Permit,
    ) -> Result<Discovered, Error> {
        let (namespace, request) = self.discovery(location, group)?;
        self.interpret(namespace, self.gateway.attempt(permit, &request).await)
    }

    /// A namespace that no listing has shown is tried by its name, which is usually its `HttpName`.
    /// Listings lag, and their rate is low.
    fn discovery(
        &self,
        location: &Location,
        group: Option<Group>,
    ) -> Result<(Option<Arc<Namespace>>, DiscoverInstances), Error> {
        let namespace = self.namespaces.lookup(&location.namespace)?;
        let (http_name, owner) = match &namespace {
            Some(namespace) => (namespace.http_name.clone(), namespace.owner.clone()),
            None => (location.namespace.to_string(), None),
        };
        let request = DiscoverInstances {
            http_name,
            service: location.service.to_string(),
            owner,
            query: group.map(Group::query),
        };
        Ok((namespace, request))
    }

    fn interpret(
        &self,
        namespace: Option<Arc<Namespace>>,
        answer: Result<Instances, Error>,
    ) -> Result<Discovered, Error> {
        let discovered = match answer {
            Ok(answer) => Discovered {
                instances: answer.instances,
                unhealthy: answer.unhealthy,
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
                .record_found(&namespace, !discovered.namespace_missing),
            None if !discovered.namespace_missing => self.namespaces.refresh(),
            None => {}
        }
        Ok(discovered)
    }
}
