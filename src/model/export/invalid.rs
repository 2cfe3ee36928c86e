//! Why a ServiceExport exports nothing.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    NoService,
    ExternalName,
    Derived,
    OutOfScope,
    /// It would be written to the Cloud Map service that its endpoints come from.
    ExportsToItsSource,
    /// An annotation that limits the export does not parse, and nothing has been published. With the
    /// fault and its remedy.
    BadAnnotation(String),
    /// An annotation does not parse, and Cloud Map has yet to show its last value. Nothing may
    /// change until then.
    LastUnknown,
}
