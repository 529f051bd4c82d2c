//! The parameters of each kernel in cuda/. The driver cannot check them, so a test does.

use candle_core::Result;

use super::launch::{Argument, Gpu, Launch, MaskArgument};
use crate::view::{View, ViewMut};

trait IntoArgument {
    /// How PTX declares a parameter of this type.
    #[cfg(all(test, feature = "cuda"))]
    const DECLARATION: &'static str;

    fn into_argument(self) -> Result<Argument>;
}

macro_rules! arguments {
    ($($type:ty, $declaration:literal, |$value:ident| $argument:expr;)*) => {$(
        impl IntoArgument for $type {
            #[cfg(all(test, feature = "cuda"))]
            const DECLARATION: &'static str = $declaration;

            fn into_argument(self) -> Result<Argument> {
                let $value = self;
                Ok($argument)
            }
        }
    )*};
}

arguments! {
    &View<'_>, ".u64", |view| Argument::Wide(view.address);
    &ViewMut<'_>, ".u64", |view| Argument::Wide(view.address);
    u64, ".u64", |length| Argument::Wide(length);
    usize, ".u32", |count| Argument::Count(count.try_into()?);
    bool, ".u32", |flag| Argument::Count(flag.into());
    f32, ".f32", |value| Argument::Float(value);
    MaskArgument, ".b8[32]", |mask| Argument::Mask(mask);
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
        const DECLARED: &[(&str, &[&str])] = &[$((stringify!($name), &[$(<$type>::DECLARATION),*])),*];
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
        gradient: &ViewMut<'_>, branch: &ViewMut<'_>, partials: &ViewMut<'_>, rows: usize, width: usize,
        mask: MaskArgument);
    fn column_partials(values: &View<'_>, partials: &ViewMut<'_>, rows: usize, width: usize,
        stride: usize);
    fn add_partials(partials: &ViewMut<'_>, count: usize, width: usize, first: &ViewMut<'_>,
        second: &ViewMut<'_>, third: &ViewMut<'_>);
    fn embed(table: &View<'_>, ids: &View<'_>, scale: f32, position_table: &View<'_>,
        positions: &View<'_>, output: &ViewMut<'_>, rows: usize, width: usize, mask: MaskArgument);
    fn embed_backward(gradient: &View<'_>, ids: &View<'_>, starts: &View<'_>, rows: &View<'_>,
        scale: f32, table: &ViewMut<'_>, buckets: usize, width: usize);
    fn cross_entropy(logits: &ViewMut<'_>, targets: &View<'_>, losses: &ViewMut<'_>, classes: usize,
        stride: usize, on_target: f32, on_each: f32, differentiate: bool, scale: f32);
    fn attend(queries: &View<'_>, query_stride: usize, keys: &View<'_>, values: &View<'_>,
        key_stride: usize, query_spans: &View<'_>, key_spans: &View<'_>, output: &ViewMut<'_>,
        logsumexp: &ViewMut<'_>, heads: usize, head_dim: usize, causal: bool, scale: f32, mask: MaskArgument);
    fn attend_backward(queries: &View<'_>, query_stride: usize, keys: &View<'_>, values: &View<'_>,
        key_stride: usize, query_spans: &View<'_>, key_spans: &View<'_>, output: &View<'_>,
        logsumexp: &View<'_>, gradient: &View<'_>, deltas: &ViewMut<'_>, query_gradient: &ViewMut<'_>,
        key_gradient: &ViewMut<'_>, value_gradient: &ViewMut<'_>, for_keys: bool, heads: usize,
        head_dim: usize, causal: bool, scale: f32, mask: MaskArgument);
    fn attend_on_tensor_cores(queries: &View<'_>, query_stride: usize, keys: &View<'_>, values: &View<'_>,
        key_stride: usize, query_spans: &View<'_>, key_spans: &View<'_>, output: &ViewMut<'_>,
        logsumexp: &ViewMut<'_>, heads: usize, head_dim: usize, causal: bool, scale: f32, mask: MaskArgument);
    fn attend_backward_on_tensor_cores(queries: &View<'_>, query_stride: usize, keys: &View<'_>, values: &View<'_>,
        key_stride: usize, query_spans: &View<'_>, key_spans: &View<'_>, output: &View<'_>,
        logsumexp: &View<'_>, gradient: &View<'_>, deltas: &ViewMut<'_>, query_gradient: &ViewMut<'_>,
        key_gradient: &ViewMut<'_>, value_gradient: &ViewMut<'_>, for_keys: bool, heads: usize,
        head_dim: usize, causal: bool, scale: f32, mask: MaskArgument);
    fn attend_to_cache(queries: &View<'_>, cache: &View<'_>, spans: &View<'_>, slots: &View<'_>,
        output: &ViewMut<'_>, rows: usize, heads: usize, head_dim: usize, scale: f32);
    fn log_softmax(logits: &View<'_>, output: &ViewMut<'_>, classes: usize, scale: f32, shift: f32,
        mix: bool);
    fn rank(scores: &View<'_>, wanted: &View<'_>, found: &ViewMut<'_>, classes: usize, count: usize,
        wanted_count: usize);
    fn square_partials(values: &View<'_>, partials: &ViewMut<'_>, length: u64);
    fn adam(weights: &ViewMut<'_>, gradients: &ViewMut<'_>, first: &ViewMut<'_>, second: &ViewMut<'_>,
        half: &ViewMut<'_>, length: u64, gradient_scale: f32, beta1: f32, one_minus_beta1: f32, beta2: f32,
        one_minus_beta2: f32, epsilon: f32, decay: f32, step_size: f32);
}

#[cfg(feature = "cuda")]
#[test]
fn the_signatures_are_those_of_the_ptx() {
    let declaration = |parameter: &str| {
        let kind = parameter
            .split_whitespace()
            .find(|word| word.starts_with(".u") || [".f32", ".b8"].contains(word));
        format!("{}{}", kind.unwrap(), parameter.find('[').map_or("", |at| parameter[at..].trim()))
    };
    assert_eq!(size_of::<MaskArgument>(), 32);
    for ptx in super::ptx::MODULES.map(|module| module.ptx) {
        assert_eq!(ptx.matches(".entry ").count(), DECLARED.len());
        for (name, declared) in DECLARED {
            let (_, rest) = ptx.split_once(&format!(".entry {name}(")).expect(name);
            let compiled: Vec<_> =
                rest[..rest.find(')').unwrap()].split(',').map(declaration).collect();
            assert_eq!(&compiled, declared, "{name}");
        }
    }
}
