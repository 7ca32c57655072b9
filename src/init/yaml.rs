//! Writes YAML with comments, which no serialiser does. Names from the cluster stay text in both.

use std::fmt::Display;

use crate::model::{inert, inert_json};

/// YAML 1.1, which Helm reads, takes these for booleans or for null.
const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

#[derive(Default)]
pub struct Yaml {
    text: String,
    indent: usize,
}

impl Yaml {
    /// Pass each name in the line through [`scalar`] first.
    pub fn line(&mut self, line: impl Display) -> &mut Self {
        self.text += &format!("{:indent$}{}\n", "", inert(line), indent = self.indent);
        self
    }

    pub fn comment(&mut self, comment: impl Display) -> &mut Self {
        self.line(format_args!("# {comment}"))
    }

    pub fn gap(&mut self) -> &mut Self {
        self.text.push('\n');
        self
    }

    pub fn nested(&mut self, write: impl FnOnce(&mut Self)) {
        self.indent += 2;
        write(self);
        self.indent -= 2;
    }

    pub fn finish(self) -> String {
        self.text.trim_end().to_owned() + "\n"
    }
}

/// The text as a YAML string, in quotes unless it is plainly one.
pub fn scalar(text: impl Display) -> String {
    let text = text.to_string();
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./=".contains(it))
        && !RESERVED.contains(&&*text.to_ascii_lowercase());
    if is_plain { text } else { inert_json(&serde_json::Value::from(text).to_string()) }
}
