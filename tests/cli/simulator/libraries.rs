//! Finding NVIDIA's libraries, or none. The machine must have no real ones.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Run, Sandbox, TINY, program};

const BLAS: [&str; 2] = ["libcublas.so.13", "libcublasLt.so.13"];

/// Makes `folder` with links to some of the simulator's libraries.
fn install(sandbox: &Sandbox, folder: &str, libraries: &[&str]) -> PathBuf {
    let simulator = PathBuf::from(std::env::var_os("CUDA_HOME").unwrap()).join("lib64");
    let folder = sandbox.path(folder);
    std::fs::create_dir_all(&folder).unwrap();
    for name in libraries {
        std::os::unix::fs::symlink(simulator.join(name), folder.join(name)).unwrap();
    }
    folder
}

/// Runs `program` where only these `variables` lead to a library.
fn run_bare(sandbox: &Sandbox, program: &Path, line: &str, variables: &[(&str, &Path)]) -> Run {
    let mut command = Command::new(program);
    command
        .args(line.split_whitespace())
        .current_dir(sandbox.path(""))
        .env("HOME", sandbox.path(""));
    for name in ["LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"] {
        command.env_remove(name);
    }
    Run::of(command.envs(variables.iter().copied()), "")
}

fn train(flags: &str) -> String {
    format!(
        "train joined {TINY} --max-update 2 --log-interval 1 --no-save --disable-validation {flags}"
    )
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn without_any_library_the_cpu_trains_and_says_so() {
    let sandbox = Sandbox::new();
    let run = |line: &str| run_bare(&sandbox, &program(), line, &[]);
    let trained = run(&train("")).succeeded();
    assert!(
        trained.stderr.contains("no NVIDIA driver") && trained.stderr.contains("on the CPU"),
        "{}",
        trained.stderr
    );
    assert_eq!(trained.series("loss"), sandbox.run(&train("")).series("loss"));
    run(&train("--bf16")).refused(&["--bf16 needs a GPU", "no NVIDIA driver", "--cpu"]);
    assert!(run("doctor").succeeded().stdout.contains("driver: none"));
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn a_card_without_its_libraries_is_an_error_that_names_them() {
    let sandbox = Sandbox::new();
    let driver = install(&sandbox, "driver", &["libcuda.so.1"]);
    let run = |line: &str| {
        let variables = [("LD_LIBRARY_PATH", &*driver), ("CUDASIM_DEVICES", Path::new("2"))];
        run_bare(&sandbox, &program(), line, &variables)
    };
    run(&train("")).refused(&[
        "cuBLAS (libcublas.so.13)",
        "pip install",
        "FERROSEQ_CUDA_PATH",
        "--cpu",
    ]);
    assert_eq!(run("doctor").code, Some(1));
    run(&train("--cpu")).succeeded();

    // Neither cuBLASLt nor cuRAND is needed, and NCCL only for several GPUs.
    install(&sandbox, "driver", &BLAS[..1]);
    let alone = run(&train("")).succeeded();
    assert!(alone.stderr.contains("on the GPU"));
    crate::support::assert_close(
        &alone.series("loss"),
        &sandbox.run(&train("")).series("loss"),
        0.002,
        "loss",
    );
    run(&train("--distributed-world-size 2")).refused(&[
        "2 GPUs need NCCL",
        "libnccl.so.2",
        "nvidia-nccl-cu13",
    ]);

    let half = install(&sandbox, "half", &[]);
    let whole = sandbox.read(&format!("driver/{}", BLAS[0]));
    std::fs::write(half.join(BLAS[0]), &whole[..whole.len() / 2]).unwrap();
    run_bare(
        &sandbox,
        &program(),
        &train(""),
        &[("LD_LIBRARY_PATH", &driver), ("FERROSEQ_CUDA_PATH", &half)],
    )
    .refused(&["half/libcublas.so.13 is cut short"]);
    for name in [BLAS[0], "libcuda.so.1"] {
        std::fs::remove_file(driver.join(name)).unwrap();
        std::fs::write(driver.join(name), "a download that was cut short").unwrap();
        run(&train("")).refused(&["cannot be loaded", &format!("driver/{name}")]);
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn libraries_are_found_in_pip_and_in_conda_and_doctor_says_where() {
    let sandbox = Sandbox::new();
    let driver = install(&sandbox, "driver", &["libcuda.so.1"]);
    let packages = "env/lib/python3.12/site-packages/nvidia";
    let pip = install(&sandbox, &format!("{packages}/cu13/lib"), &BLAS);
    let nccl = install(&sandbox, &format!("{packages}/nccl/lib"), &["libnccl.so.2"]);
    let conda = install(&sandbox, "conda/lib", &[BLAS[0], BLAS[1], "libnccl.so.2"]);
    let chosen = install(&sandbox, "chosen", &BLAS);
    let installed = install(&sandbox, "env/bin", &[]).join("ferroseq");
    // A copy of our own might still be open in another test's child, and then could not be run.
    assert!(Command::new("cp").arg(program()).arg(&installed).status().unwrap().success());

    let in_conda = ("CONDA_PREFIX", &*sandbox.path("conda"));
    let in_venv = ("VIRTUAL_ENV", &*sandbox.path("env"));
    let cases: [(&Path, &[_], _, _); 4] = [
        (&installed, &[in_conda], &pip, &nccl),
        (&program(), &[in_venv], &pip, &nccl),
        (&program(), &[in_conda], &conda, &conda),
        (&installed, &[("FERROSEQ_CUDA_PATH", &*chosen)], &chosen, &nccl),
    ];
    for (program, variables, blas, nccl) in cases {
        let variables = [variables, &[("LD_LIBRARY_PATH", &*driver)]].concat();
        let report = run_bare(&sandbox, program, "doctor", &variables).succeeded().stdout;
        for path in [
            driver.join("libcuda.so.1"),
            blas.join(BLAS[0]),
            blas.join(BLAS[1]),
            nccl.join("libnccl.so.2"),
        ] {
            assert!(
                report.contains(&format!(": {}\n", path.display())),
                "{path:?} is not in {report}"
            );
        }
    }
}

#[test]
#[ignore = "needs the CUDA simulator"]
fn one_gpu_does_not_load_nccl() {
    let sandbox = Sandbox::new();
    let loaded =
        super::simulate(&sandbox, &format!("LD_DEBUG=files {}", train(""))).succeeded().stderr;
    assert!(loaded.contains("libcublas") && !loaded.contains("libnccl"));
}
