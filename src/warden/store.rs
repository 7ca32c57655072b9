//! When the state ConfigMap is written, and whether it can be.

use super::Report;
use crate::decide::state::{Controls, Ledger, StoredState};
use crate::model::Refusal;

/// Writes the ledger and the report. One is in flight at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct SaveState {
    /// Conditional on this resourceVersion, so that an admission cannot overtake a pause.
    /// `None` creates the ConfigMap.
    pub version: Option<u64>,
    /// Written only when creating.
    pub controls: Controls,
    pub ledger: Ledger,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Saved {
    Done {
        version: u64,
    },
    /// It was changed, created or deleted meanwhile; this is what a live read found afterwards.
    Conflict(Option<StoredState>),
    Failed(Refusal),
}
