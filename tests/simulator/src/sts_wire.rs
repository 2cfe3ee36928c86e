//! STS's query protocol: a form in, XML out.

use serde_json::{Map, Value};

use crate::action::STS_OPERATIONS;
use crate::error::{Answer, ApiError};

const XMLNS: &str = "https://sts.amazonaws.com/doc/2011-06-15/";

pub fn parse(body: &[u8]) -> Answer<(String, Value)> {
    let mut input = Map::new();
    for (key, value) in form_urlencoded::parse(body) {
        let number = value
            .parse::<u64>()
            .ok()
            .filter(|_| key == "DurationSeconds");
        input.insert(
            key.into_owned(),
            number.map_or_else(|| Value::from(value), Value::from),
        );
    }
    match input.remove("Action") {
        Some(Value::String(action)) if STS_OPERATIONS.contains(&action.as_str()) => {
            Ok((action, input.into()))
        }
        _ => Err(ApiError::new(
            "InvalidAction",
            format!("Action must be one of {}", STS_OPERATIONS.join(", ")),
        )),
    }
}

pub fn result(operation: &str, output: &Value) -> String {
    let output = xml(output);
    format!(
        r#"<{operation}Response xmlns="{XMLNS}"><{operation}Result>{output}</{operation}Result></{operation}Response>"#
    )
}

pub fn error(error: &ApiError) -> String {
    let (code, message) = (escape(&error.code), escape(&error.message));
    format!(
        r#"<ErrorResponse xmlns="{XMLNS}"><Error><Type>Sender</Type><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"#
    )
}

fn xml(value: &Value) -> String {
    match value {
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| format!("<{name}>{}</{name}>", xml(value)))
            .collect(),
        Value::String(text) => escape(text),
        other => other.to_string(),
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
