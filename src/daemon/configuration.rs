//! The configuration in force, and what to say when its source changes.

use std::sync::Arc;

use crate::{
    cluster::KeptConfig,
    config::{Config, Loaded},
    pass::{Notice, Subject},
};

/// The source's parsed content, or the reason why it is not a valid configuration.
pub type Reading = Result<Loaded, String>;

pub fn loaded(text: String) -> Reading {
    Ok(Loaded { config: Config::parse(&text).map_err(|error| error.to_string())?, text })
}

pub struct Configuration {
    /// Names the file or the ConfigMap in messages.
    source: String,
    pub config: Arc<Config>,
    pub kept: Arc<KeptConfig>,
    /// Why the source's present content is not in force.
    pub refusal: Option<String>,
}

impl Configuration {
    pub fn new(source: String, loaded: Loaded) -> Self {
        Self { source, config: Arc::new(loaded.config), kept: Arc::new(KeptConfig::new(&loaded.text)), refusal: None }
    }

    /// Applies a reading. Returns no notices if only comments or layout changed.
    pub fn update(&mut self, reading: Reading) -> Vec<Notice> {
        let loaded = match reading {
            Ok(loaded) => loaded,
            Err(cause) => {
                let refusal = Some(format!("{}: {cause}", self.source));
                let is_new = std::mem::replace(&mut self.refusal, refusal) != self.refusal;
                return self.refused().filter(|_| is_new).into_iter().collect();
            }
        };
        let before = std::mem::replace(self, Self::new(self.source.clone(), loaded));
        let mut notices = Vec::new();
        if self.config != before.config {
            let changes = self.config.changes_from(&before.config);
            let changes = if changes.is_empty() { "only the order differs".to_owned() } else { changes.join("; ") };
            notices.push(notice(false, "ConfigChanged", format!("{} is in force: {changes}", self.source)));
        } else if before.refusal.is_some() {
            notices.push(notice(false, "ConfigRestored", format!("{} is valid again, with no change", self.source)));
        }
        notices.extend(self.not_kept().filter(|_| before.not_kept().is_none()));
        notices
    }

    /// Returns the current problems. A new leader publishes them again, because only a leader's notices become Events.
    pub fn warnings(&self) -> impl Iterator<Item = Notice> + use<> {
        self.refused().into_iter().chain(self.not_kept())
    }

    fn refused(&self) -> Option<Notice> {
        let message = format!("{}; the last good configuration stays in force", self.refusal.as_ref()?);
        Some(notice(true, "ConfigRefused", message))
    }

    fn not_kept(&self) -> Option<Notice> {
        (*self.kept == KeptConfig::TooLarge).then(|| {
            let message = format!("{} is too large to be kept, so a restart could not fall back on it", self.source);
            notice(true, "ConfigNotKept", message)
        })
    }
}

fn notice(warning: bool, reason: &'static str, message: String) -> Notice {
    Notice { subject: Subject::Controller, warning, reason, message }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "agents: [{name: cni, daemonSet: a/b}]\n";

    fn in_force() -> Configuration {
        Configuration::new("file f".into(), loaded(GOOD.into()).unwrap())
    }

    fn said(configuration: &mut Configuration, text: &str) -> Vec<String> {
        let notices = configuration.update(loaded(text.into()));
        notices.iter().map(|notice| format!("{}: {}", notice.reason, notice.message)).collect()
    }

    #[test]
    fn an_edit_says_what_changed_and_a_comment_says_nothing() {
        let mut configuration = in_force();
        let commented = format!("# why\n{GOOD}");
        assert!(said(&mut configuration, &commented).is_empty());
        assert_eq!(*configuration.kept, KeptConfig::Plain(commented));
        let changed = said(&mut configuration, &format!("{GOOD}dryRun: true"));
        assert_eq!(changed, ["ConfigChanged: file f is in force: dryRun: false -> true"]);
    }

    #[test]
    fn a_bad_edit_changes_nothing_and_is_reported_once_until_it_is_undone() {
        let mut configuration = in_force();
        let bad = format!("{GOOD}dryrun: true");
        assert!(said(&mut configuration, &bad)[0].starts_with("ConfigRefused: file f: line 2: dryrun"));
        assert!(said(&mut configuration, &bad).is_empty());
        assert_eq!((&configuration.config, &configuration.kept), (&in_force().config, &in_force().kept));
        assert_eq!(configuration.warnings().count(), 1);
        assert!(said(&mut configuration, GOOD)[0].starts_with("ConfigRestored"));
        assert_eq!(configuration.warnings().count(), 0);
    }
}
