//! A cluster's pages are announced and read in groups.

use std::fmt;

use crate::model::format::attributes::Attributes;

pub(super) const GROUPS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(u8);

impl Group {
    pub(super) const ATTRIBUTE: &str = "MCS_GROUP";

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..GROUPS).map(Self::of_number)
    }

    pub(crate) fn of_number(number: usize) -> Self {
        Self((number % GROUPS) as u8)
    }

    /// The group whose query finds the instance.
    pub(super) fn of(attributes: &Attributes) -> Option<Self> {
        let named = attributes.get(Self::ATTRIBUTE)?;
        let group = Self::of_number(named.parse().ok()?);
        (group.to_string() == *named).then_some(group)
    }

    /// The attribute by which a read asks for it.
    pub(crate) fn query(self) -> (String, String) {
        (Self::ATTRIBUTE.into(), self.to_string())
    }

    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
