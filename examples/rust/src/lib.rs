//! Two ways to put the nibbles of a state through PRESENT's S-box.
#![no_std]

const SBOX: [u8; 16] = [12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2];

mod nibble {
    /// Reads the table at a secret index.
    pub fn by_lookup(x: u8) -> u8 {
        super::SBOX[usize::from(x & 15)]
    }

    /// Reads every entry, and keeps one by a mask that the compiler cannot see through.
    pub fn by_scan(x: u8) -> u8 {
        (0u8..).zip(super::SBOX).fold(0, |kept, (i, entry)| {
            let is_wanted = u32::from(i ^ (x & 15)).wrapping_sub(1) >> 24;
            kept | (entry & core::hint::black_box(is_wanted as u8))
        })
    }
}

#[no_mangle]
pub extern "C" fn substitute_by_lookup(state: &mut [u8; 16]) {
    *state = state.map(nibble::by_lookup);
}

#[no_mangle]
pub extern "C" fn substitute_by_scan(state: &mut [u8; 16]) {
    *state = state.map(nibble::by_scan);
}
