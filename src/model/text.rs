//! Text from users and from the cluster stays text. It must not start a line in a log or an Event,
//! drive a terminal, or hide part of itself from the reader.

use std::fmt::{Display, Write};

/// Whether a reader would not see this character as itself.
fn needs_escape(character: char) -> bool {
    let is_line_separator = matches!(character, '\u{2028}' | '\u{2029}');
    let sets_direction =
        matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_invisible = matches!(character, '\u{a0}' | '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{feff}');
    character.is_control() || is_line_separator || sets_direction || is_invisible
}

/// One line of text, with those characters spelt out as escapes. Applying it twice changes nothing more.
pub fn inert(text: impl Display) -> String {
    let text = text.to_string();
    if !text.contains(needs_escape) {
        return text;
    }
    let mut line = String::new();
    for character in text.chars() {
        if needs_escape(character) { line.extend(character.escape_default()) } else { line.push(character) }
    }
    line
}

/// As [`inert`], and cut to at most this many bytes.
pub fn brief(text: impl Display, most: usize) -> String {
    let mut line = inert(text);
    line.truncate(line.floor_char_boundary(most));
    line
}

/// Serialised JSON with the same characters escaped, which changes no value. A serialiser escapes
/// only ASCII's controls, so any newline that is left lies between values.
pub fn inert_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && needs_escape(character) {
            // Writing to a `String` cannot fail.
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RequestError;

    #[test]
    fn controls_and_hidden_characters_are_spelt_out_once_and_languages_are_left_alone() {
        let shown = inert("a\r\n\u{1b}[2J\u{7f}\u{85}\u{2028}\u{202e}\u{200b} \"é\" 节点 हिन्दी");
        assert_eq!(shown, r#"a\r\n\u{1b}[2J\u{7f}\u{85}\u{2028}\u{202e}\u{200b} "é" 节点 हिन्दी"#);
        assert_eq!(inert(&shown), shown);
    }

    #[test]
    fn json_keeps_its_value_for_every_character() {
        let every: String = ('\0'..=char::MAX).collect();
        let json = inert_json(&serde_json::to_string(&every).unwrap());
        assert!(!json.contains(needs_escape));
        assert!(serde_json::from_str::<String>(&json).unwrap() == every);
    }

    #[test]
    fn a_refusal_is_one_line_wherever_it_is_copied() {
        let refusal = RequestError::WebhookDenied.because("no\n\u{1b}[2J");
        assert_eq!(refusal.detail.as_deref(), Some(r"no\n\u{1b}[2J"));
    }
}
