//! A Cloud Map instance. Code outside `format` handles it without looking into its content.

use std::sync::Arc;

use super::attributes::{self, Attributes};
use super::instances::record::{self, Record};
use super::pages::Page;
use crate::model::{EndpointKey, Identity};

/// Cloud Map's fixed limit for one service.
pub const MAX_INSTANCES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawInstance {
    pub id: String,
    pub attributes: Attributes,
}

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
        if let Some(custom) = content
            .as_ref()
            .and_then(|content| content.record()?.custom())
        {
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

    pub(super) fn record(&self) -> Option<&Record> {
        self.content.as_ref()?.record()
    }

    pub(super) fn page(&self) -> Option<&Arc<Page>> {
        match self.content.as_ref()? {
            Content::Page(page) => Some(page),
            Content::Record(_) => None,
        }
    }

    /// The endpoints that it holds.
    pub fn keys(&self) -> impl Iterator<Item = EndpointKey> {
        self.content.iter().flat_map(Content::keys)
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

    /// The endpoints that it holds. A page stands or falls as a whole, so it names none.
    pub fn keys(&self) -> impl Iterator<Item = EndpointKey> + use<> {
        std::iter::once(self.record().and_then(Record::key))
    }

    /// Whether a Cloud Map service with DNS records refuses it without padding.
    pub fn needs_dns_padding(&self) -> bool {
        self.record().is_some_and(|record| {
            let target = record.target.as_ref();
            target.is_none_or(|target| target.binding.is_none())
        })
    }

    /// Keeps the attributes that others added to `replaced`.
    pub fn encode(
        &self,
        identity: &Identity,
        stamp: u64,
        dns_padding: bool,
        replaced: Option<&Instance>,
    ) -> Attributes {
        let mut attributes = match self {
            Self::Record(record) => record::encode(identity, record, stamp),
            Self::Page(page) => page.encode(identity, stamp),
        };
        if dns_padding {
            record::pad_for_dns(&mut attributes);
        }
        if let Some(replaced) = replaced {
            attributes::keep_foreign(&mut attributes, &replaced.foreign);
        }
        attributes
    }
}
