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
        if self.len == 0 {
            self.values.fill(mhz);
        }
        self.values.copy_within(..WINDOW - 1, 1);
        self.values[0] = mhz;
        self.len = WINDOW.min(self.len + 1);
    }

    /// A demand that has not been measured, and is assumed to be steady.
    pub fn assumed(mhz: f64) -> Self {
        Self { values: [mhz; WINDOW], len: 0 }
    }

    pub fn values(&self) -> &[f64] {
        &self.values[..self.len]
    }

    pub fn add(&mut self, other: &History) {
        self.values.iter_mut().zip(&other.values).for_each(|(sum, value)| *sum += value);
        self.len = self.len.max(other.len);
    }

    pub fn subtract(&mut self, other: &History) {
        self.values.iter_mut().zip(&other.values).for_each(|(sum, value)| *sum -= value);
    }
}
