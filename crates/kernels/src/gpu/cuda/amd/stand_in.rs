//! A stand-in has the name, the type and the contract of one of NVIDIA's functions, and calls ROCm.

use std::ffi::c_void;

/// Its name and its address.
pub(super) type StandIn = (&'static str, *mut c_void);

/// Defines some, and a `$list` of them. Each must have the type that cudarc has `$declared`.
macro_rules! stand_ins {
    (const $list:ident, as in $declared:ident; $(
        $(#[$attribute:meta])*
        fn $name:ident($($parameter:tt: $type:ty),* $(,)?) -> $result:ty $body:block
    )*) => {
        $(
            $(#[$attribute])*
            #[allow(non_snake_case)]
            pub(super) unsafe extern "C" fn $name($($parameter: $type),*) -> $result $body

            const _: unsafe fn($($type),*) -> $result = $declared::$name;
        )*

        pub(super) const $list: &[$crate::gpu::cuda::amd::stand_in::StandIn] =
            &[$((stringify!($name), $name as *mut std::ffi::c_void)),*];
    };
}

pub(super) use stand_ins;
