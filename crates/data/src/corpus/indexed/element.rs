//! The number types in which fairseq has stored ids.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Element {
    U8 = 1,
    I8 = 2,
    I16 = 3,
    I32 = 4,
    I64 = 5,
    F64 = 7,
    U16 = 8,
    U32 = 9,
    U64 = 10,
}

impl Element {
    pub(super) fn from_code(code: u64) -> Option<Self> {
        use Element::*;
        // Code 6 is NumPy's `float`, which is a double too.
        let code = if code == 6 { 7 } else { code };
        [U8, I8, I16, I32, I64, F64, U16, U32, U64].into_iter().find(|&known| known as u64 == code)
    }

    pub(super) fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    #[inline]
    pub(super) fn read(self, bytes: &[u8]) -> i64 {
        fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
            std::array::from_fn(|i| bytes[i])
        }
        match self {
            Self::U8 => bytes[0].into(),
            Self::I8 => bytes[0].cast_signed().into(),
            Self::I16 => i16::from_le_bytes(array(bytes)).into(),
            Self::U16 => u16::from_le_bytes(array(bytes)).into(),
            Self::I32 => i32::from_le_bytes(array(bytes)).into(),
            Self::U32 => u32::from_le_bytes(array(bytes)).into(),
            Self::I64 | Self::U64 => i64::from_le_bytes(array(bytes)),
            Self::F64 => f64::from_le_bytes(array(bytes)) as i64,
        }
    }
}
