//! Holds what is declared of ROCm, and what is taken to be the same as in CUDA, against ROCm's headers.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use candle_core::cuda::cudarc::driver::sys as cuda;
use candle_core::cuda::cudarc::nccl::sys as nccl;

use super::api::{CONSTANTS, DeviceProperties, FUNCTIONS, hipStreamPerThread};

/// A type's shape is how it is passed: an integer's size, or a pointer with the shape of its target.
const PREAMBLE: &str = r#"
#define __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <amd_comgr/amd_comgr.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <rccl/rccl.h>
#include <rocblas/rocblas.h>

#include <iostream>
#include <type_traits>

template <class T> std::string shape() {
  if constexpr (std::is_pointer_v<T>) return "*" + shape<std::remove_cv_t<std::remove_pointer_t<T>>>();
  else if constexpr (std::is_void_v<T> || !requires { sizeof(T); }) return "";
  else if constexpr (std::is_class_v<T>) return "struct" + std::to_string(sizeof(T));
  else if constexpr (std::is_floating_point_v<T>) return "float";
  else return std::to_string(sizeof(T));
}
template <class Result, class... Parameters> std::string shapes(Result (*)(Parameters...)) {
  return (shape<Result>() + ... + (" " + shape<Parameters>()));
}
"#;

fn shape(rust: &str) -> String {
    if let Some(target) = rust.strip_prefix("*mut ").or_else(|| rust.strip_prefix("*const ")) {
        return format!("*{}", shape(target));
    }
    match rust {
        "c_void" => String::new(),
        "Handle" => "*".to_owned(),
        "c_char" | "u8" => "1".to_owned(),
        "c_int" | "c_uint" => "4".to_owned(),
        "usize" | "i64" => "8".to_owned(),
        "DeviceProperties" => format!("struct{}", size_of::<DeviceProperties>()),
        "ncclUniqueId" => format!("struct{}", size_of::<nccl::ncclUniqueId>()),
        _ => panic!("{rust} has no shape"),
    }
}

/// As cudarc declares NCCL's.
const COLLECTIVES: [(&str, &[&str]); 5] = [
    (
        "ncclAllReduce",
        &["c_int", "*const c_void", "*mut c_void", "usize", "c_int", "c_int", "Handle", "Handle"],
    ),
    ("ncclCommAbort", &["c_int", "Handle"]),
    ("ncclCommGetAsyncError", &["c_int", "Handle", "*mut c_int"]),
    ("ncclCommInitRank", &["c_int", "*mut Handle", "c_int", "ncclUniqueId", "c_int"]),
    ("ncclGetUniqueId", &["c_int", "*mut ncclUniqueId"]),
];

fn numbers() -> Vec<(&'static str, i64)> {
    let mut numbers = vec![
        (
            "offsetof(hipDeviceProp_t, gcnArchName)",
            offset_of!(DeviceProperties, gcnArchName) as i64,
        ),
        ("sizeof(hipDeviceProp_t::gcnArchName)", DeviceProperties::EMPTY.gcnArchName.len() as i64),
        ("alignof(hipDeviceProp_t)", align_of::<DeviceProperties>() as i64),
        ("hipStreamPerThread", hipStreamPerThread as i64),
        // These pass from cudarc as they are.
        ("hipStreamNonBlocking", cuda::CUstream_flags::CU_STREAM_NON_BLOCKING as i64),
        ("hipEventBlockingSync", cuda::CUevent_flags::CU_EVENT_BLOCKING_SYNC as i64),
        ("hipEventDisableTiming", cuda::CUevent_flags::CU_EVENT_DISABLE_TIMING as i64),
        ("hipHostMallocDefault", 0),
        ("hipHostMallocWriteCombined", cuda::CU_MEMHOSTALLOC_WRITECOMBINED.into()),
        ("ncclFloat32", nccl::ncclDataType_t::ncclFloat32 as i64),
        ("ncclSum", nccl::ncclRedOp_t::ncclSum as i64),
        ("ncclSuccess", nccl::ncclResult_t::ncclSuccess as i64),
        ("ncclSystemError", nccl::ncclResult_t::ncclSystemError as i64),
        ("ncclRemoteError", nccl::ncclResult_t::ncclRemoteError as i64),
    ];
    numbers.extend(CONSTANTS.iter().map(|&(name, value)| (name, value.into())));
    numbers
}

#[test]
#[ignore = "needs ROCm's headers, in the folder that ROCM_HEADERS names"]
fn rocm_is_declared_as_in_its_headers() {
    let mut program = format!("{PREAMBLE}\nint main() {{\n");
    let mut expected = Vec::new();
    let mut ask = |name: &str, expression: String, answer: String| {
        writeln!(program, r#"  std::cout << "{name}: " << {expression} << "\n";"#).unwrap();
        expected.push(format!("{name}: {answer}"));
    };
    for (name, types) in FUNCTIONS.iter().chain(&COLLECTIVES) {
        let shapes: Vec<String> = types.iter().map(|rust| shape(rust)).collect();
        ask(name, format!("shapes(decltype(&{name}){{}})"), shapes.join(" "));
    }
    for (name, value) in numbers() {
        ask(name, format!("(long)({name})"), value.to_string());
    }

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ask.cc"), program + "}\n").unwrap();
    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++20", "-w", "ask.cc", "-isystem"])
        .arg(std::env::var("ROCM_HEADERS").unwrap());
    assert!(compiler.current_dir(&folder).status().unwrap().success());
    let output = Command::new(folder.path().join("a.out")).output().unwrap();
    let found: Vec<&str> = str::from_utf8(&output.stdout).unwrap().lines().collect();
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
}
