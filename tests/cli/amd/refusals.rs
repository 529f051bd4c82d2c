//! What is refused before the first update, and which card and which libraries are taken.

use std::path::PathBuf;

use super::{folder_in, on_mock, train, with_rocm};
use crate::simulator::simulate;
use crate::support::Sandbox;

/// A ROCm with only some of the mock's libraries.
fn partial(sandbox: &Sandbox, libraries: &[&str]) -> PathBuf {
    let folder = sandbox.path("rocm/lib");
    std::fs::create_dir_all(&folder).unwrap();
    for name in libraries {
        let file = folder_in("MOCK_ROCM").join("lib").join(name);
        std::os::unix::fs::symlink(file, folder.join(name)).unwrap();
    }
    sandbox.path("rocm")
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn each_fault_of_a_card_has_its_remedy() {
    let sandbox = on_mock(Sandbox::new());
    let cases: [(&str, &[&str]); 10] = [
        ("MOCK_VERSION=60140091", &["of ROCm 6.1", "6.2 or later"]),
        ("MOCK_TARGETS=gfx906 --bf16", &["bf16 needs", "gfx906", "use --fp16"]),
        (
            "MOCK_TARGETS=gfx900",
            &["is a gfx900", "rocBLAS has no kernels", "gfx906, gfx90a", "ROCM_PATH"],
        ),
        (
            "ROCBLAS_TENSILE_LIBPATH=joined",
            &["no kernels at all in \"joined\"", "unset ROCBLAS_TENSILE_LIBPATH"],
        ),
        ("MOCK_DENIED=/dev/kfd", &["no permission", "/dev/kfd", "usermod -aG render"]),
        ("MOCK_DENIED=/dev/dri/renderD128", &["no permission", "/dev/dri/renderD128"]),
        ("HIP_VISIBLE_DEVICES=7", &["no GPU is visible with HIP_VISIBLE_DEVICES=7"]),
        ("ROCR_VISIBLE_DEVICES=", &["no GPU is visible with ROCR_VISIBLE_DEVICES="]),
        ("--device-id 1", &["GPU 1", "HIP_VISIBLE_DEVICES"]),
        ("FERROSEQ_GPU=intel", &["FERROSEQ_GPU", "nvidia or amd"]),
    ];
    for (settings, parts) in cases {
        simulate(&sandbox, &train(settings)).refused(&[parts, &["--cpu"]].concat());
    }
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn an_mi50_is_sent_to_rocm_6_3_and_an_rx_6700_to_its_siblings_kernels() {
    let sandbox = on_mock(Sandbox::new());
    std::fs::create_dir(sandbox.path("kernels")).unwrap();
    sandbox.write("kernels/TensileLibrary_lazy_gfx1030.dat", "");
    simulate(&sandbox, &train("MOCK_TARGETS=gfx906 ROCBLAS_TENSILE_LIBPATH=kernels")).refused(&[
        "is a gfx906",
        "has those for gfx1030",
        "ROCm 6.3",
    ]);
    simulate(&sandbox, &train("MOCK_TARGETS=gfx1031 ROCBLAS_TENSILE_LIBPATH=kernels"))
        .refused(&["HSA_OVERRIDE_GFX_VERSION=10.3.0"]);
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn each_missing_library_is_named_with_its_package() {
    let sandbox = Sandbox::new();
    let rocm = partial(&sandbox, &[]);
    let sandbox = with_rocm(sandbox, Some(rocm));
    for (file, package) in [
        ("libamdhip64.so.6", "hip-runtime-amd"),
        ("librocblas.so.4", "rocblas"),
        ("libhiprtc.so.6", "hip-runtime-amd"),
        ("librccl.so.1", "rccl"),
    ] {
        let line = train("CUDASIM_DEVICES=2 --distributed-world-size 2");
        simulate(&sandbox, &line).refused(&[file, &format!("the package {package}"), "ROCM_PATH"]);
        partial(&sandbox, &[file]);
    }
    let file = sandbox.path("rocm/lib/librocblas.so.4");
    std::fs::remove_file(&file).unwrap();
    std::fs::write(&file, "a download that was cut short").unwrap();
    simulate(&sandbox, &train(""))
        .refused(&["rocBLAS cannot be loaded", "rocm/lib/librocblas.so.4"]);
}

/// Many a laptop has AMD's graphics, and some have HIP for a graphics program.
#[test]
#[ignore = "needs the mock of ROCm, and a machine with no real one"]
fn without_rocblas_the_cpu_trains_unless_the_gpu_is_asked_for() {
    let mut sandbox = with_rocm(Sandbox::new(), None);
    sandbox.environment.insert("CONDA_PREFIX", Some(sandbox.path("rocm")));
    let cpu = sandbox.run(&train(""));
    for (file, remedy) in [("libamdhip64.so.6", "hip-runtime-amd"), ("librocblas.so.4", "rocblas")]
    {
        let warning = format!("so the CPU computes; for the AMD GPU, install the package {remedy}");
        let run = simulate(&sandbox, &train("")).succeeded();
        assert!(run.stderr.contains(&warning), "{}", run.stderr);
        assert_eq!(run.series("loss"), cpu.series("loss"));
        assert!(simulate(&sandbox, "doctor").succeeded().stdout.contains(&warning));
        for request in ["--fp16", "FERROSEQ_GPU=amd", "HIP_VISIBLE_DEVICES=0"] {
            simulate(&sandbox, &train(request)).refused(&[file, "ROCM_PATH", "--cpu"]);
        }
        partial(&sandbox, &[file]);
    }
    partial(&sandbox, &["libhiprtc.so.6"]);
    assert!(simulate(&sandbox, &train("")).succeeded().stderr.contains("on the GPU"));
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn both_variables_choose_the_card() {
    let sandbox = on_mock(Sandbox::new());
    for (settings, card) in [
        ("HIP_VISIBLE_DEVICES=2", 2),
        ("ROCR_VISIBLE_DEVICES=1", 1),
        ("ROCR_VISIBLE_DEVICES=2,0 HIP_VISIBLE_DEVICES=1", 0),
        ("HIP_VISIBLE_DEVICES=0,2 --device-id 1", 2),
    ] {
        let line = train(&format!("CUDASIM_DEVICES=3 MOCK_TARGETS=gfx906 {settings} --bf16"));
        simulate(&sandbox, &line).refused(&[&format!("Mock card {card} is a gfx906")]);
    }
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn nvidias_card_comes_first_unless_amds_is_asked_for() {
    let mut sandbox = on_mock(Sandbox::new());
    sandbox.environment.remove("LD_LIBRARY_PATH");
    let is_amd = |settings| simulate(&sandbox, &train(settings)).succeeded().stderr.contains("AMD");
    assert_eq!(["", "FERROSEQ_GPU=amd"].map(is_amd), [false, true]);
    simulate(&sandbox, &train("CUDASIM_COMPUTE_CAP=61")).refused(&["FERROSEQ_GPU=amd"]);
}

/// With no card, AMD's own HIP says only that there is no device.
#[test]
#[ignore = "needs a real HIP, and a machine with no AMD card"]
fn the_real_hip_is_found_in_conda_and_asked() {
    let mut sandbox = with_rocm(Sandbox::new(), None);
    sandbox.environment.insert("CONDA_PREFIX", Some(folder_in("REAL_ROCM")));
    simulate(&sandbox, &train("FERROSEQ_GPU=amd MOCK_DENIED=/dev/kfd")).refused(&["no permission"]);
    sandbox.environment.remove("LD_PRELOAD");
    simulate(&sandbox, &train("FERROSEQ_GPU=amd")).refused(&["/dev/kfd", "--device /dev/kfd"]);
    let report = simulate(&sandbox, "FERROSEQ_GPU=amd doctor").stdout;
    assert!(
        report.contains("driver: HIP 6.3") && report.contains("lib/libhiprtc.so.6\n"),
        "{report}"
    );
    // ROCm alone is no card.
    assert!(simulate(&sandbox, &train("")).succeeded().stderr.contains("on the CPU"));
}
