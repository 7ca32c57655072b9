//! What the controller knows of each node: a [`NodeState`] in the [`NodeIndex`], with an [`AgentState`] for each
//! configured agent. An agent's [`HealthRecord`] says how it is doing, and its [`Phase`] says what comes next.

mod agent;
mod boots;
mod counts;
mod dry_run;
mod fit;
mod index;
mod ledger;
pub mod lockout;
mod notices;
mod phase;
mod pods;
mod record;
mod remedies;
mod replacements;
mod state;
mod summary;

pub use self::{
    agent::{AgentId, AgentState},
    counts::{Count, ScopeCounts},
    fit::NodeFit,
    index::{NodeIndex, predecessor},
    phase::{Phase, Trigger},
    record::{AgentStatus, Health},
    state::{NodeState, Presence},
    summary::{AgentCount, PoolCount, Summary},
};
