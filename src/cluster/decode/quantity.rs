//! Resource quantities, such as `500m` and `4Gi`.

use prost::Message;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, PartialEq, Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(from = "Value")]
pub struct Quantity {
    #[prost(string, tag = "1")]
    text: String,
}

impl From<Value> for Quantity {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self { text },
            number => Self { text: number.to_string() },
        }
    }
}

const SUFFIXES: [(&str, f64, i32); 15] = [
    ("n", 1000.0, -3),
    ("u", 1000.0, -2),
    ("m", 1000.0, -1),
    ("k", 1000.0, 1),
    ("M", 1000.0, 2),
    ("G", 1000.0, 3),
    ("T", 1000.0, 4),
    ("P", 1000.0, 5),
    ("E", 1000.0, 6),
    ("Ki", 1024.0, 1),
    ("Mi", 1024.0, 2),
    ("Gi", 1024.0, 3),
    ("Ti", 1024.0, 4),
    ("Pi", 1024.0, 5),
    ("Ei", 1024.0, 6),
];

impl Quantity {
    /// Returns the amount in base units. The API server stores only quantities that parse.
    pub fn amount(&self) -> f64 {
        let suffixed = |&(suffix, base, power)| Some((self.text.strip_suffix::<&str>(suffix)?, base, power));
        let (digits, base, power): (_, f64, i32) = SUFFIXES.iter().find_map(suffixed).unwrap_or((&self.text, 1.0, 0));
        let (number, scale) = (digits.parse().unwrap_or(0.0), base.powi(power.abs()));
        // Dividing keeps `7000m` exactly equal to `7`.
        if power < 0 { number / scale } else { number * scale }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_notation_gives_its_amount() {
        let cases = [
            (json!("8"), 8.0),
            (json!(8), 8.0),
            (json!("7000m"), 7.0),
            (json!("1k"), 1000.0),
            (json!("1.5Ki"), 1536.0),
            (json!("2e3"), 2000.0),
            (json!("1E"), 1e18),
            (json!("0"), 0.0),
        ];
        for (written, amount) in cases {
            assert_eq!(Quantity::from(written.clone()).amount(), amount, "{written}");
        }
    }
}
