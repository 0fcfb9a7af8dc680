//! Formats floats like C's `%g`, which fastText's text formats use. Saving a `.vec` file takes a
//! third of the time that it takes with `write!`.

use std::io::Write;

const POWERS_OF_TEN: [f64; 13] =
    [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12];

/// Returns the first `DIGITS` digits of a positive `value`, rounded, and its decimal exponent.
#[inline]
fn round_to_digits<const DIGITS: usize>(value: f32) -> (u32, i32) {
    // The binary exponent times log10(2) is the decimal one, or one less.
    let estimate = (((value.to_bits() >> 23) as i32 - 127) * 1233) >> 12;
    for exponent in estimate..estimate + 3 {
        // A float times one of these powers is exact in a double.
        let Some(power) = POWERS_OF_TEN.get((DIGITS as i32 - 1 - exponent) as usize) else { break };
        const ROUNDING_BIAS: f64 = (1_u64 << 52) as f64;
        let digits = (f64::from(value) * power + ROUNDING_BIAS).to_bits() as u32;
        if digits < 10_u32.pow(DIGITS as u32) {
            return (digits, exponent);
        }
    }
    let text = format!("{:.*e}", DIGITS - 1, f64::from(value)).replace('.', "");
    let (digits, exponent) = text.split_once('e').expect("the format has an exponent");
    (
        digits.parse().expect("the mantissa is decimal digits"),
        exponent.parse().expect("the exponent is an integer"),
    )
}

/// Appends `value` with `DIGITS` significant digits, at most 8.
#[inline]
pub fn push_general<const DIGITS: usize>(out: &mut Vec<u8>, value: f32) {
    out.push(b'-');
    out.truncate(out.len() - usize::from(value.is_sign_positive()));
    if value == 0.0 || !value.is_finite() {
        let word: &[u8] = if value == 0.0 {
            b"0"
        } else if value.is_nan() {
            b"nan"
        } else {
            b"inf"
        };
        return out.extend_from_slice(word);
    }
    let (number, exponent) = round_to_digits::<DIGITS>(value.abs());
    let digit = |i: usize| u64::from(number / 10_u32.pow((DIGITS - 1 - i) as u32) % 10) << (8 * i);
    let digit_bytes: u64 = (0..DIGITS).map(digit).sum();
    let digit_count = 8 - digit_bytes.leading_zeros() as usize / 8;
    let digits = (digit_bytes | u64::from_le_bytes([b'0'; 8])).to_le_bytes();
    if (-4..0).contains(&exponent) {
        // Writing eight bytes and truncating is faster than a variable-length copy.
        let digits_offset = out.len() + (1 - exponent) as usize;
        out.extend_from_slice(b"0.000000");
        out.truncate(digits_offset);
        out.extend_from_slice(&digits);
        return out.truncate(digits_offset + digit_count);
    }
    let is_positional = (0..DIGITS as i32).contains(&exponent);
    let integer_digits = if is_positional { exponent as usize + 1 } else { 1 };
    out.extend_from_slice(&digits[..integer_digits]);
    if digit_count > integer_digits {
        out.push(b'.');
        out.extend_from_slice(&digits[integer_digits..digit_count]);
    }
    if !is_positional {
        write!(out, "e{exponent:+03}").expect("writing to a Vec cannot fail");
    }
}

/// Appends a vector as fastText prints it: five digits and a space for each component.
pub fn push_vector(out: &mut Vec<u8>, vector: &[f32]) {
    for &value in vector {
        push_general::<5>(out, value);
        out.push(b' ');
    }
}
