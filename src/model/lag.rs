//! How far Cloud Map's reads may be behind its writes.

use std::time::Duration;

/// No read is assumed to be further behind than this.
pub const MAX_LAG: Duration = Duration::from_secs(35);
/// How long something must be missing from reads to count as removed, if its writer has not
/// announced the removal. The writer has this long to put it back.
pub const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);
