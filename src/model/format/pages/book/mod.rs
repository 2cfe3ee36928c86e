//! The pages that this cluster should have. Reads do not decide what a page holds; `check` only
//! compares them.

mod check;
mod cut;
mod ranges;
mod slots;
mod waiting;

pub use cut::count_pages;
pub(crate) use slots::Book;
pub(crate) use waiting::Waiting;
