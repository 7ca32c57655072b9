//! Tests of the core, which run it on a virtual clock against the simulator's cluster.
//!
//! All of them use [`env::TestEnv`], in which the [`checker`] verifies every request against the promises.
//! [`controller`] tests one rule at a time, [`incidents`] and [`repair`] play whole failures, and
//! [`chaos`] injects random faults.

mod chaos;
mod checker;
mod cluster;
mod controller;
mod env;
mod incidents;
mod independence;
mod objects;
mod repair;

pub use incidents::after_churn;

/// What most test files need. The checker does not use this, so that its imports show what it depends on.
mod prelude {
    pub use std::{sync::Arc, time::Duration};

    pub use serde_json::{Value, json};

    pub use super::{checker::Violation, env::*, objects::*};
    pub use crate::{
        config::{Agent, Config, Handler, Limit, Share},
        controller::{AgentStatus, Input},
        model::*,
        pass::*,
        sim::{
            BUILT_IN_CONFIG, Cluster, EPOCH, Shape,
            cluster::{
                faults::NodeFault,
                repairers::{Behaviour, Remedy},
            },
            generate,
        },
        state::{Pause, Release, Released, Reset, ResetTarget},
    };
}
