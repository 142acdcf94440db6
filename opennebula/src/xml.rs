//! Reading the document, within limits.

use std::io::Read;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use quick_xml::events::Event;
use roxmltree::Node;

/// About 50,000 VMs.
const BYTES_MAX: u64 = 256 << 20;
const DEPTH_MAX: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum DriverError {
    #[error("the input cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("the input is over the limit of 256 MiB")]
    TooLarge,
    #[error("the input is nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("the input is neither XML nor base64 of XML in UTF-8")]
    Encoding,
    #[error("the XML is malformed: {0}")]
    Malformed(String),
    #[error("the document is <{0}>, and not <SCHEDULER_DRIVER_ACTION>")]
    Root(String),
    #[error("line {line}: <{parent}> needs {expected} in {path}")]
    Field { line: u32, parent: String, path: &'static str, expected: &'static str },
    #[error("the document names no cluster; pass its id")]
    NoCluster,
}

pub(crate) fn read(input: impl Read) -> Result<String, DriverError> {
    let mut bytes = Vec::new();
    if input.take(BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > BYTES_MAX {
        return Err(DriverError::TooLarge);
    }
    if !bytes.contains(&b'<') {
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        bytes = STANDARD.decode(bytes).map_err(|_| DriverError::Encoding)?;
    }
    let text = String::from_utf8(bytes).map_err(|_| DriverError::Encoding)?;
    // roxmltree recurses, so the depth is measured first. It reports any other fault.
    let (mut reader, mut depth) = (quick_xml::Reader::from_str(&text), 0);
    loop {
        match reader.read_event() {
            Ok(Event::Start(_)) if depth == DEPTH_MAX => return Err(DriverError::TooDeep),
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            Ok(Event::Eof) | Err(_) => return Ok(text),
            Ok(_) => {}
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Element<'a>(pub Node<'a, 'a>);

impl<'a> Element<'a> {
    /// Every element at a path such as `HOST_POOL/HOST`.
    pub fn all(self, path: &str) -> Vec<Element<'a>> {
        path.split('/').fold(vec![self], |parents, name| {
            parents
                .iter()
                .flat_map(|parent| parent.0.children())
                .filter(|child| child.has_tag_name(name))
                .map(Element)
                .collect()
        })
    }

    /// `None` if it is missing or empty.
    pub fn text(self, path: &str) -> Option<&'a str> {
        let found = path.split('/').try_fold(self.0, |parent, name| {
            parent.children().find(|child| child.has_tag_name(name))
        })?;
        Element(found).content()
    }

    pub fn content(self) -> Option<&'a str> {
        self.0.text().map(str::trim).filter(|text| !text.is_empty())
    }

    pub fn says(self, path: &str, word: &str) -> bool {
        self.text(path).is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    pub fn lacks(self, path: &'static str, expected: &'static str) -> DriverError {
        let line = self.0.document().text_pos_at(self.0.range().start).row;
        DriverError::Field { line, parent: self.0.tag_name().name().into(), path, expected }
    }

    pub fn number(self, path: &'static str) -> Result<Option<f64>, DriverError> {
        let parse = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        self.text(path)
            .map(|text| parse(text).ok_or_else(|| self.lacks(path, "a number")))
            .transpose()
    }

    /// 0 if it is missing.
    pub fn amount(self, path: &'static str) -> Result<f64, DriverError> {
        Ok(self.number(path)?.unwrap_or(0.0).max(0.0))
    }

    pub fn required<T: FromStr>(self, path: &'static str) -> Result<T, DriverError> {
        self.text(path)
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| self.lacks(path, "a number"))
    }

    /// From repeated elements, or from a list with commas.
    pub fn ids<C: FromIterator<i64>>(self, path: &'static str) -> Result<C, DriverError> {
        let words = self
            .all(path)
            .into_iter()
            .filter_map(Element::content)
            .flat_map(|text| text.split(','));
        words
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .map(|word| word.parse().map_err(|_| self.lacks(path, "ids")))
            .collect()
    }
}
