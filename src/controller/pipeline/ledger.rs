//! Each stage's part of the ledger, which is what one leader hands to the next.

use super::Pipeline;
use crate::{
    eviction::gang::room_needed,
    model::Time,
    node::Summary,
    pass::Pass,
    state::{Ledger, PoolRenames},
};

impl Pipeline {
    pub fn save(&mut self, summary: &Summary, pass: Pass<'_>) -> Ledger {
        let mut ledger = Ledger::default();
        summary.save(pass.config, &mut ledger);
        self.nodes.save(pass, &mut ledger);
        self.brakes.iter().for_each(|brake| brake.save(pass.now, &mut ledger));
        (ledger.drains, ledger.repairs) = (self.drainer.spent.save(), self.repairer.spent.save());
        ledger.step_failures = self.repairer.failed_steps.save();
        self.relapses.save(&mut ledger);
        self.arbiter.save(&mut ledger);
        self.promises.save(pass.now, &mut ledger);
        self.evictor.save(pass.fleet, &mut ledger);
        ledger
    }

    /// `watching_since` is when this replica began to watch the fleet.
    pub fn restore(&mut self, ledger: &Ledger, watching_since: Time, pass: Pass<'_>) {
        let pools = PoolRenames::since(&ledger.pools, pass.config);
        self.nodes.restore(ledger, pass);
        self.brakes.iter_mut().for_each(|brake| brake.restore(ledger, &pools, watching_since));
        self.drainer.spent.restore(&ledger.drains, &pools, pass.now);
        self.repairer.spent.restore(&ledger.repairs, &pools, pass.now);
        self.repairer.failed_steps.restore(&ledger.step_failures);
        self.relapses.restore(ledger);
        self.arbiter.restore(ledger, pass);
        self.evictor.restore(ledger, pass);
        let in_flight = ledger.in_flight.iter().filter_map(|saved| pass.fleet.pod_with_uid(&saved.pod, &saved.uid));
        for pod in in_flight {
            self.promises.add(pod, room_needed(pod, pass.config.arbiter.room, pass.config), pass);
        }
        self.promises.restore(ledger, pass.now);
    }
}
