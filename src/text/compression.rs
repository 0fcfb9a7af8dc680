//! Detects file formats by their magic bytes, and reads and writes gzip and zstd.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde::Deserialize;

use super::source::CHUNK_BYTES;

/// Any stream of bytes.
pub type ByteStream = Box<dyn BufRead + Send>;

/// A format that is rejected: its magic bytes, their offset and its description.
struct UnsupportedFormat(&'static [u8], usize, &'static str);

const UNSUPPORTED_FORMATS: [UnsupportedFormat; 7] = [
    UnsupportedFormat(b"1AY&SY", 4, "compressed with bzip2"),
    UnsupportedFormat(b"\xfd7zXZ\0", 0, "compressed with xz"),
    UnsupportedFormat(b"7z\xbc\xaf\x27\x1c", 0, "a 7z archive"),
    UnsupportedFormat(b"PK\x03\x04", 0, "a zip archive or an Excel workbook"),
    UnsupportedFormat(b"\xd0\xcf\x11\xe0", 0, "an Excel workbook or another Office file"),
    UnsupportedFormat(b"PAR1\x15", 0, "a Parquet file"),
    UnsupportedFormat(b"\0ustar", 256, "a tar archive"),
];

/// Wraps `reader` in a buffer of four chunks.
pub fn add_buffer(reader: impl Read + Send + 'static) -> ByteStream {
    Box::new(BufReader::with_capacity(4 * CHUNK_BYTES, reader))
}

/// Decompresses gzip or zstd, and passes other streams through. Fails on a known binary format.
pub fn decompress_stream(mut bytes: ByteStream) -> io::Result<ByteStream> {
    bytes = match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => add_buffer(GzipMembers(Some(GzDecoder::new(bytes)))),
        // The second pattern is a skippable frame, which pzstd writes first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            // The largest window that `zstd --long` uses.
            decoder.window_log_max(31)?;
            add_buffer(decoder)
        }
        _ => bytes,
    };
    let start = bytes.fill_buf()?;
    for UnsupportedFormat(magic, offset, name) in UNSUPPORTED_FORMATS {
        if start.get(offset..).is_some_and(|rest| rest.starts_with(magic)) {
            return Err(io::Error::other(format!(
                "it is {name}; text must be plain, or compressed with gzip or zstd. Parquet and xlsx \
                 are read with text_column= (--text-column), and by `ftrs annotate`"
            )));
        }
    }
    Ok(bytes)
}

/// A compression format whose frames can be concatenated.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    Gzip,
    Zstd,
}

/// Compresses `bytes` into one frame, at the default level of the format's command-line tool.
pub fn compress(bytes: &[u8], codec: Codec) -> io::Result<Vec<u8>> {
    match codec {
        Codec::Gzip => {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(bytes)?;
            encoder.finish()
        }
        Codec::Zstd => {
            let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
            compressor.include_checksum(true)?;
            compressor.compress(bytes)
        }
    }
}

/// Reads the members of a gzip file in sequence. Like `gzip`, it skips zero padding.
struct GzipMembers(Option<GzDecoder<ByteStream>>);

impl Read for GzipMembers {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.0.take() {
            let count = member.read(out)?;
            if count > 0 || out.is_empty() {
                self.0 = Some(member);
                return Ok(count);
            }
            let mut rest = member.into_inner();
            while rest.fill_buf()?.first() == Some(&0) {
                rest.consume(1);
            }
            self.0 = (!rest.fill_buf()?.is_empty()).then(|| GzDecoder::new(rest));
        }
        Ok(0)
    }
}
