//! The lab's own tests. None of them needs the controller.

mod clusters;
mod processes;
mod proxy;
