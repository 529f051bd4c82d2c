//! x86's four ways to multiply bytes: with VNNI or without, in 256 bits or in 512.

use std::arch::x86_64::*;

use super::tile::{Dot, Kernel, Product};

/// Defines a kernel with tiles of so many rows and vectors.
macro_rules! kernel {
    ($name:ident, [$($feature:tt),*], $vector:ty, $splat:ident, $rows:literal x $vectors:literal,
     |$sums:ident, $inputs:ident, $weights:ident: $quads:literal| $products:expr) => {
        mod $name {
            use super::*;

            struct Instructions;

            impl Dot<$quads> for Instructions {
                type Vector = $vector;
                const LANES: usize = size_of::<$vector>() / 4;

                #[inline(always)]
                unsafe fn splat(quad: i32) -> $vector {
                    // SAFETY: the caller vouches for the instructions.
                    unsafe { $splat(quad) }
                }

                #[inline(always)]
                unsafe fn load(source: *const i8) -> $vector {
                    // SAFETY: the caller vouches for a vector's worth of bytes.
                    unsafe { source.cast::<$vector>().read_unaligned() }
                }

                #[inline(always)]
                unsafe fn store(target: *mut i32, sums: $vector) {
                    // SAFETY: the caller vouches for a vector's worth of room.
                    unsafe { target.cast::<$vector>().write_unaligned(sums) }
                }

                #[inline(always)]
                unsafe fn add_products(
                    $sums: $vector,
                    $inputs: [$vector; $quads],
                    $weights: [$vector; $quads],
                ) -> $vector {
                    // SAFETY: the caller vouches for the instructions.
                    unsafe { $products }
                }
            }

            $(#[target_feature(enable = $feature)])*
            unsafe fn run(product: Product<'_>) {
                // SAFETY: this function is only called where its features are present.
                unsafe { product.run::<Instructions, $quads, $vectors>($rows) }
            }

            pub(super) fn if_present() -> Option<Kernel> {
                let panel_width = $vectors * Instructions::LANES;
                ($(is_x86_feature_detected!($feature))&&*)
                    .then_some(Kernel { name: stringify!($name), panel_width, run })
            }
        }
    };
}

kernel!(avx512_vnni, ["avx512f", "avx512vnni"], __m512i, _mm512_set1_epi32, 6 x 4,
    |sums, inputs, weights: 1| _mm512_dpbusd_epi32(sums, inputs[0], weights[0]));

kernel!(avx2_vnni, ["avx2", "avxvnni"], __m256i, _mm256_set1_epi32, 6 x 2,
    |sums, inputs, weights: 1| _mm256_dpbusd_avx_epi32(sums, inputs[0], weights[0]));

// Two vectors of 16-bit sums are added before they are widened, for which the weights leave room.
kernel!(avx512, ["avx512f", "avx512bw"], __m512i, _mm512_set1_epi32, 4 x 4, |sums, inputs, weights: 2| {
    let first = _mm512_maddubs_epi16(inputs[0], weights[0]);
    let fours = _mm512_add_epi16(first, _mm512_maddubs_epi16(inputs[1], weights[1]));
    _mm512_add_epi32(sums, _mm512_madd_epi16(fours, _mm512_set1_epi16(1)))
});

kernel!(avx2, ["avx2"], __m256i, _mm256_set1_epi32, 4 x 2, |sums, inputs, weights: 2| {
    let first = _mm256_maddubs_epi16(inputs[0], weights[0]);
    let fours = _mm256_add_epi16(first, _mm256_maddubs_epi16(inputs[1], weights[1]));
    _mm256_add_epi32(sums, _mm256_madd_epi16(fours, _mm256_set1_epi16(1)))
});

/// Those that this processor has, the fastest first.
pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let all =
        [avx512_vnni::if_present, avx2_vnni::if_present, avx512::if_present, avx2::if_present];
    all.into_iter().filter_map(|if_present| if_present())
}
