//! The versions, names, columns and fields of the CRDs that the binary prints.

use anyhow::Result;
use mcs_lab::Lab;
use mcs_lab::api::{elements, name_of, text};
use serde_json::{Map, Value, json};

use crate::flags::run;
use crate::golden::{self, set};

/// A field's constraints are one string, since a new one would reject objects that were valid.
fn collect_fields(path: &str, schema: &Value, fields: &mut Map<String, Value>) {
    let mut constraints = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            "description" | "title" => {}
            "properties" => {
                for (name, property) in value.as_object().into_iter().flatten() {
                    collect_fields(&format!("{path}.{name}"), property, fields);
                }
            }
            "items" | "additionalProperties" => collect_fields(&format!("{path}[]"), value, fields),
            "enum" => {
                constraints.push("enum".to_owned());
                let values = elements(value).iter().filter_map(Value::as_str);
                fields.insert(format!("{path} may be"), set(values));
            }
            _ => constraints.push(format!("{keyword}={value}").replace('"', "")),
        }
    }
    constraints.sort();
    fields.insert(path.to_owned(), json!(constraints.join(" ")));
}

fn summary(spec: &Value) -> Value {
    let mut summary = json!({"scope": spec["scope"], "kind": spec["names"]["kind"]});
    summary["shortNames"] = set(elements(&spec["names"]["shortNames"]).iter().map(text));
    for version in elements(&spec["versions"]) {
        let mut fields = Map::new();
        collect_fields("$", &version["schema"]["openAPIV3Schema"], &mut fields);
        let columns = elements(&version["additionalPrinterColumns"]).iter();
        let columns = columns.map(|column| (text(&column["name"]), column["jsonPath"].clone()));
        summary["versions"][text(&version["name"])] = json!({
            "served": version["served"],
            "storage": version["storage"],
            "subresources": version["subresources"],
            "columns": columns.collect::<Value>(),
            "fields": fields,
        });
    }
    summary
}

#[tokio::test]
async fn every_version_and_field_stays_with_no_new_constraint() -> Result<()> {
    let yaml = run(&Lab::start(0).await?, "crds").await?.success()?;
    let crds: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
    let summaries = crds.iter().map(|crd| (name_of(crd), summary(&crd["spec"])));
    golden::check("crds", summaries.collect())
}
