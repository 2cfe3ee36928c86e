//! Decides which ServiceExports `--auto-export-selector` creates and deletes.

use std::sync::Arc;
use std::time::Duration;

use super::local::ExportObject;
use crate::model::policy::Annotations;
use crate::model::{LabelSelector, Metadata};

/// An export outlasts its Service by this, so that its annotations survive a replacement of that.
const GRACE: Duration = Duration::from_secs(300);

/// A user's Service that has annotations of ours.
#[derive(Debug, PartialEq)]
pub(crate) struct AnnotatedService {
    pub uid: Arc<str>,
    pub labels: Metadata,
    pub settings: Annotations,
}

impl AnnotatedService {
    /// A sentence for each annotation that has no effect.
    pub(crate) fn misplaced(
        &self,
        export: Option<&ExportObject>,
        selector: Option<&LabelSelector>,
        reads_external: bool,
    ) -> Vec<String> {
        let matches = || selector.is_some_and(|selector| selector.matches(&self.labels));
        let is_automatic = export.map_or_else(matches, |export| export.is_automatic);
        self.settings.misplaced(is_automatic, reads_external)
    }
}

/// A Service that can be exported.
#[derive(Debug, PartialEq)]
pub(crate) struct Candidate {
    pub labels: Metadata,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action<'a> {
    Create,
    Delete {
        uid: &'a str,
    },
    /// For the Service to come back.
    Wait(Duration),
}

/// An export that exists is never changed, so what users add to it stays. `service` is `None` if it
/// is out of scope, or has been missing or unfit for export, as it has for `missing_for`.
pub(crate) fn decide<'a>(
    selector: &LabelSelector,
    (service, missing_for): (Option<&Candidate>, Option<Duration>),
    export: Option<&'a ExportObject>,
) -> Option<Action<'a>> {
    let wanted = service.is_some_and(|service| selector.matches(&service.labels));
    let Some(export) = export else {
        return wanted.then_some(Action::Create);
    };
    (!wanted && export.is_automatic && !export.deleting).then(|| match missing_for {
        Some(missing) if missing < GRACE => Action::Wait(GRACE - missing),
        _ => Action::Delete { uid: &export.uid },
    })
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
            let export = export.map(|(is_automatic, deleting)| ExportObject {
                uid: "uid".into(),
                is_automatic,
                deleting,
                ..ExportObject::default()
            });
            let found = decide(&selector, (service.as_ref(), None), export.as_ref());
            assert_eq!(found, expected, "{label:?} {export:?}");
        }
    }
}
