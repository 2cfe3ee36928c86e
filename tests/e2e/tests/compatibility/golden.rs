//! The fixtures in `tests/releases/<version>`: capturing them, and comparing with them.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use mcs_lab::api::{elements, text};
use mcs_lab::eventually;
use mcs_lab::tools::repository;
use serde_json::{Value, json};

fn releases() -> PathBuf {
    repository().join("tests/releases")
}

/// The release whose fixtures `make fixtures` is capturing.
pub fn capturing() -> Option<String> {
    env::var("CAPTURE_RELEASE")
        .ok()
        .filter(|version| !version.is_empty())
}

/// What has changed on purpose since a release: the fixture, the place in it, and today's value,
/// or null if it is gone. CHANGELOG.md has the upgrade step for each.
fn changes_since(release: &str) -> Vec<(&'static str, &'static str, Value)> {
    macro_rules! alert {
        ($name:literal, $value:expr) => {{
            let place = concat!(
                "/objects/PrometheusRule cloudmap-mcs/spec/CloudMapMcs",
                $name
            );
            ("chart/with-every-value", place, $value)
        }};
    }
    match release {
        "0.2.0" => vec![
            (
                "flags",
                "/cloudmap-mcs/--replace-silent-cluster/default",
                json!("true"),
            ),
            ("chart/defaults", "/replaceSilentCluster", json!(true)),
            // Checks are on by default, and the network policy has a rule for them.
            (
                "chart/with-every-value",
                "/values/checkReachability",
                json!(false),
            ),
            alert!("PeerNeedsInstances", Value::Null),
            alert!("ServiceNearlyFull", Value::Null),
            alert!("PeerStale/severity", json!("critical")),
            alert!("PeerPagesBehind/severity", json!("critical")),
            alert!("ImportWithoutEndpoints/severity", json!("critical")),
        ],
        _ => Vec::new(),
    }
}

/// The fixture of this name from every release that has it, each with its release.
pub fn fixtures(name: &str) -> Result<Vec<(String, Value)>> {
    let mut found = Vec::new();
    for release in fs::read_dir(releases())? {
        let release = release?;
        let file = release.path().join(format!("{name}.json"));
        if file.exists() {
            let mut fixture: Value = serde_json::from_str(&fs::read_to_string(&file)?)
                .with_context(|| format!("cannot read {}", file.display()))?;
            let release = release.file_name().display().to_string();
            for (_, place, value) in changes_since(&release)
                .into_iter()
                .filter(|one| one.0 == name)
            {
                let (parent, key) = place.rsplit_once('/').context("a place is a path")?;
                let parent = (fixture.pointer_mut(parent))
                    .with_context(|| format!("{name} lacks {parent}"))?;
                match value {
                    Value::Null => remove(parent, &[key]),
                    value => parent[key] = value,
                }
            }
            found.push((release, fixture));
        }
    }
    ensure!(!found.is_empty(), "no release has {name}.json");
    Ok(found)
}

/// Never replaces a fixture, since what a release did cannot change.
pub fn capture(release: &str, name: &str, found: &Value) -> Result<()> {
    let file = releases().join(release).join(format!("{name}.json"));
    if !file.exists() {
        fs::create_dir_all(file.parent().context("a fixture has a folder")?)?;
        fs::write(file, format!("{found:#}\n"))?;
    }
    Ok(())
}

/// Fails unless `found` has all that each release's fixture has.
pub fn check(name: &str, found: Value) -> Result<()> {
    if let Some(release) = capturing() {
        capture(&release, name, &found)?;
    }
    for (release, fixture) in fixtures(name)? {
        ensure_kept(&fixture, &found)
            .with_context(|| format!("tests/releases/{release}/{name}.json"))?;
    }
    Ok(())
}

/// Like [`check`], for a state that may take a while. The fixture keeps what `observe` returns, and
/// `comparable` takes out of both sides what differs from run to run.
pub async fn await_match(
    name: &str,
    comparable: fn(&Value) -> Result<Value>,
    observe: impl AsyncFn() -> Result<Value>,
) -> Result<()> {
    if let Some(release) = capturing() {
        capture(&release, name, &observe().await?)?;
    }
    await_match_with(fixtures(name)?, name, comparable, observe).await
}

/// Like [`await_match`], with the fixtures of some releases alone, and without capturing.
pub async fn await_match_with(
    fixtures: Vec<(String, Value)>,
    name: &str,
    comparable: fn(&Value) -> Result<Value>,
    observe: impl AsyncFn() -> Result<Value>,
) -> Result<()> {
    for (release, fixture) in fixtures {
        let expected = comparable(&fixture)?;
        let what = format!("all that tests/releases/{release}/{name}.json has");
        eventually(&what, async || {
            ensure_kept(&expected, &comparable(&observe().await?)?)
        })
        .await?;
    }
    Ok(())
}

pub fn unchanged(value: &Value) -> Result<Value> {
    Ok(value.clone())
}

/// An object may gain keys. All else must be equal, also the length and order of a list.
pub fn ensure_kept(expected: &Value, found: &Value) -> Result<()> {
    let lost = losses("", expected, found);
    ensure!(lost.is_empty(), "{}", lost.join("\n"));
    Ok(())
}

fn losses(path: &str, expected: &Value, found: &Value) -> Vec<String> {
    match (expected, found) {
        (Value::Object(expected), Value::Object(found)) => expected
            .iter()
            .flat_map(|(key, expected)| match found.get(key) {
                Some(found) => losses(&format!("{path}/{key}"), expected, found),
                None => vec![format!("{path}/{key} is gone")],
            })
            .collect(),
        (Value::Array(expected), Value::Array(found)) if expected.len() == found.len() => {
            let pairs = expected.iter().zip(found).enumerate();
            pairs
                .flat_map(|(at, (expected, found))| {
                    losses(&format!("{path}/{at}"), expected, found)
                })
                .collect()
        }
        _ if expected == found => Vec::new(),
        _ => vec![format!("{path} was {expected}, and is {found}")],
    }
}

/// A list that may grow, as an object with one field of each element for its key.
pub fn keyed(list: &Value, field: &str) -> Value {
    let entry = |element: &Value| (text(&element[field]), element.clone());
    elements(list).iter().map(entry).collect()
}

/// Words that may become more, as the keys of an object.
pub fn set(words: impl IntoIterator<Item: Into<String>>) -> Value {
    words.into_iter().map(|word| (word, true)).collect()
}

/// Calls `change` with every key and its value, innermost first.
pub fn for_each_field(value: &mut Value, change: &impl Fn(&str, &mut Value)) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| {
            for_each_field(field, change);
            change(key, field);
        }),
        Value::Array(list) => list.iter_mut().for_each(|one| for_each_field(one, change)),
        _ => {}
    }
}

pub fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Replaces a piece of text in every key and string.
pub fn replaced(value: &Value, old: &str, new: &str) -> Result<Value> {
    ensure!(!old.is_empty(), "there is nothing to replace by {new}");
    Ok(serde_json::from_str(&value.to_string().replace(old, new))?)
}

#[test]
fn an_addition_passes_and_a_loss_or_a_change_is_named() {
    let old = json!({"a": {"b": 1, "c": null}, "list": [{"d": "x"}]});
    let added = json!({"a": {"b": 1, "c": null, "new": 2}, "list": [{"d": "x", "new": 3}]});
    assert_eq!(losses("", &old, &added), [""; 0]);
    assert_eq!(
        losses("", &old, &json!({"a": {"b": "1"}, "list": [{"d": "y"}]})),
        [
            r#"/a/b was 1, and is "1""#,
            "/a/c is gone",
            r#"/list/0/d was "x", and is "y""#
        ]
    );
    assert!(ensure_kept(&json!([1]), &json!([1, 2])).is_err());
    assert!(ensure_kept(&json!({}), &Value::Null).is_err());
}

#[test]
fn the_version_in_the_manifest_has_its_fixtures() -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    ensure!(
        version.contains('-') || capturing().is_some() || releases().join(version).is_dir(),
        "there is no tests/releases/{version}: run `make fixtures`"
    );
    Ok(())
}
