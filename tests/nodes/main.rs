//! The shipped image and chart, on two virtual machines with a real kubelet.
//!
//! Booting takes a minute, so the cases share one cluster and run in order. Each leaves it healthy,
//! except the last, which uninstalls.

mod cases;
mod installation;
mod repairs;

use std::{
    process::ExitCode,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow};
use futures::{FutureExt, future::LocalBoxFuture};
use libtest_mimic::{Arguments, Trial};
use tokio::runtime::Runtime;

use crate::installation::Installation;

type Case = for<'a> fn(&'a Installation) -> LocalBoxFuture<'a, Result<()>>;

macro_rules! cases {
    ($($module:ident::$name:ident),* $(,)?) => {
        [$((stringify!($name), (|installation| $module::$name(installation).boxed_local()) as Case)),*]
    };
}

struct Shared {
    /// Filled by the first case that runs, so that listing the cases boots nothing.
    installation: Option<Result<Installation>>,
    runtime: Runtime,
}

impl Shared {
    fn run(&mut self, name: &str, case: Case) -> Result<()> {
        let installation = self.installation.get_or_insert_with(|| self.runtime.block_on(Installation::start()));
        let installation = installation.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let outcome = self.runtime.block_on(case(installation));
        if outcome.is_err() {
            eprintln!("{}", self.runtime.block_on(installation.diagnosis()));
            self.installation = Some(Err(anyhow!("{name} failed, and left the cluster in an unknown state")));
        }
        outcome
    }
}

fn main() -> Result<ExitCode> {
    let runtime = Runtime::new().context("cannot start tokio")?;
    let shared = Arc::new(Mutex::new(Shared { installation: None, runtime }));
    let trials = cases![
        cases::a_kubelet_restart_causes_no_action,
        cases::the_standby_takes_over_when_the_leaders_node_loses_its_pod_network,
        cases::a_failing_agent_has_its_node_tainted_drained_and_untainted,
        // A replica that starts soon after a reboot rightly gives the node its whole startup grace. So the
        // reboot comes after the drain, which leaves no replica on that node.
        cases::a_reboot_causes_no_action,
        repairs::a_restart_heals_a_hung_agent_and_no_workload_is_evicted,
        repairs::a_reboot_heals_a_dead_cni_though_the_controller_is_killed_half_way,
        cases::an_upgrade_and_an_uninstall_work_while_a_node_is_tainted,
    ]
    .map(|(name, case)| {
        let shared = shared.clone();
        Trial::test(name, move || Ok(shared.lock()?.run(name, case).map_err(|error| format!("{error:#}"))?))
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    Ok(libtest_mimic::run(&arguments, trials.into()).exit_code())
}
