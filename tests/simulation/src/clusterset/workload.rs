//! What a cluster's users want of one Service, and the objects that say so.

use std::collections::BTreeMap;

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
    pub drained: bool,
    pub has_admin_port: bool,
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

    /// Brings the objects in line. The export of an earlier life must be gone.
    pub fn apply(&self, key: &ServiceKey, objects: &mut Objects) {
        let name = |kind: Kind| kind.named(key.namespace(), key.name());
        let drain = json!({"metadata": {"annotations": {marks::DRAIN: self.drained.to_string()}}});
        for (kind, object) in [
            (Kind::Service, self.has_service.then(|| self.service())),
            (
                Kind::EndpointSlice,
                self.has_service.then(|| self.slice(key)),
            ),
            (Kind::ServiceExport, self.exported.then_some(drain)),
        ] {
            put(objects, &name(kind), object);
        }
    }

    fn service(&self) -> Value {
        let port = |(name, port, target)| json!({"name": name, "protocol": "TCP", "port": port, "targetPort": target});
        let mut spec = json!({"ports": self.ports().into_iter().map(port).collect::<Value>()});
        if self.headless {
            spec["clusterIP"] = json!("None");
        }
        json!({"spec": spec})
    }

    fn slice(&self, key: &ServiceKey) -> Value {
        let port = |(name, _, target)| json!({"name": name, "protocol": "TCP", "port": target});
        let endpoint = |(host, pod): (&u32, &Pod)| {
            let conditions = json!({
                "ready": *pod == Pod::Ready,
                "serving": *pod != Pod::Unready,
                "terminating": *pod == Pod::Terminating,
            });
            json!({"addresses": [address(*host)], "conditions": conditions})
        };
        json!({
            "metadata": {"labels": {marks::SLICE_SERVICE: key.name()}},
            "addressType": "IPv4",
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
