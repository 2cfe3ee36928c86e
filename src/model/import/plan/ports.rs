//! The ports of derived Services and their slices, where they differ from the import's.

use std::sync::Arc;

use crate::model::import::objects::{DerivedService, ServiceContent};
use crate::model::import::routes::EndpointGroup;
use crate::model::{IpFamily, Port};

/// A Service may have an unnamed port only if it is the only one; merged exports may have more.
pub(super) const UNNAMED_PORT: &str = "mcs-unnamed";

pub(super) fn service_ports(ports: &[Port]) -> Vec<Port> {
    match ports {
        [_] => ports.to_vec(),
        _ => ports.iter().map(aliased).collect(),
    }
}

fn aliased(port: &Port) -> Port {
    Port {
        name: if port.name.is_empty() {
            UNNAMED_PORT.into()
        } else {
            port.name.clone()
        },
        ..port.clone()
    }
}

/// The groups that `services` can use, which have or are about to get `content`.
pub(super) fn servable(
    groups: &[EndpointGroup],
    headless: bool,
    families: &[IpFamily],
    content: &ServiceContent,
    services: &[&Arc<DerivedService>],
) -> Vec<EndpointGroup> {
    // While a Service has the alias or is about to get it, slices have both names.
    let has_alias = |ports: &[Port]| ports.iter().any(|port| &*port.name == UNNAMED_PORT);
    let alias = !headless
        && (has_alias(&content.ports) || services.iter().any(|old| has_alias(&old.content.ports)));
    let groups = groups
        .iter()
        .filter(|group| headless || families.contains(&group.family));
    let mut groups: Vec<EndpointGroup> = groups.cloned().collect();
    for group in groups
        .iter_mut()
        .filter(|group| alias && !has_alias(&group.ports))
    {
        let unnamed = group.ports.iter().find(|port| port.name.is_empty());
        group.ports.extend(unnamed.map(aliased));
    }
    groups
}
