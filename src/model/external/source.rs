//! A Service with the annotation `endpoints-from`, and whether it may have what it asks for.

use std::sync::Arc;

use crate::api::marks::ENDPOINTS_FROM;
use crate::model::{IpFamily, Location, Port, printable};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ExternalService {
    pub uid: Arc<str>,
    /// The annotation's value.
    pub source: Arc<str>,
    /// It has a selector, or is an ExternalName.
    pub has_own_endpoints: bool,
    pub headless: bool,
    pub ports: Vec<(Port, TargetPort)>,
    pub families: Vec<IpFamily>,
    /// It has a `trafficDistribution`, which kube-proxy follows only through hints.
    pub wants_hints: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TargetPort {
    Number(u16),
    /// Only a pod could say what the name means.
    Named,
}

/// What a warning Event on the Service says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub(crate) const INVALID: &str = "InvalidEndpointsFrom";
    pub(crate) const READ_FAILED: &str = "CloudMapReadFailed";
    pub(crate) const NO_INSTANCES: &str = "NoInstances";
    pub(crate) const SKIPPED: &str = "InstanceSkipped";

    pub(crate) fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message }
    }
}

/// `<namespace>/<service>`. Only the namespace's name can hold a slash.
pub(crate) fn parse_source(text: &str) -> Option<Location> {
    let (namespace, service) = text.rsplit_once('/')?;
    let (namespace, service) = (namespace.trim(), service.trim());
    let is_service_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let valid = (1..=255).contains(&namespace.len())
        && namespace.bytes().all(|byte| byte.is_ascii_graphic())
        && !namespace.starts_with("arn:")
        && (1..=127).contains(&service.len())
        && service.bytes().all(is_service_byte);
    valid.then(|| Location {
        namespace: namespace.into(),
        service: service.into(),
    })
}

impl ExternalService {
    /// Why it can have no slices of ours, whatever the annotation says.
    pub(crate) fn unfit(&self, in_scope: bool) -> Option<Problem> {
        let why = if self.has_own_endpoints {
            "the Service has a selector or is an ExternalName. Remove that, or the annotation"
        } else if !in_scope {
            "the controller's --namespace-selector or --exclude-namespaces leaves this namespace out. \
             Label the namespace or change the flag"
        } else {
            return None;
        };
        let message = format!("The annotation {ENDPOINTS_FROM} is ignored: {why}");
        Some(Problem::new(Problem::INVALID, message))
    }

    /// The Cloud Map service to read. `allowed` is `--external-namespaces`.
    pub(crate) fn location(&self, allowed: &[String]) -> Result<Location, Problem> {
        let refuse = |remedy: &str| {
            let value: String = self.source.chars().take(200).collect();
            let message = format!(
                "The annotation {ENDPOINTS_FROM} has \"{}\", so the endpoints stay as they are. {remedy}",
                printable(&value)
            );
            Problem::new(Problem::INVALID, message)
        };
        let location = parse_source(&self.source).ok_or_else(|| {
            refuse("Write the names of a Cloud Map namespace and a service in it, such as ecs.local/orders")
        })?;
        if !allowed.iter().any(|name| **name == *location.namespace) {
            return Err(refuse(
                "That Cloud Map namespace may not be read. Correct its name, or add it to the controller's --external-namespaces",
            ));
        }
        Ok(location)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(crate) fn service(ports: &[(&str, TargetPort)]) -> ExternalService {
        let port = |((name, target), number): (&(&str, TargetPort), i32)| {
            let port = Port::from_fields(Some(name), None, number, None);
            (port.unwrap(), *target)
        };
        ExternalService {
            uid: "uid".into(),
            source: "ecs.local/orders".into(),
            has_own_endpoints: false,
            headless: false,
            ports: ports.iter().zip(80..).map(port).collect(),
            families: vec![IpFamily::V4],
            wants_hints: false,
        }
    }

    #[test]
    fn only_a_service_in_an_allowed_namespace_is_read() {
        let arn = "arn:aws:servicediscovery:us-east-1:111111111111:service/srv-1";
        for (value, expected) in [
            ("ecs.local/orders", Ok("ecs.local/orders")),
            (" ecs.local / _Orders.v2\n", Ok("ecs.local/_Orders.v2")),
            ("a/b/orders", Ok("a/b/orders")),
            ("vault/orders", Err("--external-namespaces")),
            ("ecs.local/../vault/keys", Err("--external-namespaces")),
            ("orders.ecs.local", Err("such as")),
            ("ecs.local/", Err("such as")),
            ("ecs.local/a,b", Err("such as")),
            (arn, Err("such as")),
            ("", Err("such as")),
        ] {
            let service = ExternalService {
                source: value.into(),
                ..service(&[])
            };
            let found = service.location(&["ecs.local".into(), "a/b".into()]);
            match (found, expected) {
                (Ok(found), Ok(expected)) => assert_eq!(found.to_string(), expected),
                (Err(found), Err(words)) => assert!(found.message.contains(words), "{found:?}"),
                (found, _) => panic!("{value:?} gives {found:?}"),
            }
        }
    }
}
