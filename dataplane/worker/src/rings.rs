//! Rings for one writer and one reader.

use std::mem::MaybeUninit;

use rtrb::{Consumer, Producer, RingBuffer};

/// Its pages are touched now, so that a worker never waits for the kernel to find one.
pub(crate) fn resident<T>(len: usize) -> (Producer<T>, Consumer<T>) {
    let (mut producer, consumer) = RingBuffer::new(len);
    if let Ok(mut all) = producer.write_chunk_uninit(len) {
        all.as_mut_slices().0.fill_with(MaybeUninit::zeroed);
    }
    (producer, consumer)
}
