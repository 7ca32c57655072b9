//! prost, except that text which is not UTF-8 gets replacement characters, as it does in the API server's JSON.
//!
//! A client that writes protobuf can store any bytes in an annotation. prost would refuse the whole pod, which would
//! then look missing. So every wire type names this module as its `prost_path`.

pub use prost::*;

pub mod encoding {
    pub use prost::encoding::*;

    pub mod string {
        use bytes::{Buf, Bytes};
        use prost::DecodeError;
        pub use prost::encoding::string::*;

        use super::{DecodeContext, WireType};

        pub fn merge(
            kind: WireType,
            text: &mut String,
            from: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            let mut bytes = Bytes::new();
            super::bytes::merge(kind, &mut bytes, from, context)?;
            *text = String::from_utf8_lossy(&bytes).into_owned();
            Ok(())
        }

        pub fn merge_repeated(
            kind: WireType,
            texts: &mut Vec<String>,
            from: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            merge(kind, texts.push_mut(String::new()), from, context)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn every_wire_type_reads_text_through_this_module() {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/cluster/decode")).unwrap();
        let source: String = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
        let derives = source.lines().filter(|line| line.starts_with("#[derive(") && line.contains("Message"));
        assert_eq!(derives.count(), source.matches("\n#[prost(prost_path = \"super::lossy\")]").count());
    }
}
