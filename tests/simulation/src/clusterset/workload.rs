//! What a cluster's users want of one Service, and the objects that say so.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::ServiceKey;
use serde_json::{Value, json};

use crate::api_server::{Author, Kind, Name, Objects};
use crate::peer::address;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pod {
    Unready,
    Ready,
    Terminating,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub has_service: bool,
    pub exported: bool,
    pub headless: bool,
    pub dual_stack: bool,
    pub drained: bool,
    /// Its slices also have what Kubernetes accepts and Cloud Map must not get.
    pub has_unusable_parts: bool,
    pub has_admin_port: bool,
    /// Its spec takes more than half a page, so pages are split and joined as it comes and goes.
    pub is_bulky: bool,
    /// It is mirrored in the packed format too, and joins a service of somebody else's.
    pub asks_for_instances: bool,
    /// The pods serve `http` on another number.
    pub moved_port: bool,
    /// By host number.
    pub pods: BTreeMap<u32, Pod>,
}

impl Workload {
    pub fn is_offered(&self) -> bool {
        self.has_service && self.exported
    }

    /// Each port's name, its number in the Service, and its number in the pods.
    pub fn ports(&self) -> Vec<(&'static str, u16, u16)> {
        let mut ports = vec![("http", 80, 8080 + u16::from(self.moved_port))];
        ports.extend(self.has_admin_port.then_some(("admin", 90, 9090)));
        ports
    }

    pub fn addresses(&self, host: u32) -> Vec<IpAddr> {
        let v6 = Ipv6Addr::from_bits(0xfd00 << 112 | u128::from(host));
        [address(host)]
            .into_iter()
            .chain(self.dual_stack.then_some(v6.into()))
            .collect()
    }

    /// Brings the objects in line. The export of an earlier life must be gone.
    pub fn apply(&self, key: &ServiceKey, objects: &mut Objects) {
        let name = |kind: Kind| kind.named(key.namespace(), key.name());
        let mut export =
            json!({"metadata": {"annotations": {marks::DRAIN: self.drained.to_string()}}});
        if self.asks_for_instances {
            export["metadata"]["annotations"][marks::FORMAT] = json!("instances");
        }
        if self.is_bulky {
            let mut noise = fastrand::Rng::with_seed(key.as_str().bytes().map(u64::from).sum());
            let noise: String = (0..2000).map(|_| noise.alphanumeric()).collect();
            export["spec"] = json!({"exportedAnnotations": {"noise": noise}});
        }
        for (kind, object) in [
            (Kind::Service, self.has_service.then(|| self.service())),
            (
                Kind::EndpointSlice,
                self.has_service.then(|| self.slice(key, "IPv4")),
            ),
            (Kind::ServiceExport, self.exported.then_some(export)),
        ] {
            put(objects, &name(kind), object);
        }
        let unusable = |manager: &str, kind: &str, address: &str| {
            let mut slice = self.slice(key, "IPv4");
            slice["metadata"]["labels"][marks::SLICE_MANAGED_BY] = json!(manager);
            (slice["addressType"], slice["endpoints"]) =
                (json!(kind), json!([{"addresses": [address]}]));
            self.has_unusable_parts.then_some(slice)
        };
        for (suffix, slice) in [
            ("v6", self.dual_stack.then(|| self.slice(key, "IPv6"))),
            ("fqdn", unusable("by-hand", "FQDN", "db.example.com")),
            ("multicast", unusable("by-hand", "IPv4", "239.1.1.1")),
            (
                "copy",
                unusable(
                    "endpointslice-dispatch-controller.karmada.io",
                    "IPv4",
                    "10.8.8.8",
                ),
            ),
        ] {
            let name =
                Kind::EndpointSlice.named(key.namespace(), &format!("{}-{suffix}", key.name()));
            put(objects, &name, slice.filter(|_| self.has_service));
        }
    }

    fn service(&self) -> Value {
        let port = |(name, port, target)| json!({"name": name, "protocol": "TCP", "port": port, "targetPort": target});
        let mut spec = json!({"ports": self.ports().into_iter().map(port).collect::<Value>()});
        if self.headless {
            spec["clusterIP"] = json!("None");
        }
        if self.dual_stack {
            spec["ipFamilyPolicy"] = json!("PreferDualStack");
        }
        json!({"spec": spec})
    }

    fn slice(&self, key: &ServiceKey, family: &str) -> Value {
        let port = |(name, _, target)| json!({"name": name, "protocol": "TCP", "port": target});
        let endpoint = |(host, pod): (&u32, &Pod)| {
            let conditions = json!({
                "ready": *pod == Pod::Ready,
                "serving": *pod != Pod::Unready,
                "terminating": *pod == Pod::Terminating,
            });
            let address = self.addresses(*host)[usize::from(family == "IPv6")];
            let zone = self.has_unusable_parts.then_some("rack 1");
            json!({"addresses": [address], "conditions": conditions, "zone": zone})
        };
        json!({
            "metadata": {"labels": {marks::SLICE_SERVICE: key.name()}},
            "addressType": family,
            "ports": self.ports().into_iter().map(port).collect::<Value>(),
            "endpoints": self.pods.iter().map(endpoint).collect::<Value>(),
        })
    }
}

fn put(objects: &mut Objects, name: &Name, object: Option<Value>) {
    let written = match (objects.get(name).is_ok(), object) {
        (false, None) => return,
        (false, Some(object)) => objects.create(Author::Somebody, name, object),
        (true, Some(object)) => objects.patch(Author::Somebody, name, &object),
        (true, None) => objects.delete(Author::Somebody, name),
    };
    written.unwrap();
}
