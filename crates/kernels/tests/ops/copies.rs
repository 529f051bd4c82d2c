use candle_core::{DType, Device, Tensor};
use ferroseq_kernels::{Lookup, add_into, copy_as, copy_into, gather_rows, gather_rows_backward};

use crate::harness::*;

on_every_target!(copies_take_any_rows_and_type, gathers);

fn copies_take_any_rows_and_type(target: &Target) -> Outcome {
    let source = target.random(&[5, 43]);
    let earlier = target.random(&[5, 64]);
    for from in [target.put(&source), target.put_f32(&source)] {
        for dtype in [target.dtype, DType::F32] {
            assert_equal("a cast", &values(&copy_as(&from, dtype)?), &values(&source));
        }
        for (offset, width) in [(3, 37), (8, 16)] {
            let part = |whole: &Tensor| whole.narrow(1, offset, width);
            let whole = target.put(&earlier);
            copy_into(&part(&from)?, &part(&whole)?)?;
            add_into(&part(&from)?, &part(&whole)?)?;
            let expected =
                earlier.slice_assign(&[0..5, offset..offset + width], &(part(&source)? * 2.0)?)?;
            assert_equal("a copy and a sum", &values(&whole), &values(&expected));
        }
        let vector = target.put(&source.zeros_like()?).flatten_all()?;
        copy_into(&from.flatten_all()?, &vector)?;
        assert_equal("a vector", &values(&vector), &values(&source));
    }
    assert!(copy_into(&target.put(&source), &target.put(&earlier)).is_err());
    Ok(())
}

fn gathers(target: &Target) -> Outcome {
    let ids = vec![6, 0, 6, 2];
    for width in [5, 24] {
        let matrix = target.random(&[7, width]);
        let incoming = target.random(&[ids.len(), width]);
        let expected = matrix.index_select(&Tensor::new(&ids[..], &Device::Cpu)?, 0)?;
        let plain = backward(&expected, &incoming);
        let rows = Lookup::new(ids.clone(), &target.device)?;
        assert_equal(
            "rows",
            &values(&gather_rows(&target.put(&matrix), &rows)?),
            &values(&expected),
        );
        let gradient = gather_rows_backward(&target.put(&incoming), &rows, 7)?;
        target.assert_close("gradient", &gradient, plain.get(&matrix).unwrap());
    }
    Ok(())
}
