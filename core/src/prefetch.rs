//! A large cluster outgrows the CPU's caches, and most of a replay would be spent waiting for memory.

const CACHE_LINE: usize = 64;
/// A cluster with fewer hosts fits the caches, and fetching ahead would only cost time.
pub const HOSTS_MIN: usize = 2000;

/// Begins to load a value that will soon be read.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    prefetch_head(value, size_of_val(value));
}

/// The same for its first bytes alone.
#[inline]
pub fn prefetch_head<T: ?Sized>(value: &T, bytes: usize) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    let lead = start.addr() % CACHE_LINE;
    for offset in (0..lead + bytes).step_by(CACHE_LINE) {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_sub(lead).wrapping_add(offset));
    }
}
