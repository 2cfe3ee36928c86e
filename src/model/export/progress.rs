//! How far an export has got on its way into Cloud Map, in the pages and in the mirror.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Discovery shows exactly what is wanted.
    Done,
    Underway,
    /// The service cannot be read, so nothing is known.
    ReadsFailing(String),
    Failed(String),
}

/// What this cluster's objects show of a service's past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Earlier {
    NotExported,
    Exported,
    /// It has had instances in its Cloud Map service.
    Registered,
}

/// Of an export's instances.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mirroring {
    /// It is to have none.
    Off,
    /// Its Cloud Map service is somebody else's. With the remedy.
    Foreign(String),
    On(Progress),
}

/// Of an export's part of the pages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Paging {
    /// The cluster writes none.
    Off,
    /// No beacon has called them complete, so other clusters poll the mirror.
    Incomplete(Progress),
    Complete(Progress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    /// Of what other clusters read. For a withdrawal, of both forms.
    pub progress: Progress,
    pub mirror: Mirroring,
}

impl Progress {
    /// The one that is further from done.
    fn and(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Done, _) | (Self::Underway, Self::ReadsFailing(_) | Self::Failed(_)) => other,
            _ => self,
        }
    }
}

impl Published {
    /// `needs_mirror` says that somebody is known to read it, or that the export is withdrawn.
    pub(crate) fn new(pages: Paging, mirror: Mirroring, needs_mirror: bool) -> Self {
        let of_mirror = match &mirror {
            Mirroring::Off => None,
            Mirroring::Foreign(why) => Some(Progress::Failed(why.clone())),
            Mirroring::On(progress) => Some(progress.clone()),
        };
        let progress = match (pages, of_mirror) {
            (Paging::Off, mirror) => mirror.unwrap_or(Progress::Done),
            (Paging::Incomplete(Progress::Failed(_)), Some(mirror)) => mirror,
            (Paging::Incomplete(pages) | Paging::Complete(pages), mirror) => {
                pages.and(mirror.filter(|_| needs_mirror).unwrap_or(Progress::Done))
            }
        };
        Self { progress, mirror }
    }

    /// Nothing is written in either form.
    pub(crate) fn blocked(progress: Progress) -> Self {
        let mirror = Mirroring::On(progress.clone());
        Self { progress, mirror }
    }
}

#[cfg(test)]
mod tests {
    use super::Progress::{Done, Underway};
    use super::*;

    #[test]
    fn the_mirror_counts_only_where_somebody_reads_it() {
        let failed = |what: &str| Progress::Failed(what.into());
        let full = || Mirroring::On(failed("quota"));
        let foreign = || Mirroring::Foreign("ECS".into());
        let no_pages = || Paging::Incomplete(failed("pages"));
        for (pages, mirror, needs_mirror, expected) in [
            (Paging::Complete(Done), full(), false, Done),
            (Paging::Complete(Done), foreign(), false, Done),
            (Paging::Complete(Done), full(), true, failed("quota")),
            (Paging::Complete(Done), foreign(), true, failed("ECS")),
            (Paging::Complete(Done), Mirroring::Off, true, Done),
            (Paging::Incomplete(Underway), full(), false, Underway),
            (Paging::Off, full(), false, failed("quota")),
            (no_pages(), Mirroring::On(Done), false, Done),
            (no_pages(), Mirroring::Off, false, failed("pages")),
            (
                Paging::Complete(failed("pages")),
                Mirroring::On(Done),
                false,
                failed("pages"),
            ),
        ] {
            let case = format!("{pages:?} {mirror:?} {needs_mirror}");
            let published = Published::new(pages, mirror, needs_mirror);
            assert_eq!(published.progress, expected, "{case}");
        }
    }
}
