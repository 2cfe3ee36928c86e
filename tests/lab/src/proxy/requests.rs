//! Kubernetes requests as the proxy understands them, and patterns that pick some.

use std::time::Instant;

use http::{Method, Uri};

/// A request that reached the proxy, whether or not it was passed on.
#[derive(Clone, Debug)]
pub struct ProxiedRequest {
    pub received: Instant,
    /// As in RBAC: `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: &'static str,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
}

impl ProxiedRequest {
    pub(super) fn parse(method: &Method, uri: &Uri) -> Self {
        let segments: Vec<&str> = uri.path().split('/').skip(1).collect();
        let below_version = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let (namespace, object) = match below_version {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let watch = uri
            .query()
            .unwrap_or_default()
            .split('&')
            .any(|pair| matches!(pair, "watch=true" | "watch=1"));
        let verb = match *method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ if watch => "watch",
            _ if object.len() == 1 => "list",
            _ => "get",
        };
        let part = |index: usize| object.get(index).copied().unwrap_or_default().to_owned();
        Self {
            received: Instant::now(),
            verb,
            resource: part(0),
            namespace: namespace.to_owned(),
            name: part(1),
            uri: uri.to_string(),
        }
    }
}

/// A pattern of requests, as `Requests::lists().of("services").times(3)`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Requests {
    verbs: Vec<&'static str>,
    resource: Option<String>,
    namespace: Option<String>,
    uri_part: Option<String>,
    remaining: Option<usize>,
}

impl Requests {
    pub fn all() -> Self {
        Self::default()
    }

    pub fn verbs(verbs: &[&'static str]) -> Self {
        Self {
            verbs: verbs.to_vec(),
            ..Self::default()
        }
    }

    /// Each page of a list is one request.
    pub fn lists() -> Self {
        Self::verbs(&["list"])
    }

    pub fn watches() -> Self {
        Self::verbs(&["watch"])
    }

    pub fn writes() -> Self {
        Self::verbs(&["create", "update", "patch", "delete"])
    }

    /// Only for this resource, as `endpointslices`.
    pub fn of(self, resource: &str) -> Self {
        Self {
            resource: Some(resource.to_owned()),
            ..self
        }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.to_owned()),
            ..self
        }
    }

    /// Only those whose path or query contains this, as `continue=`.
    pub fn containing(self, text: &str) -> Self {
        Self {
            uri_part: Some(text.to_owned()),
            ..self
        }
    }

    /// A fault ends after this many requests.
    pub fn times(self, count: usize) -> Self {
        Self {
            remaining: Some(count),
            ..self
        }
    }

    pub(super) fn matches(&self, request: &ProxiedRequest) -> bool {
        (self.verbs.is_empty() || self.verbs.contains(&request.verb))
            && self
                .resource
                .as_ref()
                .is_none_or(|resource| *resource == request.resource)
            && self
                .namespace
                .as_ref()
                .is_none_or(|namespace| *namespace == request.namespace)
            && self
                .uri_part
                .as_ref()
                .is_none_or(|part| request.uri.contains(part))
    }

    /// Like [`Self::matches`], and counts the request against [`Self::times`].
    pub(super) fn take(&mut self, request: &ProxiedRequest) -> bool {
        let taken = self.matches(request) && self.remaining != Some(0);
        if taken && let Some(remaining) = &mut self.remaining {
            *remaining -= 1;
        }
        taken
    }
}
