//! A dropout mask as the kernels take it.

/// Everything that decides a mask except the rows' positions.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct MaskKey {
    pub(crate) seed: u32,
    pub(crate) update: u32,
    /// The site, and the attention head above its 16 bits.
    pub(crate) site: u32,
    /// A 16-bit draw below this drops its element.
    pub(crate) threshold: u32,
    pub(crate) scale: f32,
}

impl MaskKey {
    pub(crate) fn for_head(self, head: usize) -> Self {
        Self { site: self.site | (head as u32) << 16, ..self }
    }
}
