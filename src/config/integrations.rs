//! The flags that fit the controller to ECS, admission policies and meshes. All are off by default.

use clap::{ArgAction, Args};

use super::values;
use crate::api::marks::is_mark;
use crate::model::import::service_metadata::MetadataRules;
use crate::model::spec::{is_annotation_key, is_label};
use crate::model::{Integrations, KeyPattern, LabelSelector, Mode};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Integrations")]
pub struct IntegrationFlags {
    /// The Cloud Map namespaces from which a Service may take its endpoints, as from ECS. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_EXTERNAL_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = external_namespace)]
    pub external_namespaces: Vec<String>,
    /// Keep a ServiceExport for each Service that matches this label selector
    #[arg(long, env = "CLOUDMAP_MCS_AUTO_EXPORT_SELECTOR", value_name = "SELECTOR", value_parser = auto_export_selector)]
    pub auto_export_selector: Option<LabelSelector>,
    /// Keep the selectors of exported Services in each namespace, for the chart's admission policy
    #[arg(long, env = "CLOUDMAP_MCS_WRITE_SELECTORS", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true", value_parser = values::boolean)]
    pub write_selectors: bool,
    /// A label for every derived Service. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_DERIVED_SERVICE_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    pub derived_service_label: Vec<(String, String)>,
    /// An annotation for every derived Service. Its value may hold commas. Repeatable
    #[arg(long, env = "CLOUDMAP_MCS_DERIVED_SERVICE_ANNOTATION", value_name = "KEY=VALUE", value_parser = annotation)]
    pub derived_service_annotation: Vec<(String, String)>,
    /// Copy the exported labels and annotations with these keys to the derived Service; a final * matches any rest. Repeatable
    #[arg(
        long,
        env = "CLOUDMAP_MCS_DERIVED_SERVICE_INHERIT",
        value_name = "KEYS",
        value_delimiter = ','
    )]
    pub derived_service_inherit: Vec<KeyPattern>,
}

impl IntegrationFlags {
    pub(crate) fn running(&self, mode: Mode) -> Integrations {
        Integrations {
            external: !self.external_namespaces.is_empty(),
            auto_export: self.auto_export_selector.is_some() && mode.exports(),
            selectors: self.write_selectors && mode.exports(),
        }
    }

    pub(crate) fn service_metadata(&self) -> MetadataRules {
        MetadataRules {
            labels: self.derived_service_label.iter().cloned().collect(),
            annotations: self.derived_service_annotation.iter().cloned().collect(),
            inherit: self.derived_service_inherit.clone(),
        }
    }
}

pub(super) fn external_namespace(text: &str) -> Result<String, &'static str> {
    values::cloud_map_namespace(text.trim())
}

/// An empty one, as from a variable that was not filled in, would export every Service.
pub(super) fn auto_export_selector(text: &str) -> Result<LabelSelector, String> {
    Some(text.parse::<LabelSelector>()?)
        .filter(|selector| !selector.is_empty())
        .ok_or_else(|| "write a selector such as mesh=on. For all but some Services, write one such as '!private'".into())
}

fn pair(
    text: &str,
    is_valid: fn(&str, &str) -> bool,
    remedy: &'static str,
) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or(remedy)?;
    let (key, value) = (key.trim(), value.trim());
    if is_mark(key) {
        return Err("the controller knows its own objects by this key. Choose another");
    }
    is_valid(key, value)
        .then(|| (key.into(), value.into()))
        .ok_or(remedy)
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    pair(
        text,
        is_label,
        "write a Kubernetes label as KEY=VALUE, such as team=platform",
    )
}

fn annotation(text: &str) -> Result<(String, String), &'static str> {
    let remedy = "write a Kubernetes annotation as KEY=VALUE, such as example.com/owner=platform";
    pair(text, |key, _| is_annotation_key(key), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_would_do_harm_are_refused() {
        for empty in ["", " , "] {
            assert!(auto_export_selector(empty).is_err());
        }
        assert!(auto_export_selector("!private").is_ok());
        assert_eq!(label(" team = pay"), Ok(("team".into(), "pay".into())));
        for bad in [
            "team",
            "team=a b",
            "=x",
            "app.kubernetes.io/managed-by=helm",
        ] {
            assert!(label(bad).is_err(), "{bad}");
        }
        assert_eq!(
            annotation("note=a, b=c"),
            Ok(("note".into(), "a, b=c".into()))
        );
        assert!(annotation("cloudmap-mcs.internal/endpoints-from=a/b").is_err());
    }
}
