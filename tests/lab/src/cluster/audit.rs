//! The requests that controllers made, from the API server's audit log.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Cluster;
use crate::api::text;

/// A place in the audit log.
#[derive(Clone, Copy, Debug, Default)]
pub struct AuditMark(u64);

impl AuditMark {
    pub(super) fn end_of(log: &Path) -> Self {
        Self(log.metadata().map_or(0, |file| file.len()))
    }
}

/// One request. A watch counts once, when it starts.
#[derive(Clone)]
pub struct AuditedRequest {
    pub received: Timestamp,
    pub user: String,
    pub verb: String,
    /// Empty for a path that names no resource, such as `/version`.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub status: u16,
}

impl AuditedRequest {
    pub fn is_write(&self) -> bool {
        matches!(
            self.verb.as_str(),
            "create" | "update" | "patch" | "delete" | "deletecollection"
        )
    }

    pub fn is_watch(&self) -> bool {
        self.verb == "watch"
    }

    pub fn is_list(&self) -> bool {
        self.verb == "list"
    }

    pub fn is_for_lease(&self) -> bool {
        self.resource == "leases"
    }

    /// A query parameter, still percent-encoded.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let (_, query) = self.uri.split_once('?')?;
        query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    fn parse(event: &Value) -> Result<Self> {
        let object = &event["objectRef"];
        Ok(Self {
            received: text(&event["requestReceivedTimestamp"]).parse()?,
            user: text(&event["user"]["username"]),
            verb: text(&event["verb"]),
            resource: text(&object["resource"]),
            subresource: text(&object["subresource"]),
            namespace: text(&object["namespace"]),
            name: text(&object["name"]),
            uri: text(&event["requestURI"]),
            status: event["responseStatus"]["code"]
                .as_u64()
                .unwrap_or_default()
                .try_into()?,
        })
    }
}

impl fmt::Debug for AuditedRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} {} {} -> {}",
            self.user, self.verb, self.uri, self.status
        )
    }
}

impl Cluster {
    pub fn audit_mark(&self) -> Result<AuditMark> {
        Ok(AuditMark::end_of(&self.plane()?.audit_log()))
    }

    /// Every request by a controller or a service account since this cluster was handed out.
    pub fn requests(&self) -> Result<Vec<AuditedRequest>> {
        self.requests_since(self.0.first_audit_mark)
    }

    pub fn requests_since(&self, mark: AuditMark) -> Result<Vec<AuditedRequest>> {
        let mut log = File::open(self.plane()?.audit_log())?;
        let mut bytes = Vec::new();
        // From one byte earlier, which tells whether the mark fell in the middle of a line.
        log.seek(SeekFrom::Start(mark.0.saturating_sub(1)))?;
        log.read_to_end(&mut bytes)?;
        let lines = bytes
            .split_inclusive(|byte| *byte == b'\n')
            .skip(usize::from(mark.0 > 0));
        let mut requests = Vec::new();
        for line in lines.filter(|line| line.ends_with(b"\n")) {
            let event: Value = serde_json::from_slice(line)?;
            if (event["verb"] == "watch") == (event["stage"] == "ResponseStarted") {
                requests.push(AuditedRequest::parse(&event)?);
            }
        }
        Ok(requests)
    }

    /// The writes since `mark`, other than to a Lease.
    pub fn writes_since(&self, mark: AuditMark) -> Result<Vec<AuditedRequest>> {
        let mut requests = self.requests_since(mark)?;
        requests.retain(|request| request.is_write() && !request.is_for_lease());
        Ok(requests)
    }
}
