//! The geometry of convolutions and pooling. Their tensors are channels-last: a row for each position
//! of each item's grid of time, height and width, and a column for each channel.

use candle_core::{Result, bail};

/// How a kernel moves over a grid. A grid of fewer dimensions has 1 for its first ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// Its size.
    pub kernel: [usize; 3],
    /// Its step.
    pub stride: [usize; 3],
    /// The zeros before the grid. The output's size decides how many follow it.
    pub padding: [usize; 3],
}

/// Some items, each a grid of one size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Grid {
    /// Clips, or pictures.
    pub items: usize,
    /// Time, height and width.
    pub size: [usize; 3],
}

impl Grid {
    /// Sequences of one `length`.
    pub fn of_sequences(items: usize, length: usize) -> Self {
        Self { items, size: [1, 1, length] }
    }

    /// The rows of a tensor over it.
    pub fn rows(&self) -> usize {
        self.items * self.size.iter().product::<usize>()
    }
}

impl Window {
    /// Over a sequence.
    pub const fn along_sequence(kernel: usize, stride: usize, padding: usize) -> Self {
        Self { kernel: [1, 1, kernel], stride: [1, 1, stride], padding: [0, 0, padding] }
    }

    /// A square, over each picture by itself.
    pub const fn square(kernel: usize, stride: usize, padding: usize) -> Self {
        Self {
            kernel: [1, kernel, kernel],
            stride: [1, stride, stride],
            padding: [0, padding, padding],
        }
    }

    /// The places that it takes on `input`, with as many zeros after that as before. There may be none.
    pub fn output(&self, input: Grid) -> Grid {
        let along = |axis: usize| {
            let room = (input.size[axis] + 2 * self.padding[axis]).checked_sub(self.kernel[axis]);
            room.map_or(0, |room| room / self.stride[axis] + 1)
        };
        Grid { size: std::array::from_fn(along), ..input }
    }

    /// The positions in it.
    pub fn taps(&self) -> usize {
        self.kernel.iter().product()
    }
}

/// One dimension of [`Patches`]. The twin of `Axis` in cuda/patches.cuh.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Axis {
    /// The source's size.
    pub(crate) length: i32,
    /// The patches. Tap `t` of patch `p` is at `p * stride + offset + t`, and is 0 beyond the source.
    pub(crate) count: i32,
    pub(crate) stride: i32,
    pub(crate) offset: i32,
    pub(crate) taps: i32,
    /// The target's size. The result of patch `p` goes to `target_first + p * target_step`.
    pub(crate) target_length: i32,
    pub(crate) target_first: i32,
    pub(crate) target_step: i32,
}

/// The lhs of an implicit GEMM: a row for each patch, and for each group a column for each tap's each
/// channel. The twin of `Patches` in cuda/patches.cuh.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Patches {
    pub(crate) axes: [Axis; 3],
    pub(crate) items: u32,
    pub(crate) groups: u32,
    /// Those of one group.
    pub(crate) channels: u32,
}

/// The rhs: where each of its elements lies in a weight as PyTorch stores it. The twin of `Filter` there.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(crate) struct Filter {
    pub(crate) first_tap: i32,
    pub(crate) tap_steps: [i32; 3],
    pub(crate) group_step: u32,
    pub(crate) channel_step: u32,
    pub(crate) column_step: u32,
    /// Those of one group.
    pub(crate) columns: u32,
}

/// A patch's item, and its place among that one's patches.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Position {
    pub(crate) item: usize,
    pub(crate) at: [i32; 3],
}

impl Position {
    /// Of a `row` in a tensor over grids of this `size`.
    #[inline(always)]
    pub(crate) fn of_row(mut row: usize, size: [i32; 3]) -> Self {
        let mut at = [0; 3];
        for axis in [2, 1, 0] {
            at[axis] = (row % size[axis] as usize) as i32;
            row /= size[axis] as usize;
        }
        Self { item: row, at }
    }

    /// The opposite, unless it is outside the grid.
    #[inline(always)]
    pub(crate) fn row(self, size: [i32; 3]) -> Option<usize> {
        let mut row = self.item;
        for (at, size) in self.at.into_iter().zip(size) {
            if !(0..size).contains(&at) {
                return None;
            }
            row = row * size as usize + at as usize;
        }
        Some(row)
    }
}

impl Patches {
    /// Those of `window`'s places on `input`, which make up `output`.
    pub(crate) fn new(
        window: &Window,
        [input, output]: [Grid; 2],
        groups: usize,
        channels: usize,
    ) -> Result<Self> {
        let sizes = [
            window.kernel,
            window.stride,
            input.size,
            output.size,
            [input.items, groups, channels],
        ];
        // With this limit, no index that the kernels form overflows 32 bits.
        let is_in_range = |size: &usize| (1..1 << 30).contains(size);
        let most = window.output(input);
        if !sizes.iter().flatten().all(is_in_range)
            || (0..3).any(|axis| window.padding[axis] >= window.kernel[axis])
            || (0..3).any(|axis| output.size[axis] > most.size[axis])
            || output.items != input.items
        {
            bail!("{window:?} cannot make {output:?} of {input:?}")
        }
        let axis = |axis: usize| Axis {
            length: input.size[axis] as i32,
            count: output.size[axis] as i32,
            stride: window.stride[axis] as i32,
            offset: -(window.padding[axis] as i32),
            taps: window.kernel[axis] as i32,
            target_length: output.size[axis] as i32,
            target_first: 0,
            target_step: 1,
        };
        Ok(Self {
            axes: std::array::from_fn(axis),
            items: input.items as u32,
            groups: groups as u32,
            channels: channels as u32,
        })
    }

    pub(crate) fn rows(&self) -> usize {
        self.axes.iter().fold(self.items as usize, |rows, axis| rows * axis.count as usize)
    }

    pub(crate) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps as usize).product()
    }

    /// The columns of one group.
    pub(crate) fn k(&self) -> usize {
        self.taps() * self.channels as usize
    }

    /// Whether each patch's result goes to the target's row of the same number.
    pub(crate) fn fills_target(&self) -> bool {
        self.axes.iter().all(|axis| axis.count == axis.target_length)
    }

    #[inline(always)]
    pub(crate) fn position(&self, row: usize) -> Position {
        Position::of_row(row, self.axes.map(|axis| axis.count))
    }

    /// A tap's place in the window.
    #[inline(always)]
    pub(crate) fn tap(&self, tap: usize) -> [i32; 3] {
        Position::of_row(tap, self.axes.map(|axis| axis.taps)).at
    }

    /// Where a patch's `tap` lies in the source, or outside it.
    #[inline(always)]
    pub(crate) fn source(&self, patch: Position, tap: [i32; 3]) -> Position {
        let along = |axis: usize| {
            patch.at[axis] * self.axes[axis].stride + self.axes[axis].offset + tap[axis]
        };
        Position { at: std::array::from_fn(along), ..patch }
    }

    #[inline(always)]
    pub(crate) fn target_row(&self, patch: Position) -> usize {
        self.axes.iter().zip(patch.at).fold(patch.item, |row, (axis, at)| {
            row * axis.target_length as usize + (axis.target_first + at * axis.target_step) as usize
        })
    }
}

/// A convolution, or a part of one, as a GEMM for each group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ImplicitGemm {
    pub(crate) patches: Patches,
    pub(crate) filter: Filter,
}

impl ImplicitGemm {
    /// For a weight of `[groups * columns, channels, taps...]`.
    pub(crate) fn forward(patches: Patches, columns: usize) -> Self {
        let [_, height, width] = patches.axes.map(|axis| axis.taps);
        let filter = Filter {
            first_tap: 0,
            tap_steps: [height * width, width, 1],
            group_step: (columns * patches.k()) as u32,
            channel_step: patches.taps() as u32,
            column_step: patches.k() as u32,
            columns: columns as u32,
        };
        Self { patches, filter }
    }

    /// The transposed convolution, which takes the output's gradient to the input's. Inputs whose
    /// places are equal modulo the stride meet the same taps, so each such phase is a convolution of
    /// stride 1. A phase that no tap reaches is left out.
    pub(crate) fn transposed_phases(&self) -> Vec<Self> {
        let Self { patches, filter } = *self;
        let start = Self {
            patches: Patches { channels: filter.columns, ..patches },
            filter: Filter {
                channel_step: filter.column_step,
                column_step: filter.channel_step,
                columns: patches.channels,
                ..filter
            },
        };
        let mut phases = vec![start];
        for (index, axis) in patches.axes.into_iter().enumerate() {
            let with_phase = |mut part: Self, phase: i32| {
                let first_tap = (phase - axis.offset) % axis.stride;
                if first_tap >= axis.taps {
                    return None;
                }
                let taps = (axis.taps - 1 - first_tap) / axis.stride + 1;
                let last_tap = first_tap + (taps - 1) * axis.stride;
                part.patches.axes[index] = Axis {
                    length: axis.count,
                    count: (axis.length - 1 - phase) / axis.stride + 1,
                    stride: 1,
                    offset: (phase - axis.offset - last_tap) / axis.stride,
                    taps,
                    target_length: axis.length,
                    target_first: phase,
                    target_step: axis.stride,
                };
                part.filter.first_tap += last_tap * filter.tap_steps[index];
                part.filter.tap_steps[index] *= -axis.stride;
                Some(part)
            };
            let each = 0..axis.stride.min(axis.length);
            let split = |part: Self| each.clone().filter_map(move |phase| with_phase(part, phase));
            phases = phases.into_iter().flat_map(split).collect();
        }
        phases
    }

    /// For each row of a group's rhs, where it starts in that group's part of the weight.
    pub(crate) fn row_offsets(&self) -> Vec<usize> {
        let Filter { first_tap, tap_steps, channel_step, .. } = self.filter;
        let of_tap = |tap: usize| {
            let place = self.patches.tap(tap);
            let start = first_tap + (0..3).map(|axis| place[axis] * tap_steps[axis]).sum::<i32>();
            (0..self.patches.channels)
                .map(move |channel| (start as u32 + channel * channel_step) as usize)
        };
        (0..self.patches.taps()).flat_map(of_tap).collect()
    }
}
