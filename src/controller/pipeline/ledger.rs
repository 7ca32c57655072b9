//! Each stage's part of the ledger, which is what one leader hands to the next.

use super::Pipeline;
use crate::{model::Time, node::Summary, pass::Pass, state::Ledger};

impl Pipeline {
    pub fn save(&mut self, summary: &Summary, pass: Pass<'_>) -> Ledger {
        let mut ledger = Ledger::default();
        summary.save(&mut ledger);
        self.nodes.save(pass, &mut ledger);
        self.brakes.iter().for_each(|brake| brake.save(pass.now, &mut ledger));
        self.drainer.save(&mut ledger);
        self.arbiter.save(&mut ledger);
        self.evictor.save(pass.fleet, &mut ledger);
        ledger
    }

    /// `watching_since` is when this replica began to watch the fleet.
    pub fn restore(&mut self, ledger: &Ledger, watching_since: Time, pass: Pass<'_>) {
        self.nodes.restore(ledger, pass);
        self.brakes.iter_mut().for_each(|brake| brake.restore(ledger, watching_since));
        self.drainer.restore(ledger, pass.now);
        self.forget_dry_drains();
        self.arbiter.restore(ledger, pass);
        self.evictor.restore(ledger, pass);
    }
}
