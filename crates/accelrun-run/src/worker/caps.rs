//! How a worker's frameworks are kept to the memory that its tests declare.

use accelrun_core::allocation::frameworks;
use accelrun_core::model::env::EnvChange;
use accelrun_core::scheduling::Start;

use crate::context::Context;
use crate::protocol::controller::LaunchOptions;
use crate::protocol::worker::Caps;

fn is_declared(start: &Start) -> bool {
    start.shape.amount.declared().is_some()
}

/// The part of a lease's environment that caps the frameworks, if it declares its memory.
pub fn caps(start: &Start, lease: &EnvChange) -> Option<Caps> {
    is_declared(start).then(|| {
        let holds_cap = |name: &String| frameworks::cap_variables().any(|it| it == name);
        let mut env = lease.clone();
        env.set.retain(|name, _| holds_cap(name));
        env.unset.retain(holds_cap);
        let exclusive = frameworks::JAX_CAP_VARIABLES.map(String::from).into();
        Caps { env, exclusive }
    })
}

/// A warning, if this worker's PyTorch is too old to be kept to the memory that it declares.
pub fn uncapped(start: &Start, options: &LaunchOptions, context: &Context) -> Option<String> {
    frameworks::torch_without_cap(options.torch.as_deref(), context.pool().vendor)
        .filter(|_| is_declared(start))
}
