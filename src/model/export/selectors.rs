//! Which pods the chart's admission policy gives a `preStop` sleep. docs/deploys.md has the rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::local::{ExportObject, Exportable};
use crate::api::{ExportedSelectorsSpec, marks};
use crate::model::Metadata;
use crate::model::policy::{Annotations, boolean};

#[derive(Debug, PartialEq)]
pub(crate) struct SelectorsObject {
    pub uid: Arc<str>,
    pub spec: ExportedSelectorsSpec,
}

/// Of an export or a pod.
pub(crate) fn opts_out(annotations: &Annotations) -> bool {
    annotations.get(marks::PRE_STOP, boolean).good() == Some(&false)
}

pub(crate) fn selects(selector: &Metadata, labels: &Metadata) -> bool {
    (selector.iter()).all(|(key, value)| labels.get(key) == Some(value))
}

/// The policy's parameter for the exports of one namespace. `None` if it would change no pod.
pub(crate) fn parameter<'a>(
    exports: impl IntoIterator<Item = (&'a ExportObject, &'a Exportable)>,
) -> Option<ExportedSelectorsSpec> {
    let (mut selectors, mut opted_out) = (BTreeSet::new(), BTreeSet::new());
    for (export, service) in exports {
        if !export.deleting && !service.selector.is_empty() {
            match opts_out(&export.settings_with(&service.settings)) {
                true => opted_out.insert(service.labels()),
                false => selectors.insert(service.labels()),
            };
        }
    }
    (!selectors.is_empty()).then(|| ExportedSelectorsSpec {
        selectors: selectors.into_iter().collect(),
        opted_out: opted_out.into_iter().collect(),
    })
}

impl SelectorsObject {
    /// Whether the policy would take a pod with these labels.
    pub(crate) fn covers(&self, labels: &Metadata) -> bool {
        let any = |all: &[Metadata]| all.iter().any(|selector| selects(selector, labels));
        any(&self.spec.selectors) && !any(&self.spec.opted_out)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Projection;
    use crate::model::export::local::ServiceObject;

    fn service(selector: serde_json::Value, pre_stop: &str) -> Exportable {
        let metadata = json!({"annotations": {marks::PRE_STOP: pre_stop}});
        let service = json!({"metadata": metadata, "spec": {"selector": selector}});
        match ServiceObject::project(&serde_json::from_value(service).unwrap()) {
            Some(ServiceObject::Exportable(service)) => service,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn each_selector_is_listed_once_and_an_opt_out_wins() {
        let plain = ExportObject::default();
        let automatic = ExportObject {
            is_automatic: true,
            ..plain.clone()
        };
        let deleting = ExportObject {
            deleting: true,
            ..plain.clone()
        };
        let web = service(json!({"app": "web", "empty": ""}), "false");
        let quick = service(json!({"tier": "quick"}), " False ");
        let (gone, bare) = (service(json!({"app": "gone"}), ""), service(json!({}), ""));
        let spec = parameter([
            (&plain, &web),
            (&plain, &web),
            (&automatic, &quick),
            (&deleting, &gone),
            (&plain, &bare),
        ]);
        assert_eq!(
            json!(spec),
            json!({"selectors": [{"app": "web", "empty": ""}], "optedOut": [{"tier": "quick"}]})
        );
        let object = SelectorsObject {
            uid: "".into(),
            spec: spec.unwrap(),
        };
        let covers = |labels| object.covers(&serde_json::from_value(labels).unwrap());
        assert!(covers(json!({"app": "web", "empty": "", "more": "x"})));
        assert!(!covers(json!({"app": "web"})));
        assert!(!covers(json!({"app": "web", "empty": "", "tier": "quick"})));
        assert_eq!(parameter([(&automatic, &quick), (&plain, &bare)]), None);
    }
}
