//! An import stub has the name of one of NVIDIA's functions, and jumps through a slot of its own.

/// Hidden, a stub is not exported, and so no library that is loaded later takes it for the real thing.
#[cfg(target_os = "linux")]
macro_rules! hide {
    ($name:ident) => {
        concat!(".hidden ", stringify!($name))
    };
}

#[cfg(not(target_os = "linux"))]
macro_rules! hide {
    ($name:ident) => {
        ""
    };
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp qword ptr [rip + {slot}]"
    };
}

// The calling convention leaves x16 to stubs such as this.
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "adrp x16, {slot}; ldr x16, [x16, :lo12:{slot}]; br x16"
    };
}

/// Defines the function `$name`, and the `$name::SLOT` that it jumps through, which holds `$first` at first.
macro_rules! stub {
    ($name:ident, $first:expr) => {
        #[allow(non_snake_case)]
        mod $name {
            use std::ffi::c_void;
            use std::sync::atomic::AtomicPtr;

            use $crate::gpu::cuda::table::stub::{hide, jump};

            use super::*;

            pub(super) static SLOT: AtomicPtr<c_void> = AtomicPtr::new($first as *mut c_void);

            // SAFETY: the stub leaves the arguments and the stack as they are, so the caller calls
            // what the slot holds: a function with this name's signature, or one that ignores its
            // arguments and returns a status, as they all do. Nothing else in the program has the name.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!(hide!($name), jump!(), slot = sym SLOT)
            }
        }
    };
}

pub(in crate::gpu::cuda) use {hide, jump, stub};
