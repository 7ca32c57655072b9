//! One rule at a time. Each test places its objects by hand in a passive cluster, which replies at once.

mod arbiter;
mod brake;
mod budgets;
mod claims;
mod eligibility;
mod evictor;
mod evidence;
mod examples;
mod health;
mod jobs;
mod phases;
mod staying;
mod store;
mod taints;
mod undone;
mod waiting;
mod watches;

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{env::*, objects::*};
use crate::{controller::Input, model::*, pass::*, sim::EPOCH};

/// Node `n0` has pod `web-0`, and its drain is due in one second.
fn about_to_drain(changes: Value) -> TestEnv {
    let mut env = TestEnv::passive(20, changes);
    env.deploy("web", &["n0"]);
    env.fail(0..1);
    env.run(seconds(29));
    env
}
