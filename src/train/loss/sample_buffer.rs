//! Reuses negative samples, so that most of their output rows are already in cache.

use rand::Rng;

use crate::sys::Random;
use crate::train::NegativeTable;

/// The number of times that each sample is used.
const USES_PER_SAMPLE: usize = 5;
/// The number of calls between two uses of a sample.
const STRIDE: usize = 7;
/// The distance between the first and the last sample of a window.
const WINDOW_SPAN: usize = STRIDE * (USES_PER_SAMPLE - 1);
/// The number of samples that are drawn at a time.
const REFILL_SIZE: usize = 64;
/// The largest number of samples that one call appends without using any of them twice.
pub const MAX_INDEPENDENT_SAMPLES: usize = STRIDE * USES_PER_SAMPLE;

/// A stream of samples with a sliding window. The window yields every [`STRIDE`]-th sample and then
/// advances by one. Every use of a sample has the table's distribution.
#[derive(Default)]
pub struct SampleBuffer {
    samples: Vec<u32>,
    window_start: usize,
    /// The random bits of the next samples, whose table entries have been prefetched.
    pending_bits: Vec<u64>,
}

impl SampleBuffer {
    /// Appends `count` samples from `table` to `output`. None of them is `excluded`.
    #[inline]
    pub fn append_samples(
        &mut self,
        table: &NegativeTable,
        excluded: u32,
        count: usize,
        rng: &mut Random,
        output: &mut Vec<u32>,
    ) {
        for appended in (0..count).step_by(USES_PER_SAMPLE) {
            if self.window_start + WINDOW_SPAN >= self.samples.len() {
                self.refill(table, rng);
            }
            let window = &self.samples[self.window_start..=self.window_start + WINDOW_SPAN];
            let samples: [u32; USES_PER_SAMPLE] = std::array::from_fn(|i| window[i * STRIDE]);
            let start = output.len();
            output.extend(samples);
            output.truncate(start + (count - appended).min(USES_PER_SAMPLE));
            if samples.contains(&excluded) {
                for sample in output[start..].iter_mut().filter(|sample| **sample == excluded) {
                    *sample = resample(table, excluded, rng);
                }
            }
            self.window_start += 1;
        }
    }

    /// Iterates over those of one call's `samples` that were used for the first time.
    #[inline]
    pub fn iter_first_uses(samples: &[u32]) -> impl Iterator<Item = u32> {
        samples.chunks(USES_PER_SAMPLE).map(|window| window[window.len() - 1])
    }

    fn refill(&mut self, table: &NegativeTable, rng: &mut Random) {
        self.samples.drain(..std::mem::take(&mut self.window_start));
        while self.samples.len() < WINDOW_SPAN + REFILL_SIZE {
            self.samples.extend(self.pending_bits.iter().map(|&bits| table.sample(bits)));
            self.pending_bits.resize(REFILL_SIZE, 0);
            for bits in &mut self.pending_bits {
                *bits = rng.next_u64();
                table.prefetch(*bits);
            }
        }
    }
}

/// Returns a sample other than `excluded`, by rejection sampling.
#[cold]
fn resample(table: &NegativeTable, excluded: u32, rng: &mut Random) -> u32 {
    // The limit is reached only if `excluded` has nearly all the probability.
    let mut samples = (0..1000).map(|_| table.sample(rng.next_u64()));
    samples.find(|&sample| sample != excluded).unwrap_or(u32::from(excluded == 0))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn reused_samples_follow_the_table_and_exclude_the_target() {
        let table = NegativeTable::new(&[1600, 900, 400, 100]);
        let mut rng = Random::seed_from_u64(3);
        for count in [1, 5, 12] {
            let (mut buffer, mut samples) = (SampleBuffer::default(), Vec::new());
            (0..60_000)
                .for_each(|_| buffer.append_samples(&table, 1, count, &mut rng, &mut samples));
            assert_eq!(samples.len(), 60_000 * count);
            for (id, expected) in (0..).zip([4.0 / 7.0, 0.0, 2.0 / 7.0, 1.0 / 7.0]) {
                let occurrences = samples.iter().filter(|&&sample| sample == id).count();
                let frequency = occurrences as f64 / samples.len() as f64;
                assert!((frequency - expected).abs() <= 0.03 * expected, "{id}: {frequency}");
            }
        }
    }
}
