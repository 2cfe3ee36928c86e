//! What the successive reads of an external Cloud Map service add up to.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use crate::model::format::RawInstance;
use crate::model::format::attributes::is_hidden;
use crate::model::{Endpoint, REMOVAL_TIMEOUT, is_label_value};

/// An instance that ECS, or anybody else, has registered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Server {
    pub id: String,
    /// Those that may get traffic, at most one of each family.
    pub addresses: Vec<IpAddr>,
    pub port: Option<u16>,
    pub zone: Option<Arc<str>>,
    pub ready: bool,
    pub host_name: Option<String>,
}

impl Server {
    /// `None` for an instance of any clusterset, which may be a copy of this very service.
    pub(crate) fn of(instance: &RawInstance, unhealthy: bool) -> Option<Self> {
        let attributes = &instance.attributes;
        if !is_hidden(attributes) || attributes.keys().any(|key| key.starts_with("MCS_")) {
            return None;
        }
        let get = |key: &str| Some(attributes.get(key)?.trim()).filter(|text| !text.is_empty());
        let v4 = get("AWS_INSTANCE_IPV4").and_then(|text| text.parse().ok().map(IpAddr::V4));
        let v6 = get("AWS_INSTANCE_IPV6").and_then(|text| text.parse().ok().map(IpAddr::V6));
        let addresses = v4.into_iter().chain(v6);
        let port = get("AWS_INSTANCE_PORT").and_then(|text| text.parse().ok());
        // Service discovery writes the first, and Service Connect the second.
        let zone = get("AVAILABILITY_ZONE").or(get("AvailabilityZone"));
        let host_name = get("AWS_INSTANCE_CNAME").or(get("AWS_ALIAS_DNS_NAME"));
        Some(Self {
            id: instance.id.clone(),
            addresses: addresses.filter(|ip| Endpoint::is_routable(*ip)).collect(),
            port: port.filter(|port| *port != 0),
            zone: zone.filter(|zone| is_label_value(zone)).map(Into::into),
            ready: !unhealthy,
            host_name: host_name.map(Into::into),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reads {
    /// `None` until a read has counted, which leaves the slices as they are.
    pub servers: Option<Arc<[Server]>>,
    /// Since when every answer has been empty.
    pub empty_since: Option<Instant>,
    /// Of the last answer that counted.
    revision: Option<i64>,
    /// Why the latest read failed.
    pub error: Option<String>,
}

impl Reads {
    /// `answer` has the service's revision. An empty one is also what Cloud Map gives for a service
    /// that it has yet to show, so unless the revision has risen it counts only once it has lasted.
    pub(crate) fn take_in(
        &mut self,
        answer: Result<(Vec<Server>, Option<i64>), String>,
        now: Instant,
    ) {
        self.error = answer.as_ref().err().cloned();
        let Ok((mut servers, revision)) = answer else {
            return;
        };
        let has_risen = self.revision.is_some() && revision > self.revision;
        self.empty_since = servers.is_empty().then(|| self.empty_since.unwrap_or(now));
        if !has_risen
            && self
                .empty_since
                .is_some_and(|since| now - since < REMOVAL_TIMEOUT)
        {
            return;
        }
        self.revision = revision;
        servers.sort();
        self.servers = Some(servers.into());
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use super::*;

    pub(crate) fn server(attributes: &[(&str, &str)]) -> Option<Server> {
        let attributes = attributes.iter();
        let instance = RawInstance {
            id: "task".into(),
            attributes: attributes
                .map(|(k, v)| ((*k).into(), (*v).into()))
                .collect(),
        };
        Server::of(&instance, false)
    }

    #[test]
    fn instances_of_any_clusterset_are_passed_over() {
        let address = ("AWS_INSTANCE_IPV4", "10.0.0.1");
        assert!(server(&[address]).is_some());
        assert_eq!(server(&[address, ("CLUSTERSET_ID", "other")]), None);
        assert_eq!(server(&[address, ("MCS_CLUSTERSET_ID", "prod")]), None);
    }

    #[test]
    fn a_failure_removes_nothing_and_an_empty_answer_only_once_it_has_lasted() {
        let (start, mut reads) = (Instant::now(), Reads::default());
        let one = || Ok(Vec::from_iter(server(&[("AWS_INSTANCE_IPV4", "10.0.0.1")])));
        for (second, answer, expected) in [
            (0, Err("down".into()), None),
            (1, Ok(Vec::new()), None),
            (2, one(), Some(1)),
            (500, Err("down".into()), Some(1)),
            (501, Ok(Vec::new()), Some(1)),
            (502, one(), Some(1)),
            (600, Ok(Vec::new()), Some(1)),
            (719, Ok(Vec::new()), Some(1)),
            (720, Err("down".into()), Some(1)),
            (721, Ok(Vec::new()), Some(0)),
        ] {
            reads.take_in(
                answer.map(|servers| (servers, None)),
                start + Duration::from_secs(second),
            );
            let known = reads.servers.as_ref().map(|servers| servers.len());
            assert_eq!(known, expected, "at {second} s");
        }
    }

    #[test]
    fn the_last_server_goes_at_once_where_the_revision_has_risen() {
        for (revision, left) in [(Some(5), 0), (Some(4), 1), (Some(0), 1), (None, 1)] {
            let (now, mut reads) = (Instant::now(), Reads::default());
            let one = Vec::from_iter(server(&[("AWS_INSTANCE_IPV4", "10.0.0.1")]));
            reads.take_in(Ok((one, Some(4))), now);
            reads.take_in(Ok((Vec::new(), revision)), now);
            assert_eq!(reads.servers.unwrap().len(), left, "{revision:?}");
        }
    }
}
