//! How urgent a call to Cloud Map is.

/// The order in which calls get the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The change feed, without which no other cluster hears of the rest.
    Feed,
    /// Pages, by which clusters read each other. All that follow are the mirror's, or polling's.
    Pages,
    /// Withdrawals of ready endpoints.
    Urgent,
    /// Other changes to a live service.
    Change,
    /// First registrations and first reads.
    First,
    Background,
}
