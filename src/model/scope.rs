//! What an operator lets the controller touch: exports, imports, namespaces and metadata keys.

use std::str::FromStr;

use kube::core::{Expression, Selector, SelectorExt};

use super::Metadata;
use super::names::{is_label_value, is_qualified_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Both,
    Export,
    Import,
}

impl Mode {
    pub fn exports(self) -> bool {
        self != Self::Import
    }

    pub fn imports(self) -> bool {
        self != Self::Export
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "both" => Ok(Self::Both),
            "export" => Ok(Self::Export),
            "import" => Ok(Self::Import),
            _ => Err("write both, export or import"),
        }
    }
}

/// The optional reconcilers that run. Each needs watches or rights of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Integrations {
    /// `--external-namespaces`.
    pub external: bool,
    /// `--auto-export-selector`.
    pub auto_export: bool,
    /// `--write-selectors`.
    pub selectors: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NamespaceScope {
    pub selector: Option<LabelSelector>,
    pub excluded: Vec<String>,
}

impl NamespaceScope {
    pub(crate) fn admits(&self, name: &str, labels: &Metadata) -> bool {
        !self.excluded.iter().any(|excluded| excluded == name)
            && self
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(labels))
    }
}

/// A selector in kubectl's syntax.
#[derive(Clone, Debug)]
pub struct LabelSelector(Selector);

impl LabelSelector {
    pub(crate) fn matches(&self, labels: &Metadata) -> bool {
        self.0.matches(labels)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.selects_all()
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let expressions = terms.map(str::trim).filter(|term| !term.is_empty()).map(|term| {
            expression(term).ok_or_else(|| {
                format!("{term:?} is not one of key, !key, key=value, key!=value, key in (a,b) and key notin (a,b)")
            })
        });
        expressions.collect::<Result<_, _>>().map(Self)
    }
}

fn expression(term: &str) -> Option<Expression> {
    let key = |text: &str| is_qualified_name(text.trim()).then(|| text.trim().to_owned());
    let value = |text: &str| is_label_value(text.trim()).then(|| text.trim().to_owned());
    if let Some((head, set)) = term.split_once('(') {
        let values = set
            .strip_suffix(')')?
            .split(',')
            .map(value)
            .collect::<Option<_>>()?;
        return match head.trim_end().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, wanted)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(wanted)?)
    } else if let Some((name, wanted)) = term.split_once("==").or(term.split_once('=')) {
        Expression::Equal(key(name)?, value(wanted)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

/// A key, or a prefix followed by `*`.
#[derive(Clone, Debug)]
pub struct KeyPattern(String);

impl KeyPattern {
    pub(crate) fn matches(&self, key: &str) -> bool {
        let prefix = self.0.strip_suffix('*');
        prefix.map_or(self.0 == key, |prefix| key.starts_with(prefix))
    }
}

impl FromStr for KeyPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let example = text
            .strip_suffix('*')
            .map_or(text.into(), |prefix| format!("{prefix}x"));
        is_qualified_name(&example)
            .then(|| Self(text.into()))
            .ok_or("write a key such as example.com/team, or a prefix and a star such as example.com/*")
    }
}

/// Which exported labels and annotations an importer takes.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyFilter {
    /// Empty allows all.
    pub allow: Vec<KeyPattern>,
    pub deny: Vec<KeyPattern>,
}

impl KeyFilter {
    pub(crate) fn admits(&self, key: &str) -> bool {
        let matches = |pattern: &KeyPattern| pattern.matches(key);
        (self.allow.is_empty() || self.allow.iter().any(matches)) && !self.deny.iter().any(matches)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_follow_kubectl() {
        let labels = Metadata::from([
            ("team".into(), "a".into()),
            ("x.io/mesh".into(), String::new()),
        ]);
        for (selector, expected) in [
            ("", true),
            ("team=a", true),
            ("team == b", false),
            ("team!=b, x.io/mesh", true),
            ("!team", false),
            ("team in (a, b),other notin (c)", true),
            ("team notin (a,b)", false),
        ] {
            let scope = NamespaceScope {
                selector: Some(selector.parse().unwrap()),
                excluded: vec!["out".into()],
            };
            assert_eq!(scope.admits("demo", &labels), expected, "{selector}");
            assert!(!scope.admits("out", &labels));
        }
        for bad in ["team in a", "=a", "team: a", "team in (a", "a=b=c"] {
            assert!(bad.parse::<LabelSelector>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_denied_key_is_refused_even_if_allowed() {
        let filter = KeyFilter {
            allow: vec!["x.io/*".parse().unwrap()],
            deny: vec!["x.io/secret".parse().unwrap()],
        };
        assert!(filter.admits("x.io/team"));
        assert!(!filter.admits("x.io/secret"));
        assert!(!filter.admits("team"));
    }
}
