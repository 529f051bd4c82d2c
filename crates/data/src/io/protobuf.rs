//! Just enough of the Protocol Buffers wire format to read and write a few known messages.

/// A field's value, as far as the wire format tells.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Wire<'a> {
    Integer(u64),
    Float(f32),
    Bytes(&'a [u8]),
    Double,
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1;
    let value =
        bytes[..length].iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F));
    *bytes = &bytes[length..];
    Some(value)
}

/// Twice the pieces of the largest vocabulary in use.
const MAX_FIELDS: usize = 2_000_000;

/// A message's fields with their numbers, or `None` if it is malformed or has too many.
pub(crate) fn fields(mut bytes: &[u8]) -> Option<Vec<(u64, Wire<'_>)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let tag = varint(&mut bytes).filter(|_| fields.len() < MAX_FIELDS)?;
        let value = match tag & 7 {
            0 => Wire::Integer(varint(&mut bytes)?),
            1 => bytes.split_off(..8).map(|_| Wire::Double)?,
            2 => varint(&mut bytes)
                .and_then(|length| bytes.split_off(..usize::try_from(length).ok()?))
                .map(Wire::Bytes)?,
            5 => Wire::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)),
            _ => return None,
        };
        fields.push((tag >> 3, value));
    }
    Some(fields)
}

/// A message being written. Each method adds the field with that number.
#[derive(Debug, Default)]
pub(crate) struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    /// An integer, a boolean or an enum.
    pub(crate) fn integer(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    /// A `double`.
    pub(crate) fn double(self, field: u64, value: f64) -> Self {
        self.varint(field << 3 | 1).raw(&value.to_le_bytes())
    }

    /// A `float`.
    pub(crate) fn float(self, field: u64, value: f32) -> Self {
        self.varint(field << 3 | 5).raw(&value.to_le_bytes())
    }

    /// Bytes, a string or another message.
    pub(crate) fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self.varint(field << 3 | 2).varint(value.as_ref().len() as u64).raw(value.as_ref())
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
