//! How far Cloud Map's reads may be behind its writes.

use std::time::Duration;

/// No read is assumed to be further behind than this.
pub(crate) const MAX_LAG: Duration = Duration::from_secs(35);
/// How long an instance must be missing to count as removed, where nothing else shows that it was.
/// It is longer than any lag, and gives the writer time to put the instance back.
pub(crate) const ABSENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a service or a namespace must be missing to be forgotten.
pub const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);
/// A new cluster's first instances may show this long before its beacon names complete pages.
pub(crate) const NEW_PEER_WAIT: Duration = Duration::from_secs(10);
