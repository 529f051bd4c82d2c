//! Declaring the weights of `candle_nn` modules.

use std::sync::{Mutex, PoisonError};

use candle_core::{DType, Device, Shape, Tensor, bail};
use candle_nn::VarBuilder;
use candle_nn::var_builder::SimpleBackend;

use super::{Init, Layout, Role};

impl Layout {
    /// A builder through which any `candle_nn` module declares its weights. It hands out zeros that
    /// take no memory, so the module that is built with it is only to be dropped.
    ///
    /// A weight of two or more dimensions is a [`Role::Matrix`], unless it starts standard normal,
    /// as `candle_nn::embedding`'s does. One named `running_*` is a [`Role::Buffer`]. For any other
    /// role there is [`set_role`](Self::set_role). A name that is asked for twice is one weight.
    pub fn var_builder(&mut self) -> VarBuilder<'_> {
        VarBuilder::from_backend(Box::new(Declaring(Mutex::new(self))), DType::F32, Device::Cpu)
    }
}

struct Declaring<'a>(Mutex<&'a mut Layout>);

fn role_of(name: &str, shape: &[usize], hint: candle_nn::Init) -> Role {
    let field = name.rsplit('.').next().unwrap_or(name);
    match hint {
        _ if field.starts_with("running_") => Role::Buffer,
        candle_nn::Init::Randn { mean: 0.0, stdev: 1.0 } if shape.len() == 2 => Role::Embedding,
        _ => Role::of_shape(shape),
    }
}

impl SimpleBackend for Declaring<'_> {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        hint: candle_nn::Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let mut layout = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match layout.index_of(name).map(|index| layout.named[index].shape()) {
            Some(declared) if declared == shape.dims() => {}
            Some(declared) => bail!("{name} is declared as both {declared:?} and {shape:?}"),
            None if shape.elem_count() == 0 => bail!("{name} is empty: its shape is {shape:?}"),
            None => {
                layout.add(name.to_owned(), shape.dims(), Init::of_hint(hint, &shape));
                let weight = layout.named.last_mut().expect("it has just been added");
                weight.role = role_of(name, shape.dims(), hint);
                weight.uses_autograd = true;
            }
        }
        Tensor::zeros((), dtype, device)?.broadcast_as(shape)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> candle_core::Result<Tensor> {
        bail!("{name} cannot be declared without a shape; use `get` or `get_with_hints`")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).index_of(name).is_some()
    }
}
