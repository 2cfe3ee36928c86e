//! Namespaces and services, and the indexes that spare each call a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::lag::{Lifetime, Stamp};
use super::operations::Failure;
use super::roster::{Instance, Roster};
use super::{Event, World};
use crate::admin::{NamespaceKind, ServiceSpec, Tags};
use crate::switches::Switch;

/// An account in a region: the scope of resources, quotas and rate limits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Home {
    pub account: String,
    pub region: String,
}

impl Home {
    pub fn new(account: &str, region: &str) -> Self {
        Self {
            account: account.to_owned(),
            region: region.to_owned(),
        }
    }

    pub fn partition(&self) -> &'static str {
        match &self.region {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        }
    }

    fn arn(&self, kind: &str, id: &str) -> String {
        format!(
            "arn:{}:servicediscovery:{}:{}:{kind}/{id}",
            self.partition(),
            self.region,
            self.account
        )
    }
}

/// The indexes of one home.
#[derive(Debug, Default)]
pub struct Directory {
    /// Names and ids of the live namespaces that it owns.
    pub owned: BTreeSet<(String, String)>,
    /// Namespace ids by `HttpName`.
    pub http_names: BTreeMap<String, String>,
    /// Operation ids by namespace name.
    pub in_flight: BTreeMap<String, String>,
    pub namespaces_arriving: usize,
    /// The ids that its listings page through, shared resources included.
    pub namespaces: BTreeSet<String>,
    pub services: BTreeSet<String>,
    pub operations: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceSpec {
    pub name: String,
    pub kind: NamespaceKind,
    pub vpc: Option<String>,
    pub description: Option<String>,
    pub tags: Tags,
    pub token: Option<String>,
}

#[derive(Debug)]
pub struct Namespace {
    pub id: String,
    pub home: Home,
    pub spec: NamespaceSpec,
    pub http_name: String,
    pub lifetime: Lifetime,
    pub consumers: BTreeSet<String>,
    /// By service name.
    pub rosters: BTreeMap<String, Roster>,
    pub service_ids: BTreeSet<String>,
    pub live_services: usize,
    /// Ids of the services with DNS records, by lower-case name.
    pub dns_names: BTreeMap<String, String>,
    pub quota_used: usize,
}

impl Namespace {
    pub fn arn(&self) -> String {
        self.home.arn("namespace", &self.id)
    }

    pub fn is_open_to(&self, home: &Home) -> bool {
        self.home.region == home.region
            && (self.home.account == home.account || self.consumers.contains(&home.account))
    }

    /// The owner and the consumers.
    fn audience(&self) -> Vec<Home> {
        let accounts = self.consumers.iter().chain([&self.home.account]);
        accounts
            .map(|account| Home::new(account, &self.home.region))
            .collect()
    }
}

#[derive(Debug)]
pub struct Service {
    pub id: String,
    /// That of its namespace.
    pub home: Home,
    pub namespace_id: String,
    pub name: String,
    pub spec: ServiceSpec,
    pub created_by: String,
    pub token: Option<String>,
    pub lifetime: Lifetime,
}

impl Service {
    pub fn arn(&self) -> String {
        self.home.arn("service", &self.id)
    }
}

impl World {
    pub fn directory(&mut self, home: &Home) -> &mut Directory {
        self.directories.entry(home.clone()).or_default()
    }

    pub fn owned(&self, home: &Home) -> impl Iterator<Item = &Namespace> {
        let owned = self
            .directories
            .get(home)
            .into_iter()
            .flat_map(|directory| &directory.owned);
        owned.filter_map(|(_, id)| self.namespaces.get(id))
    }

    pub fn owned_named(&self, home: &Home, name: &str) -> Vec<&Namespace> {
        let directory = self.directories.get(home).into_iter();
        directory
            .flat_map(|directory| directory.owned.range((name.to_owned(), String::new())..))
            .take_while(|(found, _)| found == name)
            .filter_map(|(_, id)| self.namespaces.get(id))
            .collect()
    }

    pub fn find_owned(&self, home: &Home, name_or_id: &str) -> Option<&Namespace> {
        let by_id = self
            .namespaces
            .get(name_or_id)
            .filter(|found| found.home == *home && found.lifetime.is_live());
        by_id.or_else(|| {
            self.owned_named(home, name_or_id)
                .into_iter()
                .min_by_key(|found| found.lifetime.created.at)
        })
    }

    pub fn service_named(&self, namespace: &Namespace, name: &str) -> Option<&Service> {
        let service = self
            .services
            .get(&namespace.rosters.get(name)?.service_id)?;
        service.lifetime.is_live().then_some(service)
    }

    pub fn roster(&self, namespace_id: &str, service: &str) -> Option<&Roster> {
        self.namespaces.get(namespace_id)?.rosters.get(service)
    }

    /// Every change to a roster goes through here, to keep its namespace's count right.
    pub fn edit_roster<T: Default>(
        &mut self,
        namespace_id: &str,
        service: &str,
        edit: impl FnOnce(&mut Roster) -> T,
    ) -> T {
        let Some(namespace) = self.namespaces.get_mut(namespace_id) else {
            return T::default();
        };
        let roster = namespace.rosters.entry(service.to_owned()).or_default();
        namespace.quota_used -= roster.quota_used();
        let result = edit(roster);
        namespace.quota_used += roster.quota_used();
        result
    }

    pub fn write_instance(
        &mut self,
        namespace_id: &str,
        service: &str,
        id: &str,
        instance: Option<Instance>,
        stamp: Stamp,
    ) {
        let moves_revision = !self.applies(Switch::UpsertKeepsRevision);
        self.edit_roster(namespace_id, service, |roster| {
            roster.write(id, instance, stamp, moves_revision)
        });
    }

    pub fn add_namespace(&mut self, home: &Home, spec: NamespaceSpec, stamp: Stamp) -> String {
        let id = format!("ns-{}", self.random_name(16));
        let mut http_name = spec.name.clone();
        if !self.owned_named(home, &spec.name).is_empty() || self.applies(Switch::HttpNameDiffers) {
            http_name = format!("{http_name}-{}", self.random_name(8));
        }
        let directory = self.directory(home);
        directory.owned.insert((spec.name.clone(), id.clone()));
        directory.http_names.insert(http_name.clone(), id.clone());
        directory.namespaces.insert(id.clone());
        let namespace = Namespace {
            id: id.clone(),
            home: home.clone(),
            spec,
            http_name,
            lifetime: Lifetime::from(stamp),
            consumers: BTreeSet::new(),
            rosters: BTreeMap::new(),
            service_ids: BTreeSet::new(),
            live_services: 0,
            dns_names: BTreeMap::new(),
            quota_used: 0,
        };
        self.namespaces.insert(id.clone(), namespace);
        id
    }

    pub fn remove_namespace(&mut self, id: &str, stamp: Stamp) {
        let Some(namespace) = self.namespaces.get_mut(id) else {
            return;
        };
        namespace.lifetime.deleted.get_or_insert(stamp);
        let (home, name) = (namespace.home.clone(), namespace.spec.name.clone());
        for service in namespace.rosters.keys().cloned().collect::<Vec<_>>() {
            self.remove_service(id, &service, stamp);
        }
        self.directory(&home).owned.remove(&(name, id.to_owned()));
        self.schedule(stamp.longest_lag(), Event::ForgetNamespace(id.to_owned()));
    }

    pub(super) fn forget_namespace(&mut self, id: &str) {
        let Some(namespace) = self.namespaces.remove(id) else {
            return;
        };
        for home in namespace.audience() {
            self.directory(&home).unlist(id, &namespace.service_ids);
        }
        for service_id in &namespace.service_ids {
            self.services.remove(service_id);
        }
        let http_names = &mut self.directory(&namespace.home).http_names;
        if http_names.get(&namespace.http_name) == Some(&namespace.id) {
            http_names.remove(&namespace.http_name);
        }
    }

    pub fn set_shared(&mut self, id: &str, account: &str, shared: bool) {
        let Some(namespace) = self
            .namespaces
            .get_mut(id)
            .filter(|found| found.home.account != account)
        else {
            return;
        };
        let directory = self
            .directories
            .entry(Home::new(account, &namespace.home.region))
            .or_default();
        if shared {
            namespace.consumers.insert(account.to_owned());
            directory.namespaces.insert(id.to_owned());
            directory
                .services
                .extend(namespace.service_ids.iter().cloned());
        } else {
            namespace.consumers.remove(account);
            directory.unlist(id, &namespace.service_ids);
        }
    }

    /// The caller has checked that the namespace is live and the name free.
    pub fn add_service(
        &mut self,
        namespace_id: &str,
        name: &str,
        spec: ServiceSpec,
        created_by: &str,
        token: Option<String>,
        stamp: Stamp,
    ) -> String {
        let fresh_id = format!("srv-{}", self.random_name(16));
        let renew_id = self.applies(Switch::RecreatedServiceGetsNewId);
        let restart_revision = self.applies(Switch::RevisionRestarts);
        let Some(namespace) = self.namespaces.get_mut(namespace_id) else {
            return fresh_id;
        };
        let roster = namespace.rosters.entry(name.to_owned()).or_default();
        if renew_id || roster.service_id.is_empty() {
            roster.service_id = fresh_id;
        }
        if restart_revision {
            roster.restart_revision();
        }
        let id = roster.service_id.clone();
        namespace.service_ids.insert(id.clone());
        namespace.live_services += 1;
        if !spec.dns_records.is_empty() {
            namespace
                .dns_names
                .insert(name.to_ascii_lowercase(), id.clone());
        }
        for home in namespace.audience() {
            self.directories
                .entry(home)
                .or_default()
                .services
                .insert(id.clone());
        }
        let service = Service {
            id: id.clone(),
            home: namespace.home.clone(),
            namespace_id: namespace_id.to_owned(),
            name: name.to_owned(),
            spec,
            created_by: created_by.to_owned(),
            token,
            lifetime: Lifetime::from(stamp),
        };
        self.services.insert(id.clone(), service);
        id
    }

    /// Takes its instances with it, and dooms its operations. Returns whether it was live.
    pub fn remove_service(&mut self, namespace_id: &str, name: &str, stamp: Stamp) -> bool {
        let Some(namespace) = self.namespaces.get_mut(namespace_id) else {
            return false;
        };
        let service = namespace
            .rosters
            .get(name)
            .and_then(|roster| self.services.get_mut(&roster.service_id));
        let Some(service) = service.filter(|service| service.lifetime.is_live()) else {
            return false;
        };
        service.lifetime.deleted = Some(stamp);
        namespace.live_services -= 1;
        if !service.spec.dns_records.is_empty() {
            namespace.dns_names.remove(&name.to_ascii_lowercase());
        }
        let id = service.id.clone();
        let doomed = self.edit_roster(namespace_id, name, |roster| {
            for instance in roster.instances().keys().cloned().collect::<Vec<_>>() {
                roster.write(&instance, None, stamp, false);
            }
            roster.arriving.clear();
            roster.last_success.clear();
            roster.last_deregistration = None;
            mem::take(&mut roster.in_flight)
        });
        for operation_id in doomed.values() {
            if let Some(operation) = self.operations.get_mut(operation_id) {
                operation.failure =
                    Some(Failure::new("SERVICE_NOT_FOUND", "The service was deleted"));
            }
        }
        self.schedule(stamp.longest_lag(), Event::ForgetService(id));
        true
    }

    pub(super) fn forget_service(&mut self, id: &str) {
        // It may have been created again under the same id.
        if !self
            .services
            .get(id)
            .is_some_and(|service| service.lifetime.is_over(self.now))
        {
            return;
        }
        let service = self.services.remove(id);
        let Some(namespace) =
            service.and_then(|service| self.namespaces.get_mut(&service.namespace_id))
        else {
            return;
        };
        namespace.service_ids.remove(id);
        for home in namespace.audience() {
            self.directory(&home).services.remove(id);
        }
    }
}

impl Directory {
    fn unlist(&mut self, namespace_id: &str, service_ids: &BTreeSet<String>) {
        self.namespaces.remove(namespace_id);
        for id in service_ids {
            self.services.remove(id);
        }
    }
}
