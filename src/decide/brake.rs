//! The brake.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, IntoStaticStr)]
pub enum Disruption {
    Normal,
    #[serde(rename = "PartialDisruption")]
    #[strum(serialize = "PartialDisruption")]
    Partial,
    #[serde(rename = "FullDisruption")]
    #[strum(serialize = "FullDisruption")]
    Full,
}
