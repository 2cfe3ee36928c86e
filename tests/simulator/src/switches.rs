//! Where AWS leaves Cloud Map's behaviour open, a switch selects the harsher reading.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Switch {
    /// Changing an instance's attributes does not move the revision.
    UpsertKeepsRevision,
    /// A recreated service counts its revision from zero again.
    RevisionRestarts,
    /// The revision moves before the list of instances does.
    RevisionAheadOfList,
    /// Some reads lag less than others, so the next one can be older.
    ReadsGoBackwards,
    /// Discovery is at least 30 s behind.
    LongDiscoveryLag,
    /// Discovering an unknown service gives ServiceNotFound, not an empty list.
    UnknownServiceIsError,
    /// A new namespace's HttpName is not its Name.
    HttpNameDiffers,
    /// A namespace filter still pages through every service of the account.
    FilterAfterPaging,
    /// Lists and gets are at least 10 s behind.
    LaggingLists,
    /// No rate is above the lowest known one: 4 instance writes a second.
    LowRates,
    /// An operation takes two minutes.
    SlowOperations,
    /// Creating an existing namespace gives DuplicateRequest, naming an expired operation.
    ExistingNamespaceIsDuplicateRequest,
    /// A recreated service gets a new id.
    RecreatedServiceGetsNewId,
    /// For 5 s after its registration, an instance cannot be got or deregistered.
    InstanceNotFoundAfterRegister,
    /// Register and deregister give ResourceInUse for no reason.
    StrayResourceInUse,
    /// DeleteService succeeds during a registration, whose operation then fails.
    DeleteBeatsRegister,
    /// DeleteService gives ResourceInUse for 10 s after the last deregistration.
    InUseOutlastsDeregister,
    /// An operation is not found in its first second.
    EarlyOperationNotFound,
    /// An operation is not found from 2 s after its end.
    LateOperationNotFound,
    /// A CreatorRequestId reused with other content returns the old operation and writes nothing.
    ReusedTokenDropsWrite,
    /// Errors have the API model's statuses (404, 409, 429), not 400.
    ModelStatuses,
    /// Unknown AWS_ keys are invalid, and the known ones count towards the 30.
    StrictAwsKeys,
    /// In a service with SRV records, an instance id must be one DNS label.
    DnsLabelInstanceIds,
    /// A consumer of a shared namespace cannot write to another account's service.
    CrossAccountWritesDenied,
    /// A consumer of a shared namespace cannot create a service with tags.
    CrossAccountTagsDenied,
    /// Instance operations fail without Route 53 and EC2 permissions, even in API-only services.
    InstancesNeedRoute53,
}

impl Switch {
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }

    /// Always, except where that would hide the effect or stop all progress.
    pub fn usual_odds(self) -> f64 {
        match self {
            Self::ReadsGoBackwards => 0.5,
            Self::StrayResourceInUse => 0.1,
            Self::SlowOperations => 0.02,
            _ => 1.0,
        }
    }

    /// Whether off is as hard on a client as on.
    pub(crate) fn cuts_both_ways(self) -> bool {
        matches!(
            self,
            Self::UnknownServiceIsError
                | Self::ExistingNamespaceIsDuplicateRequest
                | Self::RecreatedServiceGetsNewId
                | Self::DeleteBeatsRegister
                | Self::ModelStatuses
        )
    }
}
