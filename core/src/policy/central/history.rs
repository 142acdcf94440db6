/// The most samples that any detector or selector looks at.
pub const WINDOW: usize = 30;

/// Recent CPU demand in MHz, newest first: of one VM, or summed over a host's VMs as if they had
/// always been together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct History {
    values: [f64; WINDOW],
    len: usize,
}

impl History {
    /// The first sample also stands for the time before it, so that a young VM does not look like
    /// a sudden rise in the sum of older ones.
    pub fn push(&mut self, mhz: f64) {
        self.push_sample([mhz]);
    }

    /// A sample of several numbers takes as many places.
    #[inline]
    pub(super) fn push_sample<const N: usize>(&mut self, sample: [f64; N]) {
        if self.len == 0 {
            *self = Self::assumed(sample);
        }
        self.values.copy_within(..WINDOW - N, N);
        self.values[..N].copy_from_slice(&sample);
        self.len = WINDOW.min(self.len + N);
    }

    /// A demand that has not been measured, and is assumed to be steady.
    pub(super) fn assumed<const N: usize>(sample: [f64; N]) -> Self {
        Self { values: std::array::from_fn(|index| sample[index % N]), len: 0 }
    }

    pub fn values(&self) -> &[f64] {
        &self.values[..self.len]
    }

    /// Those past its length are assumed.
    pub(super) fn newest<const N: usize>(&self) -> &[f64; N] {
        self.values.first_chunk().expect("the window is longer")
    }

    #[inline]
    pub fn add(&mut self, other: &History) {
        *self = self.plus(other);
    }

    #[inline]
    pub fn plus(&self, other: &History) -> History {
        let values = std::array::from_fn(|age| self.values[age] + other.values[age]);
        Self { values, len: self.len.max(other.len) }
    }

    pub(crate) fn subtract(&mut self, other: &History) {
        self.values.iter_mut().zip(&other.values).for_each(|(sum, value)| *sum -= value);
    }
}
