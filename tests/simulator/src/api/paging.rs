//! Pages of listings, in order of id. Ids are random, so a new item can land on any page.

use std::collections::BTreeSet;
use std::ops::Bound;

use serde_json::{Value, json};

use super::input::Input;
use super::without_nulls;
use crate::error::{Answer, ApiError};
use crate::world::World;

/// By itself it names the first page.
pub const TOKEN_PREFIX: &str = "after:";

pub struct Page<'a> {
    pub after: &'a str,
    size: usize,
}

impl<'a> Page<'a> {
    pub fn requested(world: &World, input: Input<'a>) -> Answer<Self> {
        let size = input.number("MaxResults", 1, 100)?.unwrap_or(100) as usize;
        let token = input.optional("NextToken", 4_096)?.unwrap_or(TOKEN_PREFIX);
        let after = token
            .strip_prefix(TOKEN_PREFIX)
            .ok_or_else(|| ApiError::invalid("NextToken is not valid"))?;
        Ok(Self {
            after,
            size: size.min(world.config.page_size).max(1),
        })
    }

    /// The ids from this page on.
    pub fn rest<'i>(&self, ids: Option<&'i BTreeSet<String>>) -> impl Iterator<Item = &'i String> {
        let bounds = (Bound::Excluded(self.after), Bound::Unbounded);
        ids.map(|ids| ids.range::<str, _>(bounds))
            .into_iter()
            .flatten()
    }

    /// Cuts the page first and lets `show` filter it afterwards, so it can be empty yet not the last.
    pub fn cut<'i, T>(
        &self,
        member: &str,
        mut items: impl Iterator<Item = (&'i str, T)>,
        show: impl Fn(&str, T) -> Option<Value>,
    ) -> Value {
        let page: Vec<_> = items.by_ref().take(self.size).collect();
        let token = items
            .next()
            .and(page.last())
            .map(|(id, _)| format!("{TOKEN_PREFIX}{id}"));
        let mut output = without_nulls(json!({ "NextToken": token }));
        output[member] = page
            .into_iter()
            .filter_map(|(id, item)| show(id, item))
            .collect();
        output
    }
}
