//! Follows a configuration file by polling its path.
//!
//! Unlike inotify, polling sees an edit, a rename and the kubelet's swap of symbolic links alike, on any file system.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{sync::mpsc, task::spawn_blocking, time::sleep};

use super::configuration::Reading;
use crate::config;

const READ_EVERY: Duration = Duration::from_millis(500);
/// A half-written file is often a valid configuration, perhaps without its `dryRun`. So a change counts only after this
/// many identical reads in a row, which take a second.
const STEADY_READS: usize = 3;

/// The file's bytes, or why there are none.
type Content = Result<Vec<u8>, String>;

/// Sends what the file holds now, and then each settled change.
pub async fn follow(path: PathBuf, readings: mpsc::Sender<Reading>) {
    let mut debouncer = Debouncer::default();
    loop {
        let path = path.clone();
        let Ok(content) = spawn_blocking(move || read(&path)).await else { return };
        if let Some(content) = debouncer.observe(content) {
            let reading = content.and_then(|bytes| config::read(bytes.as_slice()).map_err(|error| error.to_string()));
            if readings.send(reading).await.is_err() {
                return;
            }
        }
        sleep(READ_EVERY).await;
    }
}

fn read(path: &Path) -> Content {
    let mut bytes = Vec::new();
    // One byte more than the limit is enough for the parser to refuse it.
    let read = File::open(path).and_then(|file| file.take(config::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| format!("it cannot be read: {error}"))
}

#[derive(Default)]
struct Debouncer {
    last: Option<Content>,
    repeats: usize,
}

impl Debouncer {
    /// Returns the content on the first read, and whenever a change has just become stable.
    fn observe(&mut self, content: Content) -> Option<Content> {
        self.repeats = match &self.last {
            None => STEADY_READS,
            Some(last) if *last == content => self.repeats.saturating_add(1),
            Some(_) => 1,
        };
        let content = self.last.insert(content);
        (self.repeats == STEADY_READS).then(|| content.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(reads: &[&str]) -> Vec<String> {
        let mut debouncer = Debouncer::default();
        let settled = reads.iter().filter_map(|text| debouncer.observe(Ok(text.as_bytes().to_vec())));
        settled.map(|content| String::from_utf8(content.unwrap()).unwrap()).collect()
    }

    #[test]
    fn a_file_that_is_being_written_takes_effect_only_once_it_is_stable() {
        let reads = ["old", "old", "", "half", "half", "whole", "whole", "whole", "whole", "whole"];
        assert_eq!(settled(&reads[..7]), ["old"]);
        assert_eq!(settled(&reads), ["old", "whole"]);
    }
}
