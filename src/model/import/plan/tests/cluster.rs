//! Applies a plan's steps as an API server would.

use super::*;
use crate::model::import::plan::slices::MAX_ENDPOINTS;

pub(crate) const GRACE: Duration = Duration::from_secs(600);
/// A change of type needs the most.
const MAX_ROUNDS: usize = 5;

#[derive(Default)]
pub(crate) struct Cluster {
    pub existing: Existing,
    pub unsupported: BTreeSet<IpFamily>,
    pub now: Timestamp,
    serial: u16,
}

impl Cluster {
    pub(crate) fn plan(&self, desired: &DesiredImport) -> Vec<Step> {
        let context = PlanContext {
            now: self.now,
            takeover_grace: GRACE,
            service_metadata: &Default::default(),
            capabilities: &capabilities::Capabilities {
                refused_families: self.unsupported.clone(),
                keeps_slice_objects: true,
                ..Default::default()
            },
            taken_names: &BTreeSet::new(),
            rejection: None,
        };
        plan(desired, &self.existing, &context)
    }

    /// Applies plans until one is empty, and returns what was written.
    pub(crate) fn converge(&mut self, desired: &DesiredImport) -> Vec<&'static str> {
        let mut written = Vec::new();
        for _ in 0..=MAX_ROUNDS {
            let steps = self.plan(desired);
            if steps.is_empty() {
                return written;
            }
            written.extend(steps.into_iter().map(|step| self.apply(step)));
        }
        panic!("it never ends: {written:?}");
    }

    pub(crate) fn apply(&mut self, step: Step) -> &'static str {
        self.serial += 1;
        let (serial, existing) = (self.serial, &mut self.existing);
        let new_uid: Arc<str> = serial.to_string().into();
        // The cluster is dual-stack.
        let allocate = |ips: &mut Vec<IpAddr>, families: &[IpFamily]| {
            for family in families {
                if !ips.iter().any(|ip| IpFamily::of(*ip) == *family) {
                    ips.push(match family {
                        IpFamily::V4 => (0xac14_0000 + u32::from(serial)).to_be_bytes().into(),
                        IpFamily::V6 => [0xfd99, 0, 0, 0, 0, 0, 0, serial].into(),
                    });
                }
            }
        };
        let both = [IpFamily::V4, IpFamily::V6];
        match step {
            Step::PutImport { metadata, spec, .. } => {
                let old = existing.import.take();
                let shared = |(key, text): (String, String)| (key.into(), text.into());
                existing.import = Some(Arc::new(ImportObject {
                    declared: None,
                    uid: old.as_ref().map_or(new_uid, |old| old.uid.clone()),
                    manager: Manager::Us,
                    deleting: false,
                    labels: metadata.labels.into_iter().map(shared).collect(),
                    annotations: metadata.annotations.into_iter().map(shared).collect(),
                    spec: Some(spec),
                    status: old.map(|old| old.status.clone()).unwrap_or_default(),
                }));
                "import"
            }
            Step::SetStatus { status, .. } => {
                Arc::make_mut(existing.import.as_mut().unwrap()).status = status;
                "status"
            }
            Step::CreateService(NewService {
                name,
                content,
                family,
                mut ips,
            }) => {
                assert_eq!(name, None, "no per-cluster Service is asked for");
                allocate(&mut ips, family.as_slice());
                if content.dual_stack {
                    allocate(&mut ips, &both);
                }
                existing.services.push(Arc::new(DerivedService {
                    name: "derived".into(),
                    uid: new_uid,
                    manager: Manager::Us,
                    deleting: false,
                    ips,
                    content,
                    set_fields: None,
                    intact: true,
                }));
                "new service"
            }
            Step::UpdateService { old, content } => {
                let mut services = existing.services.iter_mut();
                let service =
                    Arc::make_mut(services.find(|service| service.uid == old.uid).unwrap());
                if content.dual_stack && !service.ips.is_empty() {
                    allocate(&mut service.ips, &both);
                }
                (service.content, service.manager, service.intact) = (content, Manager::Us, true);
                "service"
            }
            Step::PutSlice(write) => {
                assert!(write.content.endpoints.len() <= MAX_ENDPOINTS);
                let slices = &mut existing.slices;
                let old = slices
                    .extract_if(.., |slice| slice.name == write.name)
                    .next();
                let uid = write.old.map(|old| old.uid.clone());
                assert_eq!(old.map(|old| old.uid.clone()), uid);
                slices.push(Arc::new(ImportedSlice {
                    name: write.name,
                    uid: uid.unwrap_or(new_uid),
                    manager: Manager::Us,
                    content: write.content,
                    version: write.version,
                    intact: true,
                }));
                "slice"
            }
            Step::DeleteSlice { uid, .. } => {
                existing.slices.retain(|slice| slice.uid != uid);
                "no slice"
            }
            Step::DeleteService { uid, .. } => {
                existing.services.retain(|service| service.uid != uid);
                "no service"
            }
            Step::DeleteImport { .. } => {
                existing.import = None;
                "no import"
            }
        }
    }

    pub(crate) fn import(&self) -> &ImportObject {
        self.existing.import.as_ref().unwrap()
    }

    pub(crate) fn reason(&self, condition: &str) -> Option<&str> {
        conditions::find(&self.import().status.conditions, condition).map(|found| &*found.reason)
    }

    pub(crate) fn ready_addresses(&self) -> Vec<String> {
        let slices = self.existing.slices.iter();
        let endpoints = slices.flat_map(|slice| &slice.content.endpoints);
        let ready = endpoints.filter(|entry| entry.endpoint.ready);
        let addresses = BTreeSet::from_iter(ready.map(|entry| entry.endpoint.address));
        addresses.iter().map(IpAddr::to_string).collect()
    }

    /// Where kube-proxy would send each port of the Service. It matches ports by name.
    pub(crate) fn routes(&self) -> BTreeSet<(crate::model::Protocol, u16, (IpAddr, u16))> {
        let mut routes = BTreeSet::new();
        let service = &self.existing.services[0];
        // It leaves a headless one to DNS, which takes the names of the import's ports.
        let ports = if service.ips.is_empty() {
            Shape::from_spec(self.import().spec.as_ref().unwrap()).ports
        } else {
            service.content.ports.clone()
        };
        for port in ports {
            for slice in self.existing.slices.iter().map(|slice| &slice.content) {
                let Some(target) = slice.ports.iter().find(|other| other.name == port.name) else {
                    continue;
                };
                for entry in slice.endpoints.iter().filter(|entry| entry.endpoint.ready) {
                    let destination = (entry.endpoint.address, target.port);
                    routes.insert((port.protocol, port.port, destination));
                }
            }
        }
        routes
    }
}
