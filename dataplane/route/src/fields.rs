//! A message's header or trailer fields, in order, in one buffer.

use std::ops::Range;

/// Names are too short for vector instructions to pay.
static LOWER_CASE: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], u8::MAX);
    while byte > 0 {
        table[byte as usize] = byte.to_ascii_lowercase();
        byte -= 1;
    }
    table
};

/// Names are kept in lower case, and must be asked for so. Callers have checked names and values.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// HTTP/1.1's lines, among them those of fields that were removed.
    text: Vec<u8>,
    lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug)]
struct Line {
    start: usize,
    colon: usize,
    end: usize,
}

impl Line {
    fn name(self) -> Range<usize> {
        self.start..self.colon
    }

    fn value(self) -> Range<usize> {
        self.colon + ": ".len()..self.end - "\r\n".len()
    }
}

impl Fields {
    /// With room for those that the proxy adds.
    pub fn with_capacity(fields: usize, bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes + 256), lines: Vec::with_capacity(fields + 6) }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.lines.iter().map(|line| (&self.text[line.name()], &self.text[line.value()]))
    }

    #[inline]
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.lines.iter().filter(move |line| {
            line.colon - line.start == name.len() && self.text[line.name()] == *name.as_bytes()
        });
        named.map(|line| &self.text[line.value()])
    }

    /// The first.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// The items of a field that is a list, over all its lines.
    #[inline]
    pub fn items<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let items = self.all(name).flat_map(|value| value.split(|&byte| byte == b','));
        items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
    }

    #[inline]
    pub fn has_item(&self, name: &str, item: &str) -> bool {
        self.items(name).any(|other| other.eq_ignore_ascii_case(item.as_bytes()))
    }

    #[inline]
    pub fn add(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, value, start) = (name.as_ref(), value.as_ref(), self.text.len());
        let colon = start + name.len();
        self.text.reserve(name.len() + value.len() + ": \r\n".len());
        self.text.extend_from_slice(name);
        self.text[start..].iter_mut().for_each(|byte| *byte = LOWER_CASE[usize::from(*byte)]);
        self.text.extend_from_slice(b": ");
        self.text.extend_from_slice(value);
        self.text.extend_from_slice(b"\r\n");
        self.lines.push(Line { start, colon, end: self.text.len() });
    }

    #[inline]
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.remove(name);
        self.add(name, value);
    }

    #[inline]
    pub fn remove(&mut self, name: &str) {
        self.retain(|other| other != name.as_bytes());
    }

    /// By name.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(&[u8]) -> bool) {
        self.lines.retain(|line| keep(&self.text[line.name()]));
    }

    /// Makes one line of a field's several. Empty ones go, since no value may end in a space.
    pub fn join(&mut self, name: &str, separator: &str) {
        if self.all(name).nth(1).is_some() {
            let values = self.all(name).filter(|value| !value.is_empty());
            let joined = values.collect::<Vec<_>>().join(separator.as_bytes());
            self.set(name, joined);
        }
    }

    /// As HTTP/1.1 has them, without the empty line.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        for run in self.lines.chunk_by(|line, next| line.end == next.start) {
            out.extend_from_slice(&self.text[run[0].start..run[run.len() - 1].end]);
        }
    }
}
