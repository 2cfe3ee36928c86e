//! Decides which ServiceExports `--auto-export-selector` creates and deletes.

use std::sync::Arc;

use crate::model::{LabelSelector, Metadata};

/// A Service that can be exported.
#[derive(Debug, PartialEq)]
pub(crate) struct Candidate {
    pub labels: Metadata,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ExportOwner {
    pub uid: Arc<str>,
    /// We created it, and no user has claimed it by removing our label.
    pub is_automatic: bool,
    pub deleting: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action<'a> {
    Create,
    Delete { uid: &'a str },
}

/// An export that exists is never changed, so what users add to it stays. `service` is `None` if it
/// is missing, cannot be exported, or is out of scope.
pub(crate) fn decide<'a>(
    selector: &LabelSelector,
    service: Option<&Candidate>,
    export: Option<&'a ExportOwner>,
) -> Option<Action<'a>> {
    let wanted = service.is_some_and(|service| selector.matches(&service.labels));
    match export {
        None => wanted.then_some(Action::Create),
        Some(export) => (!wanted && export.is_automatic && !export.deleting)
            .then_some(Action::Delete { uid: &export.uid }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_automatic_export_follows_the_labels() {
        let selector = "mesh=on".parse().unwrap();
        let delete = || Some(Action::Delete { uid: "uid" });
        // The Service's label, and whether an export is automatic and whether it is being deleted.
        for (label, export, expected) in [
            (Some("on"), None, Some(Action::Create)),
            (Some("off"), None, None),
            (None, None, None),
            (Some("on"), Some((true, false)), None),
            (Some("on"), Some((true, true)), None),
            (Some("off"), Some((true, false)), delete()),
            (None, Some((true, false)), delete()),
            (None, Some((true, true)), None),
            (Some("off"), Some((false, false)), None),
            (None, Some((false, false)), None),
        ] {
            let service = label.map(|value| Candidate {
                labels: [("mesh".into(), value.into())].into(),
            });
            let export = export.map(|(is_automatic, deleting)| ExportOwner {
                uid: "uid".into(),
                is_automatic,
                deleting,
            });
            let found = decide(&selector, service.as_ref(), export.as_ref());
            assert_eq!(found, expected, "{label:?} {export:?}");
        }
    }
}
