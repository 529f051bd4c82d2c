//! Clustering frames into labels: Sculley's mini-batch k-means, started by greedy k-means++.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::{Device, Tensor};
use ferroseq_data::{
    AtomicFile, Draws, advance_progress, check_cancelled, map_file, start_progress,
};
use ferroseq_kernels::{Parameter, linear};
use rayon::prelude::*;
use safetensors::{Dtype, SafeTensors};

use crate::formats::{CENTRES, VectorFile};
use crate::{Error, Result};

const BATCH: usize = 10_000;
const MOST_PASSES: usize = 100;
/// It stops after so many batches in which the smoothed distance has not fallen.
const PATIENCE: usize = 100;

/// Then come so many of Lloyd's passes over all frames, since batches hardly move a centre by then.
const WHOLE_PASSES: usize = 10;

const VERSION_KEY: &str = "ferroseq_kmeans";
const VERSION: &str = "1";
const FEATURES_KEY: &str = "features";

/// The centres of some clusters.
#[derive(Debug, Clone)]
pub struct Centres {
    values: Vec<f32>,
    width: usize,
}

/// A frame's nearest centre, and the square of its distance.
#[derive(Debug, Clone, Copy)]
struct Nearest {
    centre: usize,
    distance: f32,
}

fn squared_length(row: &[f32]) -> f32 {
    row.iter().map(|value| value * value).sum()
}

/// Frames as a matrix, so that a GEMM gives their distances to many centres at once.
struct Frames {
    matrix: Tensor,
    squares: Vec<f32>,
}

impl Frames {
    fn new(values: &[f32], width: usize) -> Result<Self> {
        Ok(Self {
            matrix: Tensor::from_slice(values, (values.len() / width, width), &Device::Cpu)?,
            squares: values.par_chunks(width).map(squared_length).collect(),
        })
    }

    /// Calls `summarize` with each frame's squared distances to the `centres`.
    fn distances<T: Send>(
        &self,
        centres: &Centres,
        summarize: impl Fn(&[f32]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let doubled = centres.values.iter().map(|value| -2.0 * value).collect();
        let doubled = Tensor::from_vec(doubled, (centres.count(), centres.width), &Device::Cpu)?;
        let squares = Tensor::from_iter(
            centres.values.chunks(centres.width).map(squared_length),
            &Device::Cpu,
        )?;
        let [weight, bias] =
            [doubled, squares].map(|values| Parameter::for_inference(values, None));
        let mut distances =
            linear(&self.matrix, &weight, Some(&bias))?.flatten_all()?.to_vec1::<f32>()?;
        let of_frame = |(row, square): (&mut [f32], &f32)| {
            row.iter_mut().for_each(|distance| *distance = (*distance + square).max(0.0));
            summarize(row)
        };
        Ok(distances
            .par_chunks_mut(centres.count())
            .zip(&self.squares)
            .with_min_len(256)
            .map(of_frame)
            .collect())
    }
}

impl Centres {
    /// Their number.
    pub fn count(&self) -> usize {
        self.values.len() / self.width
    }

    /// The values of each.
    pub fn width(&self) -> usize {
        self.width
    }

    fn nearest(&self, frames: &[f32]) -> Result<Vec<Nearest>> {
        let least = |distances: &[f32]| {
            let distance = distances.iter().copied().fold(f32::INFINITY, f32::min);
            Nearest {
                centre: distances.iter().position(|&own| own == distance).unwrap_or(0),
                distance,
            }
        };
        let mut nearest = Vec::with_capacity(frames.len() / self.width);
        for part in frames.chunks(BATCH * self.width) {
            check_cancelled()?;
            nearest.extend(Frames::new(part, self.width)?.distances(self, least)?);
        }
        Ok(nearest)
    }

    /// The number of each frame's nearest centre.
    pub fn label(&self, frames: &[f32]) -> Result<Vec<usize>> {
        Ok(self.nearest(frames)?.into_iter().map(|nearest| nearest.centre).collect())
    }

    /// The mean of the squares of the distances to those, and how many centres are nearest to any frame.
    pub fn measure(&self, frames: &[f32]) -> Result<(f64, usize)> {
        let nearest = self.nearest(frames)?;
        let mut is_used = vec![false; self.count()];
        nearest.iter().for_each(|nearest| is_used[nearest.centre] = true);
        Ok((mean_distance(&nearest), is_used.into_iter().filter(|&is_used| is_used).count()))
    }

    /// The file, for the caller to commit. It notes which `features` they are the centres of.
    pub fn write(&self, path: &Path, features: Option<&str>) -> Result<AtomicFile> {
        let mut metadata = BTreeMap::from([(VERSION_KEY.to_owned(), VERSION.to_owned())]);
        metadata.extend(features.map(|features| (FEATURES_KEY.to_owned(), features.to_owned())));
        let mut file = VectorFile::create(
            path,
            &[(CENTRES.to_owned(), vec![self.count(), self.width])],
            &metadata,
        )?;
        file.write(&Tensor::new(&self.values[..], &Device::Cpu)?)?;
        Ok(file.finish())
    }

    /// Those in the file at `path`, and what it says of their features.
    pub fn read(path: &Path) -> Result<(Self, Option<String>)> {
        let bytes = map_file(path)?;
        let parse = || {
            let tensor = SafeTensors::deserialize(&bytes).ok()?.tensor(CENTRES).ok()?;
            let (Dtype::F32, &[(1..), width @ (1..)]) = (tensor.dtype(), tensor.shape()) else {
                return None;
            };
            let values: Vec<f32> = tensor
                .data()
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| f32::from_le_bytes(bytes))
                .collect();
            values.iter().all(|value| value.is_finite()).then_some(Self { values, width })
        };
        let header = SafeTensors::read_metadata(&bytes).ok();
        let mut metadata =
            header.and_then(|header| header.1.metadata().clone()).unwrap_or_default();
        if let Some(version) = metadata.get(VERSION_KEY).filter(|&version| version != VERSION) {
            let message = format!(
                "{} has the format {version:?}, which is newer than this ferroseq",
                path.display()
            );
            return Err(Error::input(message, "upgrade ferroseq"));
        }
        parse().map(|centres| (centres, metadata.remove(FEATURES_KEY))).ok_or_else(|| {
            Error::input(
                format!("{} is no safetensors file with a finite f32 matrix named {CENTRES}", path.display()),
                "`ferroseq speech kmeans` writes one; of scikit-learn's model, save cluster_centers_ under that name",
            )
        })
    }
}

fn mean_distance(nearest: &[Nearest]) -> f64 {
    nearest.iter().map(|nearest| f64::from(nearest.distance)).sum::<f64>() / nearest.len() as f64
}

/// How centres are learned.
#[derive(Debug, Clone, Copy)]
pub struct KMeans {
    /// How many.
    pub clusters: usize,
    /// The best of so many starts is taken.
    pub starts: usize,
    /// Decides the starts and the batches.
    pub seed: u32,
}

impl KMeans {
    /// Learns them from `frames` of this `width`, of which there must be at least as many.
    pub fn learn(&self, frames: &[f32], width: usize) -> Result<Centres> {
        let count = frames.len() / width;
        if count < self.clusters {
            return Err(Error::input(
                format!("{count} frames cannot make {} clusters", self.clusters),
                "raise --percent, or lower --clusters",
            ));
        }
        let mut draws = Draws::new(self.seed);
        let sample = |size: usize, draws: &mut Draws| -> Vec<f32> {
            if size >= count {
                return frames.to_vec();
            }
            (0..size)
                .flat_map(|_| &frames[draws.below(count) * width..][..width])
                .copied()
                .collect()
        };

        let seeds = sample(3 * BATCH.max(self.clusters), &mut draws);
        let mut best: Option<(f64, Centres)> = None;
        start_progress(self.starts, "start");
        for _ in 0..self.starts {
            let start = self.start(&seeds, width, &mut draws)?;
            if best.as_ref().is_none_or(|best| start.0 < best.0) {
                best = Some(start);
            }
            advance_progress(1);
        }
        let Some((_, mut centres)) = best else {
            return Err(Error::settings("--starts is 0", "give at least 1"));
        };

        let batches = MOST_PASSES * count.div_ceil(BATCH);
        let share = (2.0 * BATCH as f64 / count as f64).min(1.0);
        let mut seen = vec![0; self.clusters];
        let mut smoothed = None;
        let mut lowest = (f64::INFINITY, 0);
        start_progress(batches, "batch");
        for number in 0..batches {
            let distance = step(&mut centres, &mut seen, &sample(BATCH, &mut draws))?;
            let now = *smoothed.insert(
                smoothed.map_or(distance, |before: f64| before + share * (distance - before)),
            );
            advance_progress(1);
            if now < lowest.0 {
                lowest = (now, number);
            } else if number - lowest.1 >= PATIENCE {
                break;
            }
        }
        start_progress(WHOLE_PASSES, "pass");
        for _ in 0..WHOLE_PASSES {
            step(&mut centres, &mut vec![0; self.clusters], frames)?;
            advance_progress(1);
        }
        Ok(centres)
    }

    /// k-means++, which tries a few frames for each centre and keeps the best. It also returns the sum
    /// of the squared distances.
    fn start(&self, values: &[f32], width: usize, draws: &mut Draws) -> Result<(f64, Centres)> {
        let frames = Frames::new(values, width)?;
        let count = frames.squares.len();
        let trials = 2 + (self.clusters as f64).ln() as usize;
        let mut centres = Centres { values: Vec::new(), width };
        // Before there is a centre, every frame is as likely.
        let mut closest = vec![f32::MAX; count];
        for _ in 0..self.clusters {
            check_cancelled()?;
            let bounds: Vec<f64> = (closest.iter())
                .scan(0.0, |sum, &distance| {
                    *sum += f64::from(distance);
                    Some(*sum)
                })
                .collect();
            let draw = |_| {
                let point = draws.uniform() * bounds[count - 1];
                &values[bounds.partition_point(|&bound| bound <= point).min(count - 1) * width..]
                    [..width]
            };
            let tried = Centres { values: (0..trials).flat_map(draw).copied().collect(), width };
            let distances = frames.distances(&tried, pad_trials)?;
            let with = |trial: usize| {
                closest.iter().zip(&distances).map(move |(old, new)| old.min(new[trial]))
            };
            let sums = (0..trials).map(|trial| (trial, with(trial).map(f64::from).sum::<f64>()));
            let (best, _) =
                sums.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are at least two trials");
            closest = with(best).collect();
            centres.values.extend(&tried.values[best * width..][..width]);
        }
        Ok((closest.into_iter().map(f64::from).sum(), centres))
    }
}

/// A frame's distances to the frames that are tried, of which there are 2 + ln(clusters).
fn pad_trials(distances: &[f32]) -> [f32; 16] {
    std::array::from_fn(|trial| distances.get(trial).copied().unwrap_or(0.0))
}

/// Makes each centre the mean of all frames that it has `seen`, with those of this `batch`. Returns
/// their mean squared distance before that.
fn step(centres: &mut Centres, seen: &mut [u64], batch: &[f32]) -> Result<f64> {
    let width = centres.width;
    let nearest = centres.nearest(batch)?;
    let mut shifts = vec![0.0f64; centres.values.len()];
    for (frame, &Nearest { centre, .. }) in batch.chunks(width).zip(&nearest) {
        seen[centre] += 1;
        let own = shifts[centre * width..].iter_mut().zip(&centres.values[centre * width..]);
        own.zip(frame).for_each(|((shift, old), value)| *shift += f64::from(value - old));
    }
    for ((centre, shift), &count) in
        centres.values.chunks_mut(width).zip(shifts.chunks(width)).zip(&*seen)
    {
        centre
            .iter_mut()
            .zip(shift)
            .for_each(|(value, shift)| *value += (shift / count.max(1) as f64) as f32);
    }
    Ok(mean_distance(&nearest))
}

#[test]
fn separate_clouds_each_get_a_centre_at_their_mean() -> Result<()> {
    let mut draws = Draws::new(1);
    let corner = |cloud: usize, axis: usize| 10.0 * (cloud >> axis & 1) as f32;
    let frames: Vec<f32> = (0..3 * 24_000)
        .map(|at| corner(at / 3 % 8, at % 3) + draws.uniform() as f32 - 0.5)
        .collect();
    let centres = KMeans { clusters: 8, starts: 3, seed: 0 }.learn(&frames, 3)?;
    // A uniform unit has a variance of a twelfth on each axis.
    let (distance, used) = centres.measure(&frames)?;
    assert!((distance - 0.25).abs() < 0.005 && used == 8, "{distance} with {used}");
    let labels = centres.label(&frames)?;
    assert!(labels.chunks(8).all(|round| round == &labels[..8]));
    Ok(())
}
