//! Where traffic goes: as users want it, and as imported slices have it.

use std::collections::BTreeMap;

use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::ServiceKey;
use serde_json::Value;

use super::cluster::Cluster;
use super::workload::Pod;
use crate::api_server::Name;
use crate::peer::key;

/// One port of one endpoint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub cluster: String,
    pub address: String,
    pub port_name: String,
    pub port: u64,
}

/// With whether each is ready.
pub type Routes = BTreeMap<Route, bool>;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub fn offered(cluster: &Cluster, key: &ServiceKey) -> Routes {
    let mut routes = Routes::new();
    let Some(workload) = cluster.offers(key) else {
        return routes;
    };
    for (host, pod) in &workload.pods {
        for address in workload.addresses(*host) {
            for (port_name, _, port) in workload.ports() {
                let route = Route {
                    cluster: cluster.id.into(),
                    address: address.to_string(),
                    port_name: port_name.into(),
                    port: port.into(),
                };
                routes.insert(route, *pod == Pod::Ready);
            }
        }
    }
    routes
}

/// The service that a derived Service or an imported slice belongs to.
pub fn imported_for(name: &Name, object: &Value) -> Option<ServiceKey> {
    let service = object["metadata"]["labels"][marks::MCS_SERVICE].as_str()?;
    Some(key(&name.namespace, service))
}

pub fn imported<'a>(slices: impl IntoIterator<Item = &'a Value>) -> Routes {
    let mut routes = Routes::new();
    for slice in slices {
        for endpoint in items(&slice["endpoints"]) {
            for port in items(&slice["ports"]) {
                let route = Route {
                    cluster: text(&slice["metadata"]["labels"][marks::SOURCE_CLUSTER]),
                    address: text(&endpoint["addresses"][0]),
                    port_name: text(&port["name"]),
                    port: port["port"].as_u64().unwrap(),
                };
                *routes.entry(route).or_default() |= endpoint["conditions"]["ready"] != false;
            }
        }
    }
    routes
}
