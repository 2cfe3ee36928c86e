//! What a beacon says of its cluster's pages. It has one size, whatever has changed.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use super::group::{GROUPS, Group};
use crate::model::format::instance::Instance;

const FORMAT: &str = "1";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PageIndex {
    /// The cluster has kept its pages current since this version. Older ones are leftovers.
    pub since: u64,
    /// The version at which `groups` was true.
    pub as_of: u64,
    pub pages: usize,
    /// The writer has seen pages for all keys, so its instances no longer count.
    pub complete: bool,
    /// 31 bits of each group's digest. The lowest bit says that all its pages were current.
    groups: [u32; GROUPS],
}

/// Of a group's pages.
pub(super) fn digest<'a>(pages: impl IntoIterator<Item = &'a Arc<Instance>>) -> u32 {
    let prints = pages.into_iter().map(|page| page.fingerprint as u32);
    prints.fold(0, u32::wrapping_add) & !1
}

impl PageIndex {
    /// Of a cluster that has no pages yet.
    pub(crate) fn starting_at(since: u64) -> Self {
        Self {
            since,
            ..Self::default()
        }
    }

    pub(super) fn set(&mut self, group: Group, digest: u32, is_current: bool) {
        self.groups[group.index()] = digest | u32::from(is_current);
    }

    pub(super) fn digest(&self, group: Group) -> u32 {
        self.groups[group.index()] & !1
    }

    /// Whether each of the group's pages had all that its range held at `as_of`.
    pub(super) fn is_current(&self, group: Group) -> bool {
        self.groups[group.index()] & 1 == 1
    }

    /// Whether readers of `old` should hear of `new` before the next heartbeat.
    pub(crate) fn has_news(new: Option<&Self>, old: Option<&Self>) -> bool {
        let (Some(new), Some(old)) = (new, old) else {
            return new.is_some() != old.is_some();
        };
        (new.since, new.complete) != (old.since, old.complete)
            || Group::all().any(|group| {
                new.digest(group) != old.digest(group)
                    || new.is_current(group) && !old.is_current(group)
            })
    }

    pub(crate) fn encode(&self) -> String {
        let Self {
            since,
            as_of,
            pages,
            complete,
            groups,
        } = self;
        let digests = BASE64.encode(groups.map(u32::to_be_bytes).as_flattened());
        format!("{FORMAT};{since};{as_of};{pages};{complete};{digests}")
    }

    /// One that cannot be read still says that pages count. No read matches it, so they are polled.
    pub(crate) fn decode(text: &str) -> Self {
        let read = || {
            let [FORMAT, since, as_of, pages, complete, digests] =
                text.split(';').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let bytes = BASE64.decode(digests).ok()?;
            let words: [[u8; 4]; GROUPS] = bytes.as_chunks().0.try_into().ok()?;
            Some(Self {
                since: since.parse().ok()?,
                as_of: as_of.parse().ok()?,
                pages: pages.parse().ok()?,
                complete: complete.parse().ok()?,
                groups: words.map(u32::from_be_bytes),
            })
        };
        read().unwrap_or(Self {
            complete: true,
            groups: [!1; GROUPS],
            ..Self::default()
        })
    }
}
