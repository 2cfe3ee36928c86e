//! How far an export has got on its way into Cloud Map.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Discovery shows exactly what is wanted.
    Done,
    Underway,
    /// The service cannot be read, so nothing is known.
    ReadsFailing(String),
    Failed(String),
}

impl Progress {
    /// Of an export that is written in two formats.
    pub(crate) fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Done, _) | (Self::Underway, Self::ReadsFailing(_) | Self::Failed(_)) => other,
            _ => self,
        }
    }
}
