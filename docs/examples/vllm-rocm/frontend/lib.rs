#![no_std]

/// How many pages of 16 tokens a prompt takes.
#[no_mangle]
pub extern "C" fn pages(tokens: u32) -> u32 {
    tokens / 16 + (tokens % 16 != 0) as u32
}
