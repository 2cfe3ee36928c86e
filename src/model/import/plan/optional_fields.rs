//! The optional fields of a derived Service. One that we leave unset is not ours: a webhook may
//! give it a default. One that we set earlier must still be removed when no export has it any more,
//! so an annotation on the Service lists those that we set.

use std::sync::Arc;

use crate::model::Port;
use crate::model::import::merge::Shape;
use crate::model::import::objects::{Existing, ServiceContent};

const TRAFFIC_DISTRIBUTION: &str = "trafficDistribution";

fn app_protocol_field(port: &Port) -> String {
    format!("appProtocol:{}/{}", port.port, port.protocol.as_str())
}

fn app_protocol_in<'a>(shape: &'a Shape, port: &Port) -> Option<&'a Arc<str>> {
    let same = shape.ports.iter().find(|own| own.number() == port.number());
    same?.app_protocol.as_ref()
}

/// The value of the annotation, unless no optional field is set.
pub(crate) fn set_fields(content: &ServiceContent) -> Option<String> {
    let distribution = content.routing.traffic_distribution.iter();
    let ports = content
        .ports
        .iter()
        .filter(|port| port.app_protocol.is_some());
    let fields = distribution.map(|_| TRAFFIC_DISTRIBUTION.to_owned());
    let fields: Vec<_> = fields.chain(ports.map(app_protocol_field)).collect();
    (!fields.is_empty()).then(|| fields.join(","))
}

/// `existing` without the values that others have given to fields which `desired` leaves unset.
pub(crate) fn without_foreign_values(existing: &Existing, desired: &Shape) -> Existing {
    let mut existing = existing.clone();
    // Release 0.1.0 wrote no annotation, but it set the same values on the import.
    let import = existing.import.as_ref();
    let imported = import.and_then(|import| import.spec.as_ref().map(Shape::from_spec));
    let imported = imported.as_ref();
    let services = existing.services.iter_mut();
    for service in services.chain(&mut existing.per_cluster_services) {
        let listed = service.set_fields.as_deref().unwrap_or_default();
        let is_listed = |field: &str| listed.split(',').any(|listed| listed == field);
        let mut content = service.content.clone();
        content.routing.traffic_distribution.take_if(|value| {
            let on_import = imported.and_then(|shape| shape.routing.traffic_distribution.as_ref());
            desired.routing.traffic_distribution.is_none()
                && !is_listed(TRAFFIC_DISTRIBUTION)
                && on_import != Some(value)
        });
        for port in &mut content.ports {
            let on_import = imported.and_then(|shape| app_protocol_in(shape, port));
            if app_protocol_in(desired, port).is_none()
                && !is_listed(&app_protocol_field(port))
                && on_import != port.app_protocol.as_ref()
            {
                port.app_protocol = None;
            }
        }
        if content != service.content {
            Arc::make_mut(service).content = content;
        }
    }
    existing
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ServiceType;
    use crate::model::fixtures::port;
    use crate::model::import::objects::{DerivedService, ImportObject, Manager};
    use crate::model::spec::Routing;

    /// Both optional fields have `value`.
    fn shape(value: Option<&str>) -> Shape {
        Shape {
            service_type: ServiceType::ClusterSetIp,
            ports: vec![Port {
                app_protocol: value.map(Into::into),
                ..port("http", 80)
            }],
            families: Vec::new(),
            routing: Routing::from_fields(None, None, None, value),
        }
    }

    fn content(value: Option<&str>) -> ServiceContent {
        let Shape { ports, routing, .. } = shape(value);
        ServiceContent {
            owner: "import".into(),
            ports,
            routing,
            dual_stack: false,
            metadata: None,
            per_cluster: false,
            retire_at: None,
        }
    }

    #[test]
    fn a_value_is_ours_only_if_we_set_it_or_want_another() {
        let held = content(Some("x"));
        assert_eq!(set_fields(&content(None)), None);
        for (annotated, on_import, desired, ours) in [
            (false, None, None, false),
            (false, Some("y"), None, false),
            (true, None, None, true),
            (false, Some("x"), None, true),
            (false, None, Some("y"), true),
        ] {
            let import = ImportObject {
                declared: None,
                uid: "import".into(),
                manager: Manager::Us,
                deleting: false,
                labels: Vec::new(),
                annotations: Vec::new(),
                spec: Some(shape(on_import).to_spec(&[], &[])),
                status: Default::default(),
            };
            let service = DerivedService {
                name: "derived".into(),
                uid: "service".into(),
                manager: Manager::Us,
                deleting: false,
                ips: Vec::new(),
                content: held.clone(),
                set_fields: set_fields(&held).filter(|_| annotated).map(Into::into),
                intact: true,
            };
            let existing = Existing {
                import: Some(import.into()),
                services: vec![service.into()],
                ..Existing::default()
            };
            let seen = without_foreign_values(&existing, &shape(desired));
            assert_eq!(
                seen.services[0].content,
                content(ours.then_some("x")),
                "{annotated} {on_import:?} {desired:?}"
            );
        }
    }
}
