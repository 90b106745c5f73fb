//! The sentences that document an instruction's modifiers.

const MEANINGS: &[(&str, &str)] = &[
    ("rn", "It rounds to the nearest value, and a tie to the even one."),
    ("rna", "It rounds to the nearest value, and a tie away from zero."),
    ("rz", "It rounds towards zero."),
    ("rm", "It rounds towards negative infinity."),
    ("rp", "It rounds towards positive infinity."),
    ("approx", "The result is the hardware's fast approximation."),
    ("ftz", "Subnormal inputs and results become zero."),
    ("sat", "The result is clamped to between 0 and 1, and NaN becomes 0."),
    ("satfinite", "A result that is out of range becomes the nearest finite value of its type."),
    ("relu", "A negative result becomes 0."),
    ("NaN", "If either input is NaN, so is the result."),
    ("xorsign", "It compares magnitudes, and the result is negative if exactly one input is."),
    ("trans", "Each matrix is transposed."),
    ("aligned", "Every thread of the warp must execute this same call."),
    ("relaxed", "It does not order other memory accesses."),
    ("noinc", "The barrier's expected count must already include this arrival."),
    ("sp::ordered_metadata", "The indices in each group of the metadata must be in increasing order."),
    ("L2::cache_hint", "`cache_hint` is an eviction policy from `createpolicy`."),
    ("im2col_no_offs", "The descriptor must be in im2col mode."),
];

/// Returns a line for each modifier of `opcode` that has an explanation.
pub fn describe(opcode: &str) -> String {
    let meanings = opcode.split('.').filter_map(|modifier| MEANINGS.iter().find(|(name, _)| *name == modifier));
    meanings.map(|(_, meaning)| format!("{meaning}\n")).collect()
}
