//! A Cloud Map instance, and a write of one.

use std::sync::Arc;

use super::attributes::{self, Attributes, Flaw, RawInstance};
use super::instances::record::{self, Record};
use super::pages::Page;
use crate::model::{EndpointKey, Identity, Priority};

/// Cloud Map's fixed limit for one service.
pub const MAX_INSTANCES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: Arc<str>,
    /// Rises with each write of its cluster; 0 if the writer sets none.
    pub stamp: u64,
    pub fingerprint: u64,
    /// Absent from an instance of this cluster that somebody has damaged.
    pub content: Option<Content>,
    /// Attributes that others added. Kept only for this cluster's id.
    pub foreign: Box<[(String, String)]>,
}

impl Instance {
    pub fn new(id: &str, attributes: &Attributes, content: Option<Content>) -> Self {
        let mut foreign = attributes::foreign(attributes);
        let record = content.as_ref().and_then(Content::record);
        if let Some(custom) = record.and_then(Record::custom) {
            foreign.retain(|(key, _)| !custom.contains_key(key));
        }
        Self {
            id: id.into(),
            stamp: attributes::stamp(attributes),
            fingerprint: attributes::fingerprint(id, attributes),
            content,
            foreign: foreign.into(),
        }
    }

    /// One of a cluster's pages. It has no content if there is a flaw.
    pub fn of_page(raw: &RawInstance, page: Result<Page, Flaw>) -> Self {
        let content = page.ok().map(|page| Content::Page(Arc::new(page)));
        Self::new(&raw.id, &raw.attributes, content)
    }

    pub(super) fn record(&self) -> Option<&Record> {
        self.content.as_ref()?.record()
    }

    pub(super) fn page(&self) -> Option<&Arc<Page>> {
        match self.content.as_ref()? {
            Content::Page(page) => Some(page),
            Content::Record(_) => None,
        }
    }
}

/// What an instance holds, in one of the formats.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Record(Record),
    Page(Arc<Page>),
}

impl Content {
    pub(super) fn record(&self) -> Option<&Record> {
        match self {
            Self::Record(record) => Some(record),
            Self::Page(_) => None,
        }
    }

    /// The endpoint that it holds. A page stands or falls as a whole, so it names none.
    pub fn key(&self) -> EndpointKey {
        self.record()?.key()
    }

    /// Keeps the attributes that others added to `replaced`.
    pub fn encode(
        &self,
        identity: &Identity,
        stamp: u64,
        replaced: Option<&Instance>,
    ) -> Attributes {
        let mut attributes = match self {
            Self::Record(record) => record::encode(identity, record, stamp),
            Self::Page(page) => page.encode(identity, stamp),
        };
        if let Some(replaced) = replaced {
            attributes::keep_foreign(&mut attributes, &replaced.foreign);
        }
        attributes
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Write {
    pub priority: Priority,
    pub id: Arc<str>,
    /// Absent for a deregistration.
    pub content: Option<Content>,
    /// It takes up quota.
    pub adds: bool,
}

impl Write {
    pub(crate) fn deregistration(id: &Arc<str>, priority: Priority) -> Self {
        Self {
            priority,
            id: id.clone(),
            content: None,
            adds: false,
        }
    }
}
