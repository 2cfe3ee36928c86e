//! Typed access to a call's JSON input.

use serde_json::{Map, Value};

use crate::admin::{Attributes, Tags};
use crate::error::{Answer, ApiError};

const MAX_TAGS: usize = 50;

#[derive(Clone, Copy)]
pub struct Input<'a>(&'a Map<String, Value>);

/// One entry of a listing's `Filters`.
pub struct Filter<'a> {
    pub name: &'a str,
    pub values: Vec<&'a str>,
    pub condition: &'a str,
}

impl<'a> Input<'a> {
    pub fn new(value: &'a Value) -> Answer<Self> {
        value
            .as_object()
            .map(Self)
            .ok_or_else(|| wrong_type("The input", "an object"))
    }

    fn typed<T>(
        self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Answer<Option<T>> {
        let value = self.0.get(name).filter(|value| !value.is_null());
        value
            .map(|value| read(value).ok_or_else(|| wrong_type(name, expected)))
            .transpose()
    }

    pub fn optional(self, name: &str, max_length: usize) -> Answer<Option<&'a str>> {
        match self.typed(name, "a string", Value::as_str)? {
            Some(text) if text.chars().count() > max_length => Err(ApiError::invalid(format!(
                "{name} must have at most {max_length} characters"
            ))),
            text => Ok(text),
        }
    }

    pub fn required(self, name: &str, max_length: usize) -> Answer<&'a str> {
        self.optional(name, max_length)?
            .filter(|text| !text.is_empty())
            .ok_or_else(|| missing(name))
    }

    pub fn one_of(self, name: &str, choices: &[&str]) -> Answer<Option<&'a str>> {
        match self.optional(name, usize::MAX)? {
            Some(text) if !choices.contains(&text) => Err(ApiError::invalid(format!(
                "{name} must be one of {}",
                choices.join(", ")
            ))),
            text => Ok(text),
        }
    }

    pub fn number(self, name: &str, min: u32, max: u32) -> Answer<Option<u32>> {
        let within = |number: i64| {
            u32::try_from(number)
                .ok()
                .filter(|number| (min..=max).contains(number))
        };
        let out_of_range = || ApiError::invalid(format!("{name} must be from {min} to {max}"));
        self.typed(name, "an integer", Value::as_i64)?
            .map(|number| within(number).ok_or_else(out_of_range))
            .transpose()
    }

    pub fn object(self, name: &str) -> Answer<Option<Self>> {
        self.typed(name, "an object", |value| value.as_object().map(Self))
    }

    fn list<T>(
        self,
        name: &str,
        expected: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Answer<Vec<T>> {
        let items = self.typed(name, expected, |value| {
            value.as_array()?.iter().map(read).collect()
        })?;
        Ok(items.unwrap_or_default())
    }

    pub fn objects(self, name: &str) -> Answer<Vec<Self>> {
        self.list(name, "a list of objects", |item| item.as_object().map(Self))
    }

    pub fn attributes(self, name: &str) -> Answer<Option<Attributes>> {
        self.typed(name, "a map of strings", |value| {
            let entries = value.as_object()?.iter();
            entries
                .map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
                .collect()
        })
    }

    pub fn token(self) -> Answer<Option<&'a str>> {
        self.optional("CreatorRequestId", 64)
    }

    pub fn description(self) -> Answer<Option<String>> {
        Ok(self.optional("Description", 1_024)?.map(str::to_owned))
    }

    pub fn tags(self) -> Answer<Tags> {
        let mut tags = Tags::new();
        for tag in self.objects("Tags")? {
            let key = tag.required("Key", 128)?;
            let value = tag
                .optional("Value", 256)?
                .ok_or_else(|| missing("Value"))?;
            if key.starts_with("aws:") || tags.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(ApiError::invalid(format!(
                    "The tag key {key:?} is reserved or repeated"
                )));
            }
        }
        if tags.len() > MAX_TAGS {
            return Err(ApiError::new(
                "TooManyTagsException",
                format!("At most {MAX_TAGS} tags are allowed"),
            ));
        }
        Ok(tags)
    }

    /// `allowed` gives each filter's name with its conditions.
    pub fn filters(self, allowed: &[(&str, &[&str])]) -> Answer<Vec<Filter<'a>>> {
        self.objects("Filters")?
            .into_iter()
            .map(|filter| filter.filter(allowed))
            .collect()
    }

    fn filter(self, allowed: &[(&str, &[&str])]) -> Answer<Filter<'a>> {
        let name = self.required("Name", 255)?;
        let condition = self.optional("Condition", 255)?.unwrap_or("EQ");
        if !allowed
            .iter()
            .any(|(known, conditions)| *known == name && conditions.contains(&condition))
        {
            return Err(ApiError::invalid(format!(
                "This listing has no filter {name:?} with condition {condition:?}"
            )));
        }
        let values = self.list("Values", "a list of strings", Value::as_str)?;
        let count_fits = match condition {
            "IN" => !values.is_empty(),
            "BETWEEN" => values.len() == 2,
            _ => values.len() == 1,
        };
        if !count_fits || values.iter().any(|value| !(1..=255).contains(&value.len())) {
            return Err(ApiError::invalid(format!(
                "{name} {condition} has the wrong number of values, or one that is not 1 to 255 characters"
            )));
        }
        Ok(Filter {
            name,
            values,
            condition,
        })
    }
}

impl Filter<'_> {
    pub fn accepts(&self, found: &str) -> bool {
        let by_prefix = self.condition == "BEGINS_WITH";
        self.values.iter().any(|value| {
            if by_prefix {
                found.starts_with(value)
            } else {
                found == *value
            }
        })
    }

    pub fn accepts_owner(&self, is_own: bool) -> bool {
        self.accepts(if is_own { "SELF" } else { "OTHER_ACCOUNTS" })
    }
}

pub fn missing(name: &str) -> ApiError {
    ApiError::invalid(format!("{name} is required"))
}

fn wrong_type(name: &str, expected: &str) -> ApiError {
    ApiError::new(
        "SerializationException",
        format!("{name} must be {expected}"),
    )
}
