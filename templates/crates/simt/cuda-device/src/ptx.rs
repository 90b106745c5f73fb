//! What `ptx_asm!` needs. Use that macro, and not this module.

/// Returns bytes `16 * word` onwards of an `in("C")` operand, as a number that `asm!` can print.
///
/// `asm!` has no string operands, so the compiler turns these numbers back into text.
#[doc(hidden)]
pub const fn text_word<const N: usize>(text: &[u8; N], word: usize, words: usize) -> u128 {
    assert!(N <= 16 * words, "this \"C\" operand is too long");
    let (mut bytes, mut at) = ([0; 16], 0);
    while at < 16 && 16 * word + at < N {
        bytes[at] = text[16 * word + at];
        at += 1;
    }
    u128::from_le_bytes(bytes)
}
