//! The parameters of each kernel in cuda/. The driver cannot check them, so a test does.

use candle_core::Result;

use super::launch::{Argument, Gpu, Launch};
use super::{AttentionArgument, ChannelNormArgument, GradientsArgument, MaskArgument, SumList};
use crate::view::{View, ViewMut};
use crate::window::{Filter, Patches};

trait IntoArgument<'a> {
    /// How PTX declares a parameter of this type.
    #[cfg(all(test, feature = "cuda"))]
    fn declaration() -> String;

    fn into_argument(self) -> Result<Argument<'a>>;
}

macro_rules! arguments {
    ($($type:ty, $declaration:expr, |$value:ident| $argument:expr;)*) => {$(
        impl<'a> IntoArgument<'a> for $type {
            #[cfg(all(test, feature = "cuda"))]
            fn declaration() -> String {
                $declaration.to_string()
            }

            fn into_argument(self) -> Result<Argument<'a>> {
                let $value = self;
                Ok($argument)
            }
        }
    )*};
}

#[cfg(all(test, feature = "cuda"))]
fn bytes_of<T>() -> String {
    format!(".b8[{}]", size_of::<T>())
}

arguments! {
    &View<'_>, ".u64", |view| Argument::Wide(view.address);
    &ViewMut<'_>, ".u64", |view| Argument::Wide(view.address);
    u64, ".u64", |length| Argument::Wide(length);
    usize, ".u32", |count| Argument::Count(count.try_into()?);
    bool, ".u32", |flag| Argument::Count(flag.into());
    f32, ".f32", |value| Argument::Float(value);
    MaskArgument, bytes_of::<MaskArgument>(), |mask| Argument::Mask(mask);
    &'a AttentionArgument, bytes_of::<AttentionArgument>(), |attention| Argument::Attention(attention);
    &'a GradientsArgument, bytes_of::<GradientsArgument>(), |gradients| Argument::Gradients(gradients);
    &'a SumList, bytes_of::<SumList>(), |list| Argument::Sums(list);
    &'a Patches, bytes_of::<Patches>(), |patches| Argument::Patches(patches);
    &'a Filter, bytes_of::<Filter>(), |filter| Argument::Filter(filter);
    &'a ChannelNormArgument, bytes_of::<ChannelNormArgument>(), |norm| Argument::ChannelNorm(norm);
}

macro_rules! kernels {
    ($(fn $name:ident($($parameter:ident: $type:ty),*);)*) => {
        #[allow(clippy::too_many_arguments, reason = "these are the kernels' own parameters")]
        impl Gpu<'_> {$(
            /// # Safety
            /// The views must have the types and the extents that the kernel takes from the other
            /// arguments, and every index in them must be in range.
            pub(crate) unsafe fn $name(self, launch: Launch, $($parameter: $type),*) -> Result<()> {
                // SAFETY: the caller vouches for the extents, and a test compares these parameters
                // with the PTX.
                unsafe { self.launch(stringify!($name), launch, &[$($parameter.into_argument()?),*]) }
            }
        )*}

        #[cfg(all(test, feature = "cuda"))]
        fn declared() -> std::collections::BTreeMap<&'static str, Vec<String>> {
            [$((stringify!($name), vec![$(<$type>::declaration()),*])),*].into()
        }
    };
}

kernels! {
    fn dropout(values: &ViewMut<'_>, rows: usize, width: usize, mask: MaskArgument);
    fn add_bias(values: &ViewMut<'_>, bias: &View<'_>, rows: usize, width: usize, stride: usize);
    fn activate(input: &ViewMut<'_>, bias: &View<'_>, output: &ViewMut<'_>, rows: usize, width: usize,
        activation: usize, mask: MaskArgument);
    fn activate_backward(saved: &View<'_>, bias: &View<'_>, gradient: &ViewMut<'_>,
        partials: &ViewMut<'_>, rows: usize, width: usize, activation: usize, mask: MaskArgument);
    fn add_norm(values: &ViewMut<'_>, bias: &View<'_>, residual: &View<'_>, norm_weight: &View<'_>,
        norm_bias: &View<'_>, output: &ViewMut<'_>, moments: &ViewMut<'_>, rows: usize, width: usize,
        epsilon: f32, mask: MaskArgument);
    fn add_norm_backward(sum: &View<'_>, moments: &View<'_>, norm_weight: &View<'_>, bypass: &View<'_>,
        gradient: &ViewMut<'_>, output: &ViewMut<'_>, branch: &ViewMut<'_>, partials: &ViewMut<'_>,
        rows: usize, width: usize, team: usize, mask: MaskArgument);
    fn column_partials(values: &View<'_>, partials: &ViewMut<'_>, rows: usize, width: usize,
        stride: usize);
    fn add_partials(list: &SumList);
    fn copy_rows(source: &View<'_>, source_stride: usize, source_is_f32: bool, ids: &View<'_>,
        target: &ViewMut<'_>, target_stride: usize, target_is_f32: bool, rows: usize, width: usize, add: bool);
    fn embed(table: &View<'_>, ids: &View<'_>, scale: f32, position_table: &View<'_>,
        positions: &View<'_>, output: &ViewMut<'_>, rows: usize, width: usize, mask: MaskArgument);
    fn embed_backward(gradient: &View<'_>, members: &View<'_>, segments: &View<'_>, count: usize,
        partials: &ViewMut<'_>, scale: f32, table: &ViewMut<'_>, width: usize);
    fn cross_entropy(logits: &ViewMut<'_>, width: usize, targets: &View<'_>, row_classes: &View<'_>,
        count: usize, losses: &ViewMut<'_>, on_target: f32, on_each: f32, differentiate: bool, scale: f32);
    fn attend(attention: &AttentionArgument);
    fn attend_backward(attention: &AttentionArgument, gradients: &GradientsArgument, for_keys: bool);
    fn attend_short(attention: &AttentionArgument);
    fn attend_short_backward(attention: &AttentionArgument, gradients: &GradientsArgument);
    fn attend_long(attention: &AttentionArgument);
    fn attend_long_backward_for_queries(attention: &AttentionArgument, gradients: &GradientsArgument);
    fn attend_long_backward_for_keys(attention: &AttentionArgument, gradients: &GradientsArgument);
    fn attend_to_cache(queries: &View<'_>, cache: &View<'_>, spans: &View<'_>, slots: &View<'_>,
        output: &ViewMut<'_>, rows: usize, heads: usize, head_dim: usize, team: usize, scale: f32);
    fn log_softmax(logits: &View<'_>, stride: usize, output: &ViewMut<'_>, classes: usize, scale: f32,
        shift: f32, mix: bool);
    fn sample(scores: &ViewMut<'_>, rules: &View<'_>, bans: &View<'_>, uniforms: &View<'_>, found: &ViewMut<'_>,
        classes: usize, draws: usize, penalized: usize, penalty: f32, nucleus: f32);
    fn rank(scores: &View<'_>, wanted: &View<'_>, found: &ViewMut<'_>, classes: usize, count: usize,
        wanted_count: usize);
    fn unfold(patches: &Patches, source: &View<'_>, chunk: &ViewMut<'_>, first_row: usize, rows: usize, k: usize);
    fn place_results(patches: &Patches, results: &View<'_>, bias: &View<'_>, target: &ViewMut<'_>,
        first_row: usize, rows: usize, width: usize, add: bool);
    fn arrange_filters(patches: &Patches, filter: &Filter, weight: &View<'_>, filters: &ViewMut<'_>, k: usize);
    fn add_filter_sums(patches: &Patches, filter: &Filter, sums: &View<'_>, total: &ViewMut<'_>, k: usize);
    fn pool(patches: &Patches, input: &View<'_>, output: &ViewMut<'_>, chosen: &ViewMut<'_>, rows: usize);
    fn pool_backward(patches: &Patches, gradient: &View<'_>, chosen: &View<'_>, result: &ViewMut<'_>, rows: usize);
    fn moment_partials(values: &View<'_>, partials: &ViewMut<'_>, segment_rows: usize, width: usize, slabs: usize,
        team: usize);
    fn finish_moments(values: &View<'_>, partials: &ViewMut<'_>, means: &ViewMut<'_>, variances: &ViewMut<'_>,
        segments: usize, segment_rows: usize, width: usize, slabs: usize, is_length: bool);
    fn sum_slabs(partials: &ViewMut<'_>, totals: &ViewMut<'_>, segments: usize, width: usize, slabs: usize);
    fn channel_norm(norm: &ChannelNormArgument, output: &ViewMut<'_>);
    fn channel_norm_partials(norm: &ChannelNormArgument, gradient: &ViewMut<'_>, partials: &ViewMut<'_>,
        slabs: usize, team: usize);
    fn channel_norm_backward(norm: &ChannelNormArgument, totals: &ViewMut<'_>, gradient: &ViewMut<'_>,
        output: &ViewMut<'_>, shift_share: f32, projection_share: f32);
    fn pointwise(source: &View<'_>, target: &ViewMut<'_>, rows: usize, width: usize, operation: usize, keep: f32,
        scale: f32);
    fn unit_rows(source: &View<'_>, target: &ViewMut<'_>, rows: usize, width: usize, length: f32,
        least_length: f32, is_backward: bool);
    fn square_partials(values: &View<'_>, partials: &ViewMut<'_>, length: u64);
    fn rdrop_loss(first: &ViewMut<'_>, second: &ViewMut<'_>, width: usize, targets: &View<'_>,
        row_classes: &View<'_>, count: usize, losses: &ViewMut<'_>, divergences: &ViewMut<'_>, on_target: f32,
        on_each: f32, alpha: f32, scale: f32);
    fn move_towards(average: &ViewMut<'_>, values: &View<'_>, length: u64, share: f32);
    fn muon_momentum(spans: &View<'_>, gradients: &ViewMut<'_>, momentum: &ViewMut<'_>, squares: &ViewMut<'_>,
        gradient_scale: f32, pull: f32);
    fn muon_normalize(spans: &View<'_>, gradients: &ViewMut<'_>, squares: &ViewMut<'_>,
        directions: &ViewMut<'_>, least_norm: f32);
    fn muon_polynomial(grams: &ViewMut<'_>, squared: &ViewMut<'_>, count: usize, side: usize, a: f32, b: f32,
        c: f32);
    fn muon_subtract(spans: &View<'_>, updates: &View<'_>, weights: &ViewMut<'_>, half: &ViewMut<'_>,
        decay: f32, step_size: f32);
    fn adam(spans: &View<'_>, weights: &ViewMut<'_>, gradients: &ViewMut<'_>, first: &ViewMut<'_>, second: &ViewMut<'_>,
        half: &ViewMut<'_>, length: u64, gradient_scale: f32, beta1: f32, one_minus_beta1: f32, beta2: f32,
        one_minus_beta2: f32, epsilon: f32, decay: f32, step_size: f32);
}

#[cfg(feature = "cuda")]
#[test]
fn the_gpu_signatures_are_those_of_the_ptx() {
    let declaration = |parameter: &str| {
        let kind = parameter
            .split_whitespace()
            .find(|word| word.starts_with(".u") || [".f32", ".b8"].contains(word));
        format!("{}{}", kind.unwrap(), parameter.find('[').map_or("", |at| parameter[at..].trim()))
    };
    let declared = declared();
    let mut unseen = declared.clone();
    for module in &super::cuda::ptx::MODULES {
        for entry in module.ptx.split(".entry ").skip(1) {
            let (name, rest) = entry.split_once('(').unwrap();
            let compiled: Vec<_> =
                rest[..rest.find(')').unwrap()].split(',').map(declaration).collect();
            assert_eq!(Some(&compiled), declared.get(name), "{name} in {}", module.name);
            unseen.remove(name);
        }
    }
    assert!(unseen.is_empty(), "{unseen:?}");
}
