//! Tests over several hosts: how hosts are named, what must be alike on them, and what travels.

mod environment;
mod facts;
mod layout;
mod names;

pub use self::environment::{ROUTES_VARIABLE, environment_there, is_of_the_lease};
pub use self::facts::{Checkout, Facts, Problem, Python, like_devices};
pub use self::layout::{Host, Layout, RankNames};
pub use self::names::{HostCommand, HostList, MAX_HOSTS, without_user};
