//! Max and average pooling. The backward pass gathers, so each result has one owner.

use super::rows::for_each_block;
use super::simd::*;
use super::{Matrix, MatrixMut};
use crate::window::{Patches, Position};

/// With `chosen`, it takes the first of the largest values and notes its tap. Without, it takes the mean.
pub(crate) fn forward(
    patches: &Patches,
    input: Matrix<'_>,
    output: MatrixMut<'_>,
    chosen: Option<MatrixMut<'_>>,
) {
    let width = input.columns;
    let size = patches.axes.map(|axis| axis.length);
    let taps: Vec<_> = (0..patches.taps()).map(|tap| patches.tap(tap)).collect();
    let share = 1.0 / taps.len() as f32;
    for_each_block([output.rows, width], (output, chosen), |rows, (mut output, mut chosen)| {
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let position = patches.position(row);
            let output = output.row(local);
            let mut chosen = chosen.as_mut().map(|chosen| chosen.row(local));
            output.fill(if chosen.is_some() { f32::NEG_INFINITY } else { 0.0 });
            if let Some(chosen) = &mut chosen {
                chosen.fill(0.0);
            }
            for (number, &tap) in taps.iter().enumerate() {
                let Some(source) = patches.source(position, tap).row(size) else { continue };
                let source = input.row(source);
                let Some(chosen) = &mut chosen else {
                    add_scaled(simd, output, source, share);
                    continue;
                };
                each_vector!(simd, width, |at| {
                    let is_larger = at.load(source).simd_gt(at.load(output));
                    at.store(output, is_larger.select(at.load(source), at.load(output)));
                    at.store(chosen, is_larger.select(splat(simd, number as f32), at.load(chosen)));
                });
            }
        });
    });
}

/// Along one axis, the patches that have an input's place in them, each with the tap that it is there.
#[inline(always)]
fn covering(patches: &Patches, axis: usize, at: i32) -> impl Iterator<Item = [i32; 2]> + Clone {
    let axis = patches.axes[axis];
    let shifted = at - axis.offset;
    let first = (shifted - axis.taps + axis.stride).max(0) / axis.stride;
    let last = (shifted / axis.stride).min(axis.count - 1);
    (first..last + 1).map(move |patch| [patch, shifted - patch * axis.stride])
}

pub(crate) fn backward(
    patches: &Patches,
    gradient: Matrix<'_>,
    chosen: Option<Matrix<'_>>,
    input_gradient: MatrixMut<'_>,
) {
    let width = gradient.columns;
    let [_, tall, wide] = patches.axes.map(|axis| axis.taps);
    let share = 1.0 / patches.taps() as f32;
    for_each_block([input_gradient.rows, width], input_gradient, |rows, mut result| {
        vectorized!(simd => for (local, row) in rows.enumerate() {
            let Position { item, at } = Position::of_row(row, patches.axes.map(|axis| axis.length));
            let result = result.row(local);
            result.fill(0.0);
            for [time, time_tap] in covering(patches, 0, at[0]) {
                for [y, y_tap] in covering(patches, 1, at[1]) {
                    for [x, x_tap] in covering(patches, 2, at[2]) {
                        let patch = patches.target_row(Position { item, at: [time, y, x] });
                        let incoming = gradient.row(patch);
                        let Some(chosen) = chosen else {
                            add_scaled(simd, result, incoming, share);
                            continue;
                        };
                        let tap = ((time_tap * tall + y_tap) * wide + x_tap) as f32;
                        each_vector!(simd, width, |at| {
                            let was_chosen = at.load(chosen.row(patch)).simd_eq(tap);
                            at.add(result, was_chosen.select(at.load(incoming), splat(simd, 0.0)));
                        });
                    }
                }
            }
        });
    });
}
