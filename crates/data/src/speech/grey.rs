//! From a decoded frame to grey, by the road that AV-HuBERT's frames take in OpenCV: ffmpeg's integer
//! conversion to 8-bit BGR on x86, and then OpenCV's weights. Any shorter road changes pixels.

/// BT.601 in 13 bits of fraction.
struct Conversion {
    black: i32,
    luma: i32,
    u_to_blue: i32,
    u_to_green: i32,
    v_to_green: i32,
    v_to_red: i32,
}

const LIMITED_RANGE: Conversion = Conversion {
    black: 16,
    luma: 9539,
    u_to_blue: 16525,
    u_to_green: -3209,
    v_to_green: -6660,
    v_to_red: 13075,
};

const FULL_RANGE: Conversion = Conversion {
    black: 0,
    luma: 8192,
    u_to_blue: 14516,
    u_to_green: -2819,
    v_to_green: -5850,
    v_to_red: 11485,
};

/// The planes of a frame, with 8 bits to a sample and no gaps between rows.
pub(super) struct Planes<'a> {
    pub(super) width: usize,
    pub(super) luma: &'a [u8],
    /// U and V, unless the frame has no colour.
    pub(super) chroma: Option<[&'a [u8]; 2]>,
    /// The pixels across and down that one chroma sample serves.
    pub(super) subsampling: [usize; 2],
    pub(super) is_full_range: bool,
}

impl Planes<'_> {
    pub(super) fn append_grey(&self, grey: &mut Vec<u8>) {
        let by = if self.is_full_range { FULL_RANGE } else { LIMITED_RANGE };
        let [across, down] = self.subsampling;
        for (row, luma) in self.luma.chunks_exact(self.width).enumerate() {
            let first_chroma = row / down * (self.width / across);
            grey.extend(luma.iter().enumerate().map(|(column, &y)| {
                let centred = |plane: &[u8]| i32::from(plane[first_chroma + column / across]) - 128;
                let [u, v] = self.chroma.map_or([0; 2], |planes| planes.map(centred));
                let y = (i32::from(y) - by.black) * by.luma;
                // ffmpeg rounds a colour once for 4:4:4, and otherwise floors each of its terms.
                let colour = |of_u: i32, of_v: i32| {
                    let level = if across == 1 {
                        (y + of_u + of_v + 4096) >> 13
                    } else {
                        (y >> 13) + (of_u >> 13) + (of_v >> 13)
                    };
                    level.clamp(0, 255)
                };
                let blue = colour(u * by.u_to_blue, 0);
                let green = colour(u * by.u_to_green, v * by.v_to_green);
                let red = colour(0, v * by.v_to_red);
                ((3735 * blue + 19235 * green + 9798 * red + 16384) >> 15) as u8
            }));
        }
    }
}
