use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::{MuonBuffers, MuonMatrices, MuonStep};

use crate::harness::*;

on_every_target!(muon_is_its_plain_twin, muon_is_pytorchs);

const STEP: MuonStep = MuonStep {
    learning_rate: 0.1,
    momentum: 0.95,
    iterations: 5,
    weight_decay: 0.2,
    gradient_scale: 0.5,
};

fn orthogonalized(direction: &Tensor) -> candle_core::Result<Tensor> {
    let direction = direction.to_dtype(DType::F64)?;
    let norm = direction.sqr()?.sum_all()?.sqrt()?.to_scalar::<f64>()?;
    let mut x = (direction / norm.max(1e-7))?;
    for _ in 0..5 {
        let gram = x.matmul(&x.t()?)?;
        let factor = ((&gram * -4.775)? + (gram.matmul(&gram)? * 2.0315)?)?;
        x = ((&x * 3.4445)? + factor.matmul(&x)?)?;
    }
    x.to_dtype(DType::F32)
}

/// The norm of the difference, over that of what is expected.
fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    assert_comparable("the update", found, expected);
    let squares = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2));
    (squares.sum::<f32>() / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

/// The iterations multiply a small singular value, and so its rounding, by up to 484.
fn allowed_error(dtype: DType) -> f32 {
    match dtype {
        DType::BF16 => 0.06,
        DType::F16 => 0.01,
        _ => 1e-5,
    }
}

fn muon_is_its_plain_twin(target: &Target) -> Outcome {
    // Two of one shape, one whose gradient is zero, and sizes beyond a block of rows and of a GPU.
    let shapes = [[9, 20], [21, 7], [9, 20], [1, 5], [4, 4], [53, 101], [70, 59]];
    const AT_REST: usize = 4;
    let mut places = Vec::new();
    let mut length = 3;
    for shape in shapes {
        places.push((length, shape));
        length += shape[0] * shape[1] + 5;
    }
    let before = [(); 3].map(|()| target.random(&[length]).as_tensor().clone());
    for buffer in &before[1..] {
        buffer.slice_set(&Tensor::zeros(16, DType::F32, &Device::Cpu)?, 0, places[AT_REST].0)?;
    }
    let half = (target.dtype != DType::F32).then(|| target.put(&before[0]));
    let [weights, gradients, momentum] = &before.each_ref().map(|plain| target.put_f32(plain));
    let buffers = MuonBuffers { weights, half_weights: half.as_ref(), gradients, momentum };
    STEP.apply(&MuonMatrices::new(places.clone(), &target.device)?, buffers)?;

    let after = [weights, gradients, momentum].map(|all| all.to_device(&Device::Cpu).unwrap());
    for (index, &(start, [rows, columns])) in places.iter().enumerate() {
        let size = rows * columns;
        let part =
            |all: &Tensor| all.narrow(0, start, size).unwrap().reshape((rows, columns)).unwrap();
        let [weight, gradient, mean] = before.each_ref().map(part);
        let gradient = (gradient * 0.5)?;
        let mean = ((mean * 0.95)? + (&gradient * 0.05)?)?;
        let direction = ((&mean * 0.95)? + (gradient * 0.05)?)?;
        let update =
            (orthogonalized(&direction)? * (0.1 * 0.2 * (rows.max(columns) as f64).sqrt()))?;
        let decayed = (weight * (1.0 - 0.1 * 0.2))?;
        if index == AT_REST {
            Target::cpu().assert_close("weights at rest", &part(&after[0]), &decayed);
        } else {
            let error = relative_error(&values(&(decayed - part(&after[0]))?), &values(&update));
            assert!(error < allowed_error(target.dtype), "{rows} by {columns}: {error}");
        }
        assert_equal("gradients", &values(&part(&after[1])), &vec![0.0; size]);
        Target::cpu().assert_close("momentum", &part(&after[2]), &mean);
        for (before, after) in before.iter().zip(&after) {
            let gap = |all: &Tensor| values(&all.narrow(0, start + size, 5).unwrap());
            assert_equal("what lies between", &gap(after), &gap(before));
        }
    }
    if let Some(half) = half {
        assert_equal("half weights", &values(&half), &values(&after[0].to_dtype(target.dtype)?));
    }
    Ok(())
}

/// PyTorch iterates in bf16, whatever the weights' type.
fn muon_is_pytorchs(target: &Target) -> Outcome {
    let cases: Vec<serde_json::Value> = serde_json::from_str(include_str!("../muon.json")).unwrap();
    assert_eq!(cases.len(), 2);
    for case in cases {
        let rows = |value: &serde_json::Value| -> Vec<Vec<f32>> {
            serde_json::from_value(value.clone()).unwrap()
        };
        let flat = |value| Tensor::new(rows(value).concat(), &Device::Cpu).unwrap();
        let shape = [rows(&case["start"]).len(), rows(&case["start"])[0].len()];
        let start = flat(&case["start"]);
        let weights = &target.put_f32(&start);
        let momentum = &weights.zeros_like()?;
        let half = (target.dtype != DType::F32).then(|| target.put(&start));
        let matrices = MuonMatrices::new([(0, shape)], &target.device)?;
        for gradient in case["gradients"].as_array().unwrap() {
            let gradients = &target.put_f32(&flat(gradient));
            let buffers = MuonBuffers { weights, half_weights: half.as_ref(), gradients, momentum };
            MuonStep { gradient_scale: 1.0, ..STEP }.apply(&matrices, buffers)?;
        }
        let decayed = (start * (1.0 - 0.1 * 0.2f64).powi(3))?;
        let moved =
            |end: &Tensor| values(&(end.to_device(&Device::Cpu).unwrap() - &decayed).unwrap());
        let error = relative_error(&moved(weights), &moved(&flat(&case["end"])));
        assert!(error < allowed_error(DType::BF16), "{shape:?}: {error}");
    }
    Ok(())
}
