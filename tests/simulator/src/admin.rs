//! The true state of one account and region, and edits to it behind the callers' backs.

use std::collections::BTreeMap;

use crate::Simulator;
use crate::world::{Home, Instance, Namespace, NamespaceSpec, Service, Stamp, World};

pub type Attributes = BTreeMap<String, String>;
pub type Tags = BTreeMap<String, String>;

/// The writer of whatever [`Admin`] made.
pub const OUTSIDE: &str = "outside";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum NamespaceKind {
    #[default]
    Http,
    PrivateDns,
    PublicDns,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceSpec {
    pub description: Option<String>,
    /// Record types (`A`, `AAAA`, `SRV`, `CNAME`) with their TTLs. None makes it API-only.
    pub dns_records: BTreeMap<String, u64>,
    /// With one, an instance's health is the last one reported, else its `AWS_INIT_HEALTH_STATUS`.
    /// Discovery filters on it.
    pub custom_health_check: bool,
    pub tags: Tags,
}

impl ServiceSpec {
    pub fn described(description: &str) -> Self {
        Self {
            description: Some(description.to_owned()),
            ..Self::default()
        }
    }

    pub fn dns(record_types: &[&str]) -> Self {
        let dns_records = record_types
            .iter()
            .map(|kind| ((*kind).to_owned(), 60))
            .collect();
        Self {
            dns_records,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceView {
    pub id: String,
    pub arn: String,
    pub name: String,
    pub http_name: String,
    pub kind: NamespaceKind,
    pub description: Option<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceView {
    pub id: String,
    pub arn: String,
    pub namespace: String,
    pub name: String,
    pub spec: ServiceSpec,
    pub created_by_account: String,
    pub revision: u64,
    pub instances: BTreeMap<String, Attributes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceView {
    pub namespace: String,
    pub service: String,
    pub id: String,
    pub attributes: Attributes,
    /// The caller that last wrote it, or [`OUTSIDE`].
    pub written_by: String,
}

/// Reads have no lag. Edits show at once, create missing parents, are not logged, and are not held
/// to quotas or formats. A namespace is given by its name, or by its id where names repeat.
#[derive(Clone)]
pub struct Admin {
    simulator: Simulator,
    home: Home,
}

impl Admin {
    pub(crate) fn new(simulator: Simulator, home: Home) -> Self {
        Self { simulator, home }
    }

    /// Sorted by name.
    pub fn namespaces(&self) -> Vec<NamespaceView> {
        self.simulator
            .world()
            .owned(&self.home)
            .map(namespace_view)
            .collect()
    }

    pub fn namespace(&self, namespace: &str) -> Option<NamespaceView> {
        self.simulator
            .world()
            .find_owned(&self.home, namespace)
            .map(namespace_view)
    }

    pub fn services(&self, namespace: &str) -> Vec<ServiceView> {
        let world = self.simulator.world();
        let namespace = world.find_owned(&self.home, namespace);
        namespace
            .map(|namespace| service_views(&world, namespace))
            .unwrap_or_default()
    }

    pub fn all_services(&self) -> Vec<ServiceView> {
        let world = self.simulator.world();
        world
            .owned(&self.home)
            .flat_map(|namespace| service_views(&world, namespace))
            .collect()
    }

    pub fn service(&self, namespace: &str, service: &str) -> Option<ServiceView> {
        let world = self.simulator.world();
        let namespace = world.find_owned(&self.home, namespace)?;
        service_view(&world, namespace, world.service_named(namespace, service)?)
    }

    /// By id. Empty when there is no such service.
    pub fn instances(&self, namespace: &str, service: &str) -> BTreeMap<String, Attributes> {
        self.service(namespace, service)
            .map(|service| service.instances)
            .unwrap_or_default()
    }

    pub fn all_instances(&self) -> Vec<InstanceView> {
        let world = self.simulator.world();
        let mut views = Vec::new();
        for namespace in world.owned(&self.home) {
            for (service, roster) in &namespace.rosters {
                views.extend(
                    roster
                        .instances()
                        .iter()
                        .map(|(id, instance)| InstanceView {
                            namespace: namespace.spec.name.clone(),
                            service: service.clone(),
                            id: id.clone(),
                            attributes: instance.attributes.clone(),
                            written_by: instance.written_by.clone(),
                        }),
                );
            }
        }
        views
    }

    /// Copies nothing, so it is cheap to poll.
    pub fn instance_count(&self) -> usize {
        let world = self.simulator.world();
        let rosters = world
            .owned(&self.home)
            .flat_map(|namespace| namespace.rosters.values());
        rosters.map(|roster| roster.instances().len()).sum()
    }

    /// Makes an HTTP namespace unless one of any kind has the name. Returns its id.
    pub fn create_namespace(&self, name: &str) -> String {
        self.ensure_namespace(&mut self.simulator.world(), name)
    }

    /// Always makes a namespace, even if another has the name. Returns its id.
    pub fn add_namespace(&self, name: &str, kind: NamespaceKind) -> String {
        self.new_namespace(&mut self.simulator.world(), name, kind)
    }

    /// Makes an API-only service unless one has the name. Returns its id.
    pub fn create_service(&self, namespace: &str, service: &str) -> String {
        self.create_service_with(namespace, service, ServiceSpec::default())
    }

    pub fn create_service_with(&self, namespace: &str, service: &str, spec: ServiceSpec) -> String {
        let mut world = self.simulator.world();
        let namespace_id = self.ensure_namespace(&mut world, namespace);
        self.ensure_service(&mut world, &namespace_id, service, spec)
    }

    /// Adds an instance, or replaces its attributes.
    pub fn put_instance(
        &self,
        namespace: &str,
        service: &str,
        id: &str,
        attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) {
        let attributes = attributes
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()));
        self.seed(namespace, service, [(id.to_owned(), attributes.collect())]);
    }

    /// Puts many instances into one service.
    pub fn seed(
        &self,
        namespace: &str,
        service: &str,
        instances: impl IntoIterator<Item = (String, Attributes)>,
    ) {
        let instances: Vec<_> = instances.into_iter().collect();
        let mut world = self.simulator.world();
        let namespace_id = self.ensure_namespace(&mut world, namespace);
        self.ensure_service(&mut world, &namespace_id, service, ServiceSpec::default());
        let stamp = Stamp::at_once(world.now);
        for (id, attributes) in instances {
            let instance = Instance {
                attributes,
                written_by: OUTSIDE.to_owned(),
                token: None,
            };
            world.write_instance(&namespace_id, service, &id, Some(instance), stamp);
        }
    }

    /// Returns whether it was there.
    pub fn remove_instance(&self, namespace: &str, service: &str, id: &str) -> bool {
        self.edit(namespace, |world, namespace_id, stamp| {
            let roster = world.roster(namespace_id, service);
            let present = roster.is_some_and(|roster| roster.instances().contains_key(id));
            if present {
                world.write_instance(namespace_id, service, id, None, stamp);
            }
            present
        })
    }

    /// Registers a task as ECS's service discovery does: unhealthy, until [`Self::set_health`].
    pub fn put_ecs_task(
        &self,
        namespace: &str,
        service: &str,
        id: &str,
        address: &str,
        port: Option<u16>,
    ) {
        let spec = ServiceSpec {
            custom_health_check: true,
            ..ServiceSpec::default()
        };
        self.create_service_with(namespace, service, spec);
        let (zone, port) = (
            format!("{}a", self.home.region),
            port.map(|port| port.to_string()),
        );
        let attributes = [
            ("AWS_INSTANCE_IPV4", address),
            ("AWS_INIT_HEALTH_STATUS", "UNHEALTHY"),
            ("AVAILABILITY_ZONE", &zone),
            ("REGION", &self.home.region),
            ("ECS_CLUSTER_NAME", "default"),
            ("ECS_SERVICE_NAME", service),
            ("ECS_TASK_DEFINITION_FAMILY", service),
        ];
        let port = port.as_deref().map(|port| ("AWS_INSTANCE_PORT", port));
        self.put_instance(namespace, service, id, attributes.into_iter().chain(port));
    }

    /// Reports the result of a custom health check. Returns whether the instance is there.
    pub fn set_health(&self, namespace: &str, service: &str, id: &str, healthy: bool) -> bool {
        self.edit(namespace, |world, namespace_id, _| {
            world.edit_roster(namespace_id, service, |roster| {
                roster.set_health(id, healthy)
            })
        })
    }

    /// Deletes a service with its instances; its operations in flight fail. Returns whether it was there.
    pub fn delete_service(&self, namespace: &str, service: &str) -> bool {
        self.edit(namespace, |world, namespace_id, stamp| {
            world.remove_service(namespace_id, service, stamp)
        })
    }

    /// Deletes a namespace with all that it holds. Returns whether it was there.
    pub fn delete_namespace(&self, namespace: &str) -> bool {
        self.edit(namespace, |world, namespace_id, stamp| {
            world.remove_namespace(namespace_id, stamp);
            true
        })
    }

    /// Shares a namespace with another account, as AWS RAM does. Returns its id.
    pub fn share(&self, namespace: &str, consumer_account: &str) -> String {
        let mut world = self.simulator.world();
        let namespace_id = self.ensure_namespace(&mut world, namespace);
        world.set_shared(&namespace_id, consumer_account, true);
        namespace_id
    }

    /// Returns whether the namespace exists.
    pub fn unshare(&self, namespace: &str, consumer_account: &str) -> bool {
        self.edit(namespace, |world, namespace_id, _| {
            world.set_shared(namespace_id, consumer_account, false);
            true
        })
    }

    fn edit(&self, namespace: &str, edit: impl FnOnce(&mut World, &str, Stamp) -> bool) -> bool {
        let mut world = self.simulator.world();
        let stamp = Stamp::at_once(world.now);
        let id = world
            .find_owned(&self.home, namespace)
            .map(|found| found.id.clone());
        id.is_some_and(|id| edit(&mut world, &id, stamp))
    }

    fn ensure_namespace(&self, world: &mut World, namespace: &str) -> String {
        match world.find_owned(&self.home, namespace) {
            Some(found) => found.id.clone(),
            None => self.new_namespace(world, namespace, NamespaceKind::Http),
        }
    }

    fn new_namespace(&self, world: &mut World, name: &str, kind: NamespaceKind) -> String {
        let spec = NamespaceSpec {
            name: name.to_owned(),
            kind,
            ..NamespaceSpec::default()
        };
        world.add_namespace(&self.home, spec, Stamp::at_once(world.now))
    }

    fn ensure_service(
        &self,
        world: &mut World,
        namespace_id: &str,
        name: &str,
        spec: ServiceSpec,
    ) -> String {
        let namespace = world.namespaces.get(namespace_id);
        match namespace.and_then(|namespace| world.service_named(namespace, name)) {
            Some(found) => found.id.clone(),
            None => world.add_service(
                namespace_id,
                name,
                spec,
                &self.home.account,
                None,
                Stamp::at_once(world.now),
            ),
        }
    }
}

fn namespace_view(namespace: &Namespace) -> NamespaceView {
    NamespaceView {
        id: namespace.id.clone(),
        arn: namespace.arn(),
        name: namespace.spec.name.clone(),
        http_name: namespace.http_name.clone(),
        kind: namespace.spec.kind,
        description: namespace.spec.description.clone(),
        tags: namespace.spec.tags.clone(),
    }
}

fn service_views(world: &World, namespace: &Namespace) -> Vec<ServiceView> {
    let services = namespace
        .rosters
        .keys()
        .filter_map(|name| world.service_named(namespace, name));
    services
        .filter_map(|service| service_view(world, namespace, service))
        .collect()
}

fn service_view(world: &World, namespace: &Namespace, service: &Service) -> Option<ServiceView> {
    let roster = world.roster(&namespace.id, &service.name)?;
    let instances = roster.instances().iter();
    Some(ServiceView {
        id: service.id.clone(),
        arn: service.arn(),
        namespace: namespace.spec.name.clone(),
        name: service.name.clone(),
        spec: service.spec.clone(),
        created_by_account: service.created_by.clone(),
        revision: roster.revision(),
        instances: instances
            .map(|(id, instance)| (id.clone(), instance.attributes.clone()))
            .collect(),
    })
}
