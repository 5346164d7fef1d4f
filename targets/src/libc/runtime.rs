//! The root of the static library that holds the Rust code under test.
//!
//! On the host, `std` handles panics and the heap. On a core, or if the code has a panic handler of
//! its own, this supplies whatever the code does not.
#![cfg_attr(any(target_os = "none", own_panic_handler), no_std)]

extern crate under_test;

#[cfg(all(target_os = "none", not(own_panic_handler)))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    extern "C" {
        fn abort() -> !;
    }
    unsafe { abort() }
}

#[cfg(all(any(target_os = "none", own_panic_handler), not(own_allocator)))]
mod heap {
    use core::alloc::{GlobalAlloc, Layout};

    extern "C" {
        fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
        fn free(pointer: *mut u8);
    }

    struct Heap;

    unsafe impl GlobalAlloc for Heap {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            aligned_alloc(layout.align(), layout.size())
        }

        unsafe fn dealloc(&self, pointer: *mut u8, _: Layout) {
            free(pointer)
        }
    }

    #[global_allocator]
    static HEAP: Heap = Heap;
}
