//! A large cluster outgrows the CPU's caches, and most of a replay would be spent waiting for memory.

const CACHE_LINE: usize = 64;
/// A cluster with fewer hosts fits the caches, and fetching ahead would only cost time.
pub const HOSTS_MIN: usize = 2000;

/// Begins to load a value that will soon be read.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of_val(value)).step_by(CACHE_LINE) {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
    }
}
