//! Turns a user's file into text.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use serde::de::DeserializeOwned;

/// After decompression.
const FILE_BYTES_MAX: u64 = 4 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
pub struct InputError {
    pub path: PathBuf,
    pub line: Option<u64>,
    pub cause: String,
}

impl InputError {
    pub fn new(path: &Path, cause: impl fmt::Display) -> Self {
        Self { path: path.into(), line: None, cause: cause.to_string() }
    }

    pub(crate) fn at(path: &Path, line: u64, cause: impl fmt::Display) -> Self {
        Self { line: Some(line), ..Self::new(path, cause) }
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.path.display(), self.cause),
            None => write!(f, "{}: {}", self.path.display(), self.cause),
        }
    }
}

/// The number of the line that holds this byte.
pub(crate) fn line_at(text: &str, offset: usize) -> u64 {
    let before = &text.as_bytes()[..offset.min(text.len())];
    1 + before.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// A user's text, cut to a length that suits a message.
pub(crate) fn quoted(text: &str) -> String {
    let shown: String = text
        .chars()
        .take(40)
        .flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] })
        .collect();
    format!("`{shown}{}`", if text.chars().nth(40).is_some() { "..." } else { "" })
}

/// Calls `parse` on the text of a file, which may be gzipped and may have a byte-order mark.
pub fn with_text<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, InputError>,
) -> Result<T, InputError> {
    let bytes = read_bytes(path)?;
    let (text, _, malformed): (Cow<str>, _, _) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err(InputError::at(
            path,
            line,
            "this is not UTF-8 text; save the file as CSV in UTF-8",
        ));
    }
    parse(&text)
}

/// Reads a TOML file. An error has the line of the value that caused it.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, InputError> {
    with_text(path, |text| parse_toml(text, path))
}

pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, InputError> {
    toml::from_str(text).map_err(|bad| {
        InputError::at(path, line_at(text, bad.span().map_or(0, |span| span.start)), bad.message())
    })
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, InputError> {
    let unreadable = |error| InputError::new(path, format!("cannot be read: {error}"));
    let too_large = || {
        InputError::new(
            path,
            "is over the limit of 4 GiB for one file; split it into a folder of files",
        )
    };
    let file = File::open(path).map_err(unreadable)?;
    let length = file.metadata().map_err(unreadable)?.len();
    if length > FILE_BYTES_MAX {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(length as usize + 1);
    let mut file = BufReader::new(file);
    if file.fill_buf().map_err(unreadable)?.starts_with(&GZIP_MAGIC) {
        let damaged = |error| {
            InputError::new(path, format!("the gzip data is truncated or damaged ({error})"))
        };
        MultiGzDecoder::new(file)
            .take(FILE_BYTES_MAX + 1)
            .read_to_end(&mut bytes)
            .map_err(damaged)?;
    } else {
        file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    if bytes.len() as u64 > FILE_BYTES_MAX { Err(too_large()) } else { Ok(bytes) }
}
