//! Arbitrary bytes are either rejected, or give vectors of `dim` components.

#![no_main]

use std::io::Cursor;

use ftrs::{Source, WordVectors};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let source = Source::lines("input", Box::new(Cursor::new(data.to_vec())), false);
    if let Ok(vectors) = source.and_then(|source| WordVectors::read(source, 1)) {
        let mut matches = data.split(u8::is_ascii_whitespace).filter_map(|word| vectors.get(word));
        assert!(matches.all(|vector| vector.len() == vectors.dim));
    }
});
