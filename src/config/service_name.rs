//! A service's name as people type it.

use std::str::FromStr;

use crate::model::{ServiceKey, is_dns_label};

const FORMS: &str = "write NAMESPACE/NAME, NAME.NAMESPACE.svc.clusterset.local, or NAME with -n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServiceName {
    namespace: Option<String>,
    name: String,
}

impl FromStr for ServiceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let labels: Vec<_> = text.strip_suffix('.').unwrap_or(&text).split('.').collect();
        let (namespace, name) = match labels[..] {
            [only] => match only.split_once('/') {
                Some((namespace, name)) => (Some(namespace), name),
                None => (None, only),
            },
            // Labels in front name a pod or a port of the service.
            [name, namespace]
            | [name, namespace, "svc"]
            | [.., name, namespace, "svc", "clusterset", "local"] => (Some(namespace), name),
            [.., "svc", "cluster", "local"] => {
                return Err("a name in cluster.local means one cluster's own Service. \
                    For the service of the clusterset, end it with svc.clusterset.local"
                    .into());
            }
            _ => return Err(FORMS.into()),
        };
        if !is_dns_label(name) || !namespace.is_none_or(is_dns_label) {
            return Err(FORMS.into());
        }
        Ok(Self {
            namespace: namespace.map(Into::into),
            name: name.into(),
        })
    }
}

impl ServiceName {
    /// `flag` is the value of `-n`, and `of_context` gives the namespace of the kubeconfig's context.
    pub(crate) fn resolve(
        &self,
        flag: Option<&str>,
        of_context: impl FnOnce() -> Option<String>,
    ) -> Result<ServiceKey, String> {
        let namespace = match (self.namespace.as_deref(), flag) {
            (Some(own), Some(flag)) if own != flag => {
                return Err(format!(
                    "the name is in the namespace {own}, but -n says {flag}. Give only one of them"
                ));
            }
            (own, flag) => own.or(flag).map(Into::into).or_else(of_context),
        };
        namespace
            .and_then(|namespace| ServiceKey::new(&namespace, &self.name))
            .ok_or_else(|| format!("{} needs a namespace: {FORMS}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str, flag: Option<&str>, context: Option<&str>) -> Result<String, String> {
        let key = ServiceName::from_str(text)?.resolve(flag, || context.map(Into::into))?;
        Ok(key.to_string())
    }

    #[test]
    fn every_usual_spelling_names_the_service() {
        for text in [
            "shop/web",
            "web.shop",
            "web.shop.svc",
            "web.shop.svc.clusterset.local",
            " Web.Shop.svc.clusterset.local. ",
            "web-0.east.web.shop.svc.clusterset.local",
            "_http._tcp.web.shop.svc.clusterset.local",
        ] {
            for flag in [None, Some("shop")] {
                assert_eq!(resolve(text, flag, Some("other")).unwrap(), "shop/web");
            }
        }
        assert_eq!(resolve("web", Some("a"), Some("b")).unwrap(), "a/web");
        assert_eq!(resolve("web", None, Some("b")).unwrap(), "b/web");
    }

    #[test]
    fn anything_else_is_refused_with_what_to_write() {
        for (text, flag, remedy) in [
            ("web", None, "needs a namespace"),
            ("shop/web", Some("test"), "-n says test"),
            ("web.shop.svc.cluster.local", None, "svc.clusterset.local"),
            ("web.shop.svc.clusterset.local:80", None, FORMS),
            ("shop.svc.clusterset.local", None, FORMS),
            ("a/b/c", None, FORMS),
            ("/web", Some("shop"), FORMS),
            ("", Some("shop"), FORMS),
        ] {
            let error = resolve(text, flag, None).unwrap_err();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
